"""Arithmetic on fractions, rounded once in a chosen direction. Slow, and used only where NumPy has no such thing."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from tle_codegen.check.numbers import Array

_TO_INTEGER: dict[str, Callable[[Fraction], int]] = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}
_ROOT_BITS = 1200  # enough to tell any irrational root of a float64 from the floats beside it


def rounded(function: Callable[..., Any], mode: str, dtype: np.dtype, *operands: Array) -> Array:
    """``function`` of each element, rounded to nearest (``rn``), toward zero (``rz``), up (``ru``) or down (``rd``).

    It is called with fractions, and with floats to learn about infinities, NaN and the sign of a zero.
    """

    def one_element(*scalars: Any) -> float:
        estimate = function(*map(np.float64, scalars))
        try:
            value = function(*map(Fraction, scalars))
        except (ArithmeticError, ValueError):
            return estimate
        return _round(value, mode, np.finfo(dtype)) if value else math.copysign(0.0, estimate)

    return np.array(np.frompyfunc(one_element, len(operands), 1)(*map(np.asarray, operands)), dtype)


def square_root(value: Any) -> Any:
    if not isinstance(value, Fraction):
        return np.sqrt(value)
    return Fraction(math.isqrt(math.floor(value * 4**_ROOT_BITS)), 2**_ROOT_BITS)


def _round(value: Fraction, mode: str, format: np.finfo) -> float:
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, int(format.minexp)) - int(format.nmant))
    magnitude = abs(_TO_INTEGER[mode](value / spacing) * spacing)
    sign, largest = 1 if value > 0 else -1, float(format.max)
    if magnitude > largest:
        return sign * (math.inf if mode in ("rn", "ru" if value > 0 else "rd") else largest)
    return sign * float(magnitude)
