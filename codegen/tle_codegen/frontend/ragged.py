"""Loops that walk a tensor in slices which do not divide it.

The last slice starts inside the tensor and ends past it, and the kernel masks the rest. Targets would clamp its offset,
which shifts the elements that the kernel does use. So the tensor is first lengthened with undefined elements.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.slice_ranges import Span, window_of


def pad_ragged_slices(function: ir.Function) -> ir.Function:
    return _Padder().run(function) if any(map(_padded_shape, function.walk())) else function


def _last_index(offset: ir.Value | int) -> int | None:
    """The last value of an offset that is the index of a loop with constant bounds."""
    op = offset.owner.parent if isinstance(offset, ir.Value) and isinstance(offset.owner, ir.Block) else None
    if not (op and op.name == "scf.for" and (loop := ir.Loop.of(op)).index is offset):
        return None
    lower, upper, step = map(ir.constant_of, (loop.lower, loop.upper, loop.step))
    if isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int) and lower < upper and step > 0:
        return range(lower, upper, step)[-1]
    return None


def _padded_size(size: int, span: Span) -> int:
    last = _last_index(span.offset)
    return size if last is None or last >= size else max(size, last + span.reach)


def _padded_shape(op: ir.Operation) -> tuple[int, ...] | None:
    if op.name not in ("tle.extract_slice", "tle.insert_slice"):
        return None
    shape = op.operands[0].shape
    padded = tuple(map(_padded_size, shape, window_of(op)))
    return None if padded == shape else padded


class _Padder(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        shape = _padded_shape(op)
        if not shape:
            return super().rewrite(op)
        tensor, *others = self.mapped(op.operands)
        origin, type = [self.constant(0)] * len(shape), ir.shaped(shape, tensor.element)
        padded = self.value("tle.insert_slice", [self.poison(type), tensor, *origin], type, strides=(1,) * len(shape))
        if op.name == "tle.extract_slice":
            return self.clone(op, [padded, *others]).results
        return [self.extract_slice(self.value(op.name, [padded, *others], type, **op.attrs), origin, tensor.shape)]
