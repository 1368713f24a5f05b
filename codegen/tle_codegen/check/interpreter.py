"""Running the programs of a launch, and the threads of a program, as coroutines."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.actor import Actor
from tle_codegen.check.events import Event
from tle_codegen.check.findings import Findings
from tle_codegen.check.memory import GlobalMemory
from tle_codegen.check.numbers import Array
from tle_codegen.check.ordering import Clock, History
from tle_codegen.check.plan import Plan
from tle_codegen.check.poison import UNDEFINED, Elements, Flawed, FlawTable
from tle_codegen.check.promises import promise_about, with_broken_marked
from tle_codegen.check.warps import Warps
from tle_codegen.errors import CheckError, Note
from tle_codegen.target import Grid

_MAX_WAITS_SHOWN = 4
#: How many programs are under way at once, as on the CPU. Another starts only when one of them has ended.
_MAX_RESIDENT_PROGRAMS = 1024


class Wait(NamedTuple):
    """Why a thread cannot go on."""

    thread: Thread
    op: ir.Operation
    reason: str


#: Yields whenever it has to wait, and returns its results.
Task: TypeAlias = Generator[list[Wait], None, Any]


class Launch:
    """The state that all programs share."""

    def __init__(self, plan: Plan, grid: Grid, arguments: Sequence[Any], modes: Collection[str] = ()) -> None:
        self.plan = plan
        self.modes = modes
        self.findings = Findings(goes_on="all" in modes)
        self.grid = grid = plan.mesh.programs(grid, _MAX_RESIDENT_PROGRAMS) if plan.mesh else grid
        self.arguments = arguments
        self.flaws = FlawTable(plan.diagnose)
        self.history = History()
        self._unstarted = math.prod(grid)
        self.memory = GlobalMemory(plan, plan.diagnose and (plan.may_race_with_itself or self._unstarted > 1))
        self.barriers: dict[Any, Any] = {}
        self.clusters: dict[tuple[int, ...], dict[int, dict[ir.Value, Any]]] = {}
        #: Counts everything that might let a waiting thread go on.
        self.progress = 0

    def run(self) -> None:
        with np.errstate(all="ignore"):
            values = [self._bind(*pair) for pair in zip(self.plan.function.args, self.arguments, strict=True)]
            xs, ys, zs = map(range, self.grid)
            ids = ((x, y, z) for z in zs for y in ys for x in xs)  # `itertools.product` would store each range
            try:
                self.complete(interleave((self._program(id, values) for id in ids), _MAX_RESIDENT_PROGRAMS))
            except CheckError as error:  # Nothing can go on after this one.
                self.findings.report(error)
        self.findings.raise_all()

    def _program(self, id: tuple[int, ...], arguments: Sequence[Any]) -> Task:
        self._unstarted -= 1
        self.progress += 1
        thread = Thread(self, Program(id), Clock(self.history))
        yield from thread.run(self.plan.function.body, arguments)
        thread.warps.join(self.plan.function.body.terminator)
        for event in thread.program.events.values() if self.plan.diagnose else ():
            event.require_clear(thread)

    def complete(self, task: Task) -> Any:
        """Runs a task to its end. If a whole turn of all its threads changes nothing, no later turn will."""
        while True:
            progress = self.progress
            try:
                waits = next(task)
            except StopIteration as stop:
                return stop.value
            if self.progress == progress:
                raise _deadlock(waits, self._unstarted)

    def _bind(self, parameter: ir.Value, argument: Any) -> Elements:
        is_pointer = isinstance(parameter.type, ir.PointerType)
        value = self.memory.bind(parameter, argument) if is_pointer else numbers.scalar(argument, parameter.element)
        promise = promise_about(parameter, self.plan.function.location)
        return with_broken_marked(self.flaws, promise, value) if promise and self.plan.diagnose else value


@dataclass
class Program:
    """The state that the threads of one program share."""

    id: tuple[int, ...]
    values: dict[ir.Value, Any] = field(default_factory=dict)
    #: By channel and id.
    events: dict[tuple[str, int], Event] = field(default_factory=dict)
    #: What the events alone order, for each core of a kernel with no scopes.
    core_clocks: dict[str, Clock] = field(default_factory=dict)
    #: In scheduled IR, the access that last wrote each element of a buffer.
    last_writes: dict[ir.Value, Array] = field(default_factory=dict)
    #: The latest buffer of each allocation that has an address.
    placed: dict[ir.Operation, Any] = field(default_factory=dict)


class Thread(Actor):
    """A program, or one region of a ``tle.concurrent`` in it."""

    def __init__(self, launch: Launch, program: Program, clock: Clock, name: str = "") -> None:
        label = f"scope {name!r} of program {program.id}" if name else f"program {program.id}"
        core_clocks = program.core_clocks if launch.plan.only_events_order_cores else None
        super().__init__(label, clock, launch.flaws, launch.findings, launch.plan.diagnose, core_clocks)
        self.launch = launch
        self.plan = launch.plan
        self.program = program
        self.name = name
        #: Whether it is in a ``while`` loop whose last iteration changed no variable that matters.
        self.is_polling = False
        self.has_polled_relaxed = False
        self.warps = Warps(self, program.last_writes)

    def run(self, block: ir.Block, arguments: Iterable[Any] = ()) -> Task:
        """Runs a block, and returns the values of its terminator's operands."""
        values = self.program.values
        value_of = values.__getitem__
        values.update(zip(block.args, arguments))
        for op, meaning, may_wait, result in self.plan.steps[block]:
            outcome = meaning(self, op, *map(value_of, op.operands))
            if may_wait:
                outcome = yield from outcome
            if result is not None:
                values[result] = outcome
            elif op.results:
                values.update(zip(op.results, outcome))
        return list(map(value_of, block.terminator.operands))

    def wait_until(self, ready: Callable[[], Any], op: ir.Operation, reason: str) -> Task:
        while not ready():
            yield [Wait(self, op, reason)]
        self.launch.progress += 1

    def defined(self, value: Elements, op: ir.Operation, use: str, active: Array | None = None) -> Array:
        """The plain data of a value, which must be defined in all its ``active`` elements."""
        if type(value) is not Flawed:
            return value
        undefined = value.marks >= UNDEFINED
        if active is not None:
            undefined = undefined & active
        if not undefined.any():
            return value.data
        index = first_index(undefined)
        flaw = self.launch.flaws[int(value.marks[index])]
        subject = f"element {list(index)} of {use}" if index else use
        self.report(flaw.kind, op, f"{subject} {flaw.effect}", Note(flaw.cause, flaw.op.location))
        return value.data

    def integer(self, value: Elements, op: ir.Operation, use: str) -> int:
        return int(self.defined(value, op, use))


