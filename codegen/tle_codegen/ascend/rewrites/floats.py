"""Floating-point ops and conversions."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.ascend.rewrites.rules import Call, RuleRewriter, Rules

RULES = Rules()
#: What the scalar unit computes, in ``f32`` and with integers of 32 bits. All else goes to the vector unit.
_SCALAR_OPS = {f"arith.{name}" for name in ["addf", "subf", "mulf", "divf", "negf", "cmpf", "sitofp", "fptosi"]}
_OPPOSITES = {"ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "ueq": "one", "uno": "ord"}
_HALVES = (ir.F16, ir.BF16)


@RULES.of("maxnumf", "minnumf")
def _propagate_nan(builder: RuleRewriter, call: Call) -> ir.Value:
    return builder.binary(call.short_name.replace("num", "imum"), *call.operands)


@RULES.of(*ir.ops.ELEMENTWISE - {"arith.select", "tt.bitcast"})
def _scalar(builder: RuleRewriter, call: Call) -> ir.Value | None:
    elements = {ir.element_of(call.type), *(operand.element for operand in call.operands)}
    if ir.shape_of(call.type) or not any(element.is_float for element in elements):
        return None
    if call.name in _SCALAR_OPS and elements - {ir.I32} <= {ir.F32, ir.I1 if call.name == "arith.cmpf" else ir.F32}:
        return None
    return builder.on_vector_unit(call)


@RULES.of("cmpf")
def _compare(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vector unit has the comparisons of C."""
    (left, right), predicate = call.operands, call.attrs["predicate"]
    if predicate in _OPPOSITES:
        return builder.negate(builder.compare(_OPPOSITES[predicate], left, right))
    if predicate == "one":
        return builder.binary("ori", builder.compare("olt", left, right), builder.compare("ogt", left, right))
    if predicate == "ord":
        return builder.binary("andi", builder.compare("oeq", left, left), builder.compare("oeq", right, right))
    return None


@RULES.of("remf")
def _remainder(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if call.source not in _HALVES:
        return None
    wide = [builder.cast("extf", operand, ir.F32) for operand in call.operands]
    return builder.cast("truncf", builder.binary("remf", *wide), call.result)


@RULES.of("truncf")
def _round_toward_zero(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if call.attrs.get("rounding") != "rtz":
        return None
    return builder.value("ascend.round", call.operands, call.type, mode="trunc")


@RULES.of("fptosi")
def _to_signed(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if call.source != ir.F32:
        return builder.cast("fptosi", builder.cast("extf", value, ir.F32), call.result)
    return builder.int_cast(builder.cast("fptosi", value, ir.I32), call.result) if call.result.bits < 32 else None


@RULES.of("fptoui")
def _to_unsigned(builder: RuleRewriter, call: Call) -> ir.Value:
    value = builder.cast("extf", call.operands[0], ir.F32)
    if call.result.bits < 32:
        return builder.cast("fptosi", value, call.result)
    half = 2.0 ** (call.result.bits - 1)
    wrapped = builder.select(builder.compare("oge", value, half), builder.binary("subf", value, 2 * half), value)
    return builder.cast("fptosi", wrapped, call.result)


@RULES.of("sitofp")
def _from_signed(builder: RuleRewriter, call: Call) -> ir.Value | None:
    return builder.choose(call.operands[0], -1, 0, call.type) if call.source == ir.I1 else None


@RULES.of("uitofp")
def _from_unsigned(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if call.source.bits <= 8:
        return None
    if call.source != ir.I64:
        wide = builder.int_cast(value, ir.I32 if call.source == ir.I16 else ir.I64, signed=False)
        return builder.cast("sitofp", wide, call.result)
    # Halving keeps the lowest bit, on which the rounding may depend.
    halved = builder.binary("ori", builder.binary("shrui", value, 1), builder.binary("andi", value, 1))
    large = builder.binary("mulf", builder.cast("sitofp", halved, ir.F32), 2)
    result = builder.select(builder.compare("slt", value, 0), large, builder.cast("sitofp", value, ir.F32))
    return builder.cast("truncf", result, call.result)
