"""Constants, arithmetic, comparisons and selection."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np
import torch

from tle_codegen import ir
from tle_codegen.check import exact, numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import MEANINGS, elementwise, meaning, move
from tle_codegen.check.numbers import Array, decode, encode, signed, unsigned, wrap
from tle_codegen.check.poison import SOUND, Elements, any_flawed, data_of, marked, marks_of, undefined_marks_of

Function = Callable[..., Array]


@meaning("arith.constant")
def constant(thread: Thread, op: ir.Operation) -> Array:
    return numbers.scalar(op.attrs["value"], op.result.element)


@meaning("ub.poison")
def poison(thread: Thread, op: ir.Operation) -> Elements:
    if not isinstance(op.result.type, ir.ScalarType | ir.PointerType | ir.TensorType):
        return None
    mark = thread.launch.flaws.undefined(op, "the variable has no value on the path that was taken")
    return marked(numbers.garbage(op.result.shape, op.result.element), mark)


def through_torch(function: Callable[..., torch.Tensor]) -> Function:
    """For the special functions that NumPy lacks."""
    return lambda *arrays: function(*(torch.from_numpy(np.array(array, np.float64)) for array in arrays)).numpy()


def divide_toward_zero(left: Array, right: Array) -> Array:
    return (left - np.fmod(left, right)) // right


def multiply_high(left: Array, right: Array) -> Array:
    """The upper half of the full product."""
    bits = 8 * left.itemsize
    wide = object if bits == 64 else np.dtype(f"{left.dtype.kind}8")
    product = np.asarray(left).astype(wide) * np.asarray(right).astype(wide)
    return np.array(product >> np.array(bits, wide), left.dtype)


def _fused_multiply_add(left: Array, right: Array, addend: Array) -> Array:
    if left.itemsize == 8:
        return exact.rounded(lambda a, b, c: a * b + c, "rn", left.dtype, left, right, addend)
    # The product is exact in float64. An inexact sum is made odd, so that the rounding to come is the only one.
    product = left.astype(np.float64) * right.astype(np.float64)
    total = product + addend
    part = total - product
    error = (product - (total - part)) + (addend - part)
    is_even = unsigned(total) % np.uint64(2) == 0
    return np.where(is_even & (np.abs(error) > 0), np.nextafter(total, np.copysign(np.inf, error)), total)


def _with_signed_zeros(function: np.ufunc, of_signs: np.ufunc) -> Function:
    """A maximum or minimum in which -0 is less than +0."""

    def run(left: Array, right: Array) -> Array:
        tie = of_signs(unsigned(left), unsigned(right)).view(left.dtype)
        return np.where(left == right, tie, function(left, right))

    return run


SIGNED: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": divide_toward_zero,
    "arith.remsi": np.fmod,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "math.absi": np.abs,
}
UNSIGNED: dict[str, Function] = {
    "arith.divui": np.floor_divide,
    "arith.remui": np.remainder,
    "arith.shrui": np.right_shift,
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "tt.mulhiui": multiply_high,
}
BITWISE: dict[str, Function] = {
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
}
#: Narrow floats are computed in float32 and rounded, which for the basic operations is as good as rounding once.
FLOAT: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maxnumf": _with_signed_zeros(np.fmax, np.bitwise_and),
    "arith.minnumf": _with_signed_zeros(np.fmin, np.bitwise_or),
    "arith.maximumf": _with_signed_zeros(np.maximum, np.bitwise_and),
    "arith.minimumf": _with_signed_zeros(np.minimum, np.bitwise_or),
    "math.ceil": np.ceil,
    "math.floor": np.floor,
    "math.cos": np.cos,
    "math.sin": np.sin,
    "math.erf": through_torch(torch.erf),
    "math.exp": np.exp,
    "math.exp2": np.exp2,
    "math.log": np.log,
    "math.log2": np.log2,
    "math.sqrt": np.sqrt,
    "math.rsqrt": lambda x: np.reciprocal(np.sqrt(x.astype(np.float64))),
    "math.fma": _fused_multiply_add,
    "tt.precise_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
}
_MAY_WRAP = {"arith.addi", "arith.subi", "arith.muli", "arith.shli"}
_DIVISIONS = {"arith.divsi", "arith.remsi", "arith.divui", "arith.remui"}
_SHIFTS = {"arith.shli", "arith.shrsi", "arith.shrui"}


def compute(thread: Thread, op: ir.Operation, name: str, element: ir.ElementType, *operands: Array) -> Elements:
    """The op of that name from the tables above, on sound operands. Flaws are blamed on ``op``."""
    if name in FLOAT:
        return encode(FLOAT[name](*[decode(operand, element) for operand in operands]), element)
    if name in BITWISE:
        return BITWISE[name](*operands)
    function, read = (SIGNED[name], signed) if name in SIGNED else (UNSIGNED[name], unsigned)
    result = wrap(function(*map(read, operands)), element)
    flaws = thread.launch.flaws
    if name in _MAY_WRAP and 1 < element.bits < 64 and op in thread.plan.offset_arithmetic:
        wrapped = function(*operands, dtype=np.int64) != result
        if np.count_nonzero(wrapped):
            result = marked(result, wrapped * flaws.wrapped(op))
    if name in _DIVISIONS:
        left, right = operands
        result = marked(result, (right == 0) * flaws.undefined(op, "this divides by zero"))
        if name == "arith.divsi":
            overflows = (right == -1) & (left == -(1 << (element.bits - 1)))
            result = marked(result, overflows * flaws.undefined(op, f"the quotient does not fit {element}"))
    elif name in _SHIFTS:
        cause = f"this shifts by less than 0 or more than {element.bits - 1} bits"
        result = marked(result, (unsigned(operands[1]) >= element.bits) * flaws.undefined(op, cause))
    return result


def _from_tables(thread: Thread, op: ir.Operation, *operands: Array) -> Elements:
    return compute(thread, op, op.name, op.result.element, *operands)


for _name in (*SIGNED, *UNSIGNED, *BITWISE, *FLOAT):
    elementwise(_name)(_from_tables)


def _absorbs(name: str, absorbing: int) -> None:
    """One operand with this value settles the result, whatever the other holds. No float does: 0 * NaN is NaN."""
    plain = MEANINGS[name]

    @meaning(name)
    def run(thread: Thread, op: ir.Operation, *operands: Elements) -> Elements:
        result = plain(thread, op, *operands)
        if not any_flawed(operands):
            return result
        value = numbers.scalar(absorbing, op.result.element)
        left, right = ((data_of(operand) == value) & (marks_of(operand) == SOUND) for operand in operands)
        return marked(data_of(result), marks_of(result) * ~(left | right))


_absorbs("arith.andi", 0)
_absorbs("arith.muli", 0)
_absorbs("arith.ori", -1)


@elementwise("math.absf")
def absolute(thread: Thread, op: ir.Operation, value: Array) -> Array:
    bits = unsigned(value)
    magnitude = (bits & bits.dtype.type(np.iinfo(bits.dtype).max >> 1)).view(value.dtype)
    # Where the sign bit alone spells NaN, clearing it would make a zero.
    return (
        np.where(bits == 0x80, value, magnitude) if op.result.element in (ir.F8E4M3FNUZ, ir.F8E5M2FNUZ) else magnitude
    )


@elementwise("tt.clampf")
def clamp(thread: Thread, op: ir.Operation, *operands: Array) -> Array:
    value, low, high = (decode(operand, op.result.element) for operand in operands)
    larger, smaller = (np.maximum, np.minimum) if op.attrs.get("propagate_nan") else (np.fmax, np.fmin)
    return encode(smaller(larger(value, low), high), op.result.element)


_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@elementwise("arith.cmpi")
def compare_integers(thread: Thread, op: ir.Operation, left: Array, right: Array) -> Array:
    predicate = op.attrs["predicate"]
    read = unsigned if predicate[0] == "u" else signed
    return _RELATIONS[predicate[-2:]](read(left), read(right))


@elementwise("arith.cmpf")
def compare_floats(thread: Thread, op: ir.Operation, *operands: Array) -> Array:
    predicate = op.attrs["predicate"]
    left, right = (decode(operand, op.operands[0].element) for operand in operands)
    unordered = np.isnan(left) | np.isnan(right)
    if predicate in ("ord", "uno"):
        return unordered if predicate == "uno" else ~unordered
    holds = _RELATIONS[predicate[1:]](left, right)
    return holds | unordered if predicate[0] == "u" else holds & ~unordered


@meaning("arith.select")
def select(thread: Thread, op: ir.Operation, condition: Elements, if_true: Elements, if_false: Elements) -> Elements:
    if not isinstance(op.result.type, ir.ScalarType | ir.PointerType | ir.TensorType):
        return if_true if thread.defined(condition, op, "the condition") else if_false
    chosen = move(lambda *sides: np.where(data_of(condition), *sides), if_true, if_false)
    return marked(chosen, undefined_marks_of(condition)) if any_flawed([condition]) else chosen
