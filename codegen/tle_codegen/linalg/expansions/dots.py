"""Matrix products that are no plain ``linalg.matmul``."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.expansions.table import Expander, expands

_FORMATS = {type.format: type for type in ir.types.FLOATS}
#: The bits of 0.5 in ``f32``.
_HALF = 126 << 23


@expands("tt.dot")
def _dot(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value | None:
    """Sums of half precision are formed in ``f32`` and rounded once."""
    left, right, accumulator = operands
    if accumulator.element not in (ir.F16, ir.BF16):
        return None
    wide = builder.float_cast(accumulator, ir.F32)
    return builder.float_cast(builder.value("tt.dot", [left, right, wide], wide.type, **op.attrs), accumulator.element)


@expands("tt.dot_scaled")
def _dot_scaled(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    left, right, accumulator, *scales = operands
    rank = len(left.shape)
    swapped = [*range(rank - 2), rank - 1, rank - 2]
    sides = []
    # With the left side transposed, K is the axis of rows in both, and so it is whole rows that get repeated.
    for side, matrix in (("left", builder.trans(left, swapped)), ("right", right)):
        if (format := op.attrs[f"{side}_format"]) == "e2m1":
            matrix = _unpacked(builder, matrix, axis=rank - 2 if op.attrs[f"{side}_k_pack"] else rank - 1)
        else:
            matrix = matrix if matrix.element.is_float else builder.cast("tt.bitcast", matrix, _FORMATS[format])
            matrix = builder.float_cast(matrix, ir.F32)
        if op.attrs[f"{side}_scaled"]:
            scale = builder.trans(_factors(builder, scales.pop(0)), swapped)
            matrix = builder.binary("mulf", matrix, _repeated(builder, scale, rank - 2, matrix.shape[-2]))
        sides.append(matrix)
    factors = [builder.trans(sides[0], swapped), sides[1]]
    return builder.value("tt.dot", [*factors, accumulator], accumulator.type, precision="ieee", max_imprecise=0)


def _repeated(builder: Expander, tensor: ir.Value, axis: int, size: int) -> ir.Value:
    """Repeats each element until the axis has that size."""
    before, groups, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    wide = builder.broadcast(builder.expand_dims(tensor, axis + 1), (*before, groups, size // groups, *after))
    return builder.reshape(wide, (*before, size, *after))


def _unpacked(builder: Expander, packed: ir.Value, axis: int) -> ir.Value:
    """Two floats from each byte, the low half first. Each is a sign, two bits of exponent and one of mantissa."""
    size = 2 * packed.shape[axis]
    bytes = _repeated(builder, builder.int_cast(packed, ir.I32, signed=False), axis, size)
    shifts = builder.binary("muli", builder.binary("andi", builder.arange(0, size), 1), 4)
    codes = builder.binary("shrui", bytes, builder.along(shifts, axis, bytes.shape))
    magnitude = builder.binary("andi", codes, 7)
    normal = builder.binary("addi", builder.binary("shli", magnitude, 22), _HALF)
    bits = builder.select(builder.compare("slt", magnitude, 2), builder.binary("muli", magnitude, _HALF), normal)
    sign = builder.binary("shli", builder.binary("andi", codes, 8), 28)
    return builder.cast("tt.bitcast", builder.binary("ori", bits, sign), ir.F32)


def _factors(builder: Expander, scale: ir.Value) -> ir.Value:
    """A scale that is no float is a biased exponent, where 255 stands for NaN."""
    if scale.element.is_float:
        return builder.float_cast(scale, ir.F32)
    exponent = builder.int_cast(scale, ir.I32, signed=False)
    bits = builder.binary("shli", exponent, 23)
    # The top bit of the mantissa makes 2**-127 of a zero, and NaN of an infinity.
    extreme = builder.binary("ori", builder.compare("eq", exponent, 0), builder.compare("eq", exponent, 255))
    return builder.cast("tt.bitcast", builder.select(extreme, builder.binary("ori", bits, 1 << 22), bits), ir.F32)
