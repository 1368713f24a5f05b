"""Takes the scalar results of a loop or branch of the vector cores from a copy, which the cube can run too."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.schedule.cores.phases import is_nest


def separate_scalars(function: ir.Function) -> ir.Function:
    """Run ``simplify`` afterwards, which leaves the copy only its scalars."""
    return _Scalars(function).run(function)


class _Scalars(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        tensors = (value for op in function.walk() for value in op.results if value.shape)
        self.from_tensors = ir.flow.reachable(tensors, ir.flow.dependents(function))
        self.is_copy = False

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if self.is_copy and ir.ops.pointers_written(op):
            return [self.poison(result.type) for result in op.results]
        results = self.clone(op).results
        is_vectors = op.name in ("scf.for", "scf.if") and not (self.is_copy or is_nest(op))
        if not is_vectors or self.from_tensors.issuperset(op.results):
            return results
        self.is_copy = True
        copies, self.is_copy = self.clone(op).results, False
        return [new if old in self.from_tensors else copy for old, new, copy in zip(op.results, results, copies)]
