"""Keeps a role that gathers from stalling: it loads indices early, and computes addresses before it waits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in
from tle_codegen.gpu.hopper.copies import is_asynchronous, row_layout
from tle_codegen.gpu.hopper.lookahead import Lookahead, Slice, can_run_early, may_synchronise
from tle_codegen.gpu.plan import Plan
from tle_codegen.passes import simplify

#: An index, and a page table that it leads into.
_LEVELS = 2


def prefetch_indices(function: ir.Function, plan: Plan) -> ir.Function:
    if not function.contains("tle.pipe_acquire"):
        return function
    for level in range(_LEVELS):
        function = simplify(_Prefetcher(function, plan, level).run(function))
    constants = _ConstantLoads(function, plan)
    for op in list(function.walk()):
        if op.name == "tle.pipe_acquire":
            _hoist([value for copy in copies_after(op) for value in _addressing(copy)], op, constants)
        elif op.name == "scf.for" and op.attrs.get("prefetches") and op.parent:
            _hoist(op.operands, op.parent.ops[0], constants)
    return function


def copies_after(acquire: ir.Operation) -> Iterator[ir.Operation]:
    """Those that fill the slot."""
    assert acquire.parent
    for op in acquire.parent.ops[acquire.parent.ops.index(acquire) + 1 :]:
        if op.name in ir.ops.PIPE_OPS:
            return
        if is_asynchronous(op):
            yield op


def _addressing(op: ir.Operation) -> list[ir.Value]:
    return [value for value in op.operands if not ir.is_buffer(value)]


class _ConstantLoads:
    """What the kernel never writes is the same before a wait as after it."""

    def __init__(self, function: ir.Function, plan: Plan) -> None:
        self.aliasing = AliasAnalysis(function, plan.aliasing)
        self.writes = [op for op in accesses_in(function) if ir.ops.pointers_written(op)]
        self.is_alone = not any(may_synchronise(op) for op in function.walk() if op.name not in ir.ops.PIPE_OPS)

    def can_move(self, op: ir.Operation) -> bool:
        if op.name != "tt.load" or not can_run_early(op):
            return can_run_early(op)
        return self.is_alone and not any(self.aliasing.may_share_tensor(op, write) for write in self.writes)


def _hoist(values: Iterable[ir.Value], above: ir.Operation, constants: _ConstantLoads) -> None:
    """Moves what computes these values up in its block: to before ``above``, or as near as it can get."""
    assert above.parent
    ops, needed, moved = above.parent.ops, set(values), []
    place = ops.index(above)
    for position in range(len(ops) - 1, place - 1, -1):
        if not needed.isdisjoint(ops[position].results):
            if not constants.can_move(ops[position]):
                place = position + 1
                break
            needed.update(ir.ops.captured_values(ops[position]))
            moved.append(ops.pop(position))
    ops[place:place] = reversed(moved)


class _Prefetcher(Lookahead):
    """At level 0 it takes the loads that copies use, and then those that the loads of the level before use."""

    def __init__(self, function: ir.Function, plan: Plan, level: int) -> None:
        super().__init__()
        self.level = level
        self.threads = plan.threads
        self.constants = _ConstantLoads(function, plan)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        loads = self._loads(op.regions[0]) if op.name == "scf.for" else []
        if not loads or not all(map(self.constants.can_move, (early := Slice.of(op, loads)).ops)):
            return super().rewrite(op)
        loop = early.loop

        def load_ahead(state: Sequence[ir.Value]) -> list[ir.Value]:
            state = self.run_ahead(early, state)
            for load in self.mapped(loads):
                assert load.op
                load.op.attrs.update(level=self.level + 1, layout=row_layout(loop.body, load.shape, self.threads))
            return [*self.mapped(loads), *state]

        def body(index: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            own, ahead = carried[: len(loop.carried)], carried[len(loop.carried) :]
            self.bind([*loop.body.args, *loads], [index, *own, *ahead[: len(loads)]])
            ops = [inner for inner in loop.body.ops[:-1] if set(loads).isdisjoint(inner.results)]
            # The first slot is filled without delay. The loads go out while the role would be waiting for the next.
            split = next((at for at, inner in enumerate(ops, 1) if inner.name == "tle.pipe_commit"), 0)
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
        if not any(op.name == "tle.pipe_acquire" for op in body.ops) or any(op.name == "scf.for" for op in body.ops):
            return []
        users = (op for op in body.ops if (op.attrs.get("level") == self.level if self.level else is_asynchronous(op)))
        needed = {value for op in users for value in _addressing(op)}
        for op in reversed(body.ops):
            if op.name != "tt.load" and not needed.isdisjoint(op.results):
                needed.update(op.operands)
        return [op.result for op in body.ops if op.name == "tt.load" and op.result in needed]
