"""A chip as data. Passes ask for a feature or a memory, and never for a chip's name."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class Feature(enum.Enum):
    ASYNC_COPY = "copies from global memory that run on while the thread continues"
    ASYNC_DOT = "dots that read shared memory in place, and run on while the thread continues"
    TMA = "copies of a whole block, which hardware addresses and bounds by a tensor descriptor"
    FLOAT8 = "conversions and dots of e4m3 numbers"
    CLUSTERS = "groups of programs that reach each other's shared memory"
    WARP_ROLES = "warps of one program that run different code, with registers of their own"
    NAMED_BARRIERS = "barriers for a stated number of threads"
    WARP_SUMS = "one instruction that sums an integer over a warp"
    VECTOR_REGISTERS = "vector instructions that work on registers, and not on whole blocks of UB"
    STRIDED_COPY = "copies of global memory that may skip elements along the last axis"
    CROSS_CORE_ACCESS = "cube and vector cores that reach into each other's memories"
    A5_COMPILER = "a second pipeline in Huawei's compiler, with programs, options and faults of its own"


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str
    features: frozenset[Feature] = frozenset()
    #: The bytes of each on-chip memory that one program may use.
    memories: Mapping[str, int] = field(compare=False)
    #: Published peaks of the whole chip, if known: ``dot`` in FLOP/s on 16-bit floats, and ``global`` in bytes/s.
    #: ``clock`` is in Hz, and a path such as ``global to UB`` in bytes/s for one core that has it to itself.
    rates: Mapping[str, float] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.name

    def has(self, *features: Feature) -> bool:
        return self.features.issuperset(features)
