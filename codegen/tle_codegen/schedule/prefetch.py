"""Keeps roles from stalling on loads: indices and scales are loaded early, and addresses are ready before a wait."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.analysis.footprints import is_async_copy
from tle_codegen.passes import simplify
from tle_codegen.pipeline import Context
from tle_codegen.schedule.lookahead import Lookahead, Slice, can_run_early

#: An index, and a page table that it leads into.
_LEVELS = 2
#: About how many products the tensor cores make while a load is under way, and the longest load to hold for later.
_PRODUCTS_PER_LOAD, _MAX_VECTOR = 1 << 22, 256
#: Given a loop's body and the shape of some indices, the target's layout for the rows of the copies that use them.
LayoutFor = Callable[[ir.Block, tuple[int, ...]], object]


def prefetch_indices(function: ir.Function, context: Context, layout_for: LayoutFor) -> ir.Function:
    if not function.contains("tle.pipe_acquire"):
        return function
    for level in range(_LEVELS):
        function = simplify(_Prefetcher(function, context, level, layout_for).run(function))
    dependences = DependenceAnalysis(function, context.aliasing)
    for op in list(function.walk()):
        if op.name == "tle.pipe_acquire":
            converted = [load.result for load in op.parent.ops if _is_converted(load)] if op.parent else []
            addresses = [value for copy in copies_after(op) for value in _addressing(copy)]
            _hoist(converted + addresses, op, dependences)
            for copy in list(copies_after(op)) if converted else ():
                _start_early(copy)
        elif op.name == "scf.for" and op.attrs.get("prefetches") and op.parent:
            _hoist(op.operands, op.parent.ops[0], dependences)
    return function


def copies_after(acquire: ir.Operation) -> Iterator[ir.Operation]:
    """Those that fill the slot."""
    assert acquire.parent
    for op in acquire.parent.ops[acquire.parent.ops.index(acquire) + 1 :]:
        if op.name in ir.ops.PIPE_OPS:
            return
        if is_async_copy(op):
            yield op


def _is_converted(op: ir.Operation) -> bool:
    """Whether an op loads, in vectors, what the role will convert and write to a slot."""
    return op.name == "tt.load" and "vector" in op.attrs


def _addressing(op: ir.Operation) -> list[ir.Value]:
    return [value for value in op.operands if not ir.is_buffer(value)]


def _can_move(op: ir.Operation, dependences: DependenceAnalysis) -> bool:
    """Whether an op gives the same result before a wait as after it."""
    return can_run_early(op) and (op.name != "tt.load" or dependences.is_invariant(op))


def _hoist(values: Iterable[ir.Value], above: ir.Operation, dependences: DependenceAnalysis) -> None:
    """Moves what computes these values up in its block: to before ``above``, or as near as it can get."""
    assert above.parent
    ops, needed, moved = above.parent.ops, set(values), []
    place = ops.index(above)
    for position in range(len(ops) - 1, place - 1, -1):
        if not needed.isdisjoint(ops[position].results):
            if not _can_move(ops[position], dependences):
                place = position + 1
                break
            needed.update(ir.flow.captured_values(ops[position]))
            moved.append(ops.pop(position))
    ops[place:place] = reversed(moved)


def _start_early(copy: ir.Operation) -> None:
    """Moves a copy above the conversions into other buffers, so that it arrives while they run."""
    assert copy.parent
    ops, buffer, needed, moved = copy.parent.ops, ir.root_of(copy.operands[1]), set(copy.operands), []
    for position in range(ops.index(copy), -1, -1):
        op = ops[position]
        if op is copy or (ir.ops.is_pure(op) and not needed.isdisjoint(op.results)):
            needed.update(ir.flow.captured_values(op))
            moved.append(ops.pop(position))
        elif not (ir.ops.is_pure(op) or (op.name == "tle.write" and ir.root_of(op.operands[1]) is not buffer)):
            break
    ops[position + 1 : position + 1] = reversed(moved)


def _is_quick_consumer(body: ir.Block) -> bool:
    """Whether a loop multiplies what a pipe brings, and for less time than a load takes."""
    dots = (op for op in body.ops if op.name == "tle.async_dot")
    products = sum(math.prod(dot.result.shape) * dot.operands[1].shape[dot.attrs["transposed"][1]] for dot in dots)
    return 0 < products <= _PRODUCTS_PER_LOAD and any(op.name == "tle.pipe_wait" for op in body.ops)


class _Prefetcher(Lookahead):
    """At level 0 it takes the loads that copies use, and then those that the loads of the level before use."""

    def __init__(self, function: ir.Function, context: Context, level: int, layout_for: LayoutFor) -> None:
        super().__init__()
        self.level = level
        self.layout_for = layout_for
        self.dependences = DependenceAnalysis(function, context.aliasing)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        loads = self._loads(op.regions[0]) if op.name == "scf.for" else []
        early = Slice.of(op, loads) if loads else None
        if early is None or not all(_can_move(inner, self.dependences) for inner in early.ops):
            return super().rewrite(op)
        loop = early.loop

        def load_ahead(state: Sequence[ir.Value]) -> list[ir.Value]:
            state = self.run_ahead(early, state)
            for load in self.mapped(loads):
                assert load.op
                load.op.attrs.update(level=self.level + 1, layout=self.layout_for(loop.body, load.shape))
            return [*self.mapped(loads), *state]

        def body(index: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            own, ahead = carried[: len(loop.carried)], carried[len(loop.carried) :]
            self.bind([*loop.body.args, *loads], [index, *own, *ahead[: len(loads)]])
            ops = [inner for inner in loop.body.ops[:-1] if set(loads).isdisjoint(inner.results)]
            # The first slot is filled without delay. The loads go out while the role would be waiting for the next.
            split = next((at for at, inner in enumerate(ops, 1) if inner.name == "tle.pipe_commit"), 0)
            if any(map(_is_converted, ops)):  # Such a role seldom waits for a slot.
                split = 0
            self.rewrite_ops(ops[:split])
            current = dict(self.mapping)
            following = load_ahead(ahead[len(loads) :])
            self.mapping = current
            self.rewrite_ops(ops[split:])
            return [*self.mapped(loop.yielded), *following]

        lower, upper, step, *inits = self.mapped(op.operands)
        new = self.for_(lower, upper, step, [*inits, *load_ahead(self.first_state(early))], body)
        new.attrs, new.hints = {**op.attrs, "prefetches": True}, dict(op.hints)
        return new.results[: len(op.results)]

    def _loads(self, body: ir.Block) -> list[ir.Value]:
        if not self.level and _is_quick_consumer(body):
            return [op.result for op in body.ops if op.name == "tt.load" and math.prod(op.result.shape) <= _MAX_VECTOR]
        if not any(op.name == "tle.pipe_acquire" for op in body.ops) or any(op.name == "scf.for" for op in body.ops):
            return []
        copies = [op for op in body.ops if is_async_copy(op) or _is_converted(op)]
        users = [op for op in body.ops if op.attrs.get("level") == self.level] if self.level else copies
        needed = backward_slice(
            (value for op in users for value in _addressing(op)),
            lambda value: value.op and value.op.parent is body and value.op.name != "tt.load",
        )
        return [op.result for op in body.ops if op.name == "tt.load" and op.result in needed]
