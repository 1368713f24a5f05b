"""How large one tile may be in each memory. The vendor compiler's overflows shrink that from attempt to attempt."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from tle_codegen.ascend.overflows import LostCopies
from tle_codegen.errors import CapacityError, Note, ToolchainError
from tle_codegen.target import Artifact

#: If one tile exceeds a memory, room for this many is tried first: two copies each of an op's operands and result.
_TILES_AT_ONCE = {"UB": 6, "L0C": 1, "L1": 4}
#: An overflow does not count multi-buffering, which is taken to add this many of the largest tile.
_EXTRA_COPIES = 1.5
#: While some tile cannot be cut, the others are cut further only if that brings the overflow below this share.
_PROGRESS = 0.9
#: One repeat of a vector instruction.
MIN_TILE_BYTES = 256


class TileBudget:
    def __init__(self, capacities: Mapping[str, int]) -> None:
        self.capacities = capacities
        self.limits = {memory: capacities[memory] for memory in _TILES_AT_ONCE}
        #: The largest tile of the last attempt in each memory, and why it was not cut.
        self.largest: Mapping[str, int] = {}
        self.obstacles: list[Note] = []
        #: Whether the vendor compiler may drop the multi-buffering that does not fit.
        self.may_drop_copies = False
        #: Why the scheduler has given up. It plans its own tiles, so smaller limits do not change that.
        self.unscheduled: Note | None = None
        #: The last overflow of each memory, in bytes.
        self._overflows: dict[str, int] = {}

    def fit(self, attempt: Callable[[TileBudget], Artifact]) -> Artifact:
        """Compiles with ever smaller tiles. If none leave room for multi-buffering, it takes the largest that fit."""
        without_copies = None
        while True:
            try:
                return attempt(self)
            except LostCopies as lost:
                without_copies = without_copies or dict(self.limits)
                may_help = self._shrink(lost.space, self.capacities[lost.space])
            except (CapacityError, ToolchainError) as error:
                may_help = isinstance(error, CapacityError) and self._shrink(error.space, error.required)
                if not (may_help or without_copies):
                    error.notes += tuple(self.obstacles) if isinstance(error, CapacityError) else ()
                    raise
            if not may_help and without_copies:
                self.limits, self.may_drop_copies = without_copies, True
                return attempt(self)

    def observe(self, largest: Mapping[str, int]) -> None:
        self.largest = largest
        for memory, size in largest.items():
            if size > self.capacities[memory]:
                self.limits[memory] = min(self.limits[memory], self.capacities[memory] // _TILES_AT_ONCE[memory])

    @property
    def is_met(self) -> bool:
        return all(size <= self.limits[memory] for memory, size in self.largest.items())

    def _shrink(self, memory: str, required: int) -> bool:
        """Lowers a limit after an overflow. Returns whether another attempt may help."""
        largest, capacity = self.largest.get(memory, 0), self.capacities[memory]
        is_stuck = largest > self.limits.get(memory, 0) and required > _PROGRESS * self._overflows.get(memory, math.inf)
        if not largest or largest > capacity or is_stuck:
            return False
        self._overflows[memory] = required
        factor = min(capacity / (required + _EXTRA_COPIES * largest), 0.5)
        self.limits[memory] = int(min(largest, self.limits[memory]) * factor)
        return self.limits[memory] >= MIN_TILE_BYTES
