"""Keeps a consumer's dots running: the end of each iteration moves into the next one, behind its first dot.

In outline, for a loop that scores a block and then adds it to an accumulator::

    for i in range(n):                  weights = vector_work(dot(wait(keys, 0)))
        scores = dot(wait(keys, i))     for i in range(1, n):
        weights = vector_work(scores)       scores = dot(wait(keys, i))
        out = dot(weights,                  out = dot(weights, wait(values, i - 1), out)
                  wait(values, i), out)     weights = vector_work(scores)  # while that dot runs
                                        out = dot(weights, wait(values, n - 1), out)

In a loop that only accumulates, just the releases move, so that one dot is always queued behind another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.footprints import Counts

_DOT, _WAIT, _RELEASE = "tle.async_dot", "tle.pipe_wait", "tle.pipe_release"
#: Cheaper to do again in the next iteration than to carry there.
_REPEATED = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tle.subview", "arith.remui", "arith.constant")


class _Stages(NamedTuple):
    """An iteration runs ``head``, the last one's ``tail``, ``rest``, the last one's ``releases``, and ``casts``."""

    head: list[ir.Operation]
    tail: list[ir.Operation]
    rest: list[ir.Operation]
    releases: list[ir.Operation]
    casts: list[ir.Operation]
    #: The carried values that belong to the tail.
    accumulators: list[ir.Value]


def overlap_iterations(function: ir.Function, has_room: Callable[[ir.Operation], bool]) -> ir.Function:
    """``has_room`` says whether a rewritten loop's values fit in registers."""
    return _Overlapper(function, has_room).run(function)


def _first_dots(ops: Sequence[ir.Operation]) -> int:
    """The position after the first dot, and those that go on with its sum."""
    end = 0
    for position, op in enumerate(ops, 1):
        if op.name == _DOT and (not end or op.operands[2:] == ops[end - 1].results):
            end = position
    return end


def _in_body(values: Iterable[ir.Value], body: ir.Block) -> set[ir.Operation]:
    """The ops of one iteration on which values depend."""
    needed = backward_slice(values, lambda value: value.op and value.op.parent is body)
    return {value.op for value in needed if value.op and value.op.parent is body}


def _dots_first(body: ir.Block) -> list[ir.Operation]:
    """Arithmetic on what was just loaded would stall the first dot, so it follows that dot unless the dot needs it."""
    ops, end = body.ops[:-1], _first_dots(body.ops)
    fixed = [op for op in ops[:end] if not ir.ops.is_pure(op)]
    needed = _in_body((value for op in fixed for value in ir.flow.captured_values(op)), body).union(fixed)
    return sorted(ops[:end], key=lambda op: op not in needed) + ops[end:]


def _uses_pipe(op: ir.Operation, pipe: ir.Value) -> bool:
    assert pipe.op
    return any(ir.root_of(view) in pipe.op.operands for inner in op.walk() for view in ir.ops.buffers_read(inner))


def _tail_of(loop: ir.Loop, ops: Sequence[ir.Operation]) -> tuple[list[ir.Operation], list[ir.Value]]:
    """The later dots that only accumulate, with all that touches their sums, and the carried values that those are."""
    later = ops[_first_dots(ops) :]
    written = {ir.root_of(view) for op in loop.body.walk() for view in ir.ops.buffers_written(op)}
    pairs = [(old, new) for old, new in zip(loop.carried, loop.yielded) if new.defined_by(_DOT) in later]
    sums, tail = {old for old, _ in pairs}, []
    for op in ops:
        if not sums.isdisjoint(ir.flow.captured_values(op)):
            tail.append(op)
            sums.update(op.results)
    is_apart = all((old in sums) == (new in sums) for old, new in zip(loop.carried, loop.yielded))
    can_wait = all(
        op in later and (ir.ops.is_pure(op) or op.name == _DOT) and written.isdisjoint(map(ir.root_of, op.operands))
        for op in tail
    )
    return (tail, [old for old, _ in pairs]) if is_apart and can_wait else ([], [])


def _stages_of(op: ir.Operation, users: dict[ir.Value, list[ir.Operation]], moves_dots: bool) -> _Stages | None:
    loop = ir.Loop.of(op)
    ops = _dots_first(loop.body)
    end = _first_dots(ops)
    tail, accumulators = _tail_of(loop, ops) if moves_dots else ([], [])
    only_accumulates = all(
        set(users[dot.result]) <= {loop.body.terminator, *ops[:end]} for dot in ops if dot.name == _DOT
    )
    if not (tail or only_accumulates):
        return None
    waits, releases = [], []
    for release in (inner for inner in ops if inner.name == _RELEASE):
        pipe = release.operands[0]
        assert pipe.op
        readers = [inner for inner in ops if _uses_pipe(inner, pipe)]
        wait, *others = (inner for inner in ops if inner.name == _WAIT and inner.operands[0] is pipe)
        if any(reader in tail if tail else reader.name == _DOT for reader in readers):
            is_late = set(readers) <= set(tail)
            # The producer needs a free slot besides those that two iterations hold.
            if others or pipe.op.attrs["capacity"] < (2 if is_late else 3):
                return None
            waits += [wait] * is_late
            releases.append(release)
    late = {*tail, *waits, *releases}
    casts = [inner for inner in ops[end:] if inner.name in ir.ops.CASTS and set(users[inner.result]) <= set(tail)]
    rest = [inner for inner in ops[end:] if inner not in late and inner not in casts]
    casts = [inner for inner in casts if inner not in late]
    in_order = [inner for inner in ops if inner in late and inner not in releases]
    head = [inner for inner in ops[:end] if inner not in late]
    return _Stages(head, in_order, rest, releases, casts, accumulators) if releases else None


