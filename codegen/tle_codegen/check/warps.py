"""The warps of one thread of control, for IR that has been scheduled.

Before scheduling, a thread's accesses take effect in program order. Afterwards that is the schedule's job. A copy or
a dot runs on until a wait, warps see each other's accesses only after a barrier, and a dot sees writes only after a
fence.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.analysis.footprints import share_storage
from tle_codegen.check.actor import Actor
from tle_codegen.check.numbers import Array
from tle_codegen.errors import Note


@dataclass(eq=False)
class Access:
    """``memory`` is an allocation, or ``None`` for global memory. ``cells`` are positions in it, or addresses."""

    op: ir.Operation
    memory: ir.Value | None
    cells: Array
    writes: bool
    #: The queue in which it is still running, and the number of its group there.
    queue: str = ""
    group: int = 0
    #: The epoch in which it took effect, and the one that all warps ended after it by signalling to a pipe.
    epoch: int = 0
    signalled: int = 0
    #: The threads that have made a fence since it became visible to them.
    fenced_by: set[Warps] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.low, self.high = int(self.cells.min()), int(self.cells.max())

    def conflicts_with(self, later: Access) -> bool:
        if self.memory and later.memory and share_storage(self.memory, later.memory):
            return self.writes or later.writes
        if self.memory is not later.memory or not (self.writes or later.writes):
            return False
        if ir.ops.commute(self.op, later.op):
            return False
        if self.high < later.low or later.high < self.low or (self.memory is None and _in_order(self, later)):
            return False
        return bool(np.isin(later.cells, self.cells).any())


def _in_order(earlier: Access, later: Access) -> bool:
    """Whether two accesses to global memory need no barrier: one GPU thread makes both, or their order is free."""
    first, second = earlier.op, later.op
    if all(op.name != "tt.load" and not op.operands[0].shape for op in (first, second)):
        return True
    is_same_tile = first.operands[0] is second.operands[0] and np.isin(later.cells, earlier.cells).all()
    is_one_store = first is not second and first.attrs.get("piece_of", first) == second.attrs.get("piece_of")
    return is_one_store or bool(is_same_tile and (first.name, second.name) == ("tt.load", "tt.store"))


class Warps:
    def __init__(self, thread: Actor, last_writes: dict[ir.Value, Array]) -> None:
        self._thread, self._last_writes = thread, last_writes
        #: The accesses that some of the warps may not have made, or seen, yet.
        self._pending: list[Access] = []
        #: The writes to buffers that all warps have seen, since the last fence.
        self._unfenced: list[Access] = []
        self._fence_epoch = 0
        self._groups: Counter[str] = Counter()
        #: What has been started, in order: the op, its group, and what makes it take effect.
        self._running: list[tuple[ir.Operation, int, Callable[[], None]]] = []
        #: The same for the bulk copies into each slot of a pipe.
        self.fills: dict[object, list[tuple[ir.Operation, Callable[[], None]]]] = {}
        #: For each result that a dot has given out, by its identity: the placeholder, and later the product.
        self.products: dict[int, list[Any]] = {}

    def access(self, op: ir.Operation, memory: ir.Value | None, cells: Array, writes: bool) -> None:
        """Checks an access that starts now against the pending ones, and adds it to them."""
        if not cells.size:
            return
        queue = op.declaration.queue
        new = Access(op, memory, cells, writes, queue, self._groups[queue], self._thread.clock.epoch)
        for old in self._pending:
            if old.conflicts_with(new):
                cause = "is still running, as no wait has ended it" if old.queue else "has no barrier after it"
                place = "global memory" if memory is None else f"buffer `{memory.name}`"
                message = f"this {'writes' if writes else 'reads'} elements of {place} too early"
                raise self._thread.error("race", op, message, Note(f"this access to them {cause}", old.op.location))
        self._pending.append(new)
        if memory is not None and queue not in ("", "copies"):
            self._require_fence(op, memory, cells)
        if memory is not None and writes:
            last_writes = self._last_writes.setdefault(memory, np.full(memory.shape, None).ravel())
            last_writes[cells] = None if op.name in ir.ops.BULK_COPIES else new

    def _require_fence(self, dot: ir.Operation, memory: ir.Value, cells: Array) -> None:
        last_writes, history = self._last_writes, self._thread.clock.history
        for write in filter(None, set(last_writes[memory][cells].tolist()) if memory in last_writes else ()):
            is_own = self._thread.clock.owns(write.epoch)
            if self not in write.fenced_by and (is_own or not history.precedes(write.epoch, self._fence_epoch)):
                note = Note("this wrote it, and no fence lies between", write.op.location)
                raise self._thread.error("race", dot, f"this may not see what buffer `{memory.name}` holds", note)
            write.fenced_by.add(self)

    def start(self, op: ir.Operation, take_effect: Callable[[], None]) -> None:
        queue = op.declaration.queue
        self._running.append((op, self._groups[queue], take_effect))
        self._groups[queue] += not op.attrs.get("joins_next")

    def wait(self, queue: str, left: int) -> None:
        """Ends all but the youngest ``left`` groups of a queue."""
        limit = self._groups[queue] - left
        self._land(queue, limit)
        for access in self._pending:
            if access.queue == queue and access.group < limit:
                access.queue = ""
        if queue == "loads":  # Every warp has waited for all of each.
            self._publish(lambda access: not access.queue and access.op.name == "tle.bulk_load")

    def _land(self, queue: str, limit: int) -> None:
        for entry in [entry for entry in self._running if entry[0].declaration.queue == queue and entry[1] < limit]:
            self._running.remove(entry)
            entry[2]()
        for access in self._pending:
            if access.queue == queue and access.group < limit and not access.signalled:
                access.epoch = self._thread.clock.epoch

    def barrier(self) -> None:
        self._publish(lambda access: not access.queue)

    def fence(self) -> None:
        for write in self._unfenced:
            write.fenced_by.add(self)
        self._unfenced, self._fence_epoch = [], self._thread.clock.epoch

    def signal(self) -> None:
        """A signal to a pipe is sent when the copies have landed. It does not wait for dots."""
        self._land("copies", self._groups["copies"])
        for access in self._pending:
            if access.queue in ("", "copies"):
                access.signalled = access.signalled or self._thread.clock.epoch

    def commit(self, slot: object) -> None:
        """The bulk copies that fill a slot land as it is committed. Only the slot's readers can wait for them."""
        for op, take_effect in self.fills.pop(slot, ()):
            take_effect()
            for access in self._pending:
                if access.op is op and not access.signalled:
                    access.epoch = access.signalled = self._thread.clock.epoch

    def receive(self, epoch: int) -> None:
        """A signal that answers one of ours shows that all our warps had got that far."""
        precedes = self._thread.clock.history.precedes
        answered = {ours for ours in {access.signalled for access in self._pending} if ours and precedes(ours, epoch)}
        self._publish(lambda access: access.signalled in answered)

    def join(self, op: ir.Operation) -> None:
        """All warps meet where roles start and end, and at the end of the program. Nothing may be running there."""
        self._publish(lambda access: access.queue == "fills" and bool(access.signalled))
        if running := next((access for access in self._pending if access.queue), None):
            note = Note("this has been started, and no wait has ended it", running.op.location)
            raise self._thread.error("race", op, "a copy or a dot is still running here", note)
        self.barrier()

    def free_buffers(self, op: ir.Operation) -> None:
        if pending := next((access for access in self._pending if access.memory), None):
            note = Note("this access to one has no wait and barrier after it", pending.op.location)
            raise self._thread.error("race", op, "the buffers are freed too early", note)

    def _publish(self, is_seen: Callable[[Access], bool]) -> None:
        self._unfenced += [access for access in self._pending if is_seen(access) and access.writes]
        self._pending = [access for access in self._pending if not is_seen(access)]
