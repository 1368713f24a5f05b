"""Chooses the stores that TMA makes: those of a shared buffer, and those of a dot's result if there is room for one."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import DESCRIBED
from tle_codegen.gpu.hopper.arena import Arena, spare_bytes
from tle_codegen.gpu.hopper.boxes import Box, DenseBoxes
from tle_codegen.gpu.hopper.bulk_loads import may_use_tma
from tle_codegen.gpu.hopper.layout_propagation import find_preferences
from tle_codegen.gpu.hopper.storage import PERIOD
from tle_codegen.ir.ops import role_of
from tle_codegen.passes import simplify
from tle_codegen.schedule.halves import are_apart_halves

#: A tile goes through a buffer whole, or else in so many parts of its columns, two at a time. 0 stands for no buffer.
_PARTS = (1, 4, 8, 0)
_MIN_PART_BYTES = 64


def select_bulk_stores(function: ir.Function, context: GpuContext) -> ir.Function:
    """A new buffer must take no more memory, unless roles keep other programs off the multiprocessor anyway.

    The store of a descriptor takes what is free, as without TMA its unknown size would keep it from using vectors.
    """
    if not may_use_tma(function, context):
        return function
    for parts in _PARTS:
        selector = _Selector(function, context, parts)
        selected = selector.run(function)
        if not selector.staged or Arena.planned(selected, context).bytes <= Arena.planned(function, context).bytes:
            break
        may_grow = context.has_roles or any(op.hints.get(DESCRIBED) for op in selector.staged)
        if may_grow and spare_bytes(selected, context) >= 0:
            break
    return simplify(selected) if selected.contains("tle.bulk_store") else function


class _Selector(ir.Rewriter):
    def __init__(self, function: ir.Function, context: GpuContext, parts: int) -> None:
        super().__init__()
        self.boxes, self.snapshots, self.parts = DenseBoxes(function), Snapshots(function), parts
        self.aliasing, self.accesses = AliasAnalysis(function, context.aliasing), accesses_in(function)
        self.products = find_preferences(function, context.threads)
        #: The stores that have been given a buffer.
        self.staged: list[ir.Operation] = []

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.store" or "cache" in op.attrs or not op.named.value.shape:
            return super().rewrite(op)
        pointers, tensor, mask = op.named.pointers, op.named.value, op.named.mask
        held = self.snapshots.buffer_behind(tensor, op)
        whole = held or (_buffer(ir.Builder(ir.Block()), tensor, tensor.shape) if self._pays_to_stage(op) else None)
        if not (whole and self.boxes.is_dense(copy := ir.Copy(whole, pointers, (), mask)) and self._is_alone(op)):
            return super().rewrite(op)
        repeats = any(self.aliasing.may_overlap(op, op, loop) for loop in op.ancestors() if loop.name in LOOPS)
        if repeats and _is_in_innermost_loop(op) and not op.hints.get(DESCRIBED):
            return super().rewrite(op)
        box = self.boxes.emit(self, self.__getitem__, copy)
        assert box
        for buffer, part in [(self[held], box)] if held else self._stage(op, box):
            self._store(op, buffer, part, repeats)
            repeats = False  # The first part has waited for all of the iteration before.
        return []

    def _pays_to_stage(self, store: ir.Operation) -> bool:
        """In a loop without roles, the next iteration's copies would wait for the store to leave their memory."""
        tensor = store.named.value
        if not (self.parts and isinstance(tensor.element, ir.ScalarType)):
            return False
        is_apart = role_of(store) or not any(outer.name in LOOPS for outer in store.ancestors())
        is_product = len(tensor.shape) == 2 and tensor in self.products
        return bool(store.hints.get(DESCRIBED) or (is_product and is_apart and not _is_in_innermost_loop(store)))

    def _stage(self, store: ir.Operation, box: Box) -> Iterator[tuple[ir.Value, Box]]:
        """Writes each part of a stored tile to a buffer, just before it yields that with the part's box."""
        tensor, zero = self[store.named.value], self.constant(0)
        self.staged.append(store)
        width, left_over = divmod(tensor.shape[-1], self.parts)
        if (
            self.parts == 1
            or len(tensor.shape) != 2
            or left_over
            or width * tensor.element.bytes % _MIN_PART_BYTES
            or tensor.shape[0] % PERIOD
        ):
            self.op("tle.write", [tensor, buffer := _buffer(self, tensor, tensor.shape)])
            yield buffer, box
            return
        shape = tensor.shape[0], width
        ring = _buffer(self, tensor, (2, *shape))
        for part in range(self.parts):
            buffer, first = self.subview(ring, [self.constant(part % 2), zero, zero], shape), part * width
            self.op("tle.write", [self.extract_slice(tensor, [zero, self.constant(first)], shape), buffer])
            start = self.value("tt.addptr", [box.start, self.constant(first)], box.start.type)
            axes = [*box.axes[:-3], self.binary("addi", box.axes[-3], first), *box.axes[-2:]]
            yield buffer, box._replace(start=start, axes=axes)

    def _store(self, store: ir.Operation, buffer: ir.Value, box: Box, repeats: bool) -> None:
        def in_bulk(mask: Sequence[ir.Value] = box.mask) -> None:
            operands = [box.start, buffer, *box.axes, *mask]
            self.op("tle.bulk_store", operands, evict=store.attrs.get("evict"), repeats=repeats)

        def by_rows() -> None:
            """The rows land after what TMA stored in earlier iterations, and before what it stores in later ones."""
            if repeats:
                in_bulk([self.constant(0, ir.I1)])
                self.op("tt.barrier")
            self._store_by_rows(box, buffer)
            self.op("tle.fence", for_global_memory=True)
            self.op("tt.barrier")

        if box.doubtful:
            lowest = reduce(partial(self.binary, "minsi"), box.doubtful)
            self.if_(self.compare("sge", lowest, 0), in_bulk, by_rows)
        else:
            in_bulk()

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

        self.for_(self.constant(0), self.constant(math.prod(buffer.shape[:-1])), self.constant(1), [], store_row)

    def _is_alone(self, store: ir.Operation) -> bool:
        """TMA is not ordered with other accesses to its tensor."""
        others = (op for op in self.accesses if op is not store and not _are_parts_of_one_store(op, store))
        others = (op for op in others if not are_apart_halves(op, store))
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


def _is_in_innermost_loop(op: ir.Operation) -> bool:
    """Such a loop would wait for each of its stores."""
    loop = next((outer for outer in op.ancestors() if outer.name in LOOPS), None)
    return loop is not None and not any(inner.name in LOOPS for inner in loop.regions[-1].walk())


def _buffer(builder: ir.Builder, tensor: ir.Value, shape: tuple[int, ...]) -> ir.Value:
    assert isinstance(tensor.element, ir.ScalarType)
    buffer = builder.value("tle.alloc", [], ir.BufferType(shape, tensor.element, ir.Space.L1), shared=True)
    buffer.name = "a stored tile"
    return buffer
