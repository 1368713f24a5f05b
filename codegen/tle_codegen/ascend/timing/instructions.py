"""What a core issues to its pipes, as far as its time is concerned."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tle_codegen.ascend.simulator.machine import CUBE, VECTOR
from tle_codegen.mlir_text import Op

#: What a report calls each pipe of each kind of core.
PIPE_NAMES = {
    (CUBE, "M"): "cube",
    (VECTOR, "V"): "vector",
    (CUBE, "S"): "scalar",
    (VECTOR, "S"): "scalar",
    (CUBE, "MTE2"): "global to L1",
    (CUBE, "MTE1"): "L1 to L0",
    (CUBE, "FIX"): "L0C to global",
    (VECTOR, "MTE2"): "global to UB",
    (VECTOR, "MTE3"): "UB to global",
}


class Kind(enum.IntEnum):
    RUN = enum.auto()
    #: An event between two pipes of a core. ``other`` identifies it.
    SET = enum.auto()
    WAIT = enum.auto()
    #: The pipe waits until the pipe ``other``, which may be itself, is within ``cycles`` of finishing its work.
    FOLLOW = enum.auto()
    #: A flag between cores. ``other`` is its number, and for a set also its mode.
    SIGNAL = enum.auto()
    AWAIT = enum.auto()
    #: The lock that blocks hold one at a time.
    LOCK = enum.auto()
    UNLOCK = enum.auto()


class Transfer(NamedTuple):
    """An access to global memory."""

    #: Where it is copied, as in ``Chip.rates``; None for the scalar unit.
    path: str | None
    writes: bool
    bytes: int
    #: The bytes that it costs as much as, which short rows raise.
    charged: int = 0
    #: The position of its tensor among the entry's arguments, if that is known.
    argument: int | None = None
    #: Whether each iteration of its loop loads the address.
    is_gathered: bool = False


class Instruction(NamedTuple):
    kind: Kind
    pipe: str
    #: For how long it holds the pipe, besides the time that ``transfer`` takes.
    cycles: float = 0
    #: How much later than that its result is there.
    latency: float = 0
    other: Hashable = None
    transfer: Transfer | None = None
    op: Op | None = None


def run(pipe: str, cycles: float, latency: float = 0, transfer: Transfer | None = None) -> Instruction:
    return Instruction(Kind.RUN, pipe, cycles, latency, transfer=transfer)


def follow(pipe: str, other: str, overlap: float = 0) -> Instruction:
    return Instruction(Kind.FOLLOW, pipe, overlap, other=other)


def set_event(source: str, target: str, event: int) -> Instruction:
    return Instruction(Kind.SET, source, other=(source, target, event))


def wait_event(source: str, target: str, event: int) -> Instruction:
    return Instruction(Kind.WAIT, target, other=(source, target, event))


def drain(core: str) -> list[Instruction]:
    return [follow("S", pipe) for kind, pipe in PIPE_NAMES if kind == core and pipe != "S"]


class Segment:
    """Instructions with no branch between them. Traces share segments, and so compare by identity."""

    __slots__ = ("calls", "core", "instructions")

    def __init__(self, core: str, instructions: Sequence[Instruction]) -> None:
        self.core = core
        self.instructions = tuple(instructions)
        #: How many of its ops touch memory, which is what simulating it costs.
        self.calls = len({op for *_, op in instructions if op and op.name.startswith(("func.call", "memref.load"))})


#: For each core of a block, the segments that it runs.
BlockTrace = tuple[tuple[Segment, ...], ...]
