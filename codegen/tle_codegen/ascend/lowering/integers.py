"""Integer tensors. The vector unit has no boolean arithmetic, and neither divides nor shifts narrow integers."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules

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
    return None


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
