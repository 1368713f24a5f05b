"""A chip as data. Passes ask for a feature or a memory, and never for a chip's name."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class Feature(enum.Enum):
    ASYNC_COPY = "copies from global memory that run on while the thread continues"
    ASYNC_DOT = "dots that read shared memory in place, and run on while the thread continues"
    WARP_ROLES = "warps of one program that run different code, with registers of their own"
    NAMED_BARRIERS = "barriers for a stated number of threads"


@dataclass(frozen=True, kw_only=True)
class Machine:
    name: str
    features: frozenset[Feature] = frozenset()
    #: The bytes of each on-chip memory that one program may use.
    memories: Mapping[str, int] = field(compare=False)
    #: Published peaks of the whole chip, if known: ``dot`` in FLOP/s on 16-bit floats, and ``global`` in bytes/s.
    rates: Mapping[str, float] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        return self.name

    def has(self, *features: Feature) -> bool:
        return self.features.issuperset(features)
