"""Gives each ``while`` that carries tensors the one form that Triton's layout passes handle."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir


def rotate_whiles(function: ir.Function) -> ir.Function:
    """Triton 3.6 and 3.7 take a carried tensor to be the result at the same position, and crash if it is not.

    So the test runs ahead of the loop and at the end of its body, and the loop carries the results, then the outcome.
    """
    return _Rotator().run(function)


class _Rotator(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "scf.while" or not any(operand.shape for operand in op.operands):
            return super().rewrite(op)
        test, body = op.regions
        types = [result.type for result in op.results]

        def tested(values: Sequence[ir.Value]) -> list[ir.Value]:
            goes_on, *passed = self.inline(test, values)
            return [*passed, goes_on]

        initial = tested(self.mapped(op.operands))
        with self.inside(ir.Block([*types, ir.I1])) as gate:
            self.op("scf.condition", [gate.args[-1], *gate.args[:-1]])
        rotated = self.region(types, lambda *values: tested(self.inline(body, values)))
        return self.op("scf.while", initial, types, [gate, rotated]).results
