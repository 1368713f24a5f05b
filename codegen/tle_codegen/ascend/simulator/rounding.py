"""Conversions between element types, in each of the chip's rounding modes."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import numpy as np

from .elements import Element


class Rounding(IntEnum):
    RINT = 0
    ROUND = 1
    FLOOR = 2
    CEIL = 3
    TRUNC = 4
    ODD = 5


def _half_away_from_zero(values: np.ndarray) -> np.ndarray:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _to_odd(values: np.ndarray) -> np.ndarray:
    whole = np.trunc(values)
    return np.where((whole != values) & (whole % 2 == 0), whole + np.sign(values), whole)


_TO_INTEGRAL: dict[Rounding, Callable[[np.ndarray], np.ndarray]] = {
    Rounding.RINT: np.rint,
    Rounding.ROUND: _half_away_from_zero,
    Rounding.FLOOR: np.floor,
    Rounding.CEIL: np.ceil,
    Rounding.TRUNC: np.trunc,
    Rounding.ODD: _to_odd,
}
#: The bits of the significand, and the exponent of the smallest positive value.
_FLOAT_FORMATS = {"f16": (11, -24), "bf16": (8, -133), "f32": (24, -149)}


def to_integral(values: np.ndarray, rounding: Rounding) -> np.ndarray:
    return _TO_INTEGRAL[rounding](values)


def convert(values: np.ndarray, target: Element, rounding: Rounding) -> np.ndarray:
    """Values that ``target`` stores as the conversion's results. Integers saturate, and NaN becomes 0."""
    if target.is_float:
        # Storing rounds to nearest even by itself.
        return values if rounding is Rounding.RINT else _to_float(values, target, rounding)
    limits = np.iinfo(target.dtype)
    if values.dtype.kind == "f":
        values = np.nan_to_num(to_integral(values.astype(np.float64), rounding))
        # The largest 64-bit integer is no float, so it cannot be a bound to clip to.
        in_range = np.maximum(values, limits.min).astype(target.dtype)
        return np.where(values >= float(limits.max), target.dtype.type(limits.max), in_range)
    source = np.iinfo(values.dtype)
    return np.clip(values, max(limits.min, source.min), min(limits.max, source.max))


def _to_float(values: np.ndarray, target: Element, rounding: Rounding) -> np.ndarray:
    precision, smallest = _FLOAT_FORMATS[target.name]
    exact = values.astype(np.longdouble if values.dtype.itemsize == 8 else np.float64)
    last_place = np.maximum(np.frexp(exact)[1] - precision, smallest)
    rounded = np.ldexp(to_integral(np.ldexp(exact, -last_place), rounding), last_place)
    # Only rounding away from zero overflows to infinity.
    largest = np.ldexp(2.0**precision - 1, np.finfo(target.dtype).maxexp - precision)
    lowest = -np.inf if rounding in (Rounding.ROUND, Rounding.FLOOR) else -largest
    highest = np.inf if rounding in (Rounding.ROUND, Rounding.CEIL) else largest
    return np.where(np.isfinite(exact), np.clip(rounded, lowest, highest), exact)
