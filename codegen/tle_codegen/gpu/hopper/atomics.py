"""Adds a dot's result to global memory straight from its registers, where Triton would need shared memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.gpu.hopper.layouts import Layout, Position
from tle_codegen.gpu.hopper.thread_addresses import Sampler, can_sample
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.hopper.transfers import global_address

_VECTOR = 4
#: So many registers are traded and sent before the next are touched.
_GROUP = 16


class _Plan(NamedTuple):
    """``product`` holds the elements. After each bit of a register's number in ``trades`` has changed places with
    that bit of a lane's, they lie in ``layout``."""

    product: ir.Value
    trades: list[tuple[int, int]]
    layout: Layout


def _moved(step: Position, op: ir.Operation) -> Position:
    """Where a reshape or a transpose takes an element."""
    if op.name == "tt.trans":
        return tuple(step[axis] for axis in op.attrs["order"])
    before, after = op.operands[0].shape, op.result.shape
    flat = sum(at * math.prod(before[axis + 1 :]) for axis, at in enumerate(step))
    return tuple(flat // math.prod(after[axis + 1 :]) % size for axis, size in enumerate(after))


def _product_of(self: TileBuilder, tensor: ir.Value) -> tuple[ir.Value, Layout] | None:
    """The tensor with a dot's layout that this one only rearranges, and where its registers then lie."""
    if layout := self.preferred_layout(tensor):
        return tensor, layout
    op = tensor.defined_by("tt.reshape", "tt.trans")
    if not (op and (found := _product_of(self, op.operands[0])) and found[1].shape == op.operands[0].shape):
        return None
    registers, threads = (tuple(_moved(step, op) for step in steps) for steps in (found[1].registers, found[1].threads))
    return found[0], Layout(tensor.shape, registers, threads)


def _plan(self: TileBuilder, op: ir.Operation) -> _Plan | None:
    pointers, tensor, mask = op.named.pointers, op.named.value, op.named.mask
    is_sum = (op.attrs["kind"], op.attrs["sem"], tensor.element) == ("fadd", "relaxed", ir.F32)
    if not is_sum or op.result in self.users or len(tensor.shape) != 2 or tensor.shape[1] % _GROUP:
        return None
    if not (found := _product_of(self, tensor)) or self.vectors.widest(pointers, mask, _VECTOR) < _VECTOR:
        return None
    product, layout = found
    registers, threads, trades = list(layout.registers), list(layout.threads), []
    # The first trade gives a thread four adjacent columns, and the second gives eight threads a line of the cache.
    for lane, held, wanted in ((0, (0, 2), (0, 8)), (2, (1, 0), (0, 16))):
        if threads[lane] == held and wanted in registers[:4] and layout.shape == tensor.shape:
            trades.append((registers.index(wanted), lane))
            registers[registers.index(wanted)], threads[lane] = held, wanted
    has_vectors = (0, 1) in registers[:4] and (0, 2) in registers[:4]
    if not (has_vectors and all(map(any, threads)) and can_sample([pointers, mask], tensor.shape, self.threads)):
        return None
    return _Plan(product, trades, replace(layout, registers=tuple(registers), threads=tuple(threads), alias=""))


def choose_row_layouts(self: TileBuilder, function: ir.Function) -> None:
    """Indices of rows go from a buffer straight to the threads that add to those rows."""
    for op in function.walk():
        if op.name == "tt.atomic_rmw" and (plan := _plan(self, op)):
            addressing = filter(None, [op.named.pointers, op.named.mask])
            inputs = backward_slice(addressing, lambda value: value.shape and not value.defined_by("tle.to_tensor"))
            rows = [
                value for value in inputs if value.defined_by("tle.to_tensor") and value.shape == op.result.shape[:1]
            ]
            self.read_layouts |= dict.fromkeys(rows, plan.layout.along([0]))


def _trade(self: TileBuilder, values: list[ir.Value], register: int, lane: int) -> None:
    is_upper = self.compare("ne", (self.thread() // (1 << lane) % 2).value, 0)
    for low in (index for index in range(len(values)) if not index >> register & 1):
        high = low | 1 << register
        sent = self.select(is_upper, values[low], values[high])
        (got,) = self.ptx(f"shfl.sync.bfly.b32 $0, $1, {1 << lane}, 31, -1;", [sent], [ir.F32])
        values[low], values[high] = self.select(is_upper, got, values[low]), self.select(is_upper, values[high], got)


def add(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    pointers, tensor, mask = op.named.pointers, op.named.value, op.named.mask
    if not (plan := _plan(self, op)):
        return self.clone(op).results
    product, trades, layout = plan
    held = self.preferred_layout(product)
    assert held
    registers, sampler = self.unpack(self[product], held), Sampler(self, layout)
    # Sums are added to again and again, so their lines should stay in the cache.
    policy = self.ptx("createpolicy.fractional.L2::evict_last.b64 $0, 1.0;", outputs=[ir.I64], pure=True)
    instruction = f"red.relaxed.{op.attrs['scope']}.global.add.L2::cache_hint.v4.f32"
    for first in range(0, len(registers), _GROUP):
        values = registers[first : first + _GROUP]
        for register, lane in trades:
            _trade(self, values, register, lane)
        at = dict(zip(layout.offsets[first:], values))
        for row, column in (offset for offset in at if offset[1] % _VECTOR == 0):
            offset = row, column
            address, distance = global_address(self, sampler, pointers, offset)
            is_inside = self.within(layout, sampler.origin, offset, tensor.shape)
            guard = self.both(is_inside, mask and sampler.at(mask, offset))
            code = f"{instruction} [$0+{distance}], {{$1, $2, $3, $4}}, $5;"
            self.ptx(code, [address, *(at[row, column + step] for step in range(_VECTOR)), *policy], when=guard)
    return op.results
