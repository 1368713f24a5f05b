"""What an estimate keeps of each launch."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tle_codegen.ascend.simulator.machine import CUBE
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.ascend.timing import LaunchTiming
from tle_codegen.ascend.timing.instructions import PIPE_NAMES
from tle_codegen.location import Location
from tle_codegen.mlir_text import Op
from tle_codegen.target import Grid, KernelSource

#: A kind of core, and one of its pipes.
Pipe = tuple[str, str]


class Results(enum.Enum):
    """What the tensors hold after a launch."""

    SIMULATED = "results from the simulator"
    NATIVE = "results from the CPU target"
    MISSING = "NO RESULTS"
    UNTOUCHED = "timed only"


@dataclass
class LaunchRecord:
    source_map: SourceMap
    name: str
    grid: Grid
    timing: LaunchTiming
    results: Results = Results.UNTOUCHED

    @classmethod
    def of(cls, source: KernelSource, grid: Grid, timing: LaunchTiming) -> LaunchRecord:
        return cls(SourceMap(source.function), source.name, grid, timing)

    def line_of(self, op: Op | None) -> Location | None:
        place = self.source_map.location(op.location if op else None)
        return place and Location(place.file, place.line)


def shares_by_line(launches: Sequence[LaunchRecord]) -> dict[str, dict[Location | None, float]]:
    """For each pipe, the share of the time for which each source line keeps it busy on an average core.

    Both kinds of core have a scalar unit, and the busier kind is given.
    """
    total = sum(launch.timing.cycles for launch in launches)
    shares: dict[Pipe, dict[Location | None, float]] = {pipe: defaultdict(float) for pipe in PIPE_NAMES}
    for launch in launches:
        chip = launch.timing.chip
        for (core, pipe, op), cycles in launch.timing.busy.items():
            cores = chip.cube_cores if core == CUBE else chip.vector_cores
            shares[core, pipe][launch.line_of(op)] += cycles / cores / total
    named: dict[str, dict[Location | None, float]] = {}
    for key, name in PIPE_NAMES.items():
        named[name] = max(named.get(name, {}), shares[key], key=lambda lines: sum(lines.values()))
    return named


def busy_shares(launches: Sequence[LaunchRecord]) -> dict[str, float]:
    return {name: sum(lines.values(), 0.0) for name, lines in shares_by_line(launches).items()}


def by_specialization(launches: Iterable[LaunchRecord]) -> list[list[LaunchRecord]]:
    groups: dict[object, list[LaunchRecord]] = defaultdict(list)
    for launch in launches:
        groups[id(launch.source_map.function), launch.grid].append(launch)
    return [*groups.values()]
