"""The chip: blocks of cores, their memories and pipes, and the flags between them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tle_codegen import mlir_text as mlir

from .faults import Fault, Unknown
from .flags import FlagCounter
from .host import GlobalMemory
from .memory import Buffer, Memref, poisoned
from .ordering import Clock, Pipe, Race, RaceDetector
from .windows import Window

CUBE, VECTOR = "cube", "vector"
_PIPES = {CUBE: ("S", "MTE2", "MTE1", "M", "FIX", "MTE3"), VECTOR: ("S", "MTE2", "V", "MTE3")}
_SPACES = {CUBE: {"cbuf": "L1", "cc": "L0C"}, VECTOR: {"ub": "UB"}}


class Wait(NamedTuple):
    """What a core yields when it cannot go on until ``is_over()``."""

    reason: str
    is_over: Callable[[], object]


#: A part of a program that may have to wait for other cores.
Activity = Iterator[Wait]


@dataclass
class Launch:
    """What the blocks of one launch share."""

    block_count: int
    #: The kind of each core of a block.
    core_kinds: Sequence[str]
    capacities: Mapping[str, int]
    global_memory: GlobalMemory
    #: For each group and flag, the cores that have set the flag and whose signal is not yet passed on.
    arrivals: dict[Hashable, dict[Core, deque[Clock]]] = field(default_factory=lambda: defaultdict(dict))
    #: Counts everything that might end a loop that polls memory.
    changes: int = 0


class Block:
    """The cores that run one program of the grid."""

    def __init__(self, launch: Launch, index: int) -> None:
        self.launch = launch
        self.index = index
        self.races = RaceDetector()
        self.last_unlock: Clock | None = None
        self.cores = [self._new_core(position) for position in range(len(launch.core_kinds))]
        self._counters: dict[tuple[Core, Core, int], FlagCounter] = {}

    def _new_core(self, position: int) -> Core:
        return Core(self, position)

    def cores_of_kind(self, kind: str) -> list[Core]:
        return [core for core in self.cores if core.kind == kind]

    def counter(self, sender: Core, receiver: Core, flag: int) -> FlagCounter:
        if (sender, receiver, flag) not in self._counters:
            name = f"flag {flag} from {sender.name} to {receiver.name}"
            self._counters[sender, receiver, flag] = FlagCounter(name, receiver._scalar)
        return self._counters[sender, receiver, flag]

    def finish(self) -> None:
        for counter in self._counters.values():
            counter.require_clear(self.index)

    def contents(self) -> list[bytes]:
        """A copy of all on-chip memory."""
        return [memory.tobytes() for core in self.cores for memory in core._memories.values()]


class Core:
    def __init__(self, block: Block, position: int) -> None:
        kinds = block.launch.core_kinds
        self.block = block
        self.kind = kinds[position]
        self.sub_index = kinds[:position].count(self.kind)
        self.name = f"vector core {self.sub_index}" if kinds.count(self.kind) > 1 else f"the {self.kind} core"
        pipe_counts = [len(_PIPES[kind]) for kind in kinds]
        self._pipes = {
            name: Pipe(name, self.name, index, sum(pipe_counts))
            for index, name in enumerate(_PIPES[self.kind], sum(pipe_counts[:position]))
        }
        #: The view that each op has made of each planned address.
        self.planned_views: dict[Hashable, Memref] = {}
        #: For each scalar access, the turn in which it last ran, and its window if it ran twice in that turn.
        self._windows: dict[mlir.Op, tuple[int, Window | None]] = {}
        self._memories: dict[str, np.ndarray] = {}
        self._events: dict[tuple[str, str, int], deque[Clock]] = defaultdict(deque)
        self._signals: dict[int, deque[dict[Core, Clock]]] = defaultdict(deque)
        #: The control register, of which only the bits that make stores atomic are simulated.
        self.control = 0
        #: Whether it is in a ``while`` loop whose last iteration changed no variable that matters.
        self.is_polling = False
        self._has_published = False
        #: A race in what this core read, which matters once it writes to global memory.
        self._doubt: Fault | None = None
        self._pipe = self._scalar = self._pipes["S"]
        self._op: mlir.Op

    def local_buffer(self, space: str, address: int, size: int) -> Buffer:
        if space not in _SPACES[self.kind]:
            raise Fault("out-of-bounds", f"{self.name} addresses the space '{space}', which it does not have")
        name = _SPACES[self.kind][space]
        if name not in self._memories:
            self._memories[name] = poisoned(self.block.launch.capacities[name])
        memory = self._memories[name]
        if not 0 <= address <= len(memory) - size:
            raise Fault("out-of-bounds", f"a buffer of {size} bytes at address {address} does not fit in {name}")
        return Buffer(f"the {name} buffer at address {address}", memory, address, address + size, address)

    def issue(self, op: mlir.Op, pipe: str) -> None:
        """Attributes the accesses that follow to ``op``."""
        self._op = op
        if pipe == "S":
            self._pipe = self._scalar
        else:
            self.use_pipe(pipe)

    def use_pipe(self, name: str) -> None:
        self._pipe = pipe = self._caught_up(name)
        pipe.began = pipe.clock[pipe.index]

    def read(self, view: Memref) -> np.ndarray:
        span = view.span()
        for race in self.block.races.record(self._pipe, view, span, False, self._op):
            self._report(race, view, writes=False)
        return view.read(span)

    def write(self, view: Memref, values: Any) -> None:
        span = view.span()
        for race in self.block.races.record(self._pipe, view, span, True, self._op):
            # The compiler leaves a kernel's scalar stores to every core of the block.
            repeated = race.writes and race.pipe not in self._pipes.values() and view.holds(span, values)
            if not repeated:
                self._report(race, view, writes=True)
        if view.buffer.is_global:
            self._publish(view, span, values)
        view.write(span, values)

    def window(self, op: mlir.Op, view: Memref, writes: bool) -> Window | None:
        """A shortcut for a scalar access that repeats while no other pipe has its turn."""
        races = self.block.races
        turn, window = self._windows.get(op, (-1, None))
        if turn != races.turn:
            window = None
        elif window and window.buffer is view.buffer:
            return window
        else:
            log = races.log_if_clear(self._scalar, view.buffer, writes)
            window = Window(view, log, op) if log else None
        self._windows[op] = races.turn, window
        return window

    def update(self, view: Memref, operation: np.ufunc, values: Any) -> None:
        """An atomic read and write. It does not race with others of its kind, so it counts as a read."""
        rounded = view.element.rounded(values)
        if view.overlaps_itself():
            for index in np.ndindex(*view.sizes):
                self.update(view.at(index), operation, rounded[index])
        else:
            span, updated = view.span(), operation(self.read(view), rounded)
            self._publish(view, span, updated)
            view.write(span, updated)

    def _twin_with(self, pipe: Pipe) -> Core | None:
        """The other vector core, if this is one and the pipe is the other's."""
        peers = self.block.cores_of_kind(self.kind)
        return next((core for core in peers if core is not self and pipe in core._pipes.values()), None)

    def _report(self, race: Race, view: Memref, writes: bool) -> None:
        verbs = "reads", "writes"
        awaited = "its own earlier instruction at a barrier" if race.pipe is self._pipe else race.pipe.name
        message = f"{self._pipe.name} {verbs[writes]} {view.buffer.name} without waiting for {awaited}"
        fault = Fault("race", message, [(f"{race.pipe.name} {verbs[race.writes]} it here", race.op)])
        fault.op = self._op
        twin = self._twin_with(race.pipe)
        reader = twin if writes else self
        if not twin or not reader or (writes and race.writes) or reader._has_published:
            raise fault
        # A second vector core that was given no share of the work still reads, but nothing comes of it.
        reader._doubt = fault

    def _publish(self, view: Memref, span: tuple[int, int], values: Any) -> None:
        if self._doubt:
            raise self._doubt
        self._has_published = True
        self.block.launch.changes += not (self.is_polling and view.holds(span, values))

    def _caught_up(self, name: str) -> Pipe:
        """The scalar pipe issues every instruction, so whatever it has waited for precedes them."""
        if name not in self._pipes:
            raise Unknown(f"pipe {name} on {self.name}")
        pipe = self._pipes[name]
        pipe.catch_up(self._scalar)
        return pipe

    def order(self, first: str, second: str) -> None:
        """Makes one pipe wait for all that was issued to another."""
        self._caught_up(second).follow(self._pipes[first].clock)

    def barrier(self, name: str) -> None:
        """The compiler leaves barriers for the other kind of core in a mixed kernel. They hold nothing up."""
        if name in self._pipes:
            self._caught_up(name).drain()

    def drain(self) -> None:
        for name in self._pipes:
            self.order(name, "S")

    def enter_critical_section(self) -> None:
        if self.block.last_unlock is not None:
            self._scalar.follow(self.block.last_unlock)

    def leave_critical_section(self) -> None:
        self.drain()
        self.block.last_unlock = self._scalar.clock.copy()

    def set_event(self, source: str, target: str, event: int) -> None:
        self._events[source, target, event].append(self._caught_up(source).clock.copy())

    def wait_event(self, source: str, target: str, event: int) -> None:
        pending = self._events[source, target, event]
        if not pending:
            raise Fault("deadlock", f"pipe {target} of {self.name} waits for event {event}, which {source} has not set")
        self._caught_up(target).follow(pending.popleft())

    def signal(
        self, op: mlir.Op, pipe: str, flag: int, group: Hashable, group_size: int, receivers: Sequence[Core] | None
    ) -> None:
        """Sets a flag. Once every core of the group has, it reaches ``receivers``, by default the group itself."""
        arrivals, clock = self.block.launch.arrivals[group, flag], self._caught_up(pipe).clock.copy()
        for receiver in self.block.cores_of_kind(self.kind) if receivers is None else receivers:
            self.block.counter(self, receiver, flag).set(op, clock)
        arrivals.setdefault(self, deque()).append(clock)
        if len(arrivals) < group_size or not all(arrivals.values()):
            return
        clocks = {sender: queue.popleft() for sender, queue in arrivals.items()}
        for receiver in clocks if receivers is None else receivers:
            receiver._signals[flag].append({core: clocks[core] for core in receiver.block.cores if core in clocks})

    def wait_signal(self, flag: int) -> Activity:
        signals = self._signals[flag]
        if not signals:
            yield Wait(f"flag {flag}", lambda: signals)
        # On this chip the wait holds up the issue of instructions, whichever pipe it names.
        for sender, clock in signals.popleft().items():
            self._scalar.follow(clock)
            self.block.counter(sender, self, flag).take()
        self.block.launch.changes += not self.is_polling
