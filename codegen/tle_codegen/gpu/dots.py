"""Splits a dot whose depth is far from a power of two, such as 576, into dots that need little padding."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.movement import padded, resized

#: The depth that a split has to save. A shallower dot is not worth the slices.
_LEAST_SAVING = 64


def split_dots(function: ir.Function) -> ir.Function:
    return _DotSplitter().run(function)


def _depths(depth: int) -> list[int]:
    first = padded(depth) // 2
    if padded(depth) == depth or first - padded(depth - first) < _LEAST_SAVING:
        return [depth]
    return [first, *_depths(depth - first)]


class _DotSplitter(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.dot" or len(depths := _depths(op.operands[0].shape[-1])) == 1:
            return super().rewrite(op)
        left, right, total = self.mapped(op.operands)
        rank, start = len(left.shape), 0
        for depth in depths:
            parts = [self._part(left, rank - 1, start, depth), self._part(right, rank - 2, start, depth)]
            total, start = self.clone(op, [*parts, total]).result, start + depth
        return [total]

    def _part(self, tensor: ir.Value, axis: int, start: int, size: int) -> ir.Value:
        offsets = [self.constant(start if other == axis else 0) for other in range(len(tensor.shape))]
        return self.extract_slice(tensor, offsets, resized(tensor.shape, axis, size))
