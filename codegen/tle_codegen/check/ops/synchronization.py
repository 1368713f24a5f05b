"""Threads, events, pipes and barriers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tle_codegen import ir
from tle_codegen.check.events import Event
from tle_codegen.check.interpreter import Task, Thread, interleave
from tle_codegen.check.meanings import meaning
from tle_codegen.check.ordering import Clock
from tle_codegen.check.poison import Elements

#: How many programs an Ascend 910B runs at once. The others start only when one of those has ended.
_CUBE_CORES, _VECTOR_CORES = 24, 48


@meaning("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def no_effect(thread: Thread, op: ir.Operation) -> None:
    """Launches are in order already."""


@meaning("tle.concurrent")
def concurrent(thread: Thread, op: ir.Operation) -> Task:
    thread.warps.join(op)
    launch, start = thread.launch, thread.clock.release()
    children = [Thread(launch, thread.program, Clock(launch.history), name) for name in op.attrs["threads"]]
    results: dict[ir.Block, list[Any]] = {}

    def run(child: Thread, region: ir.Block) -> Task:
        child.clock.acquire(start)
        child.iterations = thread.iterations
        results[region] = yield from child.run(region)
        child.warps.join(region.terminator)

    yield from interleave(map(run, children, op.regions))
    thread.clock.acquire(*(child.clock.release() for child in children))
    return [value for region in op.regions for value in results[region]]


def _signal(thread: Thread) -> int:
    thread.launch.progress += 1
    thread.warps.signal()
    return thread.clock.release()


def _event(thread: Thread, op: ir.Operation, value: Elements) -> Event:
    id = thread.integer(value, op, "the event id")
    if not 0 <= id < ir.ops.EVENT_IDS:
        raise thread.error("out-of-bounds", op, f"event id {id} is not between 0 and {ir.ops.EVENT_IDS - 1}")
    events, key = thread.program.events, (op.attrs["channel"], id)
    if key not in events:
        events[key] = Event(*key)
    return events[key]


@meaning("tle.event_set")
def event_set(thread: Thread, op: ir.Operation, id: Elements) -> None:
    _event(thread, op, id).set(thread, op)
    thread.launch.progress += 1


@meaning("tle.event_wait")
def event_wait(thread: Thread, op: ir.Operation, id: Elements) -> Task:
    event = _event(thread, op, id)
    yield from thread.wait_until(lambda: event.pending, op, f"for {event.name} to be set")
    event.take(thread)


@dataclass
class Pipe:
    name: str
    capacity: int
    readers: tuple[str, ...]
    #: If the slots are barriers with phases, the commits that end one. A wait's lap is then the parity of its phase.
    arrivals: int = 0
    #: The epochs of each slot's commits, and of its releases by each reader.
    commits: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    releases: dict[tuple[str, int], list[int]] = field(default_factory=lambda: defaultdict(list))
    #: The steps that the writer (``None``) or a reader has opened, and whether it still holds them.
    held: dict[tuple[str | None, int], bool] = field(default_factory=dict)

    def position(self, thread: Thread, op: ir.Operation, step: Elements) -> tuple[int, int]:
        """The lap around the ring, and the slot."""
        number = thread.integer(step, op, "the step")
        if number < 0:
            raise thread.error("out-of-bounds", op, f"step {number} of {self.name} is negative")
        if not self.arrivals:
            self._follow_protocol(thread, op, number)
        elif op.name == "tle.pipe_commit" and number >= self.capacity:
            raise thread.error("out-of-bounds", op, f"there is no barrier {number} among {self.capacity}")
        return divmod(number, self.capacity)

    def _follow_protocol(self, thread: Thread, op: ir.Operation, step: int) -> None:
        """Hardware counts arrivals and not steps, so a step that is skipped or repeated lets the wrong party on."""
        party, verb = op.attrs.get("reader"), op.name.removeprefix("tle.pipe_")
        opens, is_held = verb in ("acquire", "wait"), self.held.get((party, step))
        if is_held is False:
            problem = f"which was {'released' if party else 'committed'} already"
        elif not (opens or is_held):
            problem = f"with no `{'wait' if party else 'acquire'}` before it"
        elif step >= self.capacity and (party, step - self.capacity) not in self.held:
            problem = f"but step {step - self.capacity} of the same slot was skipped"
        else:
            self.held[party, step] = opens
            return
        raise thread.error("race", op, f"`{verb}` of step {step} of {self.name}, {problem}")


@meaning("tle.pipe")
def create_pipe(thread: Thread, op: ir.Operation, *buffers: Any) -> Pipe:
    name = op.attrs.get("name") or op.result.name
    return Pipe(
        f"pipe `{name}`" if name else "the pipe", op.attrs["capacity"], op.attrs["readers"], op.attrs.get("arrivals", 0)
    )


def _wait_for(thread: Thread, op: ir.Operation, epochs: list[int], count: int, reason: str) -> Task:
    yield from thread.wait_until(lambda: len(epochs) >= count, op, reason)
    if count:
        thread.clock.acquire(epochs[count - 1])
        thread.warps.receive(epochs[count - 1])


@meaning("tle.pipe_acquire")
def pipe_acquire(thread: Thread, op: ir.Operation, pipe: Pipe, step: Elements) -> Task:
    lap, slot = pipe.position(thread, op, step)
    reason = f"for step {(lap - 1) * pipe.capacity + slot} of {pipe.name} to be released"
    for reader in pipe.readers:
        yield from _wait_for(thread, op, pipe.releases[reader, slot], lap, reason)


@meaning("tle.pipe_commit")
def pipe_commit(thread: Thread, op: ir.Operation, pipe: Pipe, step: Elements) -> None:
    lap, slot = pipe.position(thread, op, step)
    thread.warps.commit((id(pipe), lap * pipe.capacity + slot))
    pipe.commits[slot].append(_signal(thread))


@meaning("tle.pipe_wait")
def pipe_wait(thread: Thread, op: ir.Operation, pipe: Pipe, step: Elements) -> Task:
    lap, slot = pipe.position(thread, op, step)
    if pipe.arrivals:
        epochs, reason = pipe.commits[slot], f"for an {('even', 'odd')[lap]} phase of barrier {slot} to end"
        yield from thread.wait_until(lambda: len(epochs) // pipe.arrivals % 2 != lap, op, reason)
        ended = len(epochs) - len(epochs) % pipe.arrivals
        for count in range(max(ended - pipe.arrivals, 0), ended):
            yield from _wait_for(thread, op, epochs, count + 1, reason)
        return
    reason = f"for step {lap * pipe.capacity + slot} of {pipe.name} to be committed"
    yield from _wait_for(thread, op, pipe.commits[slot], lap + 1, reason)


@meaning("tle.pipe_release")
def pipe_release(thread: Thread, op: ir.Operation, pipe: Pipe, step: Elements) -> None:
    _, slot = pipe.position(thread, op, step)
    pipe.releases[op.attrs["reader"], slot].append(_signal(thread))


@dataclass
class _Barrier:
    arrivals: list[int] = field(default_factory=list)
    #: The epoch that follows all arrivals, once they are complete.
    passed: int = 0


@meaning("tle.sync_block_all")
def sync_block_all(thread: Thread, op: ir.Operation) -> Task:
    """A barrier across programs. ``form_threads`` has made events of one within a program."""
    launch, mode, id = thread.launch, op.attrs["mode"], op.attrs["event_id"]
    programs = math.prod(launch.grid)
    cores = _VECTOR_CORES if mode == "all_vector" and not thread.plan.function.contains("tt.dot") else _CUBE_CORES
    if programs > cores:
        message = f"this waits for all {programs} programs, but an Ascend 910B runs only {cores} of them at once"
        raise thread.error("deadlock", op, message)

    reason = f"at barrier {id} ({mode}), which not all reach"
    yield from meet(thread, op, (mode, id), programs * _threads_at_barrier(op), reason)


def meet(thread: Thread, op: ir.Operation, key: Hashable, count: int, reason: str) -> Task:
    """Waits until ``count`` threads have come to the barrier that ``key`` names."""
    launch = thread.launch
    barrier = launch.barriers.setdefault(key, _Barrier())
    barrier.arrivals.append(_signal(thread))
    if len(barrier.arrivals) == count:
        barrier.passed = launch.history.add(launch.barriers.pop(key).arrivals)
    yield from thread.wait_until(lambda: barrier.passed, op, reason)
    thread.clock.acquire(barrier.passed)


def _threads_at_barrier(op: ir.Operation) -> int:
    """How many threads of each program have to arrive."""
    around = next((outer for outer in op.ancestors() if outer.name == "tle.concurrent"), None)
    if around is None:
        return 1
    cores = {"all": ("cube", "vector"), "all_cube": ("cube",)}.get(op.attrs["mode"], ("vector",))
    return sum(
        thread.unit in cores or any(inner.name == op.name and inner.attrs == op.attrs for inner in region.walk())
        for thread, region in zip(ir.Thread.all_of(around), around.regions)
    )
