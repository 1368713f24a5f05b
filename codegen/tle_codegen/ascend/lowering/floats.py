"""Floating-point ops and conversions."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules

RULES = Rules()
#: Which unit runs an op. They come before all other rules.
UNITS = Rules()
#: What the scalar unit computes, in ``f32`` and with integers of 32 bits. All else goes to the vector unit.
_SCALAR_OPS = {f"arith.{name}" for name in ["addf", "subf", "mulf", "divf", "negf", "cmpf", "sitofp", "fptosi"]}
_OPPOSITES = {"ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt", "ueq": "one", "uno": "ord"}
_VENDOR_MATH = "expm1 log10 log1p powf tan tanh"


@RULES.of("maxnumf", "minnumf")
def _propagate_nan(builder: RuleRewriter, call: Call) -> ir.Value:
    return builder.binary(call.short_name.replace("num", "imum"), *call.operands)


@UNITS.of(*ir.ops.ELEMENTWISE, *(f"math.{name}" for name in _VENDOR_MATH.split()))
def _choose_unit(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """Moves an op to the unit that has it. Ops on splats become scalar here, as the vendor would lose their types."""
    shape = ir.shape_of(call.type)
    if call.name == "arith.cmpf" and not shape and call.source != ir.F32:
        # A branch on one element of a mask can crash the vendor compiler.
        wide = [builder.convert("extf", operand, ir.F32) for operand in call.operands]
        return builder.compare(call.attrs["predicate"], *wide)
    if not _suits_scalar_unit(call):
        return None if shape else builder.on_vector_unit(call)
    splats = [operand.defined_by("tt.splat") for operand in call.operands]
    if not all(splats):
        return None
    scalars = [splat.operands[0] for splat in filter(None, splats)]
    return builder.splat(builder.value(call.name, scalars, call.result, **call.attrs), shape)


def _suits_scalar_unit(call: Call) -> bool:
    elements = {ir.element_of(call.type), *(operand.element for operand in call.operands)}
    if call.name in ("arith.select", "tt.bitcast") or not any(element.is_float for element in elements):
        return True
    return call.name in _SCALAR_OPS and elements <= {ir.F32, ir.I1 if call.name == "arith.cmpf" else ir.I32}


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


@RULES.of("truncf")
def _round_toward_zero(builder: RuleRewriter, call: Call) -> ir.Value | None:
    if call.attrs.get("rounding") != "rtz":
        return None
    return builder.value("ascend.round", call.operands, call.type, mode="trunc")


@RULES.of("fptosi")
def _to_signed(builder: RuleRewriter, call: Call) -> ir.Value | None:
    (value,) = call.operands
    if call.source != ir.F32:
        return builder.convert("fptosi", builder.convert("extf", value, ir.F32), call.result)
    return builder.int_cast(builder.convert("fptosi", value, ir.I32), call.result) if call.result.bits < 32 else None


@RULES.of("fptoui")
def _to_unsigned(builder: RuleRewriter, call: Call) -> ir.Value:
    value = builder.convert("extf", call.operands[0], ir.F32)
    if call.result.bits < 32:
        return builder.convert("fptosi", value, call.result)
    half = 2.0 ** (call.result.bits - 1)
    wrapped = builder.select(builder.compare("oge", value, half), builder.binary("subf", value, 2 * half), value)
    return builder.convert("fptosi", wrapped, call.result)


@RULES.of("sitofp")
def _from_signed(builder: RuleRewriter, call: Call) -> ir.Value | None:
    return builder.choose(call.operands[0], -1, 0, call.type) if call.source == ir.I1 else None
