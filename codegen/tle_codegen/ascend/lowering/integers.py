"""Integer tensors. The vector unit has no boolean arithmetic, and neither divides nor shifts narrow integers."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules
from tle_codegen.machine import Feature

RULES = Rules()
_ON_BOOLEANS = {
    "addi": "xori", "subi": "xori", "muli": "andi",
    "maxui": "ori", "minsi": "ori", "minui": "andi", "maxsi": "andi",
}  # fmt: skip
DIVISIONS = ("divsi", "divui", "remsi", "remui")
_SHIFTS = ("shli", "shrsi", "shrui")


def flip_sign(builder: ir.Builder, value: ir.Value) -> ir.Value:
    """Turns the unsigned order of integers into their signed order, and back."""
    return builder.binary("xori", value, 1 << (value.element.bits - 1))


@RULES.of(*_ON_BOOLEANS)
def _boolean_arithmetic(builder: RuleRewriter, call: Call) -> ir.Value | None:
    return builder.binary(_ON_BOOLEANS[call.short_name], *call.operands) if call.source == ir.I1 else None


@RULES.of("cmpi")
def _compare(builder: RuleRewriter, call: Call) -> ir.Value | None:
    predicate = call.attrs["predicate"]
    if call.source == ir.I1 and predicate in ("eq", "ne"):
        differ = builder.binary("xori", *call.operands)
        return differ if predicate == "ne" else builder.negate(differ)
    if not call.operands[0].shape or predicate in ("eq", "ne"):
        return None
    unsigned = predicate.startswith("u")
    if call.source == ir.I1:
        return builder.compare(predicate, *(builder.int_cast(side, ir.I32, not unsigned) for side in call.operands))
    if unsigned or call.source not in (ir.I16, ir.I32) or builder.chip.has(Feature.VECTOR_REGISTERS):
        return None
    # The vector unit tests integers only for equality, but it does find their extremes.
    left, right = (builder.int_cast(side, ir.I32) for side in call.operands)
    extreme = builder.binary("maxsi" if predicate in ("slt", "sge") else "minsi", left, right)
    return builder.compare("ne" if predicate in ("slt", "sgt") else "eq", extreme, left)


@RULES.of(*DIVISIONS, *_SHIFTS)
def _widen_narrow(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if not call.operands[0].shape or call.source.bits >= 32 or (call.source.bits > 1 and call.name.endswith("si")):
        return None
    signed = not call.name.endswith("ui")
    wide = [builder.int_cast(operand, ir.I32, signed) for operand in call.operands]
    return builder.int_cast(builder.binary(call.short_name, *wide), call.result)


@RULES.of("extsi")
def _sign_extend(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if not value.shape or call.source != ir.I1:
        return None
    return builder.binary("muli", builder.int_cast(value, call.result, signed=False), -1)


@RULES.of("trunci")
def _truncate(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if not value.shape or call.result != ir.I1:
        return None
    return builder.compare("ne", builder.binary("andi", value, 1), 0)


def _wraps_slowly(builder: RuleRewriter, call: Call) -> bool:
    is_tile = call.result == ir.I8 and math.prod(ir.shape_of(call.type)) > 1
    return is_tile and Fault.TRANSPOSED_BYTES in builder.faults and not builder.chip.has(Feature.VECTOR_REGISTERS)


@RULES.of("trunci")
def _truncate_to_bytes(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """Wraps in 32 bits, and then takes the one cast to bytes that the vector unit has, which is from ``f16``."""
    if not _wraps_slowly(builder, call):
        return None
    wide = builder.int_cast(call.operands[0], ir.I32)
    wrapped = builder.binary("shrsi", builder.binary("shli", wide, 24), 24)
    halves = builder.convert("truncf", builder.convert("sitofp", wrapped, ir.F32), ir.F16)
    return builder.value("ascend.round", [halves], call.type, mode="rint")


@RULES.of("addi", "subi", "muli", "maxsi", "minsi", "divsi", "remsi", "shrsi", "math.absi")
def _widen_bytes(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vendor compiler widens these too, and would then wrap the result in its own way."""
    if not _wraps_slowly(builder, call):
        return None
    wide = [builder.int_cast(operand, ir.I32) for operand in call.operands]
    return builder.int_cast(builder.value(call.name, wide, wide[0].type), ir.I8)
