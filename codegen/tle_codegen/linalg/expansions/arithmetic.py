"""Elementwise ops that are a few ops of ``arith``."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.expansions.table import Expander, expands


@expands("tt.mulhiui")
def _multiply_high(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    return high_product(builder, *operands)


def high_product(builder: Expander, *operands: ir.Value) -> ir.Value:
    """The upper half of the product of two unsigned integers."""
    element = operands[0].element
    assert isinstance(element, ir.ScalarType)
    if element.bits < 64:
        product = builder.binary("muli", *(builder.int_cast(operand, ir.I64, signed=False) for operand in operands))
        return builder.int_cast(builder.binary("shrui", product, element.bits), element)

    def halves(value: ir.Value) -> tuple[ir.Value, ir.Value]:
        return builder.binary("shrui", value, 32), builder.binary("andi", value, 0xFFFFFFFF)

    def multiply_add(left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return builder.binary("addi", builder.binary("muli", left, right), addend)

    (left_high, left_low), (right_high, right_low) = map(halves, operands)
    carry, _ = halves(builder.binary("muli", left_low, right_low))
    first_carry, middle = halves(multiply_add(left_high, right_low, carry))
    second_carry, _ = halves(multiply_add(left_low, right_high, middle))
    return multiply_add(left_high, right_high, builder.binary("addi", first_carry, second_carry))


@expands("tt.clampf")
def _clamp(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    value, low, high = operands
    larger, smaller = ("maximumf", "minimumf") if op.attrs["propagate_nan"] else ("maxnumf", "minnumf")
    return builder.binary(smaller, builder.binary(larger, value, low), high)


@expands("tt.fp_to_fp")
def _convert_float(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    value, element = operands[0], op.result.element
    if isinstance(element, ir.ScalarType) and element.bits == 8 and value.element != element:
        # Conversions to 8 bits saturate, as they do on GPUs.
        value, largest = builder.float_cast(value, ir.F64 if value.element == ir.F64 else ir.F32), element.largest
        value = builder.binary("minimumf", builder.binary("maximumf", value, -largest), largest)
    if op.attrs.get("rounding") == "rtz" and value.element.bits > element.bits:
        return builder.cast("arith.truncf", value, element, rounding="rtz")
    return builder.float_cast(value, element)
