"""Turns concurrent threads into one loop that lets each run as far as it can.

A thread is cut into segments at its waits, and at the loops and branches around them. A variable says which
segment is next, and the values that outlive a segment are variables too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.passes.threads.counters import WAITS, Counters, describe_wait
from tle_codegen.passes.threads.variables import VariableBuilder

_FINISHED = -1
#: The ops that are computed again in each segment that needs them, so that addresses and masks keep their structure.
_REPEATED = ir.ops.ELEMENTWISE | ir.ops.SHAPING | {"tt.make_range", "tle.subview", "tle.extract_slice"}
#: An unrolled loop can make a chain of such ops so long that a variable is cheaper.
_MAX_REPEATED_CHAIN = 48


def schedule(function: ir.Function) -> ir.Function:
    """Runs after ``resolve_buffers``. The result has variables in place of threads, pipes and events."""
    return _Scheduler(function).run(function)


def may_poll(op: ir.Operation) -> bool:
    """Whether an op, or one inside it, is a way to watch memory that another thread writes."""
    return any(map(ir.ops.is_atomic, op.walk()))


def _can_block(op: ir.Operation) -> bool:
    names = {inner.name for inner in op.walk()}
    return not names.isdisjoint(WAITS) or ("scf.while" in names and may_poll(op))


def _is_repeated(op: ir.Operation, chain: int) -> bool:
    if op.name in ("arith.constant", "ub.poison", "tt.splat", "tle.subview"):
        return True
    if op.name not in _REPEATED or not ir.ops.is_pure(op) or chain > _MAX_REPEATED_CHAIN:
        return False
    return not any(value.element.is_float for value in op.operands + op.results)


@dataclass
class _Segment:
    number: int
    wait: ir.Operation | None = None
    steps: list[Callable[[], object]] = field(default_factory=list)


class _Scheduler(ir.Rewriter, VariableBuilder):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.function = function
        self.counters = Counters(self)
        #: The values of threads that are kept in variables.
        self.variables: dict[ir.Value, ir.Value] = {}
        #: The values that are computed again where needed, and by how long a chain of ops.
        self.repeated: dict[ir.Value, int] = {}

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        outer = dict(self.mapping) if self.variables else None
        new = super().rewrite_region(old)
        self.mapping = self.mapping if outer is None else outer  # forget what was fetched inside
        return new

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        if ops is self.function.body.ops:
            for op in self.function.walk():
                if "channel" in op.attrs:
                    self.counters.declare(op)
        super().rewrite_ops(ops)

    def __getitem__(self, old: ir.Value) -> ir.Value:
        if old not in self.mapping and old in self.variables:
            self.mapping[old] = self.read(self.variables[old])
        elif old not in self.mapping and old.op and old in self.repeated:
            self.bind(old.op.results, self.clone(old.op).results)
        return super().__getitem__(old)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.sync_block_all":
            message = f"sync_block_all({op.attrs['mode']!r}) needs all programs to run at once, which this target"
            raise CompileError(f"{message} does not promise; split the kernel in two here", op.location)
        if op.name == "tle.concurrent":
            return self._interleave(op)
        if op.name == "tle.pipe":
            self.counters.declare(op)
        elif op.name in ir.ops.SYNC_OPS:
            number = self[op.operands[-1]]
            if op.name in WAITS:
                self._assert_progress(self.counters.can_pass(op, number), op)
            self.counters.perform(op, number)
        else:
            return super().rewrite(op)
        return op.results

    def _assert_progress(self, condition: ir.Value, wait: ir.Operation) -> None:
        self.location = wait.location
        self.op("tt.assert", [condition], message=describe_wait(wait), kind="deadlock")

    def _interleave(self, op: ir.Operation) -> Sequence[ir.Value]:
        threads = [_Thread(self, region) for region in op.regions]
        progressed = self.declare(self.constant(1, ir.I1))
        with self.inside(ir.Block()) as test:
            self.op("scf.condition", [self.read(progressed)])

        def one_round() -> None:
            self.assign([progressed], [self.constant(0, ir.I1)])
            for thread in threads:
                for segment in thread.segments:
                    self._try_segment(thread, segment, progressed)

        self.op("scf.while", [], [], [test, self.region([], one_round)])
        for thread in threads:
            for segment in thread.segments:
                if segment.wait:
                    self._assert_progress(self.compare("ne", self.read(thread.next), segment.number), segment.wait)
        results = self.mapped(value for region in op.regions for value in region.terminator.operands)
        self.variables, self.repeated = {}, {}
        return results

    def _try_segment(self, thread: _Thread, segment: _Segment, progressed: ir.Value) -> None:
        outer = dict(self.mapping)
        conditions = [self.compare("eq", self.read(thread.next), segment.number)]
        if segment.wait:
            conditions.append(self.counters.can_pass(segment.wait, self[segment.wait.operands[-1]]))

        def run() -> None:
            self.assign([progressed], [self.constant(1, ir.I1)])
            if segment.wait:
                self.counters.perform(segment.wait, self[segment.wait.operands[-1]])
            for step in segment.steps:
                step()

        self.if_(reduce(partial(self.binary, "andi"), conditions), run)
        self.mapping = outer


class _Thread:
    """Cuts one region of a ``tle.concurrent`` into segments, and declares its variables."""

    def __init__(self, scheduler: _Scheduler, region: ir.Block) -> None:
        self.scheduler = scheduler
        self.next = scheduler.declare(scheduler.constant(0))
        self.segments = [_Segment(0)]
        self._cut(region)
        self._end(lambda: scheduler.constant(_FINISHED))

    def _then(self, step: Callable[[], object]) -> None:
        self.segments[-1].steps.append(step)

    def _end(self, next: Callable[[], ir.Value]) -> None:
        self._then(lambda: self.scheduler.assign([self.next], [next()]))

    def _begin(self, wait: ir.Operation | None = None) -> _Segment:
        self.segments.append(_Segment(len(self.segments), wait))
        return self.segments[-1]

    def _fall_into_new(self, wait: ir.Operation | None = None) -> _Segment:
        self._end(partial(self.scheduler.constant, len(self.segments)))
        return self._begin(wait)

    def _keep(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            # Zeros rather than poison: a wait's test is computed, and ignored, before its operands are set.
            scheduler = self.scheduler
            is_integer = isinstance(value.type, ir.ScalarType) and not value.type.is_float
            initial = scheduler.constant(0, value.type) if is_integer else scheduler.poison(value.type)
            scheduler.variables[value] = scheduler.declare(initial)

    def _set(self, values: Sequence[ir.Value], sources: Sequence[ir.Value]) -> None:
        scheduler = self.scheduler
        self._then(
            lambda: scheduler.assign([scheduler.variables[value] for value in values], scheduler.mapped(sources))
        )

    def _cut(self, block: ir.Block) -> None:
        scheduler = self.scheduler
        for op in block.ops[:-1]:
            chain = 1 + max((scheduler.repeated.get(operand, 0) for operand in op.operands), default=0)
            if op.name in ("tle.alloc", "tle.pipe"):
                scheduler.rewrite_ops([op])
            elif _is_repeated(op, chain):
                scheduler.repeated |= dict.fromkeys(op.results, chain)
            elif op.name in WAITS:
                self._fall_into_new(op)
            elif _can_block(op):
                self._keep([*op.results, *(arg for region in op.regions for arg in region.args)])
                {"scf.for": self._cut_for, "scf.if": self._cut_if, "scf.while": self._cut_while}[op.name](op)
            else:
                self._keep(op.results)
                self._then(partial(scheduler.rewrite_ops, [op]))
                self._set(op.results, op.results)

    def _branch(self, condition: Callable[[], ir.Value], region: ir.Block, finish: Callable[[], None]) -> None:
        """Runs ``region`` if the condition holds, and else the segment that is begun after it."""
        scheduler, test = self.scheduler, self.segments[-1]
        taken = self._begin().number
        self._cut(region)
        finish()
        skipped = self._begin().number

        def choose() -> None:
            next = scheduler.select(condition(), scheduler.constant(taken), scheduler.constant(skipped))
            scheduler.assign([self.next], [next])

        test.steps.append(choose)

    def _cut_if(self, op: ir.Operation) -> None:
        then, otherwise = op.regions
        ends: list[_Segment] = []

        def finish() -> None:
            self._set(op.results, then.terminator.operands)
            ends.append(self.segments[-1])

        self._branch(lambda: self.scheduler[op.operands[0]], then, finish)
        self._cut(otherwise)
        self._set(op.results, otherwise.terminator.operands)
        merge = self._fall_into_new().number
        ends[0].steps.append(lambda: self.scheduler.assign([self.next], [self.scheduler.constant(merge)]))

    def _cut_for(self, op: ir.Operation) -> None:
        scheduler, loop = self.scheduler, ir.Loop.of(op)
        self._set(loop.body.args, [loop.lower, *loop.inits])
        header = self._fall_into_new()

        def advance() -> None:
            following = scheduler.binary("addi", scheduler[loop.index], scheduler[loop.step])
            values = [following, *scheduler.mapped(loop.yielded)]
            scheduler.assign([scheduler.variables[arg] for arg in loop.body.args], values)

        def finish() -> None:
            self._then(advance)
            self._end(partial(scheduler.constant, header.number))

        self._branch(lambda: scheduler.compare("slt", scheduler[loop.index], scheduler[loop.upper]), loop.body, finish)
        self._set(op.results, loop.carried)

    def _cut_while(self, op: ir.Operation) -> None:
        before, after = op.regions
        self._set(before.args, op.operands)
        header = self._fall_into_new()
        self._cut(before)
        condition, *passed = before.terminator.operands
        self._set(after.args, passed)
        self._set(op.results, passed)

        def finish() -> None:
            self._set(before.args, after.terminator.operands)
            self._end(partial(self.scheduler.constant, header.number))

        self._branch(lambda: self.scheduler[condition], after, finish)
