"""Hands the transfers that DMA cannot make to the scalar unit. Runs on lowered IR."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import FOR_CUBE
from tle_codegen.ascend.chips import BLOCK_BYTES, Chip
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.linalg import ElementRewriter
from tle_codegen.linalg.element_loops import Index
from tle_codegen.machine import Feature

BOX_OPS = ("memory.read_box", "memory.write_box", "memory.update_box")


def fit_boxes(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Boxes(context).run(function)


class _Boxes(ElementRewriter):
    def __init__(self, context: AscendContext) -> None:
        super().__init__()
        self.chip, self.faults = context.chip, context.faults

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        if op.name == "memory.store" and Fault.SCALAR_STORE in self.faults:
            # The scalar unit writes back whole cache lines, and would undo what other cores stored beside it.
            base, offset, value = operands
            move_element(self, "memory.write_box", base, offset, value)
            return []
        if op.name in BOX_OPS and FOR_CUBE not in op.attrs and not _suits_dma(op, self.chip):
            self._by_elements(op, operands)
            return []
        if op.name in BOX_OPS and Fault.EMPTY_UNIT_AXIS in self.faults and self.chip.has(Feature.A5_COMPILER):
            rank = len(op.named.local.shape)
            operands[-2 * rank : -rank] = self._with_fixed_unit_axes(op.named.local.shape, op.named.sizes)
        return self.clone(op, operands).results

    def _with_fixed_unit_axes(self, shape: Sequence[int], old_sizes: Sequence[ir.Value]) -> list[ir.Value]:
        """An axis of one element has the size 0 or 1. Its size moves into another run-time size, as a factor."""
        sizes = self.mapped(old_sizes)
        *others, longest = sorted(
            (axis for axis, size in enumerate(old_sizes) if ir.constant_of(size) is None), key=shape.__getitem__
        ) or [0]
        for axis in (axis for axis in others if shape[axis] == 1):
            sizes[longest], sizes[axis] = self.binary("muli", sizes[longest], sizes[axis]), self.constant(1)
        return sizes

    def _by_elements(self, op: ir.Operation, operands: list[ir.Value]) -> None:
        base, offset, local, *box = operands
        rank = len(local.shape)
        starts, sizes, strides = box[:rank], box[rank:-rank], box[-rank:]

        def visit(steps: Index) -> None:
            index, address = [self.binary("addi", *pair) for pair in zip(starts, steps)], offset
            for step, stride in zip(steps, strides):
                address = self.binary("addi", address, self.binary("muli", self.int_cast(step, ir.I64), stride))
            if op.name == "memory.read_box":
                self.set(local, index, self.value("memory.load", [base, address], local.element))
            else:
                value = self.get(local, index) if ir.is_buffer(local) else self.element(local, index)
                move_element(self, op.name, base, address, value, **op.attrs)

        role = "read" if op.name == "memory.read_box" else "write"
        self.loops(role, [self.constant(0)] * rank, dict(enumerate(sizes)), visit)


def move_element(
    builder: ir.Builder, name: str, base: ir.Value, offset: ir.Value, value: ir.Value, **attrs: object
) -> None:
    box = [builder.constant(0), builder.constant(1), builder.constant(1, ir.I64)]
    builder.op(name, [base, offset, builder.splat(value, [1]), *box], **attrs)


def _suits_dma(op: ir.Operation, chip: Chip) -> bool:
    box = op.named
    local, starts, strides = box.local, box.starts, box.strides
    if any(
        size > 1 and (stride := ir.constant_of(step)) is not None and stride <= 0
        for size, step in zip(local.shape, strides)
    ):
        return False
    if local.shape[-1] > 1 and ir.constant_of(strides[-1]) != 1 and not chip.has(Feature.STRIDED_COPY):
        return False
    if op.name != "memory.update_box":
        # A load pads the elements to the left of its own, so it cannot fill one column of many.
        is_column = local.shape[-1] > 1 and ir.constant_of(box.sizes[-1]) == 1
        return not (is_column and op.name == "memory.read_box" and ir.constant_of(starts[-1]) is None)
    # An atomic update from an address inside a block is skipped without a word.
    aligned_rows = local.shape[-1] * local.element.bytes % BLOCK_BYTES == 0
    outer_starts = aligned_rows or all(ir.constant_of(start) == 0 for start in starts)
    return outer_starts and ir.constant_of(starts[-1]) == 0 and ir.constant_of(strides[-1]) == 1
