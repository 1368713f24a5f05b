"""Holds masks as ``i8`` outside elementwise ops, which alone know that a mask is packed. Runs on lowered IR."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.linalg import ElementRewriter

_HANDING_ON = ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS


def unpack_masks(function: ir.Function) -> ir.Function:
    return _Masks().run(function)


def _is_mask(value: ir.Value) -> bool:
    return bool(value.shape) and value.element == ir.I1


def _regroups_rows(op: ir.Operation) -> bool:
    """Each row of a packed mask starts a new byte, so rows of another length are no view of it."""
    return op.name == "tt.reshape" and op.operands[0].shape[-1] != op.result.shape[-1]


def _unpacked(value: ir.Value) -> ir.Type:
    return ir.TensorType(value.shape, ir.I8) if _is_mask(value) else value.type


class _Masks(ElementRewriter):
    """Each mask gets its ``i8`` form where it is made, outside any loop over elements. Unused ones are dead code."""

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
        if op.name not in _HANDING_ON | ir.ops.SLICES and not _regroups_rows(op):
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
