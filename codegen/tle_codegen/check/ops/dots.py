"""Matrix products. They are computed in full precision, which every ``precision`` allows."""

from __future__ import annotations

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.flaws import Lanes, any_flawed, data_of, marked, undefined_marks_of, worst
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.numbers import Array, decode, encode, unsigned

_FORMATS = {"e4m3": ir.F8E4M3FN, "e5m2": ir.F8E5M2, "bf16": ir.BF16, "fp16": ir.F16}
_E2M1_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_E2M1 = np.concatenate([_E2M1_MAGNITUDES, -_E2M1_MAGNITUDES])


@meaning("tt.dot")
def dot(thread: Thread, op: ir.Operation, *operands: Lanes) -> Lanes:
    element = op.result.element
    if element.is_float:
        types = (*op.operands[:2], op.result)
        left, right, total = (decode(data_of(lanes), value.element) for lanes, value in zip(operands, types))
        result = encode(left @ right + total, element)
    else:
        left, right, total = (data_of(lanes).astype(np.int64) for lanes in operands)
        result = numbers.wrap(left @ right + total, element)
    return _with_flaws(result, *operands)


@meaning("tt.dot_scaled")
def dot_scaled(thread: Thread, op: ir.Operation, left: Lanes, right: Lanes, total: Lanes, *scales: Lanes) -> Lanes:
    remaining_scales = iter(zip(scales, op.operands[3:]))
    sides = []
    # With the right side transposed, both have K last, as their scales do.
    for side, lanes in (("left", left), ("right", _transposed(right))):
        values = _unpack(lanes, op.attrs[f"{side}_format"], axis=-1 if op.attrs.get(f"{side}_k_pack", True) else -2)
        if op.attrs[f"{side}_scaled"]:
            scale, operand = next(remaining_scales)
            values = _scaled(values, scale, operand.element)
        sides.append(values)
    left, right = sides[0], _transposed(sides[1])
    element = op.result.element
    return _with_flaws(
        encode(data_of(left) @ data_of(right) + decode(data_of(total), element), element), left, right, total
    )


def _with_flaws(product: Array, left: Lanes, right: Lanes, total: Lanes) -> Lanes:
    """An undefined lane spoils its row or column even if it meets only zeros, for it may be NaN."""
    if not any_flawed([left, right, total]):
        return product
    rows, columns = undefined_marks_of(left).max(-1, keepdims=True), undefined_marks_of(right).max(-2, keepdims=True)
    return marked(product, worst([rows, columns, undefined_marks_of(total)]))


def _transposed(matrix: Lanes) -> Lanes:
    return move(lambda array: array.swapaxes(-1, -2), matrix)


def _unpack(lanes: Lanes, format: str, axis: int) -> Lanes:
    bits, marks = unsigned(data_of(lanes)), undefined_marks_of(lanes)
    if format != "e2m1":
        return marked(decode(bits.view(numbers.dtype_of(_FORMATS[format])), _FORMATS[format]), marks)
    marks = marks.repeat(2, axis)
    return marked(_E2M1[np.stack([bits & 15, bits >> 4], axis).reshape(marks.shape)], marks)


def _scaled(values: Lanes, scale: Lanes, element: ir.ElementType) -> Lanes:
    """Each scale serves a group of lanes along K. One that is no float is a biased exponent."""
    bits = unsigned(data_of(scale))
    if element.is_float:
        factors = decode(data_of(scale), element)
    else:
        factors = np.where(bits == 255, np.nan, np.ldexp(1.0, bits.astype(np.int32) - 127))
    group = data_of(values).shape[-1] // bits.shape[-1]
    marks = worst([undefined_marks_of(values), undefined_marks_of(scale).repeat(group, -1)])
    return marked(data_of(values) * factors.repeat(group, -1), marks)
