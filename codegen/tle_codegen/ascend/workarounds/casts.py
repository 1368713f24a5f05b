"""Keeps the casts that change a value. Runs on lowered IR.

The vendor compiler drops any chain of casts that returns to its first type, such as ``f32`` to ``i8`` and back, also
around a loop. Its own casts count: it computes on narrow integers in wider types. A copy breaks the chain.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.workarounds.uses import Readers

_FLOAT_PRECISION: dict[ir.ElementType, int] = {type: type.precision for type in (ir.BF16, ir.F16, ir.F32)}
_NARROWING = ("arith.trunci", "arith.truncf")
_WRAPPING = {f"arith.{name}" for name in ("addi", "subi", "muli", "shli", "divsi")} | {"math.absi", "tt.reduce"}


def keep_casts(function: ir.Function) -> ir.Function:
    return _Keeper(function).run(function)


def _may_lose(op: ir.Operation) -> bool:
    result = op.result.element
    if op.name in ("arith.sitofp", "arith.uitofp"):
        return op.operands[0].element.bits > _FLOAT_PRECISION[result]
    if op.name == "arith.truncf":  # Within a trip of a loop, the vendor compiler keeps this one.
        return op.parent is not None and op.result in op.parent.terminator.operands
    return op.name in ("arith.trunci", "arith.fptosi") or (op.name in _WRAPPING and result == ir.I8)


def _may_undo(reader: ir.Operation, element: ir.ElementType) -> bool:
    if reader.name in ir.ops.CASTS:
        return reader.name not in _NARROWING
    computes = reader.name in ir.ops.ELEMENTWISE or reader.name in ("tt.reduce", "tt.broadcast", "ascend.call")
    return computes and element in (ir.I8, ir.I16)


class _Keeper(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.readers = Readers(function, ["tt.trans", "tt.broadcast"])

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        results = super().rewrite(op)
        if len(results) != 1 or not op.result.shape or not _may_lose(op):
            return results
        is_at_risk = any(_may_undo(reader, op.result.element) for reader in self.readers.of(op.result))
        return [self.value("ascend.in_ub", results, op.result.type)] if is_at_risk else results
