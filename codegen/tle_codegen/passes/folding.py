"""Ops whose result is a constant, one of their operands, or one transpose in place of two."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.terms import OPERATIONS
from tle_codegen.analysis.values import SIGNED_OPERATIONS

#: The right operand that leaves the left one as it is. -1 stands for all bits set.
_IDENTITIES = {
    **dict.fromkeys(("arith.addi", "arith.subi", "arith.ori", "arith.xori", "tt.addptr"), 0),
    **dict.fromkeys(("arith.muli", "arith.divsi", "arith.divui"), 1),
    "arith.andi": -1,
}
_COMMUTATIVE = {"arith.addi", "arith.muli", "arith.andi", "arith.ori", "arith.xori"}
_TO_FLOAT = ("arith.sitofp", "arith.truncf", "arith.extf")


def _is_exact(number: float) -> bool:
    """Whether every float type of 16 bits or more holds the number."""
    return math.isinf(number) or (abs(number) < 256 and number == int(number))


def fold(builder: ir.Builder, op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value | None:
    """A simpler value for a pure op with these operands, if there is one."""
    if len(op.results) != 1 or not operands:
        return None
    type = op.result.type
    numbers = [ir.constant_of(operand) for operand in operands]
    if op.name == "arith.select":
        return None if numbers[0] is None else operands[1 if numbers[0] else 2]
    if op.name in ("tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans") and numbers[0] is not None:
        return builder.constant(numbers[0], type)
    if op.name == "tt.trans":
        return _fold_transpose(builder, operands[0], op.attrs["order"])
    if op.name in _TO_FLOAT and numbers[0] is not None and op.result.element.bits >= 16 and _is_exact(numbers[0]):
        return builder.constant(numbers[0], type)
    if op.name in _IDENTITIES:
        for kept, other in ((0, 1), (1, 0)) if op.name in _COMMUTATIVE else ((0, 1),):
            element = operands[other].element
            if isinstance(element, ir.ScalarType) and numbers[other] == element.wrap(_IDENTITIES[op.name]):
                return operands[kept]
    integers = [number for number in numbers if isinstance(number, int)]
    if len(integers) == len(operands) and (number := _evaluate(op, integers, operands[0].element.bits)) is not None:
        return builder.constant(number, type)
    return None


def _fold_transpose(builder: ir.Builder, tensor: ir.Value, order: Sequence[int]) -> ir.Value | None:
    """The compilers after ours do this too, so a pass that foresees their work must not count on what they drop."""
    if inner := tensor.defined_by("tt.trans"):
        tensor, order = inner.operands[0], [inner.attrs["order"][axis] for axis in order]
    if list(order) == sorted(order):
        return tensor
    return builder.trans(tensor, order) if inner else None


def _evaluate(op: ir.Operation, numbers: list[int], bits: int) -> int | None:
    signed = [-number for number in numbers] if bits == 1 else numbers
    unsigned = [number % (1 << bits) for number in numbers]
    if op.name == "arith.cmpi":
        predicate = op.attrs["predicate"]
        return int(getattr(operator, predicate[-2:])(*(unsigned if predicate[0] == "u" else signed)))
    if op.name in ("arith.extsi", "arith.trunci", "arith.extui"):
        return unsigned[0] if op.name == "arith.extui" else signed[0]
    name = SIGNED_OPERATIONS.get(op.name.removeprefix("arith."))
    if name is None or (exact := OPERATIONS[name](*signed)) is None:
        return None
    return exact if -(1 << bits - 1) <= exact < 1 << bits - 1 else None  # an overflow stays, for the checker to see
