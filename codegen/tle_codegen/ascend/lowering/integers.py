"""Integer tensors. The vector unit has no unsigned or boolean arithmetic, and divides through ``f32``."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules
from tle_codegen.ascend.workarounds.uses import is_uniform, sole_source
from tle_codegen.machine import Feature

RULES = Rules()
_ON_BOOLEANS = {
    "addi": "xori", "subi": "xori", "muli": "andi",
    "maxui": "ori", "minsi": "ori", "minui": "andi", "maxsi": "andi",
}  # fmt: skip
_DIVISIONS = ("divsi", "divui", "remsi", "remui")
_SHIFTS = ("shli", "shrsi", "shrui")


def flip_sign(builder: ir.Builder, value: ir.Value) -> ir.Value:
    """Turns the unsigned order of integers into their signed order, and back."""
    return builder.binary("xori", value, 1 << (value.element.bits - 1))


def loses_sign(value: ir.Value) -> bool:
    """The vendor compiler can widen unsigned bytes, but takes them for signed if it does so before a broadcast."""
    return value.element == ir.I8 and bool(is_uniform(value) or sole_source(value).defined_by("tt.broadcast"))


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
    if unsigned:
        return builder.compare(f"s{predicate[1:]}", *(flip_sign(builder, side) for side in call.operands))
    return None


@RULES.of("select")
def _select_wide(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """For 64 bits the vendor compiler wants a byte of the comparison for each lane, but the vector unit writes bits."""
    mask, *sides = call.operands
    if (
        not mask.shape
        or call.result != ir.I64
        or mask.defined_by("ascend.in_ub")
        or builder.chip.has(Feature.VECTOR_REGISTERS)
    ):
        return None
    if (test := mask.defined_by("arith.cmpi")) and test.operands[0].element == ir.I64:
        return None
    return builder.select(builder.value("ascend.in_ub", [mask], mask.type), *sides)


@RULES.of("maxui", "minui")
def _unsigned_extreme(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if not call.operands[0].shape:
        return None
    signed = call.short_name.replace("ui", "si")
    return flip_sign(builder, builder.binary(signed, *(flip_sign(builder, side) for side in call.operands)))


@RULES.of(*_DIVISIONS, *_SHIFTS)
def _widen_narrow(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if not call.operands[0].shape or call.source.bits >= 32 or (call.source.bits > 1 and call.name.endswith("si")):
        return None
    signed = not call.name.endswith("ui")
    wide = [builder.int_cast(operand, ir.I32, signed) for operand in call.operands]
    return builder.int_cast(builder.binary(call.short_name, *wide), call.result)


@RULES.of("shrui")
def _logical_shift(builder: RuleRewriter, call: Call) -> ir.Value | None:
    value, amount = call.operands
    if not value.shape:
        return None
    sign = builder.constant(1 << (call.source.bits - 1), value.type)
    copies_of_sign = builder.binary("shli", builder.binary("shrsi", sign, amount), 1)
    return builder.binary("andi", builder.binary("shrsi", value, amount), builder.binary("xori", copies_of_sign, -1))


@RULES.of(*_DIVISIONS)
def _divide(builder: RuleRewriter, call: Call) -> ir.Value | None:
    value, divisor = call.operands
    if not value.shape or call.source.bits < 32:
        return None
    signed, constant = call.name.endswith("si"), int(ir.constant_of(divisor) or 0)
    if constant > 0 and constant & (constant - 1) == 0:
        return _divide_by_power_of_two(builder, call, constant)
    if call.source == ir.I64:
        return None if signed else builder.on_scalar_unit(call)
    if call.short_name == "remsi":
        return None
    wide = [builder.int_cast(operand, ir.I64, signed) for operand in call.operands]
    return builder.int_cast(builder.binary(call.short_name.replace("ui", "si"), *wide), call.result)


def _divide_by_power_of_two(builder: RuleRewriter, call: Call, divisor: int) -> ir.Value:
    value, shift = call.operands[0], divisor.bit_length() - 1
    if call.short_name == "divui":
        return builder.binary("shrui", value, shift)
    if call.short_name == "remui":
        return builder.binary("andi", value, divisor - 1)
    toward_zero = builder.binary("andi", builder.binary("shrsi", value, call.source.bits - 1), divisor - 1)
    rounded = builder.binary("addi", value, toward_zero)
    if call.short_name == "divsi":
        return builder.binary("shrsi", rounded, shift)
    return builder.binary("subi", value, builder.binary("andi", rounded, -divisor))


@RULES.of("extui")
def _zero_extend(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if not value.shape or (call.source.bits <= 8 and not loses_sign(value)):
        return None
    return builder.binary("andi", builder.int_cast(value, call.result), (1 << call.source.bits) - 1)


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
