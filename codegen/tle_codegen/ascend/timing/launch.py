"""The time of a whole launch: its blocks spread over the cores, which share the bandwidth."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.simulator.memory import Memref
from tle_codegen.target import Grid

from .figures import BLOCK_DISPATCH_SECONDS, LAUNCH_SECONDS
from .instructions import Segment
from .relevance import WORKSPACE
from .sampling import Samples, block_count_for, sample
from .timeline import BlockTime, Load, Span, Timeline
from .tracing import Tracer
from .traffic import Traffic

_MAX_ROUNDS, _TOLERANCE = 4, 0.02
_TRACERS: WeakKeyDictionary[Kernel, dict[Hashable, Tracer]] = WeakKeyDictionary()


class Placement(NamedTuple):
    """Where and when a block runs, in cycles from the start of the launch."""

    slot: int
    start: float
    end: float


@dataclass
class LaunchTiming:
    chip: Chip
    cycles: float
    #: Summed over all cores.
    busy: dict[Load, float]
    global_bytes: int
    #: Whether the cores' copies are slowed by the bandwidth that they share.
    is_bandwidth_bound: bool
    block_count: int
    resident_blocks: int
    #: The share of the programs that were traced, or are known to be like one that was.
    sampled: float
    core_kinds: Sequence[str]
    #: How many accesses to memory the simulator would make for the whole launch.
    accesses: int
    #: The names of the tensors that the kernel may write, with None for any that is no argument, and may read.
    outputs: set[str | None]
    inputs: set[str | None]
    placements: Callable[[], Iterator[Placement]]
    #: The longest block's index, and for each of its cores the first so many instructions.
    spans: Callable[[int], tuple[int, list[Span]]]

    @property
    def seconds(self) -> float:
        return self.cycles / self.chip.rates["clock"]

    @property
    def is_dispatch_bound(self) -> bool:
        return self.block_count > self.resident_blocks and self.block_count * BLOCK_DISPATCH_SECONDS > self.seconds / 2


def time_launch(kernel: Kernel, grid: Grid, arguments: Mapping[str, Any]) -> LaunchTiming:
    """Takes what ``Kernel.run`` does, and changes no tensor."""
    block_count = kernel.abi.block_count(grid)
    tracer = _tracer(kernel, kernel.bind(grid, arguments, 1)[1])
    launch, values = kernel.bind(grid, arguments, block_count_for(kernel, tracer, grid, arguments))
    chip, kinds, names = kernel.chip, launch.core_kinds, dict(enumerate(arguments, WORKSPACE + 1))
    samples = sample(kernel, tracer, launch, values)
    weights = Counter(samples.choices)
    counts: Counter[Segment] = Counter()
    for position, trace in enumerate(samples.traces):
        for segments in trace:
            counts.update({segment: count * weights[position] for segment, count in Counter(segments).items()})
    sizes = {position: _extent(arguments[name]) for position, name in names.items()}
    sizes[WORKSPACE] = kernel.abi.workspace_bytes * block_count
    traffic, slots = Traffic(chip, counts, sizes), kernel.abi.resident_blocks
    overhead = LAUNCH_SECONDS * chip.rates["clock"]

    def timeline(slowdown: float, max_spans: int = 0) -> Timeline:
        return Timeline(lambda transfer: slowdown * traffic.cycles(transfer), max_spans)

    def finish(slowdown: float) -> tuple[float, list[BlockTime]]:
        times = timeline(slowdown).run(samples.traces, kinds)
        return max(placement.end for placement in _placements(samples, times, slots, chip)), times

    slowdown, cycles, times = _slowed_to(overhead + traffic.min_cycles, finish)
    busy: dict[Load, float] = defaultdict(float)
    for position, time in enumerate(times):
        for load, spent in time.busy.items():
            busy[load] += weights[position] * spent
    locked = overhead + sum(weights[position] * time.locked for position, time in enumerate(times))
    longest = max(range(len(times)), key=lambda position: times[position].cycles)
    block, trace = samples.choices.index(longest), samples.traces[longest]
    summary = samples._replace(traces=[]), [BlockTime(time.cycles) for time in times]
    return LaunchTiming(
        chip,
        max(cycles, locked, overhead + traffic.min_cycles),
        busy,
        traffic.bytes,
        slowdown > 1,
        block_count,
        slots,
        samples.known / launch.block_count,
        kinds,
        accesses=sum(segment.calls * count for segment, count in counts.items()),
        outputs={names.get(each or 0) for each in tracer.outputs if each is None or each in names},
        inputs={names.get(each or 0) for each in tracer.inputs if each is None or each in names},
        placements=lambda: _placements(*summary, slots, chip),
        spans=lambda count: (block, timeline(slowdown, count).run([trace], kinds)[0].spans),
    )


def _tracer(kernel: Kernel, values: Sequence[Any]) -> Tracer:
    first: dict[int, int] = {}
    views = {position: value for position, value in enumerate(values) if isinstance(value, Memref)}
    storages = {position: first.setdefault(id(view.buffer.memory), position) for position, view in views.items()}
    tracers, key = _TRACERS.setdefault(kernel, {}), tuple(storages.values())
    if key not in tracers:
        tracers[key] = Tracer(kernel, storages)
    return tracers[key]


def _extent(argument: Any) -> int:
    """The bytes of a tensor, without those that it repeats."""
    if not hasattr(argument, "data_ptr"):
        return 0
    tensor = argument if hasattr(argument, "stride") else argument.base
    return int(tensor.itemsize * math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if stride))


def _placements(samples: Samples, times: Sequence[BlockTime], slots: int, chip: Chip) -> Iterator[Placement]:
    """Blocks are dispatched in order, each to the cores that are free first."""
    clock = chip.rates["clock"]
    free, start = [(0.0, slot) for slot in range(slots)], LAUNCH_SECONDS * clock
    for choice in samples.choices:
        since, slot = free[0]
        start = max(start, since) + BLOCK_DISPATCH_SECONDS * clock
        heapq.heapreplace(free, (end := start + times[choice].cycles, slot))
        yield Placement(slot, start, end)


def _slowed_to(
    bound: float, finish: Callable[[float], tuple[float, list[BlockTime]]]
) -> tuple[float, float, list[BlockTime]]:
    """The factor by which copies must be slower for the launch to end at ``bound``, if it would end before that."""
    slowdown, (cycles, times) = 1.0, finish(1.0)
    if cycles >= bound:
        return slowdown, cycles, times
    # The end is convex in the factor, so secants close in on it from either side.
    previous, slowdown = (slowdown, cycles), bound / cycles
    for remaining in reversed(range(_MAX_ROUNDS)):
        cycles, times = finish(slowdown)
        if not remaining or abs(cycles - bound) < _TOLERANCE * bound:
            break
        slope = (cycles - previous[1]) / (slowdown - previous[0])
        step = min((bound - cycles) / slope, 3 * slowdown) if slope > 0 else slowdown
        previous, slowdown = (slowdown, cycles), max(slowdown + step, (1 + slowdown) / 2)
    return slowdown, max(cycles, bound), times
