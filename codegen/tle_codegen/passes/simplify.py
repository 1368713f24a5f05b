"""Folding, merging of equal ops, and removal of dead code."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import is_defined_inside
from tle_codegen.passes.dead_code import remove_dead_code
from tle_codegen.passes.folding import fold

_MAX_ROUNDS = 4
Folder = Callable[[ir.Builder, ir.Operation, Sequence[ir.Value]], ir.Value | None]


def simplify(function: ir.Function, fold: Folder = fold) -> ir.Function:
    """Before::

        tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
          %one = arith.constant {value = 1} : i32
          %same = arith.muli %n, %one : i32
          %a = arith.addi %n, %n : i32
          %b = arith.addi %same, %n : i32
          tt.store %p, %b
          tt.return
        }

    After::

        tt.func @f(%p: !tt.ptr<i32>, %n: i32) {
          %a = arith.addi %n, %n : i32
          tt.store %p, %a
          tt.return
        }
    """
    same = _passed_through(function.body, {})
    for _ in range(_MAX_ROUNDS):
        function = remove_dead_code(_Simplifier(same, fold).run(function))
        # Folding can show that more carried values never change, which lets more fold.
        if not (same := _passed_through(function.body, {})):
            break
    return function


def _passed_through(block: ir.Block, same: dict[ir.Value, ir.Value]) -> dict[ir.Value, ir.Value]:
    """The results and region arguments of control flow that can only be one value from outside it."""

    def origin(value: ir.Value) -> ir.Value:
        while value in same:
            value = same[value]
        return value

    for op in block.ops:
        if op.name not in ir.ops.CONTROL_FLOW:
            continue
        for region in op.regions:
            _passed_through(region, same)
        sources: dict[ir.Value, set[ir.Value]] = {}
        for source, destination in ir.flow.region_edges(op):
            sources.setdefault(destination, set()).add(origin(source))
        for destination in sources:
            outside = ir.flow.reachable([destination], sources) - sources.keys()
            if len(outside) == 1 and not is_defined_inside(next(iter(outside)), op):
                same[destination] = outside.pop()
    return same


class _Simplifier(ir.Rewriter):
    def __init__(self, same: dict[ir.Value, ir.Value], fold: Folder) -> None:
        super().__init__()
        self.same, self.fold = same, fold
        self.known: ChainMap[Hashable, Sequence[ir.Value]] = ChainMap()

    def __getitem__(self, old: ir.Value) -> ir.Value:
        while old in self.same:
            old = self.same[old]
        return super().__getitem__(old)

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        outer = self.known
        is_combiner = old.parent is not None and old.parent.name not in ir.ops.CONTROL_FLOW
        self.known = ChainMap() if is_combiner else outer.new_child()  # a combiner stays self-contained
        new = super().rewrite_region(old)
        self.known = outer
        return new

    def constant(self, number: int | float, type: ir.Type = ir.I32) -> ir.Value:
        scratch = ir.Builder(ir.Block(), self.location)
        constant = scratch.constant(number, type)
        for op in scratch.block.ops:
            self.bind(op.results, self._merged(op, self.mapped(op.operands)))
        return self[constant]

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        if op.name == "scf.if" and (taken := ir.constant_of(operands[0])) is not None:
            return self.inline(op.regions[0 if taken else 1])
        if op.name == "scf.for":
            lower, upper, step = map(ir.constant_of, operands[:3])  # a run-time step is the checker's to judge
            if lower is not None and upper is not None and step is not None and lower >= upper:
                return operands[3:]
        if (mask := {"tt.load": 1, "tt.store": 2}.get(op.name)) and operands[mask:] and ir.constant_of(operands[mask]):
            operands = operands[:mask]
        if op.name in ("tt.reduce", "tt.scan") and op.results[0].shape and operands[0].shape[op.attrs["axis"]] == 1:
            return [self.reshape(operand, op.results[0].shape) for operand in operands]
        if op.regions or not ir.ops.is_pure(op):
            return self.clone(op, operands).results
        folded = self.fold(self, op, operands)
        return [folded] if folded else self._merged(op, operands)

    def _merged(self, op: ir.Operation, operands: Sequence[ir.Value]) -> Sequence[ir.Value]:
        details = op.attrs, op.hints, [result.facts for result in op.results]
        key = op.name, tuple(operands), tuple(result.type for result in op.results), repr(details)
        if op.name == "ub.poison" or key not in self.known:  # each poison keeps its own line, for the checker
            self.known[key] = self.clone(op, operands).results
        return self.known[key]
