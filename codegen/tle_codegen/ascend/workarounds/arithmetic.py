"""Elementwise ops that the vendor compiler accepts and gets wrong, in terms of ones that it gets right."""

from __future__ import annotations

import math

from tle_codegen import ir, linalg
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.integers import DIVISIONS, flip_sign
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules
from tle_codegen.ascend.workarounds.uses import is_uniform, sole_source
from tle_codegen.linalg.expansions.formulas import Term
from tle_codegen.machine import Feature

RULES = Rules()


def _loses_sign(builder: RuleRewriter, value: ir.Value) -> bool:
    """The vendor compiler can widen unsigned bytes, but takes them for signed if it does so before a broadcast."""
    is_at_risk = value.element == ir.I8 and Fault.UNSIGNED_BROADCAST in builder.faults
    return is_at_risk and bool(is_uniform(value) or sole_source(value).defined_by("tt.broadcast"))


@RULES.of("cmpi", fault=Fault.UNSIGNED_ARITHMETIC)
def _compare_unsigned(builder: RuleRewriter, call: Call) -> ir.Value | None:
    predicate = call.attrs["predicate"]
    if not call.operands[0].shape or not predicate.startswith("u"):
        return None
    return builder.compare(f"s{predicate[1:]}", *(flip_sign(builder, side) for side in call.operands))


@RULES.of("maxui", "minui", fault=Fault.UNSIGNED_ARITHMETIC)
def _unsigned_extreme(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if not call.operands[0].shape:
        return None
    signed = call.short_name.replace("ui", "si")
    return flip_sign(builder, builder.binary(signed, *(flip_sign(builder, side) for side in call.operands)))


@RULES.of("shrui", fault=Fault.UNSIGNED_ARITHMETIC)
def _logical_shift(builder: RuleRewriter, call: Call) -> ir.Value | None:
    value, amount = call.operands
    if not value.shape:
        return None
    sign = builder.constant(1 << (call.source.bits - 1), value.type)
    copies_of_sign = builder.binary("shli", builder.binary("shrsi", sign, amount), 1)
    return builder.binary("andi", builder.binary("shrsi", value, amount), builder.binary("xori", copies_of_sign, -1))


@RULES.of(*DIVISIONS, fault=Fault.INTEGER_DIVISION)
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


@RULES.of("extui", fault=Fault.UNSIGNED_ARITHMETIC)
def _zero_extend(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if not value.shape or (call.source.bits <= 8 and not _loses_sign(builder, value)):
        return None
    return builder.binary("andi", builder.int_cast(value, call.result), (1 << call.source.bits) - 1)


@RULES.of("select", fault=Fault.WIDE_SELECT)
def _select_wide(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """For 64 bits the vendor compiler wants a mask with a byte for each element, but the vector unit writes bits."""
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


@RULES.of("truncf", "sitofp", fault=Fault.SPLAT_ROUNDING)
def _round_uniform(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vendor compiler would cast the scalar, and skip the rounding if it is widened again."""
    (value,) = call.operands
    if call.result == ir.F32 or call.source == ir.I1 or not is_uniform(value) or ir.constant_of(value) is not None:
        return None
    return builder.value(call.name, [builder.value("ascend.in_ub", [value], value.type)], call.type, **call.attrs)


@RULES.of("sitofp", "uitofp", fault=Fault.BFLOAT_FROM_NARROW)
def _narrow_to_brain_float(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """No instruction casts 8 or 16 bits to ``bf16``, which the vendor compiler forgets for splats and broadcasts."""
    if call.result != ir.BF16 or call.source not in (ir.I8, ir.I16):
        return None
    return builder.convert("truncf", builder.convert(call.name, call.operands[0], ir.F32), call.result)


@RULES.of("uitofp", fault=Fault.UNSIGNED_ARITHMETIC)
def _from_unsigned(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if call.source.bits <= 8 and not _loses_sign(builder, value):
        return None
    if call.source != ir.I64:
        wide = builder.int_cast(value, ir.I32 if call.source.bits < 32 else ir.I64, signed=False)
        return builder.convert("sitofp", wide, call.result)
    # Halving keeps the lowest bit, on which the rounding may depend.
    halved = builder.binary("ori", builder.binary("shrui", value, 1), builder.binary("andi", value, 1))
    large = builder.binary("mulf", builder.convert("sitofp", halved, ir.F32), 2)
    result = builder.select(builder.compare("slt", value, 0), large, builder.convert("sitofp", value, ir.F32))
    return builder.convert("truncf", result, call.result)


@RULES.of("subf", "subi", fault=Fault.BROADCAST_SUBTRACTION)
def _subtract_from_broadcast(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vendor compiler turns the subtraction of a splat into an addition, and forgets the broadcast."""
    left, right = call.operands
    if not (splat := right.defined_by("tt.splat")) or not sole_source(left).defined_by("tt.broadcast"):
        return None
    kind = call.name[-1]
    negated = builder.binary(f"mul{kind}", splat.operands[0], -1)
    return builder.binary(f"add{kind}", left, builder.splat(negated, left.shape))


@RULES.of("math.powf", fault=Fault.POW_LIMITS)
def _power(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vendor's ``pow`` gives NaN for a base of 1 or a negative one, if the exponent is not finite."""
    constant = ir.constant_of(call.operands[1])
    if constant is not None and math.isfinite(constant):
        return None
    base, exponent = (Term(builder, operand) for operand in call.operands)
    base = base.where(abs(exponent).equals(math.inf), abs(base))
    power = linalg.Expander.value(builder, call.name, [base.value, exponent.value], call.type)
    return Term(builder, power).where(base.equals(1.0), 1.0).value
