"""Takes a reduction out of a loop that does not change it. In the loop, it would keep its axis from being cut."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import are_loop_invariant, backward_slice, is_defined_inside


def hoist_reductions(function: ir.Function) -> ir.Function:
    return _Hoister().run(function)


class _Hoister(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.hoisted: set[ir.Operation] = set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.hoisted:
            return self.mapped(op.results)
        if op.name == "scf.for":
            body = ir.Loop.of(op).body.ops
            reduced = [each for each in body if each.name == "tt.reduce" and are_loop_invariant(each.results, op)]
            roots = (result for each in reduced for result in each.results)
            needed = {value.op for value in backward_slice(roots, partial(is_defined_inside, op=op))}
            early = [each for each in body if each in needed]
            self.rewrite_ops(early)
            self.hoisted.update(early)
            self.location = op.location
        return super().rewrite(op)
