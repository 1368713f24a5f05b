"""Moves buffers to global memory, the only one that both kinds of core share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import accumulate

from tle_codegen import ir
from tle_codegen.analysis.pointers.sources import TENSORS, WORKSPACE
from tle_codegen.analysis.units import placed_on, unit_of
from tle_codegen.ascend.context import AscendContext
from tle_codegen.linalg.text import row_major
from tle_codegen.schedule.cores import OFF_CHIP

_ALIGNMENT = 512


def padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def lay_out_workspace(function: ir.Function, context: AscendContext) -> ir.Function:
    """Tells each ``ascend.workspace`` where its area lies, and notes the bytes that a block needs for them all."""
    function = ir.Rewriter().run(function)
    uses = [op for op in function.walk() if op.name == "ascend.workspace"]
    sizes = {op.attrs["area"]: op.attrs["bytes"] for op in uses}
    ends, context.shared_bytes = dict(zip(sizes, accumulate(sizes.values()))), sum(sizes.values())
    for op in uses:
        op.attrs |= {"depth": ends[op.attrs["area"]], "stride": context.shared_bytes}
    return function


def workspace_pointer(builder: ir.Builder, area: str, size: int, offset: int, element: ir.ElementType) -> ir.Value:
    """Points ``offset`` bytes into an area, of which each block has ``size`` bytes."""
    address = builder.binary("addi", builder.value("ascend.workspace", [], ir.I64, area=area, bytes=size), offset)
    return builder.value("tt.int_to_ptr", [address], ir.PointerType(element), **{TENSORS: (WORKSPACE,)})


def tile_at(builder: ir.Builder, first: ir.Value, shape: Sequence[int], strides: Sequence[int]) -> ir.Value:
    pointers = builder.splat(first, shape)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        offsets = builder.along(builder.binary("muli", builder.arange(0, size), stride), axis, shape)
        pointers = builder.value("tt.addptr", [pointers, offsets], pointers.type)
    return pointers


def share_through_workspace(function: ir.Function) -> ir.Function:
    uses: dict[ir.Value, dict[str | None, list[ir.Operation]]] = defaultdict(lambda: defaultdict(list))
    for op in function.walk():
        for buffer in ir.ops.buffers_read(op) + ir.ops.buffers_written(op):
            uses[ir.root_of(buffer)][placed_on(op)].append(op)
    shared = {root: by_core for root, by_core in uses.items() if len(by_core) > 1}
    # A pipe orders the two cores, but not one core's read of what it has itself written.
    unordered = [ops for root, by_core in shared.items() for ops in by_core.values() if _meet_in(root, ops)]
    return _Mover(shared, {op for ops in unordered for op in ops}).run(function)


def _meet_in(root: ir.Value, ops: Sequence[ir.Operation]) -> bool:
    """Whether one of these ops may read from a buffer what another, or itself in an earlier trip, has written."""
    writes = [op for op in ops if root in map(ir.root_of, ir.ops.buffers_written(op))]
    return bool(writes) and any(_is_partial(op) or root in map(ir.root_of, ir.ops.buffers_read(op)) for op in ops)


def _is_partial(op: ir.Operation) -> bool:
    return op.name == "tle.copy" and not ir.Copy.of(op).writes_every_element


def spill_operands(function: ir.Function) -> ir.Function:
    """Moves the L1 buffers of a kernel that one vector core runs to the workspace, as they would crowd its UB."""
    allocs = (op.result for op in function.walk() if op.name == "tle.alloc")
    roots = (root for root in allocs if isinstance(root.type, ir.BufferType) and root.type.space is ir.Space.L1)
    return _Spiller(roots).run(function)


def place_off_chip(function: ir.Function) -> ir.Function:
    """Gives the scheduler's rings their place in the workspace."""
    return _OffChip(op.result for op in function.walk() if OFF_CHIP in op.attrs).run(function)


def separate_ring_loads(function: ir.Function) -> ir.Function:
    """Loads from the workspace through its argument. Runs on lowered IR, in a kernel that orders those loads itself.

    The vendor compiler takes all pointers that were integers to alias, and has each load wait for the last store.
    """
    return _RingLoads().run(function)


class _RingLoads(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        cast = operands[0].defined_by("tt.int_to_ptr") if op.name == "memory.read_box" else None
        if cast and cast.attrs[TENSORS] == (WORKSPACE,):
            operands[0] = self.value(cast.name, cast.operands, cast.result.type, **cast.attrs, through_argument=True)
        return self.clone(op, operands).results


class _Mover(ir.Rewriter):
    """An op on a moved buffer works on a private copy of its part, which is fetched before it and stored after it."""

    def __init__(self, roots: Iterable[ir.Value], unordered: Container[ir.Operation] = ()) -> None:
        super().__init__()
        self.unordered = unordered
        self.offsets: dict[ir.Value, int] = {}
        self.size = 0
        for root in roots:
            assert isinstance(root.type, ir.BufferType)
            self.offsets[root], self.size = self.size, self.size + padded(root.type.bytes)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        read, written = ir.ops.buffers_read(op), ir.ops.buffers_written(op)
        private = {
            buffer: self.value("tle.alloc", [], buffer.type)
            for buffer in dict.fromkeys(read + written)
            if ir.root_of(buffer) in self.offsets
        }
        if op in self.unordered:
            self.op("ascend.drain", core=unit_of(op))
        for buffer, copy in private.items():
            if buffer in read or _is_partial(op):
                self.copy(ir.Copy(self._pointers(buffer), copy))
        results = self.clone(op, [private.get(operand) or self[operand] for operand in op.operands]).results
        for buffer in filter(private.__contains__, written):
            self.copy(ir.Copy(private[buffer], self._pointers(buffer)))
        return results

    def _pointers(self, buffer: ir.Value) -> ir.Value:
        root, view, rank = ir.root_of(buffer), buffer.defined_by("tle.subview"), len(buffer.shape)
        first = workspace_pointer(self, "buffers", self.size, self.offsets[root], root.element)
        strides = row_major(root.shape)
        for offset, stride in zip(self.mapped(view.operands[1:]) if view else (), strides):
            first = self.value("tt.addptr", [first, self.binary("muli", offset, stride)], first.type)
        steps = view.attrs["strides"][-rank:] if view else (1,) * rank
        return tile_at(self, first, buffer.shape, [stride * step for stride, step in zip(strides[-rank:], steps)])


class _OffChip(_Mover):
    """The scheduler only reads and writes whole views, and has a barrier wherever a core meets its own accesses."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.barrier":
            return self.op("ascend.drain", core=unit_of(op)).results
        if op.name == "tle.to_tensor" and ir.root_of(op.operands[0]) in self.offsets:
            load = self.op("tt.load", [self._pointers(op.operands[0])], [op.result.type])
            load.hints, load.result.name = dict(op.hints), op.result.name
            return load.results
        if op.name == "tle.write" and ir.root_of(op.operands[1]) in self.offsets:
            return self.op("tt.store", [self._pointers(op.operands[1]), self[op.operands[0]]]).results
        return self.clone(op).results


class _Spiller(_Mover):
    def _pointers(self, buffer: ir.Value) -> ir.Value:
        """The vendor compiler does not order accesses through addresses that were integers."""
        self.op("ascend.drain", core="vector")
        return super()._pointers(buffer)
