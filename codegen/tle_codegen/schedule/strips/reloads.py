"""Loads a tile again in each loop that uses it, where it can be cut together with just that use."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.target import AliasAssumptions


def reload_at_uses(function: ir.Function, load: ir.Operation, aliasing: AliasAssumptions) -> ir.Function | None:
    """``None`` unless the op is a load that only other blocks use, and whose memory never changes."""
    if load.name != "tt.load" or any(user.parent is load.parent for user in function.users()[load.result]):
        return None
    return _Reloader(load).run(function) if DependenceAnalysis(function, aliasing).is_invariant(load) else None


class _Reloader(ir.Rewriter):
    def __init__(self, load: ir.Operation) -> None:
        super().__init__()
        self.load = load

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if self.load.result in op.operands:
            self.location = self.load.location
            self.bind(self.load.results, self.clone(self.load).results)
            self.location = op.location
        return super().rewrite(op)
