"""Ops that apply a region to elements: reductions, scans and maps. Also histograms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.poison import Elements, any_flawed, data_of, marked, undefined_marks_of

#: Combiners that NumPy can apply along a whole axis at once.
_UFUNCS: dict[str, np.ufunc] = {
    "arith.addi": np.add,
    "arith.addf": np.add,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
}


@meaning("tt.reduce")
def reduce(thread: Thread, op: ir.Operation, *tensors: Elements) -> list[Elements]:
    """Combines neighbours in a tree, so a combiner has to be associative, but need not commute."""
    axis = op.attrs["axis"]
    if ufunc := _ufunc_of(op, tensors):
        return [ufunc.reduce(tensors[0], axis, tensors[0].dtype)]
    rows = _swap_to_front(tensors, axis)
    while (count := len(data_of(rows[0]))) > 1:
        paired = count - count % 2
        combined = _apply(thread, op, [*_take(rows, slice(0, paired, 2)), *_take(rows, slice(1, paired, 2))])
        rows = _concatenate(combined, _take(rows, slice(paired, None))) if count % 2 else combined
    return [move(lambda array: array.swapaxes(0, axis).squeeze(axis), row) for row in rows]


@meaning("tt.scan")
def scan(thread: Thread, op: ir.Operation, *tensors: Elements) -> list[Elements]:
    axis, direction = op.attrs["axis"], slice(None, None, -1 if op.attrs.get("reverse") else 1)
    rows = _take(_swap_to_front(tensors, axis), direction)
    if ufunc := _ufunc_of(op, tensors):
        rows = [ufunc.accumulate(rows[0], 0, rows[0].dtype)]
    else:
        for level in range((op.operands[0].shape[axis] - 1).bit_length()):
            reach = 1 << level
            combined = _apply(thread, op, [*_take(rows, slice(None, -reach)), *_take(rows, slice(reach, None))])
            rows = _concatenate(_take(rows, slice(None, reach)), combined)
    return _swap_to_front(_take(rows, direction), axis)


@meaning("tt.map_elementwise")
def map_elementwise(thread: Thread, op: ir.Operation, *tensors: Elements) -> list[Elements]:
    """The region takes ``pack`` neighbouring elements of each operand, and yields as many of each result."""
    pack, shape = op.attrs.get("pack", 1), op.operands[0].shape
    packs = [move(lambda array: array.reshape(-1, pack).T, tensor) for tensor in tensors]
    outputs = _apply(thread, op, [_take([elements], position)[0] for elements in packs for position in range(pack)])
    groups = (outputs[first : first + pack] for first in range(0, len(outputs), pack))
    return [move(lambda *arrays: np.stack(arrays, axis=-1).reshape(shape), *group) for group in groups]


@meaning("tt.histogram")
def histogram(thread: Thread, op: ir.Operation, values: Elements, mask: Elements = np.True_) -> Elements:
    """Values that have no bin are left out."""
    (bins,) = op.result.shape
    data, counted = data_of(values), data_of(mask)
    counts = np.bincount(data[counted & (data >= 0) & (data < bins)], minlength=bins).astype(np.int32)
    return marked(counts, np.maximum(undefined_marks_of(values) * counted, undefined_marks_of(mask)).max())


def _ufunc_of(op: ir.Operation, tensors: Sequence[Elements]) -> np.ufunc | None:
    (region,) = op.regions
    if len(tensors) > 1 or len(region.ops) != 2 or any_flawed(tensors) or tensors[0].dtype.kind not in "if":
        return None
    combiner, terminator = region.ops
    is_plain = set(combiner.operands) == set(region.args) and terminator.operands == combiner.results
    return _UFUNCS.get(combiner.name) if is_plain else None


def _apply(thread: Thread, op: ir.Operation, tensors: Sequence[Elements]) -> list[Elements]:
    """Runs the op's region, which is written for scalars, on each element of tensors of one shape."""
    (region,) = op.regions
    shape = data_of(tensors[0]).shape
    if all(map(_works_on_tensors, region.ops[:-1])):
        results = thread.launch.complete(thread.run(region, tensors))
        return [move(lambda array: np.broadcast_to(array, shape), result) for result in results]
    elements = [thread.launch.complete(thread.run(region, _take(tensors, index))) for index in np.ndindex(shape)]
    return [move(lambda *scalars: np.array(scalars).reshape(shape), *results) for results in zip(*elements)]


def _works_on_tensors(op: ir.Operation) -> bool:
    return (op.name in ir.ops.ELEMENTWISE or op.name == "arith.constant") and not op.result.shape


def _take(tensors: Sequence[Elements], index: Any) -> list[Elements]:
    return [move(lambda array: array[index], tensor) for tensor in tensors]


def _swap_to_front(tensors: Sequence[Elements], axis: int) -> list[Elements]:
    return [move(lambda array: array.swapaxes(0, axis), tensor) for tensor in tensors]


def _concatenate(heads: Sequence[Elements], tails: Sequence[Elements]) -> list[Elements]:
    return [move(lambda *parts: np.concatenate(parts), *pair) for pair in zip(heads, tails)]
