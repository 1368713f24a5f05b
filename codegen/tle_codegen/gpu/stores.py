"""Stores a tile that was assembled from slices piece by piece, so that it is never assembled."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.analysis.slice_ranges import Span, Window, window_of
from tle_codegen.ir import ops
from tle_codegen.passes.slices import Repeatable, SlicePusher
from tle_codegen.pipeline import Context

_MAX_PIECES = 64


def are_pieces_of_one_store(first: ir.Operation, second: ir.Operation) -> bool:
    return "piece_of" in first.attrs and first.attrs["piece_of"] == second.attrs.get("piece_of")


def split_stores(function: ir.Function, context: Context) -> ir.Function:
    return StoreSplitter(DependenceAnalysis(function, context.aliasing).is_invariant).run(function)


class StoreSplitter(SlicePusher):
    """Pushes slices as well. A store is split only if none of its pieces has to move data."""

    def __init__(self, repeatable: Repeatable) -> None:
        super().__init__(repeatable)
        self.numbers = itertools.count()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        pieces = _pieces(operands[1]) if op.name == "tt.store" else []
        if len(pieces) < 2 or any(self.moved(operand, piece) for piece in pieces for operand in operands):
            return super().rewrite(op)
        number = next(self.numbers)
        for piece in pieces:
            self.clone(op, [self.part(operand, piece) for operand in operands]).attrs["piece_of"] = number
        return []


def _pieces(tile: ir.Value) -> list[Window]:
    """The boxes between the edges of all that was inserted; none if an edge is not fixed, or the boxes are many."""
    edges = [{0, size} for size in tile.shape]
    for insertion in _insertions(tile):
        for cuts, span in zip(edges, window_of(insertion)):
            if not isinstance(span.offset, int) or span.stride != 1:
                return []
            cuts.update((span.offset, span.offset + span.size))
    spans = [[Span(start, end - start) for start, end in itertools.pairwise(sorted(cuts))] for cuts in edges]
    pieces = list(itertools.islice(itertools.product(*spans), _MAX_PIECES + 1))
    return pieces if len(pieces) <= _MAX_PIECES else []


def _insertions(tile: ir.Value) -> Iterator[ir.Operation]:
    """The insertions that a tile is computed from, element by element."""
    seen, pending = set(), [tile]
    while pending:
        op = pending.pop().op
        if op is None or op in seen:
            continue
        seen.add(op)
        if op.name == "tle.insert_slice":
            yield op
            pending.append(op.operands[0])
        elif op.name in ops.ELEMENTWISE:
            pending += op.operands
