"""Chooses the copies that become ``tle.async_copy``. Each ``cp.async`` moves ``vector`` elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.footprints import is_async_copy
from tle_codegen.analysis.integers import Vectors, alignment_of
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.errors import Note
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.layouts import Layout, threads_at
from tle_codegen.gpu.hopper.storage import widest_vector
from tle_codegen.gpu.hopper.thread_addresses import can_sample
from tle_codegen.ir.ops import is_shared, role_of
from tle_codegen.passes.buffer_values import expand_buffer_ops

_MIN_BYTES, _LINE_BYTES = 4, 128


def is_zero(value: ir.Value) -> bool:
    """Whether no bit of a value is set. No cast changes that."""
    while op := value.defined_by(*ir.ops.CASTS, "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.trans"):
        value = op.operands[0]
    number = ir.constant_of(value)
    return number is not None and number == 0 and math.copysign(1, number) > 0


def copy_layout(copy: ir.Operation, threads: int) -> Layout:
    return line_layout(copy.operands[1], copy.attrs["vector"], threads)


def line_layout(buffer: ir.Value, vector: int, threads: int) -> Layout:
    """Adjacent threads fill one line of the cache."""
    return Layout.rows(buffer.shape, threads, vector, _LINE_BYTES // buffer.element.bytes)


def row_layout(block: ir.Block, shape: tuple[int, ...], threads: int) -> Layout | None:
    """How a copy in this block shares out its rows, if it has rows of this shape."""
    copy = next((op for op in block.ops if is_async_copy(op) and op.operands[1].shape[:-1] == shape), None)
    converted = (
        op.attrs.get("layout") for op in block.ops if op.name == "tle.write" and op.operands[0].shape[:-1] == shape
    )
    layout = copy_layout(copy, threads_at(copy, threads)) if copy else next(converted, None)
    return layout.along(range(len(shape))) if layout and shape else None


def select_copies(function: ir.Function, context: GpuContext) -> ir.Function:
    """Whatever else touches a shared buffer becomes ``tle.to_tensor`` and ``tle.write``."""
    function = _CopySelector(function, context).run(function)
    function = expand_buffer_ops(function, lambda op: any(map(is_shared, op.operands)))
    return _WriteMasker(function).run(function)


class _WriteMasker(ir.Rewriter):
    """Writing a buffer's own elements back to it becomes a mask, as another role may be using those elements."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.snapshots = Snapshots(function)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.write" and (choice := op.operands[0].defined_by("arith.select")):
            mask, chosen, kept = choice.operands
            if mask.shape and self.snapshots.buffer_behind(kept, op) is op.operands[1]:
                return self.clone(op, self.mapped([chosen, op.operands[1], mask])).results
        return super().rewrite(op)


class _CopySelector(ir.Rewriter):
    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.context = context
        self.vectors = Vectors()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.copy" and not ir.is_buffer(op.operands[0]) and is_shared(op.operands[1]):
            vector = vector_of(ir.Copy.of(op), self.vectors, self.context)
            if isinstance(vector, int):
                self.op("tle.async_copy", self.mapped(op.operands), **op.attrs, vector=vector).hints = dict(op.hints)
                return []
            message = f"this copy is synchronous, because {vector}"
            if (role_of(op) and not self.context.derives_roles) or any(
                (outer.attrs.get("pipeline") or 0) > 1 for outer in op.ancestors()
            ):
                self.context.fall_back(message, op.location)
            else:
                self.context.remarks.append(Note(message, op.location))
        return super().rewrite(op)


def vector_of(copy: ir.Copy, vectors: Vectors, context: GpuContext) -> int | str:
    """The elements that one ``cp.async`` moves, or why it cannot make the copy."""
    if copy.other and not is_zero(copy.other):
        return "`other` is not zero"
    limit = min([widest_vector(copy.dst), *map(alignment_of, copy.extents[-1:])])
    width = vectors.widest(copy.src, copy.mask, limit)
    if width * copy.dst.element.bytes < _MIN_BYTES:
        return f"its rows are not known to come in aligned runs of {_MIN_BYTES} bytes"
    if not can_sample([copy.src, copy.mask], copy.src.shape, context.threads):
        return "its addresses are rearranged after they are computed"
    return width
