"""Slices that the vendor compiler cannot extract or insert as they are. Runs on lowered IR."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.integers import alignment_of
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.sorts import SORT
from tle_codegen.ascend.workarounds.uses import Readers, sole_source
from tle_codegen.machine import Feature


def zero_undefined(function: ir.Function) -> ir.Function:
    return _Undefined(function).run(function)


def fit_slices(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Slices(function, context).run(function)


def copy_yielded_slices(function: ir.Function) -> ir.Function:
    sorts = any(op.name == "ascend.call" and op.attrs["callee"] == SORT for op in function.walk())
    return _YieldedSlices().run(function) if sorts else function


class _YieldedSlices(ir.Rewriter):
    """A yielded view has strides that are unknown, so the vendor compiler pads all that is computed from it."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "scf.yield":
            return super().rewrite(op)
        return self.clone(op, [self._copied_if_slice(value) for value in self.mapped(op.operands)]).results

    def _copied_if_slice(self, value: ir.Value) -> ir.Value:
        return self.value("ascend.in_ub", [value], value.type) if value.defined_by("tle.extract_slice") else value


class _Undefined(ir.Rewriter):
    """An undefined tensor becomes zeros: the vendor compiler gives it no address, and loses insertions into it."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "ub.poison" and not all(map(self._begins_join, self.users.get(op.result, ()))):
            return [self.constant(0, op.result.type)]
        return super().rewrite(op)

    def _begins_join(self, op: ir.Operation) -> bool:
        return op.name == "tle.insert_slice" and _is_interleaving(op.operands[0], op.operands[1])


def _is_interleaving(whole: ir.Value, part: ir.Value) -> bool:
    return part.shape == (*whole.shape[:-1], 1) and whole.shape[-1] == 2


def _is_joining(whole: ir.Value, part: ir.Value, column: ir.Value) -> bool:
    """Whether an insertion is one of the two that ``tl.join`` becomes."""
    if not _is_interleaving(whole, part):
        return False
    if ir.constant_of(column) == 1 and (first := whole.defined_by("tle.insert_slice")):
        return ir.constant_of(first.operands[-1]) == 0 and bool(first.operands[0].defined_by("ub.poison"))
    return bool(whole.defined_by("ub.poison"))


def _starts_blocks(whole: ir.Value, column: ir.Value) -> bool:
    """Whether that column of every row is the first element of a block."""
    return all(count * whole.element.bytes % BLOCK_BYTES == 0 for count in (whole.shape[-1], alignment_of(column)))


def _needs_whole_blocks(op: ir.Operation) -> bool:
    """Atomic updates and some casts skip rows that start inside a block. Arithmetic on ``bf16`` begins with one."""
    if op.name == "memory.update_box" or op.name in ir.ops.CASTS:
        return True
    computes = op.name in ir.ops.ELEMENTWISE or op.name in ("tt.reduce", "ascend.call", "ascend.round")
    return computes and any(operand.element == ir.BF16 for operand in op.operands)


def _reads_one_element(op: ir.Operation) -> bool:
    return op.name == "tle.extract_element" or (op.name == "tle.extract_slice" and math.prod(op.result.shape) == 1)


class _Slices(ir.Rewriter):
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__()
        self.chip, self.faults = context.chip, context.faults
        self.readers = Readers(function, ["tt.broadcast"])  # A cast may be moved ahead of a broadcast.

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tle.extract_slice", "tle.insert_slice"):
            return super().rewrite(op)
        sizes = (op.operands[1] if op.name == "tle.insert_slice" else op.result).shape
        steps = tuple(step if size > 1 else 1 for step, size in zip(op.attrs["strides"], sizes))
        whole, *rest = self.mapped(op.operands)
        if op.name == "tle.extract_slice":
            result = self.extract_slice(whole, rest, sizes, steps)
        else:
            skips_columns = steps[-1] > 1 and Fault.STRIDED_INSERTION in self.faults
            result = (self._by_columns if skips_columns else self._insert)(whole, rest[0], rest[1:], steps)
        result.name = op.result.name
        assert result.op
        result.op.hints = dict(op.hints)
        if op.name == "tle.extract_slice":
            is_unaligned = Fault.UNALIGNED_ROWS in self.faults and (
                steps[-1] > 1 or not _starts_blocks(whole, rest[-1])
            )
            needs_copy = is_unaligned and any(map(_needs_whole_blocks, self.readers.of(op.result)))
        else:
            # After a store of one element, the vendor compiler takes all of that storage to hold the stored value.
            is_forwarded = Fault.FORWARDED_ELEMENT in self.faults and math.prod(sizes) == 1
            needs_copy = is_forwarded and any(map(_reads_one_element, self.readers.of(op.result)))
        return [self.value("ascend.in_ub", [result], result.type) if needs_copy else result]

    def _insert(self, whole: ir.Value, part: ir.Value, offsets: list[ir.Value], steps: tuple[int, ...]) -> ir.Value:
        has_whole_blocks = _starts_blocks(whole, offsets[-1]) and part.shape[-1] * part.element.bytes % BLOCK_BYTES == 0
        is_plain = (has_whole_blocks or _is_joining(whole, part, offsets[-1])) and ir.constant_of(
            offsets[-1]
        ) is not None
        if is_plain or Fault.UNALIGNED_INSERTION not in self.faults:
            return self.value("tle.insert_slice", [whole, part, *offsets], whole.type, strides=steps)
        # A cast or a load would go straight into its place, and the load overwrite the rest of its blocks.
        is_loaded = part.defined_by("memory.freeze", "tle.to_tensor", *ir.ops.SHAPING - {"tt.splat"})
        if not has_whole_blocks and (is_loaded or (part.op and _needs_whole_blocks(part.op))):
            part = self.value("ascend.in_ub", [part], part.type)
        if self.chip.has(Feature.A5_COMPILER):
            return self.value("tle.insert_slice", [whole, part, *offsets], whole.type, strides=steps)
        # With unit steps this would become a concatenation, which fails for padded rows and for empty pieces.
        operands = [self._with_leading_axis(whole), self._with_leading_axis(part), self.constant(0), *offsets]
        return self.reshape(
            self.value("tle.insert_slice", operands, operands[0].type, strides=(2, *steps)), whole.shape
        )

    def _with_leading_axis(self, tensor: ir.Value) -> ir.Value:
        """The vendor compiler gets the strides wrong when it adds an axis to a view, or to ``min(view, view)``."""
        is_view = sole_source(tensor).defined_by("tle.extract_slice")
        return self.expand_dims(self.value("ascend.in_ub", [tensor], tensor.type) if is_view else tensor, 0)

    def _by_columns(self, whole: ir.Value, part: ir.Value, offsets: list[ir.Value], steps: tuple[int, ...]) -> ir.Value:
        """An insertion that skips columns is taken for half of an interleaving, and the other half is lost."""
        zero, rows = self.constant(0), part.shape[:-1]

        def insert(column: ir.Value, tensor: ir.Value) -> list[ir.Value]:
            elements = self.extract_slice(part, [*(zero for _ in rows), column], (*rows, 1))
            place = self.binary("addi", offsets[-1], self.binary("muli", column, steps[-1]))
            return [self._insert(tensor, elements, [*offsets[:-1], place], (*steps[:-1], 1))]

        return self.for_(zero, self.constant(part.shape[-1]), self.constant(1), [whole], insert).result