def _is_short(loop: ir.Loop) -> bool:
    counts, step = Counts(), ir.constant_of(loop.step)
    lower, upper = counts.of(loop.lower), counts.of(loop.upper)
    return lower.base is upper.base and step is not None and upper.delta - lower.delta <= step


class _Overlapper(ir.Rewriter):
    def __init__(self, function: ir.Function, has_room: Callable[[ir.Operation], bool]) -> None:
        super().__init__()
        self.users = function.users()
        self.has_room = has_room

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        names = {inner.name for inner in op.regions[0].ops} if op.name == "scf.for" else set()
        if not names >= {_WAIT, _DOT}:
            return super().rewrite(op)
        loop = ir.Loop.of(op)
        if not _is_short(loop) and (stages := _stages_of(op, self.users, moves_dots=True)):
            lower, upper, _, *inits = self.mapped(op.operands)
            results = self.if_(self.compare("slt", lower, upper), lambda: self._peeled(op, stages), lambda: inits)
            if self.has_room(self.block.ops[-1]):
                return results
            self.block.ops.pop()

        def body(*args: ir.Value) -> list[ir.Value]:
            self.bind(loop.body.args, args)
            ir.inherit(loop.body.args, args)
            self.rewrite_ops(_dots_first(loop.body))
            return self.mapped(loop.yielded)

        lower, upper, step, *inits = self.mapped(op.operands)
        new = self.for_(lower, upper, step, inits, body)
        new.attrs, new.hints = dict(op.attrs), dict(op.hints)
        return new.results

    def _peeled(self, op: ir.Operation, stages: _Stages) -> list[ir.Value]:
        """Beside its own values the loop carries those that an iteration leaves to its tail."""
        loop, late = ir.Loop.of(op), stages.tail + stages.releases
        steps = {
            old: after.delta for old, new in zip(loop.carried, loop.yielded) if (after := Counts().of(new)).base is old
        }

        def is_repeated(value: ir.Value) -> bool:
            return bool(value.op and value.op.parent is loop.body and (value.op in late or value.op.name in _REPEATED))

        needed = backward_slice((value for inner in late for value in ir.flow.captured_values(inner)), is_repeated)
        repeated = [
            inner
            for inner in loop.body.ops
            if inner not in late and any(map(is_repeated, set(inner.results) & set(needed)))
        ]
        own = {value for inner in loop.body.ops for value in inner.results}.union(loop.body.args)
        left = [value for value in needed if value in own and not is_repeated(value)]
        left = [value for value in left if value not in steps and value not in stages.accumulators]

        def run_tail(state: Sequence[ir.Value]) -> _Overlapper | ir.Rewriter:
            """``state`` is that after the iteration whose tail this is. Its counters are wound back."""
            earlier = ir.Rewriter()
            earlier.block, earlier.mapping = self.block, dict(self.mapping)
            earlier.bind([*loop.carried, *left], state)
            for counter, new in zip(loop.carried, state):
                if counter in steps:
                    earlier.mapping[counter] = self.binary("subi", new, steps[counter])
            earlier.rewrite_ops([inner for inner in loop.body.ops if inner in repeated or inner in stages.tail])
            return earlier

        def state_after(earlier: ir.Rewriter | None) -> list[ir.Value]:
            return [
                self[new] if old not in stages.accumulators else earlier[new] if earlier else self[old]
                for old, new in zip(loop.carried, loop.yielded)
            ] + self.mapped(left)

        def body(index: ir.Value, *state: ir.Value) -> list[ir.Value]:
            self.bind(loop.body.args, [index, *state[: len(loop.carried)]])
            ir.inherit(loop.body.args, [index, *state])
            self.rewrite_ops(stages.head)
            earlier = run_tail(state)
            self.rewrite_ops(stages.rest)
            earlier.rewrite_ops(stages.releases)
            self.rewrite_ops(stages.casts)
            return state_after(earlier)

        lower, upper, step, *inits = self.mapped(op.operands)
        self.bind(loop.body.args, [lower, *inits])
        self.rewrite_ops(stages.head + stages.rest + stages.casts)
        self.location = op.location
        # The sum cannot overflow, unlike ``lower + step``.
        has_more = self.compare("ugt", self.binary("subi", upper, lower), step)
        second = self.select(has_more, self.binary("addi", lower, step), upper)
        if (number := ir.constant_of(step)) is not None and ir.constant_of(lower) is not None:
            second = self.binary("addi", lower, number)
        new = self.for_(second, upper, step, state_after(None), body)
        new.attrs, new.hints = dict(op.attrs), dict(op.hints)
        last = run_tail(new.results)
        last.rewrite_ops(stages.releases)
        sums = dict(zip(loop.carried, last.mapped(loop.yielded)))
        return [sums[old] if old in stages.accumulators else value for old, value in zip(loop.carried, new.results)]
