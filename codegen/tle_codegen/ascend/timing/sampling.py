"""Traces as many of a launch's blocks as a second or so allows, and lets each stand for those around it."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.simulator.machine import Launch
from tle_codegen.target import Grid

from .instructions import BlockTrace
from .tracing import TracedBlock, Tracer, restoring

#: Effort is counted in instructions that the timeline orders, so that an estimate is the same on every machine.
MAX_EFFORT = 1_500_000
_BLOCK_EFFORT, _ACCESS_EFFORT = 1000, 60
_MIN_SAMPLES, _MIN_PROGRAMS = 3, 8
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Samples(NamedTuple):
    #: The traces that differ.
    traces: list[BlockTrace]
    #: For each block of the launch, the position of its trace, or of the one that stands for it.
    choices: list[int]
    #: For how many blocks that is known to be their own.
    known: int


def _spread(count: int) -> Iterator[int]:
    """All indices, so that any first few cover the range evenly, and fall in step with no axis of the grid."""
    scattered = (int((0.5 + step * _GOLDEN_RATIO) % 1 * count) for step in range(count))
    seen: set[int] = set()
    for index in itertools.chain([0, count - 1], scattered, range(count)):
        if index not in seen:
            seen.add(index)
            yield index


def _effort(block: TracedBlock, is_new: bool) -> int:
    """To trace a block, and to order its instructions if no other block has the same."""
    counts = Counter(segment for segments in block.trace for segment in segments)
    ordering = sum(count * len(segment.instructions) for segment, count in counts.items()) if is_new else 0
    return _BLOCK_EFFORT + _ACCESS_EFFORT * block.simulated_accesses + counts.total() + ordering


def block_count_for(kernel: Kernel, tracer: Tracer, grid: Grid, arguments: Mapping[str, Any]) -> int:
    """A persistent kernel takes any number of blocks, so one whose blocks are too long to trace gets shorter ones.

    They are still so long that starting them costs next to nothing.
    """
    count = kernel.abi.block_count(grid)
    max_parts = math.prod(grid) // count // _MIN_PROGRAMS
    if not kernel.abi.persistent or tracer.needs_all_blocks or max_parts < 2:
        return count
    launch, values = kernel.bind(grid, arguments, count * max_parts)
    with restoring() as overwritten:
        kernel.run_blocks([probe := TracedBlock(launch, 0, overwritten)], tracer.programs, values)
    return count * max(min(max_parts * _effort(probe, is_new=True) * _MIN_SAMPLES // MAX_EFFORT, max_parts), 1)


def sample(kernel: Kernel, tracer: Tracer, launch: Launch, values: Sequence[Any]) -> Samples:
    """Leaves the tensors as they were."""
    count, effort = launch.block_count, 0
    positions: dict[BlockTrace, int] = {}
    traced: dict[int, int] = {}
    groups = [range(count)] if tracer.needs_all_blocks else ([index] for index in _spread(count))
    with restoring() as overwritten:
        for group in groups:
            blocks = [TracedBlock(launch, index, overwritten) for index in group]
            kernel.run_blocks(blocks, tracer.programs, values)
            for block in blocks:
                trace, distinct = block.trace, len(positions)
                traced[block.index] = positions.setdefault(trace, distinct)
                effort += _effort(block, is_new=len(positions) > distinct)
            if tracer.is_uniform:
                return Samples([*positions], [0] * count, count)
            if effort > MAX_EFFORT and len(traced) >= _MIN_SAMPLES:
                break
    # The first and the last block are often unlike the rest, and stand only for themselves.
    inner = sorted(traced)[1:-1]
    borders = [(low + high) / 2 for low, high in itertools.pairwise(inner)]
    choices = [traced[index if index in traced else inner[bisect.bisect(borders, index)]] for index in range(count)]
    return Samples([*positions], choices, len(traced))
