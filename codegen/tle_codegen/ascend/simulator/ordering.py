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

from .memory import Memref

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


#: Its time, its span, its view and its op.
_Access = tuple[int, tuple[int, int], Memref, Op]


def _overlap(first: Memref, second: Memref) -> bool:
    """Of views whose spans meet."""
    return 1 in (first.element.bits, second.element.bits) or np.shares_memory(first.stored(), second.stored())


class Race(NamedTuple):
    """An earlier access that a new one conflicts with, and is not ordered after."""

    pipe: Pipe
    writes: bool
    op: Op


class _Log:
    """One pipe's latest reads, or writes, of one memory."""

    def __init__(self, pipe: Pipe, writes: bool) -> None:
        self.pipe, self.writes = pipe, writes
        self.accesses: deque[_Access] = deque(maxlen=_HISTORY)
        #: The time of the last access.
        self.latest = 0
        #: The logs whose accesses may race with these.
        self.rivals: list[_Log] = []

    def may_race_with(self, other: _Log) -> bool:
        return (self.writes or other.writes) and not (self.pipe is other.pipe and self.pipe.is_in_order)


class RaceDetector:
    def __init__(self) -> None:
        self._logs: dict[tuple[int, Pipe, bool], _Log] = {}

    def record(self, pipe: Pipe, view: Memref, span: tuple[int, int], writes: bool, op: Op) -> list[Race]:
        own = self._logs.get((id(view.buffer.memory), pipe, writes)) or self._add(id(view.buffer.memory), pipe, writes)
        (low, high), clock, races = span, pipe.clock, []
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
                if _overlap(earlier, view):
                    races.append(Race(other, log.writes, earlier_op))
                    break
        own.latest = clock[pipe.index] = clock[pipe.index] + 1
        own.accesses.append((own.latest, span, view, op))
        return races

    def _add(self, memory: int, pipe: Pipe, writes: bool) -> _Log:
        new = self._logs[memory, pipe, writes] = _Log(pipe, writes)
        for (other_memory, _, _), log in self._logs.items():
            if other_memory == memory and new.may_race_with(log):
                new.rivals.append(log)
                log.rivals += [new] * (log is not new)
        return new
