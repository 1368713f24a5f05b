"""The tiles of a function, and how far each is from fitting."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tle_codegen import ir

#: Memories pad short rows, so cutting one to fewer elements than this saves nothing.
_MIN_ROW = 16


@dataclass(frozen=True)
class Tiles:
    """What a target says of its memories."""

    #: The memories that hold each tensor. One that only describes an access takes none, and is not listed.
    homes: Mapping[ir.Value, set[str]]
    #: The most bytes that one tile may take in each memory, in the order in which they are fitted.
    limits: Mapping[str, int]
    #: The memory that holds a tile while strips are taken from it or put into it, and its bytes.
    sliced_in: str
    sliced_capacity: int
    bytes_in: Callable[[str, Sequence[int], ir.ElementType], int]

    def _share(self, memory: str, value: ir.Value, shape: Sequence[int] = ()) -> float:
        *rows, columns = shape or value.shape
        columns = max(columns, min(value.shape[-1], _MIN_ROW)) if rows else columns
        return self.bytes_in(memory, (*rows, columns), value.element) / self.limits[memory]

    def share(self, value: ir.Value, shape: Sequence[int] = ()) -> float:
        """The size of a tile, or of a part of that shape, as a multiple of its limit."""
        return max((self._share(memory, value, shape) for memory in self.homes.get(value, ())), default=0)

    def share_if_sliced(self, value: ir.Value) -> float:
        return self._share(self.sliced_in, value) if value in self.homes else 0

    def fullest_memory(self, value: ir.Value) -> str:
        return max(sorted(self.homes[value]), key=lambda memory: self._share(memory, value))

    def oversized(self, function: ir.Function) -> list[tuple[ir.Operation, ir.Value]]:
        """The tiles that exceed a limit, each with an op that uses it, memory by memory and the largest first."""
        skipped = {*ir.ops.CONTROL_FLOW, *ir.ops.TERMINATORS, *ir.ops.SLICES, "tt.splat"}
        found = [
            (op, value)
            for op in function.walk()
            if op.name not in skipped
            for value in op.operands + op.results
            if self.share(value) > 1
        ]
        order = list(self.limits)
        return sorted(
            reversed(found), key=lambda pair: (order.index(self.fullest_memory(pair[1])), -self.share(pair[1]))
        )
