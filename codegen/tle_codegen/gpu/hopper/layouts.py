"""Which thread holds which element of a tensor."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.gpu.bridge import layout_text
from tle_codegen.gpu.movement import padded

WARP = 32
WARPGROUP = 128
#: One ``wgmma`` computes this many rows, and at most this many columns.
TILE_ROWS, TILE_COLUMNS = 64, 256

Position = tuple[int, ...]


def threads_at(op: ir.Operation, outside: int) -> int:
    """How many threads run an op: those of its role, or the ones ``outside`` all roles."""
    role = ir.Thread.around(op)
    return role.size * WARP if role and role.size else outside


def _doublings(first: int, limit: int) -> list[int]:
    return list(itertools.takewhile(lambda step: step < limit, (first << bit for bit in itertools.count())))


@dataclass(frozen=True)
class Layout:
    """Each bit of a register's number, and of a thread's, moves by a fixed step along one axis.

    ``shape`` is padded to powers of two. A step of zero means that threads hold copies. ``alias`` is Triton's own name
    for the layout, under which it spreads the layout to the code around it.
    """

    shape: tuple[int, ...]
    registers: tuple[Position, ...]
    threads: tuple[Position, ...]
    alias: str = ""
    warp_size: int = WARP

    @classmethod
    def rows(cls, shape: Sequence[int], threads: int, vector: int, segment: int) -> Layout:
        """Each thread holds ``vector`` adjacent elements, and adjacent threads share ``segment`` of a row."""
        shape, last = tuple(map(padded, shape)), len(shape) - 1

        def steps(axis: int, first: int, limit: int) -> list[Position]:
            return [tuple(step * (axis == other) for other in range(len(shape))) for step in _doublings(first, limit)]

        segment = min(segment, shape[last])
        down = [step for axis in reversed(range(last)) for step in steps(axis, 1, shape[axis])]
        rest = [*steps(last, vector, segment), *down, *steps(last, segment, shape[last])]
        bits = threads.bit_length() - 1
        copies = [(0,) * len(shape)] * (bits - len(rest))
        return cls(shape, (*steps(last, 1, vector), *rest[bits:]), (*rest[:bits], *copies))

    @cached_property
    def offsets(self) -> list[Position]:
        """Where each register lies, from its thread's first one."""
        offsets = [(0,) * len(self.shape)]
        for step in self.registers:
            offsets += [tuple(map(sum, zip(offset, step))) for offset in offsets]
        return offsets

    @property
    def vector(self) -> int:
        """How many consecutive registers are adjacent in a row."""
        adjacent = itertools.takewhile(lambda pair: pair[1][-1] == 1 << pair[0], enumerate(self.registers))
        return 1 << len(list(adjacent))

    def real_registers(self, shape: Sequence[int], every: int = 1) -> list[int]:
        """The registers that are no padding for some thread."""
        indices = range(0, len(self.offsets), every)
        return [index for index in indices if all(map(operator.lt, self.offsets[index], shape))]

    def reach(self, axis: int) -> int:
        """The furthest that a thread's first register lies along an axis."""
        return sum(step[axis] for step in self.threads)

    def along(self, axes: Sequence[int | None], alias: str = "") -> Layout:
        """The layout of a tensor that has only these axes. ``None`` stands for a new axis of size 1."""

        def project(steps: Iterable[Position]) -> tuple[Position, ...]:
            return tuple(tuple(0 if axis is None else step[axis] for axis in axes) for step in steps)

        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return Layout(shape, tuple(filter(any, project(self.registers))), project(self.threads), alias)

    @property
    def encoding(self) -> str:
        bits = self.warp_size.bit_length() - 1
        register, lane, warp = (
            list(map(list, steps)) for steps in (self.registers, self.threads[:bits], self.threads[bits:])
        )
        return layout_text("linear", register=register, lane=lane, warp=warp, block=[])


class Tiling(NamedTuple):
    """How warpgroups share out the result of a dot."""

    row_groups: int
    column_groups: int

    @classmethod
    def of(cls, rows: int, threads: int) -> Tiling:
        """Rows are split first, since a warpgroup that has whole rows can reduce them and reuse them as an operand."""
        groups, tiles = threads // WARPGROUP, rows // TILE_ROWS
        row_groups = min(groups, tiles & -tiles)
        return cls(row_groups, groups // row_groups)

    def width(self, columns: int) -> int:
        """The adjacent columns that one warpgroup computes at a time."""
        return min(padded(columns) // self.column_groups, TILE_COLUMNS)

    def fits(self, shape: Sequence[int]) -> bool:
        return padded(shape[0]) >= TILE_ROWS * self.row_groups and self.width(shape[1]) >= 16

    def layout(self, shape: Sequence[int]) -> Layout:
        """That of ``wgmma``'s accumulator."""
        rows, columns = map(padded, shape)
        height, width = TILE_ROWS * self.row_groups, self.width(columns)

        def down(first: int, limit: int) -> list[Position]:
            return [(step, 0) for step in _doublings(first, limit)]

        def across(first: int, limit: int) -> list[Position]:
            return [(0, step) for step in _doublings(first, limit)]

        span = width * self.column_groups
        registers = ((0, 1), (8, 0), *across(8, width), *across(span, columns), *down(height, rows))
        threads = (*across(2, 8), *down(1, 8), *down(16, height), *across(width, span))
        # With whole rows any instruction width gives this layout, and one name for all saves conversions.
        instruction = [16, width if self.column_groups > 1 else 16, 16]
        warps = [4 * self.row_groups, self.column_groups]
        alias = layout_text("nvidia_mma", versionMajor=3, versionMinor=0, warpsPerCTA=warps, instrShape=instruction)
        return Layout((rows, columns), registers, threads, alias)
