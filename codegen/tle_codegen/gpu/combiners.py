"""Turns the branches in the combiner of a reduction or scan into selects, since Triton allows none there."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.ir import ops

DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")


def flatten_combiners(function: ir.Function) -> ir.Function:
    return _Flattener().run(function)


class _Flattener(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        #: Whether the branch that is being inlined would have been taken.
        self.taken: ir.Value | None = None

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ops.CONTROL_FLOW and any(outer.name in ("tt.reduce", "tt.scan") for outer in op.ancestors()):
            if op.name != "scf.if":
                raise CompileError("on a GPU, the combiner of a reduction or scan cannot have a loop", op.location)
            condition = self[op.operands[0]]
            then = self._branch(op.regions[0], condition)
            otherwise = self._branch(op.regions[1], self.binary("xori", condition, 1))
            return [self.select(condition, *pair) for pair in zip(then, otherwise)]
        return self.clone(op, self._harmless_operands(op, self.taken) if self.taken else None).results

    def _branch(self, region: ir.Block, condition: ir.Value) -> list[ir.Value]:
        outer = self.taken
        self.taken = self.binary("andi", outer, condition) if outer else condition
        values = self.inline(region)
        self.taken = outer
        return values

    def _harmless_operands(self, op: ir.Operation, taken: ir.Value) -> list[ir.Value]:
        """With these, an op has no effect unless its branch is taken."""
        operands = self.mapped(op.operands)
        if op.name in DIVISIONS or op.name in ("tt.assert", "tt.assume"):
            operands[-1] = self.select(taken, operands[-1], self.constant(1, operands[-1].type))
        elif op.name == "tt.load":
            operands[1:2] = [self.binary("andi", operands[1], taken) if operands[1:] else taken]
        elif not ops.is_pure(op):
            name = op.name.partition(".")[2]
            raise CompileError(f"on a GPU, a combiner cannot {name} in a branch, or over an odd size", op.location)
        return operands