def first_index(condition: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(condition), condition.shape)))


def interleave(tasks: Iterable[Task], limit: int | None = None) -> Task:
    """Gives each task a turn, which lasts until it ends or has to wait, and so on until all have ended.

    No further task starts while ``limit`` of them wait.
    """
    unstarted = iter(tasks)
    waiting: list[tuple[Task, list[Wait]]] = []
    while True:
        turns = itertools.chain([task for task, _ in waiting], unstarted)
        waiting = list(itertools.islice(((task, waits) for task in turns if (waits := next(task, None))), limit))
        if not waiting:
            return
        yield [wait for _, waits in waiting for wait in waits]


def _deadlock(waits: list[Wait], unstarted: int) -> CheckError:
    first_at_each_op: dict[ir.Operation, Wait] = {}
    for wait in waits:
        first_at_each_op.setdefault(wait.op, wait)
    first, *others = list(first_at_each_op.values())[:_MAX_WAITS_SHOWN]
    notes = [Note(f"{wait.thread.label} waits {wait.reason}", wait.op.location) for wait in others]
    if unstarted:
        notes.append(Note(f"at most {_MAX_RESIDENT_PROGRAMS} programs run at once, so {unstarted} more cannot start"))
    return CheckError("deadlock", f"{first.thread.label} waits forever {first.reason}", first.op.location, notes)
