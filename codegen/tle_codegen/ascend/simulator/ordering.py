"""Finds races between the pipes of one block's cores, with vector clocks.

A core issues instructions in order to pipes that run concurrently, and only flags and barriers order two pipes.
The instructions of one pipe overlap too, unless a barrier stands between them.
The simulator runs each instruction when it is issued, so a missing flag would never show in the numbers.
"""

from __future__ import annotations

from collections import defaultdict, deque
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
        self._followed: Clock = []

    def tick(self) -> int:
        self.clock[self.index] += 1
        return self.clock[self.index]

    def follow(self, clock: Clock) -> None:
        self.finished = max(self.finished, clock[self.index])
        if clock != self._followed:  # Each instruction follows the scalar pipe, whose clock seldom moves.
            self.clock = [ours if ours > theirs else theirs for ours, theirs in zip(self.clock, clock)]
            self._followed = clock.copy()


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


class RaceDetector:
    def __init__(self) -> None:
        self._logs: dict[int, dict[tuple[Pipe, bool], deque[_Access]]] = defaultdict(dict)

    def record(self, pipe: Pipe, view: Memref, span: tuple[int, int], writes: bool, op: Op) -> list[Race]:
        logs, races = self._logs[id(view.buffer.memory)], []
        low, high = span
        for (other, other_writes), log in logs.items():
            if (other is pipe and pipe.is_in_order) or not (writes or other_writes):
                continue
            finished = pipe.finished if other is pipe else pipe.clock[other.index]
            rewrites = pipe.may_rewrite and writes
            for time, (start, end), earlier, earlier_op in reversed(log):
                if time <= finished:
                    break
                if start >= high or low >= end:
                    continue
                if other is pipe and (time > pipe.began or (rewrites and earlier_op is op)):
                    continue
                if _overlap(earlier, view):
                    races.append(Race(other, other_writes, earlier_op))
                    break
        if (pipe, writes) not in logs:
            logs[pipe, writes] = deque(maxlen=_HISTORY)
        logs[pipe, writes].append((pipe.tick(), span, view, op))
        return races
