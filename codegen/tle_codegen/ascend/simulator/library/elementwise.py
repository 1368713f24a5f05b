"""Elementwise routines. An axis of size 1 in a source is broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..faults import require
from ..machine import Core
from ..memory import Memref, remembered
from .registry import TYPE, finish, one_of, routine, value_of


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Of integers, so a negative exponent gives 0 unless the base is 1 or -1."""
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, np.power(base, np.abs(exponent.astype(np.int64))))


_UNARY: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "exp": np.exp,
    "ln": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rec": np.reciprocal,
    "relu": lambda x: np.maximum(x, 0),
}
_BINARY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "pow": _power,
}
_BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


@remembered
def whole_bytes(view: Memref) -> Memref:
    """For routines that move bits without looking at them. They take a mask to be bytes."""
    if view.element.bits == 1:
        outer = [stride for size, stride in zip(view.sizes[:-1], view.strides) if size > 1]
        require(all(bit % 8 == 0 for bit in [view.offset, *outer]), "each row of a mask to start at a whole byte")
    return view.as_bits()


@routine(rf"v(?P<name>{one_of(_UNARY)})_\dd_{TYPE}")
def _unary(core: Core, source: Memref, result: Memref, *scratch: Memref, name: str) -> None:
    finish(core, [(result, _UNARY[name](core.read(source)))], scratch)


@routine(rf"v(?P<name>{one_of(_BINARY)})(?:s_vs|_vs|_sv)?_\dd_{TYPE}")
def _binary(core: Core, lhs: Any, rhs: Any, result: Memref, *scratch: Memref, name: str) -> None:
    finish(core, [(result, _BINARY[name](value_of(core, lhs, result), value_of(core, rhs, result)))], scratch)


@routine(rf"vnot_\dd_{TYPE}")
def _not(core: Core, source: Memref, result: Memref, *scratch: Memref) -> None:
    finish(core, [(whole_bytes(result), ~core.read(whole_bytes(source)))], scratch)


@routine(rf"v(?P<name>{one_of(_BITWISE)})_\dd_{TYPE}")
def _bitwise(core: Core, lhs: Memref, rhs: Memref, result: Memref, *scratch: Memref, name: str) -> None:
    values = _BITWISE[name](core.read(whole_bytes(lhs)), core.read(whole_bytes(rhs)))
    finish(core, [(whole_bytes(result), values)], scratch)


@routine(rf"vcmps?_(?P<name>{one_of(_COMPARISONS)})_1d_{TYPE}")
def _compare(core: Core, lhs: Memref, rhs: Any, result: Memref, *scratch: Memref, name: str) -> None:
    require(result.element.bits == 1, "the result of a comparison to be packed bits")
    finish(core, [(result, _COMPARISONS[name](core.read(lhs), value_of(core, rhs, lhs)))], scratch)


@routine(rf"vsel_[sv][sv]_1d_(?:{TYPE}_)?{TYPE}")
def _select(core: Core, condition: Memref, lhs: Any, rhs: Any, result: Memref, *scratch: Memref) -> None:
    values = np.where(core.read(condition), value_of(core, lhs, result), value_of(core, rhs, result))
    finish(core, [(result, values)], scratch)


@routine(r"mul_extended_1d_int16_t")
def _wide_product(core: Core, lhs: Memref, rhs: Memref, high: Memref, low: Memref, *scratch: Memref) -> None:
    product = core.read(lhs).astype(np.int32) * core.read(rhs)
    finish(core, [(high, product >> 16), (low, product)], scratch)
