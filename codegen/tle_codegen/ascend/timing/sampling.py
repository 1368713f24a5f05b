"""Traces as many of a launch's blocks as a second or so allows, and lets each stand for those around it."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.simulator.machine import Launch

from .instructions import BlockTrace
from .tracing import TracedBlock, Tracer, restoring

#: Effort is counted in instructions that the timeline orders, so that an estimate is the same on every machine.
MAX_EFFORT = 1_500_000
_BLOCK_EFFORT, _ACCESS_EFFORT = 1000, 60
_MIN_SAMPLES = 3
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
                effort += _BLOCK_EFFORT + _ACCESS_EFFORT * block.simulated_accesses + sum(map(len, trace))
                if len(positions) > distinct:
                    effort += sum(len(segment.instructions) for segments in trace for segment in segments)
            if tracer.is_uniform:
                return Samples([*positions], [0] * count, count)
            if effort > MAX_EFFORT and len(traced) >= _MIN_SAMPLES:
                break
    # The first and the last block are often unlike the rest, and stand only for themselves.
    inner = sorted(traced)[1:-1]
    borders = [(low + high) / 2 for low, high in itertools.pairwise(inner)]
    choices = [traced[index if index in traced else inner[bisect.bisect(borders, index)]] for index in range(count)]
    return Samples([*positions], choices, len(traced))
