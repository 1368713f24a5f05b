"""The counter of an event, with the limits that it has on Ascend."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.check.actor import Actor
from tle_codegen.check.ordering import Clock
from tle_codegen.errors import Note


class _Set(NamedTuple):
    op: ir.Operation
    thread_epoch: int
    core_epoch: int


class Event:
    def __init__(self, channel: str, id: int) -> None:
        self.name = f"event {id} ({channel})"
        self._sender, _, self._receiver = channel.partition(" to ")
        #: The sets that no wait has taken yet.
        self.pending: deque[_Set] = deque()
        #: The epochs of the waits that the sender is not known to follow.
        self._waits: deque[int] = deque()

    def set(self, thread: Actor, op: ir.Operation) -> None:
        """A wait lowers the count only if it is ordered before this set, since the receiver may be far slower."""
        clock, limit = _clock_of(thread, self._sender), ir.ops.MAX_EVENT_COUNT
        while self._waits and clock.follows(self._waits[0]):
            self._waits.popleft()
        if thread.diagnoses and len(self.pending) + len(self._waits) >= limit:
            message = f"{self.name} can be set {limit + 1} times before it is waited for, but counts only to {limit}"
            raise thread.error("overflow", op, message, Note("make the sender wait for an event from the receiver"))
        self.pending.append(_Set(op, thread.clock.release(), clock.release()))

    def take(self, thread: Actor) -> None:
        taken, clock = self.pending.popleft(), _clock_of(thread, self._receiver)
        thread.clock.acquire(taken.thread_epoch)
        clock.acquire(taken.core_epoch)
        self._waits.append(clock.epoch)

    def require_clear(self, thread: Actor) -> None:
        if self.pending:
            message = f"{self.name} is left set, so on Ascend the next program's wait would pass early"
            note = Note(f"it lacks a wait for {len(self.pending)} of its sets")
            raise thread.error("race", self.pending[-1].op, message, note)


def _clock_of(thread: Actor, core: str) -> Clock:
    """A kernel with no scopes is one thread here, but on Ascend only its events keep its cores in step."""
    if (clocks := thread.core_clocks) is None:
        return thread.clock
    if core not in clocks:
        clocks[core] = Clock(thread.clock.history)
    return clocks[core]
