"""How the axes of one op's results relate to those of its operands."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir

#: An axis, or ``None``, for each operand of an op and then for each result.
OpAxis = tuple[int | None, ...]

_POINTWISE = {
    *ir.ops.ELEMENTWISE, *ir.ops.LIBDEVICE_MATH, *ir.ops.BUFFER_ARITHMETIC, *ir.ops.ATOMICS,
    "tt.load", "tt.store", "tt.assert", "tt.assume", "tt.splat", "tt.make_range", "ub.poison",
    "tle.alloc", "tle.copy", "tle.async_copy", "tle.to_tensor", "tle.write",
}  # fmt: skip


def reshape_groups(source: Sequence[int], result: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements on both sides of a reshape, without axes of size 1."""
    pending = [[axis for axis, size in enumerate(shape) if size > 1] for shape in (source, result)]
    groups: list[tuple[list[int], list[int]]] = []
    while pending[0]:
        group: tuple[list[int], list[int]] = [], []
        counts = [1, 1]
        while not group[1] or counts[0] != counts[1]:
            side = int(counts[1] < counts[0])
            axis = pending[side].pop(0)
            group[side].append(axis)
            counts[side] *= (source, result)[side][axis]
        groups.append(group)
    return groups


def operand_axes(op: ir.Operation) -> list[int | None] | None:
    """For each axis of the result, the axis of the operand that advances with it, one element at a time, if any does.

    The answer is ``None`` for an op that does anything else than move, repeat or crop whole axes.
    """
    if op.name not in ("tt.splat", "tt.broadcast", "tt.trans", "tt.expand_dims", "tt.reshape", "tle.extract_slice"):
        return None
    source, result = op.operands[0].shape, op.result.shape
    axes: list[int | None] = [None] * len(result)
    if op.name == "tt.trans":
        axes = list(op.attrs["order"])
    elif op.name in ("tt.expand_dims", "tt.reshape"):
        for old, new in reshape_groups(source, result):
            if len(old) > 1 or len(new) > 1:
                return None
            axes[new[0]] = old[0]
    elif any(stride != 1 for stride in op.attrs.get("strides", ())):
        return None
    elif source:
        axes = [axis if size > 1 else None for axis, size in enumerate(source)]
    return axes


def parallel_axes(op: ir.Operation) -> list[OpAxis]:
    """The ways to cut an op into equal parts that do not need each other.

    The n-th part of the op takes the n-th part of each operand along the given axis, or all of it for ``None``, and
    makes the n-th part of each result. An op that has no such axis, or that is not known here, gets an empty list.
    """
    values = op.operands + op.results
    shapes = [value.shape for value in values]
    axes = _candidate_axes(op, shapes) if any(shapes) else []
    return [axis for axis in axes if all(shape[dim] > 1 for shape, dim in zip(shapes, axis) if dim is not None)]


def _candidate_axes(op: ir.Operation, shapes: list[tuple[int, ...]]) -> list[OpAxis]:
    name, rank = op.name, max(map(len, shapes))

    def everywhere(dim: int) -> OpAxis:
        return tuple(dim if shape else None for shape in shapes)

    if name in _POINTWISE or op.attrs.get("pack") == 1:
        return [everywhere(dim) for dim in range(rank)]
    if name in ("tt.join", "tt.split", "tle.sort"):
        return [everywhere(dim) for dim in range(rank - 1)]
    if name == "tt.scan":
        return [everywhere(dim) for dim in range(rank) if dim != op.attrs["axis"]]
    if name == "tt.reduce":
        kept = [dim for dim in range(rank) if dim != op.attrs["axis"]]
        return [(old,) * len(op.operands) + (new,) * len(op.results) for new, old in enumerate(kept)]
    if name == "tt.gather":
        return [(None if dim == op.attrs["axis"] else dim, dim, dim) for dim in range(rank)]
    if name == "tt.broadcast":
        return [(dim if size > 1 else None, dim) for dim, size in enumerate(shapes[0])]
    if name == "tt.trans":
        return [(old, new) for new, old in enumerate(op.attrs["order"])]
    if name in ("tt.reshape", "tt.expand_dims"):
        return [(old[0], new[0]) for old, new in reshape_groups(*shapes)]
    if name in ("tle.extract_slice", "tle.insert_slice", "tle.subview"):
        window = shapes[1] if name == "tle.insert_slice" else shapes[-1]
        spans = zip(range(-1, -rank - 1, -1), reversed(window), reversed(op.attrs["strides"]))
        whole = [dim for dim, size, stride in spans if (size, stride) == (shapes[0][dim], 1)]
        return [tuple(dim + len(shape) if shape else None for shape in shapes) for dim in reversed(whole)]
    if name in ("tt.dot", "tt.dot_scaled"):
        row, column = rank - 2, rank - 1
        scales = [side for side in ("left", "right") if op.attrs.get(f"{side}_scaled")]
        rows = (row, None, row, *(row if side == "left" else None for side in scales), row)
        columns = (None, column, column, *(row if side == "right" else None for side in scales), column)
        return [*map(everywhere, range(row)), rows, columns]
    return []
