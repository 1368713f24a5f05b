"""Tensors whose lanes the vendor compiler cannot move as they are. Runs on lowered IR.

A mask is packed, eight lanes to a byte, and only elementwise ops know that. Elsewhere it is held as ``i8``.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.linalg import LaneRewriter

_HANDING_ON = ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS


def fit_slices(function: ir.Function) -> ir.Function:
    return _Slices().run(_Masks().run(function))


def _is_mask(value: ir.Value) -> bool:
    return bool(value.shape) and value.element == ir.I1


def _unpacked(value: ir.Value) -> ir.Type:
    return ir.TensorType(value.shape, ir.I8) if _is_mask(value) else value.type


class _Masks(LaneRewriter):
    """Each mask gets its ``i8`` form where it is made, outside any loop over lanes. Unused ones are dead code."""

    def __init__(self) -> None:
        super().__init__()
        self.unpacked: dict[ir.Value, ir.Value] = {}

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        with self.inside(ir.Block(map(_unpacked, old.args))) as new:
            ir.inherit(old.args, new.args)
            self.bind(old.args, self._repacked(old.args, new.args))
            self.rewrite_ops(old.ops)
        return new

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in _HANDING_ON | ir.ops.SLICES:
            results = super().rewrite(op)
            self.unpacked |= {old: self.to_stored(new) for old, new in zip(op.results, results) if _is_mask(old)}
            return results
        new = self.clone(op, [self.unpacked.get(operand) or self[operand] for operand in op.operands])
        if op.name == "tle.extract_element" and _is_mask(op.operands[0]):
            new.result.type = ir.I8
            return [self.from_stored(new.result, ir.I1)]
        for result in new.results:
            result.type = _unpacked(result)
        return self._repacked(op.results, new.results)

    def _repacked(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> list[ir.Value]:
        self.unpacked |= {mask: value for mask, value in zip(old, new) if _is_mask(mask)}
        return [self.from_stored(value, ir.I1) if _is_mask(mask) else value for mask, value in zip(old, new)]


class _Slices(ir.Rewriter):
    """An insertion that skips columns is taken for half of an interleaving, and the other half is lost."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tle.extract_slice", "tle.insert_slice"):
            return super().rewrite(op)
        sizes = (op.operands[1] if op.name == "tle.insert_slice" else op.result).shape
        steps = tuple(step if size > 1 else 1 for step, size in zip(op.attrs["strides"], sizes))
        if op.name == "tle.insert_slice" and steps[-1] > 1:
            return self._by_columns(self.mapped(op.operands), steps)
        new = self.clone(op)
        new.attrs["strides"] = steps
        return new.results

    def _by_columns(self, operands: list[ir.Value], steps: tuple[int, ...]) -> list[ir.Value]:
        whole, part, *offsets = operands
        zero, rows = self.constant(0), part.shape[:-1]

        def insert(column: ir.Value, tensor: ir.Value) -> list[ir.Value]:
            lanes = self.extract_slice(part, [*(zero for _ in rows), column], (*rows, 1))
            place = self.binary("addi", offsets[-1], self.binary("muli", column, steps[-1]))
            inputs = [tensor, lanes, *offsets[:-1], place]
            return [self.value("tle.insert_slice", inputs, tensor.type, strides=(*steps[:-1], 1))]

        return self.for_(zero, self.constant(part.shape[-1]), self.constant(1), [whole], insert).results
