"""Splits a dot whose depth is far from a power of two, such as 576, into dots that need little padding."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.movement import padded, resized

#: The depth that a split has to save. A shallower dot is not worth the slices.
_MIN_SAVING = 64


def split_dots(function: ir.Function) -> ir.Function:
    return _DotSplitter().run(function)


def limits_imprecise_sums(dot: ir.Operation) -> bool:
    """Whether a dot of 8-bit floats must add its partial sums, and its accumulator, in float32.

    Hopper's tensor cores keep fewer bits of such sums. Triton lets them do all the adding only if
    ``max_num_imprecise_acc`` is more than the depth.
    """
    left = dot.operands[0]
    return left.element.is_float and left.element.bits == 8 and dot.attrs["max_imprecise"] <= left.shape[-1]


def _depths(depth: int) -> list[int]:
    first = padded(depth) // 2
    if padded(depth) == depth or first - padded(depth - first) < _MIN_SAVING:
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
            part = self.clone(op, [*parts, total])
            if limits_imprecise_sums(op):
                part.attrs["max_imprecise"] = min(op.attrs["max_imprecise"], padded(depth))
            total, start = part.result, start + depth
        return [total]

    def _part(self, tensor: ir.Value, axis: int, start: int, size: int) -> ir.Value:
        offsets = [self.constant(start if other == axis else 0) for other in range(len(tensor.shape))]
        return self.extract_slice(tensor, offsets, resized(tensor.shape, axis, size))
