"""Cuts the cube's dots into tiles that fit its memories, and loads each piece of an operand as seldom as it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.units import CUBE
from tle_codegen.schedule.cores.phases import Plan, Storage, block_of, chain_of, stages_of

#: The sides of the blocks that the cube multiplies.
BLOCK = 16
_MAX_ROWS, _MAX_COLUMNS, _MAX_COPIES = 128, 256, 4
#: The shares of L1 for one piece of an operand, for what a row of tiles reuses or streams, and for what loops reuse.
_PIECE_SHARE, _ROW_SHARE, _RESIDENT_SHARE = 1 / 8, 1 / 4, 3 / 8
#: The share up to which what a tile streams gets the copies that ``num_stages`` asks for.
_ASKED_SHARE = 5 / 8

#: Gives a window of the current slot of some storage, from its offsets and sizes.
View = Callable[[Storage, Sequence[ir.Value], Sequence[int]], ir.Value]


class _Piece(NamedTuple):
    """Part of the depth of a dot's left (0) or right (1) operand, for ``width`` rows or columns of the product."""

    operand: ir.Value
    side: int
    start: int
    depth: int
    width: int


_Loaded = dict[_Piece, ir.Value]


class _Tiling(NamedTuple):
    rows: int
    columns: int
    steps: list[tuple[ir.Operation, _Piece, _Piece]]


def _divisor(size: int, limit: float, unit: int = BLOCK) -> int:
    """The largest multiple of ``unit`` up to the limit that divides a size, or else the smallest one."""
    divisors = [part for part in range(unit, size + 1, unit) if size % part == 0] or [size]
    return max((part for part in divisors if part <= limit), default=divisors[0])


