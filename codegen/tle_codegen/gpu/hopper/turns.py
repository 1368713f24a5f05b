"""Makes the two warpgroups of a consumer take turns to start their dots.

Left alone they may fall into step. Both then multiply at half speed, and both leave the tensor cores idle while they
work on the results. With turns, one does that work while the other multiplies. A turn begins and ends within one block
of PTX, so it never holds another wait, and cannot deadlock.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.hopper.layouts import WARPGROUP, threads_at
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.schedule.producer import is_staged

#: The last two named barriers. Triton takes one for each role, from the first on.
_FIRST_BARRIER = 14
TAKE, PASS = (f"bar.{verb} ${{}}, {2 * WARPGROUP};" for verb in ("sync", "arrive"))


def take_turns(function: ir.Function) -> ir.Function | None:
    loops = (op for op in function.walk() if is_staged(op) and threads_at(op, WARPGROUP) == 2 * WARPGROUP)
    bodies = (loop.regions[0] for loop in loops if _waits_for_each_dot(loop.regions[0]))
    dots = [op for body in bodies for op in body.ops if op.name == "tle.async_dot"]
    return _TurnTaker(dots).run(function) if dots else None


def _waits_for_each_dot(body: ir.Block) -> bool:
    """Otherwise a warpgroup already overlaps its own work with a dot."""
    steps = [op for op in body.ops if op.name == "tle.async_dot" or op.attrs.get("queue") == "dots"]
    are_waits = [op.attrs.get("pending") == 0 for op in steps]
    return are_waits == [False, True] * (len(steps) // 2) and any(op.name == "tle.dot_result" for op in body.ops)


class _TurnTaker(ir.Rewriter):
    def __init__(self, dots: Sequence[ir.Operation]) -> None:
        super().__init__()
        self.dots, self.role = dots, ir.ops.role_of(dots[0])

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        assert self.role
        if op is self.role.ops[0]:
            self.op("hopper.first_turn")
        if op is self.role.terminator:
            self.op("hopper.last_turn")
        if op not in self.dots:
            return super().rewrite(op)
        new = self.clone(op)
        new.attrs["in_turns"] = True
        return new.results


def barriers(self: TileBuilder) -> list[ir.Value]:
    """The barrier at which this warpgroup waits for its turn, and the other warpgroup's."""
    group = self.thread() // WARPGROUP
    return [(each + _FIRST_BARRIER).value for each in (group, group ^ 1)]


def emit_end(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    is_first, group = op.name == "hopper.first_turn", (self.thread() // WARPGROUP).value
    code, barrier = (PASS if is_first else TAKE).format(0), self.constant(_FIRST_BARRIER)
    return self.ptx(code, [barrier], when=self.compare("eq", group, int(is_first)))
