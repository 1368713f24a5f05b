"""Reductions, scans and sorting. In a name's layout, such as ``ara``, the ``r`` is the axis that is reduced."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..machine import Core
from ..memory import Memref
from .registry import TYPE, finish, one_of, routine

_COMBINERS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
}
_LAYOUT = "(?P<layout>r|ar|ra|aar|ara|ra0a1)"


@routine(rf"(?:enablevcg?_)?reduce_(?P<name>{one_of(_COMBINERS)})_{_LAYOUT}_{TYPE}")
def _reduce(core: Core, source: Memref, result: Memref, scratch: Memref, identity: Any, name: str, layout: str) -> None:
    values = core.read(source)
    if values.dtype == np.float16:
        # The library adds in a tree. NumPy's running sum in half precision would lose far more than that does.
        values = values.astype(np.float32)
    initial = result.element.rounded(identity)
    reduced = _COMBINERS[name].reduce(values, layout.index("r"), values.dtype, keepdims=True, initial=initial)
    finish(core, [(result, reduced)], [scratch])


@routine(
    rf"reduce_(?P<name>max|min)_with_index_(?P<tie>left|right)(?P<specified>_with_specified_index)?_{_LAYOUT}_{TYPE}"
)
def _reduce_with_index(
    core: Core, source: Memref, *operands: Any, name: str, tie: str, specified: str | None, layout: str
) -> None:
    result, result_index, *scratch = operands[1:] if specified else operands
    values, axis = core.read(source), layout.index("r")
    find = np.argmax if name == "max" else np.argmin
    # The one-dimensional routine takes the leftmost of equal elements whatever its name says.
    if tie == "left" or layout == "r":
        position = find(values, axis, keepdims=True)
    else:
        position = values.shape[axis] - 1 - find(np.flip(values, axis), axis, keepdims=True)
    index = np.take_along_axis(core.read(operands[0]), position, axis) if specified else position
    finish(core, [(result, np.take_along_axis(values, position, axis)), (result_index, index)], scratch)


@routine(rf"cum(?P<name>sum|prod)_{_LAYOUT}_(?P<reverse>reverse_)?{TYPE}")
def _scan(core: Core, source: Memref, result: Memref, name: str, layout: str, reverse: str | None) -> None:
    axis = layout.index("r")
    flipped = axis if reverse else ()
    values = np.flip(core.read(source), flipped)
    core.write(result, np.flip(_COMBINERS[name].accumulate(values, axis, values.dtype), flipped))


@routine(rf"sort_(?P<with_index>with_index_)?1d_{TYPE}")
def _sort(core: Core, source: Memref, result: Memref, *rest: Any, with_index: str | None) -> None:
    values, descending = core.read(source), rest[-1]
    order = np.argsort(-values.astype(np.float64) if descending else values, kind="stable")
    if with_index:
        finish(core, [(result, values[order]), (rest[0], order)], rest[1:])
    else:
        finish(core, [(result, values[order])], rest)
