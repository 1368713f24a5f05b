"""Decides how many copies each load and each product of a loop gets."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.units import CUBE, unit_needed
from tle_codegen.ascend.chips import FRACTAL_ROWS
from tle_codegen.ascend.context import AscendContext
from tle_codegen.machine import Feature

#: The hint that sets how many copies of a load's storage there are.
MULTI_BUFFER = "hivm.multi_buffer"
#: The same for the tile of L0C that a dot sums into.
SUM_COPIES = "ascend.sum_copies"
#: The hint of a load that was a copy into a buffer.
FILLS_BUFFER = "ascend.fills_buffer"


def mark_stages(function: ir.Function) -> ir.Function:
    """Gives each load of a pipelined loop its number of stages, and each copy the hints of its buffer."""
    return _Staging().run(function)


def innermost_loop(op: ir.Operation) -> ir.Operation | None:
    return next((outer for outer in op.ancestors() if outer.name in LOOPS), None)


def runs_once(loop: ir.Operation) -> bool:
    bounds = [int(bound) for bound in map(ir.constant_of, ir.flow.control_operands(loop)) if bound is not None]
    return len(bounds) == 3 and bounds[1] - bounds[0] <= bounds[2]


def can_rotate(op: ir.Operation) -> bool:
    """Whether the vendor compiler can choose a copy by the indices of the loops around an op."""
    loops = [outer for outer in op.ancestors() if outer.name in LOOPS]
    return bool(loops) and all(loop.name == "scf.for" for loop in loops) and not runs_once(loops[0])


class _Staging(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        new = self.clone(op)
        if op.name in ("tt.load", "tle.copy") and ir.ops.pointers_read(op):
            loop = innermost_loop(op)
            stages = {MULTI_BUFFER: loop.attrs["pipeline"]} if loop and loop.attrs.get("pipeline") else {}
            allocs = [ir.root_of(buffer).op for buffer in ir.ops.buffers_written(op)]
            new.hints = (
                stages | {name: hint for alloc in allocs if alloc for name, hint in alloc.hints.items()} | op.hints
            )
            new.hints |= {FILLS_BUFFER: True} if allocs else {}
        return new.results


def double_buffer_sums(function: ir.Function, context: AscendContext) -> ir.Function:
    """Gives two tiles of L0C to each sum that the cube stores in a loop, so that it multiplies during the store.

    Runs on lowered IR. A sum keeps one tile if those that are live with it would not all fit twice.
    """
    function, options = ir.Rewriter().run(function), context.options
    if options.get("limit_auto_multi_buffer_of_local_buffer") == "no-l0c" or context.chip.has(Feature.A5_COMPILER):
        return function
    sums = _sums(function)
    for own in sums:
        loop = innermost_loop(own.ops[0])
        is_repeated = can_rotate(own.ops[0]) if loop else context.defaults.get("fold_grid")
        stages = (loop and loop.attrs.get("pipeline")) or 1 + options["multibuffer"]
        live = sum(other.bytes for other in sums if other.start <= own.end and own.start <= other.end)
        is_stored = own.ops[-1].name != "tt.dot" and unit_needed(own.ops[-1]) == CUBE
        if stages > 1 and is_stored and 2 * live <= context.chip.memories["L0C"] and is_repeated:
            own.dot.hints[SUM_COPIES] = 2
    return function


class _Sum(NamedTuple):
    """A tile of L0C, from its first product to its last use. ``start`` and ``end`` are positions in the function."""

    dot: ir.Operation
    #: The dots and loops that make it, and its users, in program order.
    ops: list[ir.Operation]
    start: int
    end: int

    @property
    def bytes(self) -> int:
        return math.prod(-(-size // FRACTAL_ROWS) * FRACTAL_ROWS for size in self.dot.result.shape) * ir.F32.bytes


def _sums(function: ir.Function) -> list[_Sum]:
    users, position = function.users(), {op: index for index, op in enumerate(function.walk())}
    makers: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
    for dot in (op for op in position if op.name == "tt.dot"):
        way = [dot.result]
        while later := _next_in_l0c(way[-1], users.get(way[-1], [])):
            way.append(later)
        makers[way[-1]] += filter(None, (value.op for value in way))
    sums = []
    for total, made_by in makers.items():
        ops = sorted({*made_by, *users.get(total, ())}, key=position.__getitem__)
        around = set(ops[0].ancestors())
        spanned = [outer for op in ops for outer in (op, *op.ancestors()) if outer not in around]
        positions = [position[inner] for op in spanned for inner in op.walk()]
        # A mark counts as a use, after which the vendor compiler would not add the next product in L0C.
        last = [op for op in ops if op.name == "tt.dot" and op in made_by][-1]
        sums.append(_Sum(last, ops, min(positions), max(positions)))
    return sums


def _next_in_l0c(value: ir.Value, users: Sequence[ir.Operation]) -> ir.Value | None:
    """What a product becomes without leaving its tile."""
    if len(users) != 1:
        return None
    (user,) = users
    if user.name in ("tt.dot", "arith.truncf", "ascend.relu"):
        return user.result if value is user.operands[-1] else None
    holder = next(user.ancestors()) if user.name == "scf.yield" else user
    return ir.flow.successor_inputs(user)[user.operands.index(value)] if holder.name == "scf.for" else None
