"""Removal of the ops, results and carried values that nothing needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir

Node = ir.Value | ir.Operation
#: How many leading operands control an op, where the rest are handed on as data.
_CONTROL_OPERANDS = {"scf.for": 3, "scf.while": 0, "scf.yield": 0, "scf.condition": 1}


def remove_dead_code(function: ir.Function) -> ir.Function:
    """Before::

        tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
          %unused = tt.load %p : i32
          %twice = arith.addi %unused, %unused : i32
          tt.store %p, %n
          tt.return
        }

    After::

        tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
          tt.store %p, %n
          tt.return
        }
    """
    skipped = ir.ops.CONTROL_FLOW - {"scf.while"}
    roots = [op for op in function.walk() if op.name not in skipped and ir.ops.has_effects(op)]
    return Sweeper(ir.flow.reachable([function.body.terminator, *roots], needs_of(function))).run(function)


def _slots(op: ir.Operation) -> Iterable[tuple[ir.Value, ir.Value]]:
    """Pairs of a result and a region argument that stay or go together."""
    if op.name == "scf.for":
        return zip(op.results, ir.Loop.of(op).carried)
    return zip(op.results, op.regions[1].args) if op.name == "scf.while" else ()


def needs_of(function: ir.Function) -> dict[Node, list[Node]]:
    """For each op and value, the ops and values that it cannot do without."""
    needs: dict[Node, list[Node]] = {}
    for op in function.walk():
        parent = op.parent.parent if op.parent else None
        hands_on = op.name in _CONTROL_OPERANDS and (op.regions or (parent and parent.name in ir.ops.CONTROL_FLOW))
        needs[op] = [*op.operands[: _CONTROL_OPERANDS[op.name] if hands_on else None]]
        needs[op] += [region.terminator for region in op.regions] + ([parent] if parent else [])
        for result in op.results:
            needs[result] = [op]
        for source, destination in ir.flow.region_edges(op):
            needs.setdefault(destination, []).append(source)
        for result, argument in _slots(op):
            needs[result].append(argument)
            needs[argument].append(result)
    return needs


class Sweeper(ir.Rewriter):
    """Copies only what is ``live``."""

    def __init__(self, live: set[Node]) -> None:
        super().__init__()
        self.live = live

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            if op in self.live and op.name in ir.ops.CONTROL_FLOW:
                self._rewrite_control_flow(op)
            elif op in self.live:
                self.bind(op.results, self.clone(op).results)

    def rewrite_body(self, old: ir.Block) -> None:
        self.rewrite_ops(old.ops[:-1])

    def _kept(self, values: Sequence[ir.Value], destinations: Iterable[ir.Value]) -> list[ir.Value]:
        return [value for value, destination in zip(values, destinations) if destination in self.live]

    def _rewrite_control_flow(self, op: ir.Operation) -> None:
        regions, results = [], iter(op.results)
        for index, old in enumerate(op.regions):
            if op.name == "scf.while" and index == 1:
                destinations: Iterable[ir.Value] = op.regions[0].args
            else:
                destinations = results if op.name == "tle.concurrent" else op.results
            args = [arg for arg in old.args if arg in self.live or (op.name == "scf.for" and arg is old.args[0])]
            with self.inside(ir.Block(arg.type for arg in args)) as new:
                self.bind(args, new.args)
                ir.inherit(args, new.args)
                self.rewrite_body(old)
                self.location = old.terminator.location
                self.op(old.terminator.name, self._operands(old.terminator, destinations))
            regions.append(new)
        kept = self._kept(op.results, op.results)
        operands = self._operands(op, op.regions[0].args if op.name == "scf.while" else op.results)
        clone = self.op(op.name, operands, [result.type for result in kept], regions, **op.attrs)
        clone.hints = dict(op.hints)
        ir.inherit(kept, clone.results)
        self.bind(kept, clone.results)

    def _operands(self, op: ir.Operation, destinations: Iterable[ir.Value]) -> list[ir.Value]:
        count = _CONTROL_OPERANDS.get(op.name, len(op.operands))
        return self.mapped([*op.operands[:count], *self._kept(op.operands[count:], destinations)])
