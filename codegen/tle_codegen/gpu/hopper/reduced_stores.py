"""Stores what is reduced along the rows of a dot's result from the threads that hold it.

Triton would first move it through shared memory, between two barriers. It would also give every result to all the
threads that share a row, although each stores only some.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tle_codegen import ir
from tle_codegen.gpu.hopper.layouts import WARP, Layout, Position
from tle_codegen.gpu.hopper.thread_addresses import Sampler, can_sample
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.movement import padded
from tle_codegen.passes.combiners import sole_step

_MAX_DEPTH = 6
_SCALINGS = ("arith.addf", "arith.subf", "arith.mulf")


def _layout_of(self: TileBuilder, tensor: ir.Value, depth: int = _MAX_DEPTH) -> Layout | None:
    """A wrong guess costs a conversion, and changes no result."""
    if not (tensor.op and depth):
        return None
    if tensor.op.name == "tt.reduce":
        return _after_reduction(self, tensor.op)
    if tensor.op.name != "tt.trans" and tensor.op.name not in ir.ops.ELEMENTWISE:
        return None
    layout = next(filter(None, (_layout_of(self, operand, depth - 1) for operand in tensor.op.operands)), None)
    return layout.along(tensor.op.attrs["order"]) if layout and tensor.op.name == "tt.trans" else layout


def _reduced_tile(reduce: ir.Operation) -> tuple[ir.Value, int]:
    """The operand before it was cut into runs of adjacent columns, if it was, and the length of a run."""
    source = reduce.operands[0]
    reshape = source.defined_by("tt.reshape") if len(source.shape) == 3 else None
    return reshape.operands[0] if reshape else source, source.shape[-1]


def _after_reduction(self: TileBuilder, reduce: ir.Operation) -> Layout | None:
    source, (tile, run) = reduce.operands[0], _reduced_tile(reduce)
    if len(tile.shape) != 2 or tile.shape[0] != source.shape[0] or reduce.attrs["axis"] != len(source.shape) - 1:
        return None
    if not (layout := self.preferred_layout(tile)):
        return None
    if tile is source:
        return layout.along([0])
    if run != padded(run):
        return None

    def in_runs(steps: Sequence[Position]) -> tuple[Position, ...]:
        return tuple((down, across // run) for down, across in steps)

    return Layout(in_runs([layout.shape])[0], tuple(filter(any, in_runs(layout.registers))), in_runs(layout.threads))


def _halves(values: Sequence[ir.Value]) -> list[tuple[ir.Value, ir.Value]]:
    """Pairs each value of the first half with one of the second. A lone value is both halves."""
    return list(zip(values, values[len(values) // 2 :]))


class _Shares:
    """Threads that would hold copies of the same elements each take a share of them."""

    def __init__(self, builder: TileBuilder, store: ir.Operation, layout: Layout) -> None:
        self.builder, self.store = builder, store
        self.is_even = {
            bit: builder.compare("eq", builder.binary("andi", builder.thread().value, 1 << bit), 0)
            for bit, steps in enumerate(layout.threads)
            if not any(steps)
        }
        # Runs are shared out before adjacent rows, which often have one address and one mask but for a constant.
        steps = dict(zip(self.is_even, reversed(layout.registers)))
        threads = tuple(steps.get(bit, own) for bit, own in enumerate(layout.threads))
        self.layout = replace(layout, registers=layout.registers[: len(layout.registers) - len(steps)], threads=threads)
        #: Where there are more threads than elements, whether this one is the first with its element.
        self.is_first = builder.both(*list(self.is_even.values())[len(steps) :])

    def of(self, tensor: ir.Value, layout: Layout) -> list[ir.Value]:
        """This thread's share of a tensor. A sum that only the store needs is computed for that share alone."""
        builder, op = self.builder, tensor.op
        if op and self._is_for_store(op) and _layout_of(builder, tensor) == layout:
            if op.name in _SCALINGS:
                pairs = zip(*(self.of(operand, layout) for operand in op.operands))
                return [builder.value(op.name, pair, ir.F32, **op.attrs) for pair in pairs]
            if op.name == "tt.trans":
                return self.of(op.operands[0], layout.along(op.attrs["order"]))
            if op.name == "tt.reduce" and self._is_sum_in_warp(op):
                return self._sums(*_reduced_tile(op))
        values = builder.unpack(builder[tensor], layout)
        for is_even in self.is_even.values():
            values = [builder.select(is_even, *pair) for pair in _halves(values)]
        return values

    def _is_for_store(self, op: ir.Operation) -> bool:
        """Whether an op has one use, and can move to the store without keeping its operands alive past a dot."""
        block = self.store.parent
        if not (block and op.parent is block and len(op.results) == len(self.builder.users[op.results[0]]) == 1):
            return False
        between = block.ops[block.ops.index(op) : block.ops.index(self.store)]
        return not any(inner.name in ("tt.dot", "tle.async_dot") for outer in between for inner in outer.walk())

    def _is_sum_in_warp(self, reduce: ir.Operation) -> bool:
        run = reduce.operands[0].shape[-1]
        return sole_step(reduce) == "arith.addf" and run == padded(run) and all(1 << bit < WARP for bit in self.is_even)

    def _sums(self, tile: ir.Value, run: int) -> list[ir.Value]:
        """A thread adds in one chain, so that each step fuses with a product. It then sends others their shares."""
        builder, add = self.builder, functools.partial(self.builder.binary, "addf")
        layout, runs = builder.preferred_layout(tile), defaultdict(list)
        assert layout
        for (row, column), value in zip(layout.offsets, builder.unpack(builder[tile], layout)):
            runs[row, column // run].append(value)
        sums = [functools.reduce(add, terms) for terms in runs.values()]
        for bit, is_even in self.is_even.items():
            pairs, shuffle = _halves(sums), f"shfl.sync.bfly.b32 $0, $1, {1 << bit}, 31, -1;"
            received = [builder.ptx(shuffle, [builder.select(is_even, odd, even)], [ir.F32])[0] for even, odd in pairs]
            sums = [add(builder.select(is_even, *pair), other) for pair, other in zip(pairs, received)]
        return sums


def store_reduced(self: TileBuilder, op: ir.Operation) -> bool:
    """Whether it has made the store."""
    pointers, tensor, *masks = op.operands
    whole = _layout_of(self, tensor) if len(tensor.shape) in (1, 2) and tensor.element == ir.F32 else None
    if not whole or op.attrs.get("cache") or op.attrs.get("evict"):
        return False
    if not can_sample([pointers, *masks], tensor.shape, self.threads):
        return False
    shares = _Shares(self, op, whole)
    values, layout, sampler = shares.of(tensor, whole), shares.layout, Sampler(self, shares.layout)
    for index in layout.real_registers(tensor.shape):
        offset = layout.offsets[index]
        address = self.value("tt.ptr_to_int", [sampler.at(pointers, offset)], ir.I64)
        inside = self.within(layout, sampler.origin, offset, tensor.shape)
        guard = self.both(shares.is_first, inside, *(sampler.at(mask, offset) for mask in masks))
        self.ptx("st.global.b32 [$0], $1;", [address, values[index]], when=guard)
    return True
