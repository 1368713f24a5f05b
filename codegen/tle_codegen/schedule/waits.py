"""Places the waits and barriers that keep shared buffers in program order.

Copies and dots go into two queues, and a wait lets only the youngest few of one still run. After that an access is
complete for the thread that made it, and after a barrier for all. Loops are followed one iteration at a time, with
their counters known, until nothing new can happen, so the slots of a ring are told apart.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, is_write
from tle_codegen.analysis.backward_slices import is_defined_inside
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.analysis.footprints import (
    ANYWHERE,
    Count,
    Counts,
    Extent,
    Footprint,
    ring_position,
    share_storage,
    shared_reads,
    shared_writes,
)
from tle_codegen.analysis.snapshots import SIGNALS, Snapshots
from tle_codegen.ir.ops import is_shared, role_of
from tle_codegen.pipeline import Context
from tle_codegen.schedule.dot_results import dot_behind
from tle_codegen.schedule.fences import ops_to_fence

#: The most entries that a wait may leave in each queue. PTX takes no larger count for dots.
_MAX_PENDING = {"copies": 63, "dots": 7, "loads": 30, "stores": 7}
#: The queues that read shared memory, for which a signal does not wait by itself.
_READING = ("dots", "stores")
#: The ops that may have to wait though they access nothing.
_MAY_WAIT = {"tle.free_buffers", "tle.dot_result", *SIGNALS}
#: Each iteration of a period is followed, so past this a loop's counters are taken as unknown.
_MAX_PERIOD = 48
#: The iterations of nested loops multiply, so only the counters of this many inner levels are followed.
_MAX_COUNTED_DEPTH = 3


def place_waits(function: ir.Function, context: Context) -> ir.Function:
    return _Synchroniser(function, context).run(function)


def guarded_buffers(function: ir.Function, context: Context) -> dict[ir.Value, ir.Value]:
    """For each buffer that is touched only in slots that the role holds of one pipe, that pipe."""
    followed = _Synchroniser(function, context)
    unheld = {root for root, _ in followed.unheld}
    return {root: pipe for root, pipe in followed.guards.items() if root not in unheld}


class _Access(NamedTuple):
    """``queue`` is empty once it is complete. ``handed_to`` is the pipe through which its slot was then given away."""

    op: ir.Operation
    footprint: Footprint
    writes: bool
    queue: str = ""
    handed_to: ir.Value | None = None


@dataclass
class _State:
    #: For each access that some thread may not have seen, how many groups have joined its queue since.
    pending: dict[_Access, int] = field(default_factory=dict)
    #: The slots that this role has acquired or waited for, and not yet given away.
    held: set[tuple[ir.Value, Extent]] = field(default_factory=set)

    @classmethod
    def of(cls, accesses: Iterable[tuple[_Access, int]], held: set[tuple[ir.Value, Extent]]) -> _State:
        pending: dict[_Access, int] = {}
        for access, age in accesses:
            pending[access] = min(age, pending.get(access, age)) if access.queue else 0
        return cls(pending, held)

    @classmethod
    def join(cls, states: Sequence[_State]) -> _State:
        accesses = (entry for state in states for entry in state.pending.items())
        return cls.of(accesses, set.intersection(*(state.held for state in states)))

    def covers(self, other: _State) -> bool:
        """Whether whatever is safe in this state is safe in the other."""
        return self.held <= other.held and all(
            self.pending.get(key, math.inf) <= age for key, age in other.pending.items()
        )

    def after_wait(self, queue: str, left: int) -> _State:
        """Each thread waits for the whole of a bulk load, so that needs no barrier afterwards."""
        accesses = (
            (access._replace(queue="") if access.queue == queue and age >= left else access, age)
            for access, age in self.pending.items()
            if not (access.queue == queue == "loads" and age >= left)
        )
        return self.of(accesses, self.held)

    def after_barrier(self) -> _State:
        return _State({access: age for access, age in self.pending.items() if access.queue}, self.held)

    def leaving(self, op: ir.Operation) -> _State:
        """Forgets what depends on the values inside ``op``, which are different each time it runs them."""

        def is_stale(extent: Extent) -> bool:
            return extent.base is not None and is_defined_inside(extent.base, op)

        def widened(access: _Access) -> _Access:
            extents = tuple(ANYWHERE if is_stale(extent) else extent for extent in access.footprint.extents)
            return access._replace(footprint=access.footprint._replace(extents=extents))

        held = {(pipe, slot) for pipe, slot in self.held if not is_stale(slot)}
        return self.of(((widened(access), age) for access, age in self.pending.items()), held)


class _Synchroniser(ir.Rewriter):
    def __init__(self, function: ir.Function, context: Context) -> None:
        super().__init__()
        self.snapshots = Snapshots(function)
        self.aliasing = AliasAnalysis(function, context.aliasing)
        self.counts = Counts()
        self.used = set(function.users())
        #: The roles that read or write each buffer.
        self.roles: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
        for op in function.walk():
            for view in shared_reads(op) + shared_writes(op):
                self.roles[ir.root_of(view)].add(role_of(op))
        self.waits: dict[ir.Operation, dict[str, int]] = defaultdict(dict)
        self.barriers: set[ir.Operation] = set()
        #: For each op with a barrier, the buffers whose writes it may publish.
        self.landed: dict[ir.Operation, set[ir.Value]] = defaultdict(set)
        #: The same for accesses of any kind.
        self.seen: dict[ir.Operation, set[ir.Value]] = defaultdict(set)
        #: The buffers, with the op, that may be touched outside a slot that the op's role holds.
        self.unheld: set[tuple[ir.Value, ir.Operation]] = set()
        self.guards: dict[ir.Value, ir.Value] = {}
        #: The state after each loop, by all that it depends on. Waits that are added later only make it too careful.
        self.exits: dict[Hashable, _State] = {}
        self._follow(function.body, _State())
        if guards := self._find_guards(function):
            self.guards, self.waits, self.barriers, self.exits = guards, defaultdict(dict), set(), {}
            self._follow(function.body, _State())
        #: The accesses that need a fence before a dot or a bulk copy: their buffers, whether they write, and where.
        self.plain = {
            (ir.root_of(view), view in shared_writes(op), role_of(op))
            for op in function.walk()
            if op.name not in (*ir.ops.BULK_COPIES, "tle.async_dot")
            for view in shared_reads(op) + shared_writes(op)
        }
        self.fences = ops_to_fence(function, self._publishes)

    def _publishes(self, root: ir.Value, user: ir.Operation, op: ir.Operation) -> bool:
        """Whether accesses that ``user`` needs a fence after may become visible to it just before ``op``, or in it."""
        is_write = bool(shared_writes(user))
        accesses = {
            (touched, role)
            for touched, writes, role in self.plain
            if (touched is root and (writes or is_write)) or (is_write and share_storage(touched, root))
        }
        earlier = {touched for touched, _ in accesses}
        if earlier & (self.seen if is_write else self.landed)[op] or (earlier and op.name == "tle.concurrent"):
            return True
        if op.name not in ("tle.pipe_wait", "tle.pipe_acquire"):
            return False
        # What came before the roles was published at their start, and a role's own accesses are by its barriers.
        pipe, roles = op.operands[0], {role for touched, role in accesses if touched is root}
        is_sent = roles if pipe.op and root in pipe.op.operands else roles - {None, role_of(user)}
        is_guarded = root in self.guards and (root, user) not in self.unheld
        return bool(is_sent) and (not is_guarded or pipe is self.guards[root])

    def _find_guards(self, function: ir.Function) -> dict[ir.Value, ir.Value]:
        """For each buffer that is written only between an acquire and a commit of one pipe, that pipe."""
        fields = [(root, op.result) for op in function.walk() if op.name == "tle.pipe" for root in op.operands]
        guards = {root: pipe for root, pipe in fields if sum(other is root for other, _ in fields) == 1}
        readers = {(op.operands[0], role_of(op)) for op in function.walk() if op.name == "tle.pipe_wait"}
        for op in function.walk():
            for root in map(ir.root_of, shared_writes(op)):
                if (root, op) in self.unheld or (guards.get(root), role_of(op)) in readers:
                    guards.pop(root, None)
        return guards

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        for queue, pending in self.waits[op].items():
            self.op("tle.wait", queue=queue, pending=pending)
        if op in self.barriers:
            self.op("tt.barrier")
        if op in self.fences:
            self.op("tle.fence")
        return super().rewrite(op)

    def _follow(self, block: ir.Block, state: _State) -> _State:
        for op in block.ops:
            state = self._prepare(op, state)
            if op.name == "tle.concurrent":
                for region in op.regions:
                    self._follow(region, _State())
                state = _State()
            elif op.name == "scf.if":
                state = _State.join([self._follow(region, state) for region in op.regions]).leaving(op)
            elif op.name in ("scf.for", "scf.while"):
                counts = (self.counts.get(arg) for outer in op.ancestors() for arg in outer.regions[0].args)
                key = op, frozenset(state.pending.items()), frozenset(state.held), *counts
                if key not in self.exits:
                    self.exits[key] = self._follow_loop(op, state)
                state = self.exits[key]
            else:
                state = self._perform(op, state)
        return state

    def _follow_loop(self, op: ir.Operation, state: _State) -> _State:
        counters, period = list(self._counters(op)), _period(op)
        if period > _MAX_PERIOD or _depth(op) > _MAX_COUNTED_DEPTH:
            counters, period = [], 1
        seen: dict[int, list[_State]] = defaultdict(list)
        exits = []
        for iteration in itertools.count():
            if any(earlier.covers(state) for earlier in seen[iteration % period]):
                break
            seen[iteration % period].append(state)
            self.counts.update(
                {value: Count(base, start + iteration * step) for value, (base, start), step in counters}
            )
            for region in op.regions:
                exits.append(state)
                state = self._follow(region, state)
            state = state.leaving(op)
        return _State.join(exits).leaving(op)

    def _counters(self, op: ir.Operation) -> Iterator[tuple[ir.Value, Count, int]]:
        """The integers that a loop advances by a constant, with where they start."""
        if op.name == "scf.for":
            loop = ir.Loop.of(op)
            if isinstance(step := ir.constant_of(loop.step), int):
                yield loop.index, self.counts.of(loop.lower), step
            for init, carried, yielded in zip(loop.inits, loop.carried, loop.yielded):
                if carried.type == ir.I32 and (after := Counts().of(yielded)).base is carried:
                    yield carried, self.counts.of(init), after.delta

    def _accesses(self, op: ir.Operation) -> list[_Access]:
        queue = op.declaration.queue
        if op.name == "tle.pipe":
            return [_Access(op, Footprint(op.result), True)]
        if op.name == "tle.bulk_fill":  # Its pipe alone orders it.
            return []
        if op.name in ir.ops.PIPE_OPS:
            return [_Access(op, Footprint(op.operands[0]), False)]
        sides = ((shared_reads(op), False), (shared_writes(op), True))
        found = [_Access(op, self.counts.footprint(view), writes, queue) for views, writes in sides for view in views]
        if queue and not found:  # it runs on in global memory alone
            return [_Access(op, Footprint(pointers), False, queue) for pointers in ir.ops.pointers_touched(op)]
        return found

    def _prepare(self, op: ir.Operation, state: _State) -> _State:
        """Adds what ``op`` needs to what other paths have put before it, and returns the state after all that."""
        state = self._apply(op, state)
        for earlier, needs_barrier in self._obstacles(op, state):
            if queue := earlier.queue:
                self.waits[op][queue] = min(state.pending[earlier], self.waits[op].get(queue, _MAX_PENDING[queue]))
            if needs_barrier:
                self.barriers.add(op)
        return self._apply(op, state)

    def _apply(self, op: ir.Operation, state: _State) -> _State:
        for queue, pending in self.waits[op].items():
            state = state.after_wait(queue, pending)
        if op not in self.barriers and op.name != "tt.barrier":
            return state
        complete = (access for access in state.pending if access.writes and not access.queue)
        self.landed[op].update(access.footprint.root for access in complete)
        self.seen[op].update(access.footprint.root for access in state.pending if not access.queue)
        return state.after_barrier()

    def _obstacles(self, op: ir.Operation, state: _State) -> Iterator[tuple[_Access, bool]]:
        """The accesses that must be complete before ``op``, and whether those of other threads must be too."""
        accesses = (
            self._accesses(op) if op.name not in ("scf.for", "scf.while") else _steady_reads(op) + self._tallies(op)
        )
        owner = next(op.ancestors(), None)
        is_boundary = op.name in ("tle.concurrent", "tt.return", *ir.ops.MESH_BARRIERS) or (
            op.name == "scf.yield" and owner is not None and owner.name == "tle.concurrent"
        )
        if not (accesses or is_boundary or op.name in _MAY_WAIT or ir.ops.pointers_touched(op)):
            return
        for earlier in state.pending:
            if (
                op.name == "tle.free_buffers"
                or any(self._conflict(earlier, later, state) for later in accesses)
                or (earlier.queue and self._conflict_globally(earlier.op, op))
            ):
                yield earlier, earlier.queue != "loads"
            elif (
                is_boundary
                or self._hands_on(op, earlier)
                or (earlier.queue in _READING and self._needs_end(op, earlier))
            ):
                yield earlier, False

    def _hands_on(self, op: ir.Operation, load: _Access) -> bool:
        """Whether a signal may give another role what a bulk load of this role's own queue still writes."""
        return (
            load.queue == "loads" and op.name in SIGNALS and bool(self.roles[load.footprint.root] - {role_of(op), None})
        )

    def _tallies(self, loop: ir.Operation) -> list[_Access]:
        """Atomics with unused results need no barrier in a loop, so what came before is waited for ahead of it."""
        atomics = (op for op in loop.walk() if op.name == "tle.buffer_atomic" and op.result not in self.used)
        roots = {ir.root_of(view) for op in atomics for view in shared_writes(op)}
        return [_Access(loop, Footprint(root, (ANYWHERE,)), True) for root in roots]

    def _conflict_globally(self, running: ir.Operation, op: ir.Operation) -> bool:
        if not (ir.ops.pointers_touched(running) and ir.ops.pointers_touched(op)):
            return False
        if not (is_write(running) or is_write(op)):
            return False
        if running.name == "tle.bulk_store":  # It has its tensor to itself.
            return bool(op.attrs.get("repeats")) and self.aliasing.may_share_tensor(running, op)
        return may_synchronise(op) or self.aliasing.may_share_tensor(running, op)

    def _needs_end(self, op: ir.Operation, read: _Access) -> bool:
        """Whether ``op`` takes a dot's result, or gives away what a dot or a store still reads."""
        if op.name == "tle.dot_result":
            return read.op is dot_behind(op.operands[0])
        root, extents = read.footprint
        if op.name not in SIGNALS or not self.snapshots.others_write(root, op):
            return False
        if root not in self.guards or (root, read.op) in self.unheld:
            return True
        return op.operands[0] is self.guards[root] and self._slot(op).overlaps(extents[0])

    def _slot(self, op: ir.Operation) -> Extent:
        pipe, step = op.operands
        assert pipe.op
        return Extent.slot(self.counts.of(step), pipe.op.attrs["capacity"])

    def _conflict(self, earlier: _Access, later: _Access, state: _State) -> bool:
        """A slot comes back only once every access that was made before it was given away is complete."""
        if share_storage(earlier.footprint.root, later.footprint.root):
            return earlier.writes or later.writes
        if not ((earlier.writes or later.writes) and earlier.footprint.overlaps(later.footprint)):
            return False
        if ir.ops.commute(earlier.op, later.op) and self.used.isdisjoint(earlier.op.results + later.op.results):
            return False
        return earlier.handed_to is None or (earlier.handed_to, later.footprint.extents[0]) not in state.held

    def _perform(self, op: ir.Operation, state: _State) -> _State:
        if op.name in ir.ops.PIPE_OPS:
            state = self._use_pipe(op, state)
        if not (accesses := self._accesses(op)):
            return state
        for root, extents in (access.footprint for access in accesses):
            if not any(pipe.op and root in pipe.op.operands and extents[0] == slot for pipe, slot in state.held):
                self.unheld.add((root, op))
        queue, ends_group = accesses[0].queue, not op.attrs.get("joins_next")
        pending = [*state.pending.items(), *((access, -1) for access in accesses)]
        return _State.of(
            ((access, age + (ends_group and access.queue == queue)) for access, age in pending), state.held
        )

    def _use_pipe(self, op: ir.Operation, state: _State) -> _State:
        pipe, slot = op.operands[0], self._slot(op)
        if op.name not in SIGNALS:
            return _State(state.pending, state.held | {(pipe, slot)})

        def handed(access: _Access) -> _Access:
            root, extents = access.footprint
            is_in_slot = pipe.op and root in pipe.op.operands and extents[0] == slot and access.queue in ("", "copies")
            return access._replace(handed_to=pipe) if is_in_slot else access

        held = {(other, kept) for other, kept in state.held if other is not pipe or not kept.overlaps(slot)}
        return _State.of(((handed(access), age) for access, age in state.pending.items()), held)


def _steady_reads(loop: ir.Operation) -> list[_Access]:
    """What a loop reads and never writes is waited for once, ahead of it."""
    written = {ir.root_of(view) for op in loop.walk() for view in shared_writes(op)}
    read = {ir.root_of(view) for op in loop.walk() for view in shared_reads(op)}
    return [_Access(loop, Footprint(root, (ANYWHERE,)), False) for root in read - written]


def _depth(op: ir.Operation) -> int:
    """The levels of loops in an op, itself included."""
    inner = max((_depth(inner) for region in op.regions for inner in region.ops), default=0)
    return inner + (op.name in ("scf.for", "scf.while"))


def _period(loop: ir.Operation) -> int:
    """The iterations after which every ring in a loop is back at the same slot."""
    views = (
        view.op for op in loop.walk() for view in op.operands if view.defined_by("tle.subview") and is_shared(view)
    )
    positions = (ring_position(offset) for view in views if view for offset in view.operands[1:])
    pipes = (op.operands[0].op for op in loop.walk() if op.name in ir.ops.PIPE_OPS)
    return math.lcm(
        *(position[1] for position in positions if position), *(pipe.attrs["capacity"] for pipe in pipes if pipe)
    )
