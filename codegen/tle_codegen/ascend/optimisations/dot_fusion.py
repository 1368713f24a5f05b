"""Folds the addition of a product into the accumulator of its dot."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.lowering.dots import DotRewriter, is_zero


def fuse_dots(function: ir.Function) -> ir.Function:
    return _Fusion(function).run(function)


class _Fusion(DotRewriter):
    """``acc += tl.dot(a, b)`` is ``tl.dot(a, b, acc)``."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("arith.addf", "arith.addi") and op.result.element.bits == 32:
            for product, addend in (op.operands[::-1], op.operands):
                dot = product.defined_by("tt.dot")
                if dot and is_zero(dot.operands[2]) and self.sole_user(product) and dot.parent is op.parent:
                    return self.clone(dot, self.mapped([*dot.operands[:2], addend])).results
        return super().rewrite(op)
