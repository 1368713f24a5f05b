"""The limits of a flag between cores: it counts only so far, and nothing clears it between programs."""

from __future__ import annotations

from collections import deque

from tle_codegen.ir.ops import MAX_EVENT_COUNT
from tle_codegen.mlir_text import Op

from .faults import Fault
from .ordering import Clock, Pipe


class FlagCounter:
    """One core's sets of a flag, and one core's waits for them. ``receiver`` is the pipe that waits."""

    def __init__(self, name: str, receiver: Pipe) -> None:
        self._name = name
        self._receiver = receiver
        self._pending: deque[Op] = deque()
        #: The receiver's time at each wait that the sender is not known to follow.
        self._waits: deque[int] = deque()

    def set(self, op: Op, clock: Clock) -> None:
        """A wait lowers the count only if it is ordered before this set, since the receiver may be far slower."""
        while self._waits and self._waits[0] <= clock[self._receiver.index]:
            self._waits.popleft()
        self._pending.append(op)
        if len(self._pending) + len(self._waits) > MAX_EVENT_COUNT:
            message = f"{self._name} can be set {MAX_EVENT_COUNT + 1} times before it is waited for"
            raise Fault("overflow", f"{message}, and a flag counts only to {MAX_EVENT_COUNT}")

    def take(self) -> None:
        self._pending.popleft()
        self._waits.append(self._receiver.tick())

    def require_clear(self, block: int) -> None:
        if self._pending:
            message = f"block {block} ends with {self._name} still set, so the next block's wait would pass early"
            fault = Fault("race", message, [(f"it lacks a wait for {len(self._pending)} of its sets", None)])
            fault.op = self._pending[-1]
            raise fault