class Products:
    """Emits the cube's work through ``builder``."""

    def __init__(self, plan: Plan, builder: ir.Rewriter, view: View) -> None:
        self.plan, self.builder, self.view = plan, builder, view
        self.tilings: dict[ir.Value, _Tiling] = {}
        #: The pieces that are loaded before each nest, and the values of those that are loaded by now.
        self.resident: dict[ir.Operation, list[_Piece]] = defaultdict(list)
        self.loaded: _Loaded = {}
        for phase in (phase for block in plan.phases for phase in plan.phases_of(block) if phase.unit == CUBE):
            self.tilings |= {dot.result: self._tiling(dot.result, whole=True) for dot in phase.effects}
            self.tilings |= {value: self._tiling(value) for value, _ in phase.writes if value not in plan.sums}
        for tiling in self.tilings.values():
            for dot, *pieces in tiling.steps:
                for piece in pieces:
                    self._keep_resident(dot, piece)

    def _tiling(self, product: ir.Value, whole: bool = False) -> _Tiling:
        """Two tiles fit in L0C, so that one is stored while the next is computed."""
        (rows, columns), cores = product.shape, self.plan.cores
        if not whole:
            rows = _divisor(rows, _MAX_ROWS)
            columns = _divisor(columns, min(_MAX_COLUMNS, cores.room("L0C") / 2 / rows / product.element.bytes))
        steps = []
        for dot in chain_of(product):
            left, right = dot.operands[:2]
            limit = cores.room("L1") * _PIECE_SHARE / max(rows, columns) / left.element.bytes
            depth = _divisor(left.shape[1], limit, max(BLOCK, 2 * BLOCK // left.element.bytes))
            for start in range(0, left.shape[1], depth):
                steps.append((dot, _Piece(left, 0, start, depth, rows), _Piece(right, 1, start, depth, columns)))
        return _Tiling(rows, columns, steps)

    def _keep_resident(self, dot: ir.Operation, piece: _Piece) -> None:
        block = block_of(ir.ops.untransposed(piece.operand))
        nest = next((outer for outer in dot.ancestors() if outer.parent is block), None)
        if nest and piece.width == piece.operand.shape[piece.side] and piece not in self.resident[nest]:
            beside = [other for outer in dot.ancestors() for other in self.resident[outer]]
            if sum(map(_bytes, [piece, *beside])) <= self.plan.cores.room("L1") * _RESIDENT_SHARE:
                self.resident[nest].append(piece)

    def load_resident(self, nest: ir.Operation) -> None:
        self.loaded |= {piece: self._load(piece, self.builder.constant(0), 1) for piece in self.resident[nest]}

    def drop_resident(self, nest: ir.Operation) -> None:
        self.loaded = {piece: value for piece, value in self.loaded.items() if piece not in self.resident[nest]}

    def add_to_sum(self, product: ir.Value) -> ir.Value:
        zero, total = self.builder.constant(0), self.builder[chain_of(product)[0].operands[2]]
        return self._multiply(self.tilings[product], [zero, zero], total, self.loaded, None)

    def store(self, product: ir.Value, storage: Storage) -> None:
        builder = self.builder
        if product in self.plan.sums:
            builder.op("tle.write", [builder[product], self.view(storage, [builder.constant(0)] * 2, product.shape)])
            return
        tiling = self.tilings[product]
        sizes, lefts = (tiling.rows, tiling.columns), [left for _, left, _ in tiling.steps]

        def row_of_tiles(row: ir.Value) -> None:
            loaded = dict(self.loaded)
            fits = sum(map(_bytes, lefts)) <= self.plan.cores.room("L1") * _ROW_SHARE
            if fits and tiling.columns < product.shape[1]:
                loaded |= {left: self._load(left, row, 1) for left in lefts if left not in loaded}

            streamed = sum(_bytes(piece) for _, *pieces in tiling.steps for piece in pieces if piece not in loaded)
            limit = _MAX_COPIES if sizes != product.shape else 2
            copies = max(1, min(limit, int(self.plan.cores.room("L1") * _ROW_SHARE) // max(streamed, 1)))
            asked = stages_of(block_of(product))
            copies = asked if asked > 1 and asked * streamed <= self.plan.cores.room("L1") * _ASKED_SHARE else copies

            def tile(column: ir.Value) -> None:
                zeros = builder.constant(0, ir.TensorType(sizes, product.element))
                total = self._multiply(tiling, [row, column], zeros, loaded, copies)
                builder.op("tle.write", [total, self.view(storage, [row, column], sizes)])

            self._for_each(product.shape[1], tiling.columns, tile)

        self._for_each(product.shape[0], tiling.rows, row_of_tiles)

    def _for_each(self, size: int, step: int, body: Callable[[ir.Value], None]) -> None:
        zero = self.builder.constant(0)
        if size == step:
            body(zero)
        else:
            loop = self.builder.for_(zero, self.builder.constant(size), self.builder.constant(step), [], body)
            loop.attrs["pipeline"] = 2

    def _multiply(
        self, tiling: _Tiling, corner: list[ir.Value], total: ir.Value, loaded: _Loaded, copies: int | None
    ) -> ir.Value:
        """Without a number of ``copies``, each load has as many as the loop around it asks for."""
        builder = self.builder
        for dot, *pieces in tiling.steps:
            operands = []
            for piece, offset in zip(pieces, corner):
                matrix = loaded.get(piece) or self._load(piece, offset, copies)
                operands.append(builder.trans(matrix, (1, 0)) if ir.ops.is_transposed(piece.operand) else matrix)
            builder.location = dot.location
            total = builder.value("tt.dot", [*operands, total], total.type, **dot.attrs)
        return total

    def _load(self, piece: _Piece, offset: ir.Value, copies: int | None) -> ir.Value:
        builder, source = self.builder, ir.ops.untransposed(piece.operand)
        order = -1 if ir.ops.is_transposed(piece.operand) != bool(piece.side) else 1
        offsets, sizes = [offset, builder.constant(piece.start)][::order], (piece.width, piece.depth)[::order]
        builder.location = source.op.location if source.op else builder.location
        if storage := self.plan.operands.get(source):
            loaded = builder.to_tensor(self.view(storage, offsets, sizes))
        else:
            assert source.op
            operands = builder.mapped(source.op.operands)
            if sizes != source.shape:
                operands = [builder.extract_slice(operand, offsets, sizes) for operand in operands]
            loaded = builder.clone(source.op, operands).result
            loaded.type, loaded.facts = ir.TensorType(sizes, source.element), {}
        assert loaded.op
        loaded.name = source.name
        loaded.op.hints |= {self.plan.cores.copies_hint: copies} if copies else {}
        return loaded


def _bytes(piece: _Piece) -> int:
    return piece.width * piece.depth * piece.operand.element.bytes
