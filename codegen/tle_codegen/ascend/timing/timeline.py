"""Orders the instructions of blocks on their cores' pipes.

The scalar unit issues instructions in order. Each other pipe starts one when it has been issued, the pipe is free, and
the events that it waits for have been set. Times are in cycles from the block's start.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tle_codegen.ascend.simulator.faults import Fault
from tle_codegen.ascend.simulator.ops.sync import ALL_BLOCKS, SAME_KIND
from tle_codegen.mlir_text import Op

from .figures import CROSS_CORE_LATENCY
from .instructions import BlockTrace, Instruction, Kind, Segment, Transfer

_PIPES = {name: index for index, name in enumerate(["S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX"])}
_RUN, _SET, _WAIT, _FOLLOW, _SIGNAL, _AWAIT, _LOCK, _UNLOCK = map(int, Kind)
#: An instruction's kind, its pipe, the scalar cycles before it, its cycles and latency, and an index or a flag.
_Step = tuple[int, int, float, float, float, Any]


class Load(NamedTuple):
    """An op's use of a pipe."""

    core: str
    pipe: str
    op: Op | None


class Span(NamedTuple):
    #: The position of the core in its block.
    position: int
    load: Load
    start: float
    end: float


@dataclass
class BlockTime:
    cycles: float = 0
    #: For how long it holds the lock that all blocks share.
    locked: float = 0
    #: Summed over its cores. A pipe is busy from an instruction's start until its result is there.
    busy: dict[Load, float] = field(default_factory=lambda: defaultdict(float))
    spans: list[Span] = field(default_factory=list)


@dataclass(eq=False)
class _Core:
    kind: str
    block: int
    position: int
    signals: dict[int, deque[float]] = field(default_factory=lambda: defaultdict(deque))


class Timeline:
    """``max_spans`` of each core's first instructions are listed in ``BlockTime.spans``."""

    def __init__(self, transfer_cycles: Callable[[Transfer], float], max_spans: int = 0) -> None:
        self._transfer_cycles, self._max_spans = transfer_cycles, max_spans
        self._steps: dict[Segment, list[_Step]] = {}
        self._loads: dict[Load, int] = {}
        self._events: dict[Hashable, int] = {}
        self._cores: list[_Core] = []
        self._arrivals: dict[Hashable, dict[_Core, deque[float]]] = defaultdict(lambda: defaultdict(deque))

    def run(self, traces: Sequence[BlockTrace], kinds: Sequence[str]) -> list[BlockTime]:
        """The blocks start together. ``kinds`` are those of a block's cores."""
        times = [BlockTime() for _ in traces]
        self._cores = [_Core(kind, block, at) for block in range(len(traces)) for at, kind in enumerate(kinds)]
        for segment in dict.fromkeys(segment for trace in traces for segments in trace for segment in set(segments)):
            self._steps[segment] = self._prepare(segment)
        runs = [self._run(core, traces[core.block][core.position], times[core.block]) for core in self._cores]
        waiting = {run: signals for run in runs if (signals := next(run, None)) is not None}
        while waiting:
            if not (ready := [run for run, signals in waiting.items() if signals]):
                raise Fault("deadlock", "a core waits for a flag that nothing will set")
            for run in ready:
                del waiting[run]
                if (signals := next(run, None)) is not None:
                    waiting[run] = signals
        return times

    def _prepare(self, segment: Segment) -> list[_Step]:
        """Scalar work only delays the next instruction, unless it is to be listed."""
        steps, scalar = list[_Step](), 0.0
        for each in segment.instructions:
            if _is_scalar_work(each) and not self._max_spans:
                scalar += each.cycles
                continue
            cycles = each.cycles + (self._transfer_cycles(each.transfer) if each.transfer else 0)
            other: Any = _PIPES[str(each.other)] if each.kind is Kind.FOLLOW else each.other
            if each.kind is Kind.RUN:
                other = self._loads.setdefault(Load(segment.core, each.pipe, each.op), len(self._loads))
            elif each.kind in (Kind.SET, Kind.WAIT):
                other = self._events.setdefault(other, len(self._events))
            steps.append((int(each.kind), _PIPES[each.pipe], scalar, cycles, each.latency, other))
            scalar = 0
        return [*steps, (_FOLLOW, 0, scalar, 0, 0, 0)] if scalar else steps

    def _run(self, core: _Core, segments: Sequence[Segment], time: BlockTime) -> Iterator[deque[float]]:
        """Yields the queue of each flag that it has to wait for. This loop is most of what an estimate costs."""
        #: When each pipe can start another instruction, and when all that it has started are over.
        free, done = [0.0] * len(_PIPES), [0.0] * len(_PIPES)
        events: list[deque[float]] = [deque() for _ in self._events]
        busy, loads, steps, spans_left = [0.0] * len(self._loads), [*self._loads], self._steps, self._max_spans
        now = locked_at = 0.0
        for segment in segments:
            for kind, pipe, scalar, cycles, latency, other in steps[segment]:
                now += scalar
                start = free[pipe] if free[pipe] > now else now
                if kind == _RUN:
                    free[pipe] = start + cycles
                    end, last = start + cycles + latency, done[pipe]
                    if end > last:
                        start = start if start > last else last
                        done[pipe] = end
                        busy[other] += end - start
                        if spans_left:
                            spans_left -= 1
                            time.spans.append(Span(core.position, loads[other], start, end))
                elif kind == _FOLLOW:
                    ready = (done[other] if done[other] > free[other] else free[other]) - cycles
                    free[pipe] = ready if ready > start else start
                elif kind == _SET:
                    events[other].append(start if start > done[pipe] else done[pipe])
                elif kind == _WAIT:
                    ready = events[other].popleft() if events[other] else start
                    free[pipe] = ready if ready > start else start
                elif kind == _SIGNAL:
                    self._signal(core, other[0], other[1], max(start, done[pipe]))
                elif kind == _AWAIT:
                    if not core.signals[other]:
                        yield core.signals[other]
                    free[0] = max(now, core.signals[other].popleft())
                elif kind == _LOCK:
                    locked_at = now
                else:
                    time.locked += now - locked_at
                if not pipe and free[0] > now:
                    now = free[0]
        time.cycles = max(time.cycles, now, *done)
        for load, cycles in zip(loads, busy):
            if cycles:
                time.busy[load] += cycles
        for segment, count in () if self._max_spans else Counter(segments).items():
            for each in filter(_is_scalar_work, segment.instructions):
                time.busy[Load(core.kind, "S", each.op)] += count * each.cycles

    def _signal(self, sender: _Core, flag: int, mode: str | None, cycle: float) -> None:
        """A flag arrives when all cores of the sender's kind, in its block or in all blocks, have set it."""
        block = None if mode == ALL_BLOCKS else sender.block
        width = self._cores[-1].position + 1
        near = self._cores if block is None else self._cores[block * width : (block + 1) * width]
        senders = [core for core in near if core.kind == sender.kind]
        arrivals = self._arrivals[sender.kind, block, mode, flag]
        arrivals[sender].append(cycle)
        if all(arrivals[core] for core in senders):
            arrival = max([arrivals[core].popleft() for core in senders]) + CROSS_CORE_LATENCY
            for core in senders if mode in (ALL_BLOCKS, SAME_KIND) else (core for core in near if core not in senders):
                core.signals[flag].append(arrival)


def _is_scalar_work(instruction: Instruction) -> bool:
    return instruction.kind is Kind.RUN and instruction.pipe == "S"
