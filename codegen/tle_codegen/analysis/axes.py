"""How the axes of a shaping op's result relate to those of its operand."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir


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
