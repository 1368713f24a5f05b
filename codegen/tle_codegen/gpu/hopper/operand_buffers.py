"""Gives buffers to the operands of a pipelined loop's dots that have none, so that a producer can bring them."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.pointers.strides import StrideAnalysis
from tle_codegen.gpu.declarations import TMA_ACCESSES
from tle_codegen.gpu.hopper.orientation import is_by_columns
from tle_codegen.schedule.producer import DOTS, dots_in, is_staged, multiplying_loops


def buffer_operands(function: ir.Function) -> ir.Function | None:
    """``None`` if the right operands have buffers already."""
    dots = [dot for loop in multiplying_loops(function) for dot in dots_in(loop)]
    operands = [[ir.ops.untransposed(side) for side in dot.operands[:2]] for dot in dots]
    if all(_is_read(right) for _, right in operands) or function.contains("tle.concurrent", *TMA_ACCESSES):
        return None
    wanted = [right for _, right in operands] + [left for left, _ in operands if _loaded_tiles(left)]
    chosen = {tile for tile in wanted if tile.op and len(tile.shape) == 2 and not (_is_read(tile) or _needs_dot(tile))}
    return _Bufferer(function, chosen).run(function) if chosen else None


def streams_every_tile(function: ir.Function) -> bool:
    """Whether the pipelined loops of derived roles copy each tile that they read, or convert it from whole vectors."""
    loads = (op for loop in function.walk() if is_staged(loop) for op in loop.walk() if op.name == "tt.load")
    return all(op.attrs.get("vector", 1) > 1 or op.attrs.get("repeats") for op in loads if _is_tile(op.result))


def _is_read(tensor: ir.Value) -> bool:
    sliced = tensor.defined_by("tle.extract_slice")
    return (sliced.operands[0] if sliced else tensor).defined_by("tle.to_tensor") is not None


def _is_tile(tensor: ir.Value) -> bool:
    return sum(size > 1 for size in tensor.shape) > 1


def _needs_dot(tensor: ir.Value) -> bool:
    return any(value.defined_by(*DOTS) for value in backward_slice([tensor], lambda value: True))


def _loaded_tiles(tensor: ir.Value) -> list[ir.Value]:
    inputs = backward_slice([tensor], lambda value: value.op and value.op.name not in ("tt.load", *DOTS))
    return [value for value in inputs if value.defined_by("tt.load") and _is_tile(value)]


class _Bufferer(ir.Rewriter):
    def __init__(self, function: ir.Function, tiles: set[ir.Value]) -> None:
        super().__init__()
        self.tiles, self.strides = tiles, StrideAnalysis(function)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.load" and op.result in self.tiles and is_by_columns(op.named.pointers, self.strides):
            turned = [self.trans(operand, (1, 0)) for operand in self.mapped(op.operands)]
            tile = self.value(op.name, turned, ir.shaped(turned[0].shape, op.result.element), **op.attrs)
            tile.name = op.result.name
            return [self.trans(self._through_buffer(tile), (1, 0))]
        results = zip(op.results, super().rewrite(op))
        return [self._through_buffer(new) if old in self.tiles else new for old, new in results]

    def _through_buffer(self, tile: ir.Value) -> ir.Value:
        assert isinstance(tile.element, ir.ScalarType)
        buffer = self.value("tle.alloc", [], ir.BufferType(tile.shape, tile.element, ir.Space.L1))
        buffer.name = tile.name or "a dot's operand"
        self.op("tle.write", [tile, buffer])
        return self.to_tensor(buffer)
