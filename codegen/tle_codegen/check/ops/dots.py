"""Matrix products. They are computed in full precision, which every ``precision`` allows."""

from __future__ import annotations

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.numbers import Array, decode, encode, unsigned
from tle_codegen.check.poison import Elements, any_flawed, data_of, marked, undefined_marks_of, worst

_FORMATS = {"e4m3": ir.F8E4M3FN, "e5m2": ir.F8E5M2, "bf16": ir.BF16, "fp16": ir.F16}
_E2M1_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_E2M1 = np.concatenate([_E2M1_MAGNITUDES, -_E2M1_MAGNITUDES])


@meaning("tt.dot")
def dot(thread: Thread, op: ir.Operation, *operands: Elements) -> Elements:
    element = op.result.element
    if element.is_float:
        types = (*op.operands[:2], op.result)
        left, right, total = (decode(data_of(matrix), value.element) for matrix, value in zip(operands, types))
        result = encode(left @ right + total, element)
    else:
        left, right, total = (data_of(matrix).astype(np.int64) for matrix in operands)
        result = numbers.wrap(left @ right + total, element)
    return _with_flaws(result, *operands)


@meaning("tt.dot_scaled")
def dot_scaled(
    thread: Thread, op: ir.Operation, left: Elements, right: Elements, total: Elements, *scales: Elements
) -> Elements:
    remaining_scales = iter(zip(scales, op.operands[3:]))
    sides = []
    # With the right side transposed, both have K last, as their scales do.
    for side, matrix in (("left", left), ("right", _transposed(right))):
        values = _unpack(matrix, op.attrs[f"{side}_format"], axis=-1 if op.attrs.get(f"{side}_k_pack", True) else -2)
        if op.attrs[f"{side}_scaled"]:
            scale, operand = next(remaining_scales)
            values = _scaled(values, scale, operand.element)
        sides.append(values)
    left, right = sides[0], _transposed(sides[1])
    element = op.result.element
    return _with_flaws(
        encode(data_of(left) @ data_of(right) + decode(data_of(total), element), element), left, right, total
    )


def _with_flaws(product: Array, left: Elements, right: Elements, total: Elements) -> Elements:
    """An undefined element spoils its row or column even if it meets only zeros, for it may be NaN."""
    if not any_flawed([left, right, total]):
        return product
    rows, columns = undefined_marks_of(left).max(-1, keepdims=True), undefined_marks_of(right).max(-2, keepdims=True)
    return marked(product, worst([rows, columns, undefined_marks_of(total)]))


def _transposed(matrix: Elements) -> Elements:
    return move(lambda array: array.swapaxes(-1, -2), matrix)


def _unpack(matrix: Elements, format: str, axis: int) -> Elements:
    bits, marks = unsigned(data_of(matrix)), undefined_marks_of(matrix)
    if format != "e2m1":
        return marked(decode(bits.view(numbers.dtype_of(_FORMATS[format])), _FORMATS[format]), marks)
    marks = marks.repeat(2, axis)
    return marked(_E2M1[np.stack([bits & 15, bits >> 4], axis).reshape(marks.shape)], marks)


def _scaled(values: Elements, scale: Elements, element: ir.ElementType) -> Elements:
    """Each scale serves a group of elements along K. One that is no float is a biased exponent."""
    bits = unsigned(data_of(scale))
    if element.is_float:
        factors = decode(data_of(scale), element)
    else:
        factors = np.where(bits == 255, np.nan, np.ldexp(1.0, bits.astype(np.int32) - 127))
    group = data_of(values).shape[-1] // bits.shape[-1]
    marks = worst([undefined_marks_of(values), undefined_marks_of(scale).repeat(group, -1)])
    return marked(data_of(values) * factors.repeat(group, -1), marks)
