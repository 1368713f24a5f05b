"""Running sums of integers, in the layout of the accesses to shared memory that they give the places for.

Triton would move such a vector to a layout with one element for each thread, and scan every repeat of that apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.gpu.hopper.buffer_accesses import layout_of_shape
from tle_codegen.gpu.hopper.layouts import WARP, Layout
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.movement import padded
from tle_codegen.passes.combiners import sole_step

_LANE_BITS = WARP.bit_length() - 1
_STEP = "shfl.sync.up.b32 other|exists, $0, {}, 0, -1; @exists add.s32 $0, $0, other;"
_WARP_SCAN = (
    f"{{ .reg .pred exists; .reg .b32 other; {' '.join(_STEP.format(1 << bit) for bit in range(_LANE_BITS))} }}"
)


def _is_sum(op: ir.Operation) -> bool:
    return sole_step(op) == "arith.addi" and op.operands[0].element == ir.I32


def is_running_sum(self: TileBuilder, op: ir.Operation) -> bool:
    """Whether the op is one that :func:`running_sum` computes."""
    if op.name != "tt.scan" or op.attrs.get("reverse") or not _is_sum(op):
        return False
    size, *others = op.result.shape
    return bool(self.vector_widths) and not others and size == padded(size) >= self.threads


def is_total(op: ir.Operation, scan: ir.Operation) -> bool:
    """Whether the op sums what an earlier scan has."""
    return op.name == "tt.reduce" and op.operands[0] is scan.operands[0] and op.parent is scan.parent and _is_sum(op)


def _warp_sum(self: TileBuilder, value: ir.Value) -> ir.Value:
    return self.ptx("redux.sync.add.s32 $0, $1, -1;", [value], [ir.I32])[0]


def _from_each_warp(self: TileBuilder, words: Sequence[ir.Value]) -> list[ir.Value]:
    """Lane ``i`` gets the words of warp ``i``, modulo the number of warps."""
    shape, copies = (len(words), self.threads // WARP), [(0, 0)] * _LANE_BITS
    registers = tuple((1 << bit, 0) for bit in range(shape[0].bit_length() - 1))
    warps = [(0, 1 << bit) for bit in range(shape[1].bit_length() - 1)]
    tensor = self.pack(dict(enumerate(words)), Layout(shape, registers, (*copies, *warps)), ir.shaped(shape, ir.I32))
    return self.unpack(tensor, Layout(shape, registers, (*warps, *copies)))


def _scan_threads(self: TileBuilder, words: Sequence[ir.Value]) -> list[tuple[ir.Value, ir.Value]]:
    """For each word, its sum over the threads before this one, and over all."""
    lane, warp, zero = (self.thread() % WARP).value, (self.thread() // WARP).value, self.constant(0)
    totals = [_warp_sum(self, word) for word in words]
    before = [self.binary("subi", self.ptx(_WARP_SCAN, updated=[word])[0], word) for word in words]
    if self.threads == WARP:
        return list(zip(before, totals))

    def sum_of_warps(values: ir.Value, count: ir.Value | int) -> ir.Value:
        return _warp_sum(self, self.select(self.compare("ult", lane, count), values, zero))

    return [
        (self.binary("addi", own, sum_of_warps(others, warp)), sum_of_warps(others, self.threads // WARP))
        for own, others in zip(before, _from_each_warp(self, totals))
    ]


def running_sum(self: TileBuilder, op: ir.Operation) -> tuple[ir.Value, ir.Value]:
    """The scan's result, and its last element."""
    (tensor,), add = op.operands, partial(self.binary, "addi")
    layout = layout_of_shape(self, tensor.shape)
    # LLVM would turn the counts of a mask back into conditions, of which a thread holds few.
    values = [self.hidden(self.integer(value)).value for value in self.unpack(self[tensor], layout)]
    width = layout.vector
    runs = [list(itertools.accumulate(values[first : first + width], add)) for first in range(0, len(values), width)]
    sums, cast = [run[-1] for run in runs], tensor.defined_by("arith.extui")
    if cast and cast.operands[0].element == ir.I1 and len(runs) > 1:  # Two counts of a mask share a word.
        words = [add(low, self.binary("shli", high, 16)) for low, high in zip(sums[::2], sums[1::2])]
        scanned = [
            (self.binary(name, before, operand), self.binary(name, total, operand))
            for before, total in _scan_threads(self, words)
            for name, operand in (("andi", 0xFFFF), ("shrui", 16))
        ]
    else:
        scanned = _scan_threads(self, sums)
    results, passed = [], self.constant(0)
    for run, (before, total) in zip(runs, scanned):
        start, passed = add(passed, before), add(passed, total)
        results += [add(start, value) for value in run]
    if tensor.op and tensor.op.parent is op.parent:
        self.bind([tensor], [self.pack(dict(enumerate(values)), layout, tensor.type)])
    return self.pack(dict(enumerate(results)), layout, op.result.type), passed
