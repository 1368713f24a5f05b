"""Drops the arithmetic that changes nothing, such as ``x * 1.0``, before the vendor compiler does.

The other passes foresee which core makes an access and what is a view, from which tensors are computed. They would be
wrong about an op that is dropped after them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tle_codegen import ir
from tle_codegen.passes.folding import fold

#: The right operand that leaves the left one as it is. The vendor compiler also gives -0 for ``-0 + 0``.
_NEUTRAL = {
    **dict.fromkeys(("arith.addf", "arith.subf", "arith.shli", "arith.shrsi", "arith.shrui"), 0),
    **dict.fromkeys(("arith.mulf", "arith.divf"), 1),
}
_IDEMPOTENT = {f"arith.{name}" for name in ("andi", "ori", "maxsi", "minsi", "maxui", "minui")} | {
    f"arith.{name}f" for name in ("maxnum", "minnum", "maximum", "minimum")
}
#: Each op, and those that it undoes if it returns to their operand's type.
_INVERSES = {
    "arith.negf": ("arith.negf",),
    "arith.truncf": ("arith.extf",),
    "arith.trunci": ("arith.extsi", "arith.extui"),
    "tt.bitcast": ("tt.bitcast",),
    "tt.reshape": ("tt.reshape", "tt.expand_dims"),
}
#: Each op, and the one that it undoes if their right operands are the same.
_UNDOING = {"arith.subi": "arith.addi", "arith.addi": "arith.subi", "arith.xori": "arith.xori"}
_ARITHMETIC: dict[str, np.ufunc] = {
    f"arith.{name}f": function
    for name, function in {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}.items()
}
_DTYPES: dict[ir.ElementType, type[np.floating]] = {ir.F16: np.float16, ir.F32: np.float32}


def fold_identities(builder: ir.Builder, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value | None:
    """What every target folds, and those ops."""
    if len(op.results) == 1 and op.result.shape and (same := _unchanged(op, operands)):
        return same
    if op.name in _ARITHMETIC and (number := _evaluate(op, operands)) is not None:
        return builder.constant(number, op.result.type)
    return fold(builder, op, operands)


def _evaluate(op: ir.Operation, operands: Sequence[ir.Value]) -> float | None:
    """The result of arithmetic on constants, which may be the neutral operand of another op."""
    (left, right), dtype = map(ir.constant_of, operands), _DTYPES.get(op.result.element)
    if left is None or right is None or dtype is None:
        return None
    with np.errstate(all="ignore"):
        number = float(_ARITHMETIC[op.name](dtype(left), dtype(right)))
    return number if math.isfinite(number) else None


def _unchanged(op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value | None:
    if op.name in _NEUTRAL and ir.constant_of(operands[1]) == _NEUTRAL[op.name]:
        return operands[0]
    if op.name in ("arith.addf", "arith.mulf") and ir.constant_of(operands[0]) == _NEUTRAL[op.name]:
        return operands[1]
    if (op.name in _IDEMPOTENT or op.name == "arith.select") and operands[-2] is operands[-1]:
        return operands[-1]
    if op.name in _UNDOING and (undone := operands[0].defined_by(_UNDOING[op.name])):
        return undone.operands[0] if undone.operands[1] is operands[1] else None
    if op.name in _INVERSES and (undone := operands[0].defined_by(*_INVERSES[op.name])):
        return undone.operands[0] if undone.operands[0].type == op.result.type else None
    return None
