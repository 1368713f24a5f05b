"""A tile whose adjacent elements in a buffer run down its columns is accessed as its transpose, so in vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.integers import IntegerAnalysis


def orient_accesses(function: ir.Function) -> ir.Function:
    return _Transposer().run(function)


def _runs_down_columns(offsets: ir.Value) -> bool:
    down, across = (IntegerAnalysis(2).of(offsets, axis).step for axis in (0, 1))
    return down == 1 and across != 1


class _Transposer(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        is_matrix = op.name in ("tle.buffer_load", "tle.buffer_store") and len(op.operands[1].shape) == 2
        if not (is_matrix and _runs_down_columns(op.operands[1])):
            return super().rewrite(op)
        buffer, *tiles = self.mapped(op.operands)
        tiles = [self.trans(tile, (1, 0)) for tile in tiles]
        types = [ir.shaped(tiles[0].shape, result.element) for result in op.results]
        return [self.trans(tile, (1, 0)) for tile in self.op(op.name, [buffer, *tiles], types, **op.attrs).results]
