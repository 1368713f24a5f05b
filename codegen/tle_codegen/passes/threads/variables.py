"""Mutable variables, which make a state machine easy to emit, and their conversion to SSA values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.passes.state import StateRewriter

ir.declare("variable.declare", "initial", level=ir.Level.THREADS)
ir.declare("variable.read", "variable", level=ir.Level.THREADS)
ir.declare("variable.write", "variable value", results=0, level=ir.Level.THREADS)


class VariableBuilder(ir.Builder):
    def declare(self, initial: ir.Value) -> ir.Value:
        return self.value("variable.declare", [initial], initial.type)

    def read(self, variable: ir.Value) -> ir.Value:
        return self.value("variable.read", [variable], variable.type)

    def assign(self, variables: Iterable[ir.Value], values: Iterable[ir.Value]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.op("variable.write", [variable, value])


def variables_to_values(function: ir.Function) -> ir.Function:
    return _VariableValues().run(function)


class _VariableValues(StateRewriter):
    def places_written(self, op: ir.Operation) -> Iterable[ir.Value]:
        return op.operands[:1] if op.name == "variable.write" else ()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "variable.read":
            return [self.contents[op.operands[0]]]
        if op.name in ("variable.declare", "variable.write"):
            self.contents[(op.results or op.operands)[0]] = self[op.operands[-1]]
            return op.results
        return self.carry_through(op) if op.regions else super().rewrite(op)
