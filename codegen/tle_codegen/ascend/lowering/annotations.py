"""Hints, as the marks that the vendor compiler reads. Runs on lowered IR."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, writes_in
from tle_codegen.analysis.units import FOR_CUBE
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.dots import PAD_ONLY_K, READ_OPERAND
from tle_codegen.ascend.lowering.multi_buffering import (
    FILLS_BUFFER,
    MULTI_BUFFER,
    SUM_COPIES,
    can_rotate,
    innermost_loop,
    runs_once,
)
from tle_codegen.ascend.workarounds.ordering import vendor_orders
from tle_codegen.machine import Feature

_SIZE = "buffer_size_in_byte"
_ON_TENSORS = (PAD_ONLY_K, "mayDiscretememaccess", "disable_bubble_up", "hivm.tile_mix_cube_num")


def annotate(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Annotator(function, context).run(function)


class _Annotator(ir.Rewriter):
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__()
        self.context, self.chip, self.faults = context, context.chip, context.faults
        self.aliases, self.writes = AliasAnalysis(function, context.aliasing), writes_in(function)
        self.is_mixed = function.contains("tt.dot")
        self.loads = {op.operands[2]: op for op in function.walk() if op.name == "memory.read_box"}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "memory.load" and Fault.STALE_SCALAR in self.faults and self._may_be_stale(op):
            return [self.value("ascend.load_uncached", self.mapped(op.operands), op.result.type)]
        if op.name == "memory.scratch":
            return [self._storage(op)]
        if op.name == READ_OPERAND:
            return [self._operand(op)]
        source = self.loads.get(op.operands[0], op) if op.name == "memory.freeze" else op
        if source is not op and Fault.MASKED_OPERAND in self.faults and self._loses_padding(source):
            results = [self.value("ascend.freeze_whole", self.mapped(op.operands), op.result.type)]
        else:
            results = list(super().rewrite(op))
        if source is not op and self._loses_copies(source):
            self._multi_buffer(op, results[0], source)
        if SUM_COPIES in op.hints:
            self._mark_copies(results[0], op.hints[SUM_COPIES])
        marks = {name: hint for name, hint in source.hints.items() if name in _ON_TENSORS and hint is not False}
        if marks and results and results[0].shape and not ir.is_buffer(results[0]):
            self.op("ascend.mark", results[:1], annotations=marks)
        return results

    def _storage(self, scratch: ir.Operation) -> ir.Value:
        """Each copy into a buffer, and each load by the cube, fills a buffer of its own."""
        load, new = self.loads.get(scratch.result), self.clone(scratch)
        if load and (FOR_CUBE in load.attrs or FILLS_BUFFER in load.hints):
            space = ir.Space.L1 if FOR_CUBE in load.attrs else ir.Space.UB
            new.name, new.result.type = "tle.alloc", replace(load.named.local.type, space=space)
        if load and not self._loses_copies(load):
            self._multi_buffer(scratch, new.result, load)
        return new.result

    def _operand(self, read: ir.Operation) -> ir.Value:
        """A buffer that stays in L1 has several copies if the loop that fills it also allocates it."""
        root, tensor = ir.root_of(read.operands[0]), self.clone(read).result
        assert root.op
        loads = (load for view, load in self.loads.items() if ir.root_of(view) is root and MULTI_BUFFER in load.hints)
        if load := next((load for load in loads if innermost_loop(load) is innermost_loop(root.op)), None):
            self._multi_buffer(root.op, tensor, load)
        return tensor

    def _may_be_stale(self, load: ir.Operation) -> bool:
        """The vendor compiler bypasses the cache only for an argument that it sees the same core write."""
        unseen = (write for write in self.writes if self.is_mixed or not vendor_orders(write, load))
        return self.aliases.may_share_with_any(load, unseen)

    def _loses_copies(self, load: ir.Operation) -> bool:
        return FOR_CUBE in load.attrs and Fault.OPERAND_COPIES in self.faults and not self.chip.has(Feature.A5_COMPILER)

    def _multi_buffer(self, scratch: ir.Operation, storage: ir.Value, load: ir.Operation) -> None:
        if not (copies := load.hints.get(MULTI_BUFFER)):
            return
        if FOR_CUBE in load.attrs:
            copies = min(copies, self.context.form.operand_copies or copies)
        loop = innermost_loop(scratch)
        if loop and runs_once(loop) and Fault.ONE_TRIP_COPIES in self.faults:
            return  # The vendor compiler drops such a loop, and then cannot choose between the copies.
        if copies == 1 or can_rotate(scratch) or (loop and runs_once(loop)):
            self._mark_copies(storage, copies)
        else:
            self.context.fall_back(
                "this load is not multi-buffered: on Ascend that takes `for` loops around it, and no `while`",
                self.location,
            )

    def _mark_copies(self, storage: ir.Value, copies: int) -> None:
        """The vendor compiler moves a mark that has a size to the allocation, and keeps the size only on a tensor."""
        size = {} if ir.is_buffer(storage) else {_SIZE: math.prod(storage.shape) * storage.element.bytes}
        self.op("ascend.mark", [storage], annotations={MULTI_BUFFER: copies} | size)

    def _loses_padding(self, load: ir.Operation) -> bool:
        """On 910B a product takes its sizes from the part of each operand that was loaded, and skips the zeros."""
        is_whole = tuple(map(ir.constant_of, load.named.sizes)) == load.named.local.shape
        hinted = load.hints.get(PAD_ONLY_K, False)
        return FOR_CUBE in load.attrs and not (is_whole or hinted or self.chip.has(Feature.A5_COMPILER))
