"""Finds races between the pipes of one block's cores, with vector clocks.

A core issues instructions in order to pipes that run concurrently, and only flags and barriers order two pipes.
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


class Pipe:
    def __init__(self, name: str, index: int, pipe_count: int) -> None:
        self.name = name
        self.index = index
        self.clock: Clock = [0] * pipe_count

    def follow(self, clock: Clock) -> None:
        self.clock = [ours if ours > theirs else theirs for ours, theirs in zip(self.clock, clock)]


class _Access(NamedTuple):
    time: int
    span: tuple[int, int]
    view: Memref
    op: Op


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
        for (other, other_writes), log in logs.items():
            if other is pipe or not (writes or other_writes):
                continue
            for access in reversed(log):
                if access.time <= pipe.clock[other.index]:
                    break
                if access.span[0] < span[1] and span[0] < access.span[1] and _overlap(access.view, view):
                    races.append(Race(other, other_writes, access.op))
                    break
        pipe.clock[pipe.index] += 1
        if (pipe, writes) not in logs:
            logs[pipe, writes] = deque(maxlen=_HISTORY)
        logs[pipe, writes].append(_Access(pipe.clock[pipe.index], span, view, op))
        return races
