"""Gives the masked elements of narrow integer loads their value afterwards.

Triton 3.6 packs a constant ``other`` into words with its sign extended, so all but a word's first element become -1.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir


def fill_after_loads(function: ir.Function) -> ir.Function:
    return _Filler().run(function)


class _Filler(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.load" or len(op.operands) < 3 or op.result.element not in (ir.I8, ir.I16):
            return super().rewrite(op)
        pointers, mask, other = self.mapped(op.operands)
        if (number := ir.constant_of(other)) is not None and number >= 0:
            return super().rewrite(op)
        return [self.select(mask, self.clone(op, [pointers, mask, self.constant(0, other.type)]).result, other)]
