"""Chooses the stores that TMA makes: those of a shared buffer, and those of a dot's result if there is room for one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.arena import Arena, spare_bytes
from tle_codegen.gpu.hopper.boxes import Box, DenseBoxes
from tle_codegen.gpu.hopper.bulk_loads import may_use_tma
from tle_codegen.gpu.hopper.layout_propagation import find_preferences
from tle_codegen.ir.ops import role_of
from tle_codegen.passes import simplify


def select_bulk_stores(function: ir.Function, context: GpuContext) -> ir.Function:
    """A new buffer must take no more memory, unless roles keep other programs off the multiprocessor anyway."""
    if not may_use_tma(function, context):
        return function
    for may_stage in (True, False):
        selector = _Selector(function, context, may_stage)
        selected = selector.run(function)
        if not selector.has_staged:
            break
        has_grown = Arena.planned(selected, context).bytes > Arena.planned(function, context).bytes
        if not has_grown or (context.has_roles and spare_bytes(selected, context) >= 0):
            break
    return simplify(selected) if selected.contains("tle.bulk_store") else function


class _Selector(ir.Rewriter):
    def __init__(self, function: ir.Function, context: GpuContext, may_stage: bool) -> None:
        super().__init__()
        self.boxes, self.snapshots = DenseBoxes(function), Snapshots(function)
        self.aliasing, self.accesses = AliasAnalysis(function, context.aliasing), accesses_in(function)
        self.products = find_preferences(function, context.threads) if may_stage else {}
        self.has_staged = False

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.store" or "cache" in op.attrs or not isinstance(op.named.value.element, ir.ScalarType):
            return super().rewrite(op)
        pointers, tensor, mask = op.named.pointers, op.named.value, op.named.mask
        held = self.snapshots.buffer_behind(tensor, op)
        is_product = len(tensor.shape) == 2 and tensor in self.products
        buffer = held or (_staging(ir.Builder(ir.Block()), tensor) if is_product else None)
        if not (buffer and self.boxes.is_dense(copy := ir.Copy(buffer, pointers, (), mask)) and self._is_alone(op)):
            return super().rewrite(op)
        loops = [outer for outer in op.ancestors() if outer.name in LOOPS]
        repeats = any(self.aliasing.may_overlap(op, op, loop) for loop in loops)
        if loops and (repeats or not held) and not any(inner.name in LOOPS for inner in loops[0].regions[-1].walk()):
            return super().rewrite(op)  # An innermost loop would wait for each store.
        if not held:
            self.has_staged, buffer = True, _staging(self, tensor)
            self.op("tle.write", [self[tensor], buffer])
        box = self.boxes.emit(self, self.__getitem__, copy)
        assert box

        def store() -> None:
            operands = [box.start, self[buffer], *box.axes, *box.mask]
            self.op("tle.bulk_store", operands, evict=op.attrs.get("evict"), repeats=repeats)

        if box.doubtful:
            lowest = reduce(partial(self.binary, "minsi"), box.doubtful)
            self.if_(self.compare("sge", lowest, 0), store, partial(self._store_by_rows, box, self[buffer]))
        else:
            store()
        return []

    def _store_by_rows(self, box: Box, buffer: ir.Value) -> None:
        """For a box that starts before its tensor. That is rare, so this is made to take few registers."""
        *outer, (column, width, _) = zip(*[iter(box.axes[-6:])] * 3)
        root, window, count = ir.root_of(buffer), window_of_view(buffer), buffer.shape[-1]
        columns = self.int_cast(self.arange(0, count), ir.I64)

        def is_inside(index: ir.Value, size: ir.Value) -> ir.Value:
            return self.binary(
                "andi", self.compare("sge", index, 0), self.compare("slt", index, self.splat(size, index.shape))
            )

        def store_row(row: ir.Value) -> None:
            start, masks = box.start, [is_inside(self.binary("addi", self.splat(column, [count]), columns), width)]
            offsets = [self.constant(span.offset) if isinstance(span.offset, int) else span.offset for span in window]
            for index, size, stride in outer:
                wide, offsets[-2] = self.int_cast(row, ir.I64), self.binary("addi", offsets[-2], row)
                start = self.value("tt.addptr", [start, self.binary("muli", wide, stride)], start.type)
                masks.append(self.splat(is_inside(self.binary("addi", index, wide), size), [count]))
            mask = reduce(partial(self.binary, "andi"), [*masks, *(self.splat(each, [count]) for each in box.mask)])
            pointers = self.value(
                "tt.addptr", [self.splat(start, [count]), columns], ir.shaped((count,), start.element)
            )
            self.op("tt.store", [pointers, self.to_tensor(self.subview(root, offsets, [count])), mask])

        self.for_(*map(self.constant, (0, math.prod(buffer.shape[:-1]), 1)), [], store_row)

    def _is_alone(self, store: ir.Operation) -> bool:
        """TMA is not ordered with other accesses to its tensor."""
        others = (op for op in self.accesses if op is not store and not _are_parts_of_one_store(op, store))
        return not self.aliasing.may_share_with_any(store, others)


def _are_parts_of_one_store(first: ir.Operation, second: ir.Operation) -> bool:
    """Whether two roles run one line: the compiler has split it between them, or neither waits for the other."""
    one, other = role_of(first), role_of(second)
    if not (one and other and first.location and second.location) or one is other:
        return False
    ends = [
        {(op.operands[0], "reader" in op.attrs) for op in role.walk() if op.name in ir.ops.PIPE_OPS}
        for role in (one, other)
    ]
    are_joined = any((pipe, not reads) in ends[1] for pipe, reads in ends[0])
    is_one_line = (first.location.file, first.location.line) == (second.location.file, second.location.line)
    return first.location == second.location or (is_one_line and not are_joined)


def _staging(builder: ir.Builder, tensor: ir.Value) -> ir.Value:
    assert isinstance(tensor.element, ir.ScalarType)
    buffer = builder.value("tle.alloc", [], ir.BufferType(tensor.shape, tensor.element, ir.Space.L1), shared=True)
    buffer.name = "a stored tile"
    return buffer
