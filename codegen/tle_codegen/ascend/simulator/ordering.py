"""Finds races between the pipes of one block's cores, with vector clocks.

A core issues instructions in order to pipes that run concurrently, and only flags and barriers order two pipes.
The instructions of one pipe overlap too, unless a barrier stands between them.
The simulator runs each instruction when it is issued, so a missing flag would never show in the numbers.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from tle_codegen.mlir_text import Op

from .memory import Buffer, Memref

#: For each pipe of a block, how many of its accesses are known to be over.
Clock = list[int]

#: How many of a pipe's latest reads, and writes, of a memory are remembered. This bounds the cost of an access.
_HISTORY = 64
#: The scalar unit runs in order, and the library's matrix product has its own barriers.
_IN_ORDER = ("S", "M")


class Pipe:
    """Its own entry in ``clock`` counts the accesses that were issued to it."""

    def __init__(self, kind: str, core: str, index: int, pipe_count: int) -> None:
        self.name = f"pipe {kind} of {core}"
        self.index = index
        self.clock: Clock = [0] * pipe_count
        self.is_in_order = kind in _IN_ORDER
        #: A vector routine in a loop may write over what it has written or read: its scratch, or rows done in place.
        self.may_rewrite = kind == "V"
        #: How many of its own accesses are over before its next instruction starts.
        self.finished = 0
        #: Its time when the current instruction began. A routine orders its own accesses.
        self.began = 0
        self._issued_after: Clock = []

    def tick(self) -> int:
        self.clock[self.index] += 1
        return self.clock[self.index]

    def follow(self, clock: Clock) -> None:
        if clock[self.index] > self.finished:
            self.finished = clock[self.index]
        self.clock = [ours if ours > theirs else theirs for ours, theirs in zip(self.clock, clock)]

    def catch_up(self, scalar: Pipe) -> None:
        """Each instruction follows the scalar pipe, whose clock seldom moves."""
        if scalar.clock != self._issued_after and scalar is not self:
            self.follow(scalar.clock)
            self._issued_after = scalar.clock.copy()

    def drain(self) -> None:
        self.finished = self.clock[self.index]


#: Its time, its span, its view and its op. It needs no view if it touches all of its span.
_Access = tuple[int, tuple[int, int], Memref | None, Op]


def _overlap(earlier: Memref | None, span: tuple[int, int], view: Memref) -> bool:
    """Of an earlier access and a view whose spans meet."""
    if view.element.bits == 1 or (earlier and earlier.element.bits == 1):
        return True
    return np.shares_memory(earlier.stored() if earlier else view.buffer.memory[slice(*span)], view.stored())


class Race(NamedTuple):
    """An earlier access that a new one conflicts with, and is not ordered after."""

    pipe: Pipe
    writes: bool
    op: Op


class Log:
    """One pipe's latest reads, or writes, of one memory."""

    def __init__(self, pipe: Pipe, writes: bool) -> None:
        self.pipe, self.writes = pipe, writes
        self.accesses: deque[_Access] = deque(maxlen=_HISTORY)
        #: The time of the last access.
        self.latest = 0
        #: The logs whose accesses may race with these.
        self.rivals: list[Log] = []

    def add(self, span: tuple[int, int], view: Memref | None, op: Op) -> None:
        clock, index = self.pipe.clock, self.pipe.index
        self.latest = clock[index] = time = clock[index] + 1
        self.accesses.append((time, span, view, op))

    def may_race_with(self, other: Log) -> bool:
        return (self.writes or other.writes) and not (self.pipe is other.pipe and self.pipe.is_in_order)


class RaceDetector:
    def __init__(self) -> None:
        self._logs: dict[tuple[int, Pipe, bool], Log] = {}
        #: The pipe that made the last access, and how often that has changed.
        self._last: Pipe | None = None
        self.turn = 0

    def record(self, pipe: Pipe, view: Memref, span: tuple[int, int], writes: bool, op: Op) -> list[Race]:
        own = self._logs.get((id(view.buffer.memory), pipe, writes)) or self._add(id(view.buffer.memory), pipe, writes)
        (low, high), clock, races = span, pipe.clock, []
        if pipe is not self._last:
            self._last, self.turn = pipe, self.turn + 1
        for log in own.rivals:
            other = log.pipe
            finished = pipe.finished if other is pipe else clock[other.index]
            if log.latest <= finished:
                continue
            for time, (start, end), earlier, earlier_op in reversed(log.accesses):
                if time <= finished:
                    break
                if start >= high or low >= end:
                    continue
                if other is pipe and (time > pipe.began or (pipe.may_rewrite and writes and earlier_op is op)):
                    continue
                if _overlap(earlier, (start, end), view):
                    races.append(Race(other, log.writes, earlier_op))
                    break
        own.add(span, view, op)
        return races

    def log_if_clear(self, pipe: Pipe, buffer: Buffer, writes: bool) -> Log | None:
        """The log of a pipe that runs in order, if it is this pipe's turn and no access to the buffer would race."""
        own = self._logs.get((id(buffer.memory), pipe, writes))
        if own is None or pipe is not self._last:
            return None
        for log in own.rivals:
            for time, (start, end), _, _ in reversed(log.accesses):
                if time <= pipe.clock[log.pipe.index]:
                    break
                if start < buffer.end and buffer.start < end:
                    return None
        return own

    def _add(self, memory: int, pipe: Pipe, writes: bool) -> Log:
        new = self._logs[memory, pipe, writes] = Log(pipe, writes)
        for (other_memory, _, _), log in self._logs.items():
            if other_memory == memory and new.may_race_with(log):
                new.rivals.append(log)
                log.rivals += [new] * (log is not new)
        return new
