"""Gives each role's queue of bulk loads a ring of ``mbarrier``s, and the counters that step through it.

Group ``n`` of a queue completes on barrier ``n % capacity``. Every warp arrives there too, once it has seen the group
before on that barrier end, so no warp can miss a phase.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.layouts import WARP, threads_at
from tle_codegen.gpu.movement import padded
from tle_codegen.ir.ops import role_of
from tle_codegen.passes.state import StateRewriter


def count_bulk_loads(function: ir.Function, context: GpuContext) -> ir.Function:
    """Each ``tle.bulk_load`` becomes a ``tle.bulk_fill`` of a queue. A role's fills end before the role does."""
    return _Counter(function, context.threads).run(function)


class _Queue(NamedTuple):
    """``issued`` and ``awaited`` are the places that count groups."""

    capacity: int
    warps: int
    issued: ir.Value
    awaited: ir.Value


def _is_wait(op: ir.Operation) -> bool:
    return op.name == "tle.wait" and op.attrs["queue"] == "loads"


class _Counter(StateRewriter):
    def __init__(self, function: ir.Function, threads: int) -> None:
        super().__init__()
        self.function = function
        self.queues: dict[ir.Block | None, _Queue] = {}
        self.barriers: dict[ir.Block | None, ir.Value] = {}
        #: For each pipe that TMA fills, the place whose bit for each slot is the parity of the slot's commits.
        self.phases: dict[tuple[ir.Block | None, ir.Value], ir.Value] = {}
        for op in function.walk():
            role = role_of(op)
            if op.name == "tle.bulk_load" and role not in self.queues:
                waits = (wait for wait in function.walk() if _is_wait(wait) and role_of(wait) is role)
                capacity = padded(2 + max((wait.attrs["pending"] for wait in waits), default=0))
                self.queues[role] = _Queue(capacity, threads_at(op, threads) // WARP, *ir.Block([ir.I32] * 2).args)
            elif op.name == "tle.bulk_fill":
                self.phases.setdefault((role, op.named.pipe), ir.Block([ir.I32]).args[0])

    def places_written(self, op: ir.Operation) -> Iterable[ir.Value]:
        if op.name == "tle.bulk_load" or _is_wait(op):
            queue = self.queues[role_of(op)]
            return [queue.awaited] if _is_wait(op) else [queue.issued, queue.awaited]
        place = self.phases.get((role_of(op), op.operands[0])) if op.name == "tle.pipe_commit" else None
        return [place] if place else []

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op is self.function.body.ops[0] and self.queues:
            for role, queue in self.queues.items():
                attrs = {"capacity": queue.capacity, "warps": queue.warps}
                self.barriers[role] = self.value("hopper.queue", [], ir.PipeType(), **attrs)
            self.op("tt.barrier")
            self._start(None)
        if op.name == "tle.concurrent":
            regions = [self.region((), partial(self._role, role)) for role in op.regions]
            return self.op(op.name, [], [result.type for result in op.results], regions, **op.attrs).results
        if op.name in ir.ops.CONTROL_FLOW:
            return self.carry_through(op)
        if op.name == "tle.bulk_load":
            self._load(op)
        elif _is_wait(op):
            self._await(role_of(op), op.attrs["pending"])
        else:
            for place in self.places_written(op):
                pipe, step = op.operands
                assert pipe.op
                bit = self.binary("shli", self.constant(1), self.binary("remui", self[step], pipe.op.attrs["capacity"]))
                self.contents[place] = self.binary("xori", self.contents[place], bit)
            return super().rewrite(op)
        return []

    def _start(self, role: ir.Block | None) -> None:
        places = [place for (owner, _), place in self.phases.items() if owner is role]
        self.contents |= dict.fromkeys([*places, *self.queues.get(role, ())[2:]], self.constant(0))

    def _role(self, role: ir.Block) -> list[ir.Value]:
        outside, self.contents = self.contents, {}
        self._start(role)
        results = self.inline(role)
        for (owner, pipe), place in self.phases.items():
            if owner is role:
                self.op("hopper.drain", [self[pipe], self.contents[place]])
        self.contents = outside
        return results

    def _await(self, role: ir.Block | None, pending: int) -> None:
        queue = self.queues[role]
        end = self.binary("subi", self.contents[queue.issued], pending)
        operands = [self.barriers[role], self.contents[queue.awaited], end]
        self.contents[queue.awaited] = self.value("hopper.await", operands, ir.I32)

    def _load(self, op: ir.Operation) -> None:
        assert op.parent
        role, earlier = role_of(op), op.parent.ops[: op.parent.ops.index(op)]
        queue, barriers = self.queues[role], self.barriers[role]
        previous = next((other for other in reversed(earlier) if other.name == op.name), None)
        if not (previous and previous.attrs.get("joins_next")):
            self._await(role, queue.capacity - 1)
        start, buffer, *rest = self.mapped(op.operands)
        group, attrs = self.contents[queue.issued], {name: op.attrs.get(name) for name in ("evict", "multicast")}
        self.op("tle.bulk_fill", [start, buffer, barriers, group, *rest], **attrs)
        if not op.attrs.get("joins_next"):
            self.op("hopper.arrive", [barriers, group])
            self.contents[queue.issued] = self.binary("addi", group, 1)
