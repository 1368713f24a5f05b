"""An estimate as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from tle.estimation.records import LaunchRecord, by_specialization, shares_by_line
from tle_codegen.ascend.chips import Chip
from tle_codegen.location import Location

CAVEAT = "This is an estimate from a model, and no measurement."
MAX_LINES = 5
_SOURCE_WIDTH = 80


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"


def busiest_first(launches: Sequence[LaunchRecord]) -> list[tuple[str, float, list[tuple[Location | None, float]]]]:
    """Each pipe that works, with its share of the time and the lines that load it most."""
    pipes = []
    for name, lines in shares_by_line(launches).items():
        first, *others = sorted(lines.items(), key=lambda line: -line[1])[:MAX_LINES] or [(None, 0.0)]
        if share := sum(lines.values()):
            pipes.append((name, share, [first, *(line for line in others if line[1] >= share / 20)]))
    return sorted(pipes, key=lambda pipe: -pipe[1])


def limits(launches: Sequence[LaunchRecord]) -> Iterator[str]:
    """What holds the launches back, besides their busiest pipe."""
    timing = launches[0].timing
    if timing.block_count < timing.resident_blocks:
        yield f"Its blocks fill only {timing.block_count} of the {timing.resident_blocks} places on the chip."
    if any(launch.timing.is_bandwidth_bound for launch in launches):
        yield "The bandwidth that the cores share slows its copies."
    if timing.is_dispatch_bound:
        yield "Starting its blocks takes most of the time, so fewer and larger ones would be faster."


def render(launches: Sequence[LaunchRecord], chip: Chip) -> str:
    seconds = sum(launch.timing.seconds for launch in launches)
    count = "1 launch" if len(launches) == 1 else f"{len(launches)} launches"
    heading = f"Estimated time on {chip.name}: {duration(seconds)} for {count}. {CAVEAT}"
    return "\n\n".join([heading, *("\n".join(_kernel(group)) for group in by_specialization(launches))])


def _kernel(launches: Sequence[LaunchRecord]) -> Iterator[str]:
    first, timing = launches[0], launches[0].timing
    seconds = sum(launch.timing.seconds for launch in launches)
    moved = sum(launch.timing.global_bytes for launch in launches)
    repeats = f" in {len(launches)} launches" if len(launches) > 1 else ""
    yield f"{first.name}, grid {first.grid}: {duration(seconds)}{repeats}"
    facts = [f"{moved:,} bytes of global memory at {moved / seconds / 1e9:,.0f} GB/s"]
    if timing.sampled < 1:
        facts.append(f"{timing.sampled:.1%} of the programs sampled")
    yield "  " + "; ".join([*facts, *dict.fromkeys(launch.results.value for launch in launches)])
    pipes = busiest_first(launches)
    yield "  " + " ".join([*(f"The busiest pipe is {name}." for name, _, _ in pipes[:1]), *limits(launches)])
    for name, share, lines in pipes:
        yield f"  {name:14}{share:6.1%}"
        for line, part in lines if share >= pipes[0][1] / 20 else ():
            where = f"{Path(line.file).name}:{line.line}  {line.source.strip()[:_SOURCE_WIDTH]}" if line else ""
            yield f"{part:26.1%}  {where}"
