"""How each element type is held in NumPy, and how numbers are rounded to it.

Integers are held signed, ``i1`` as ``bool`` and pointers as ``int64``. The floats that NumPy lacks are held as their
bits, so that moving one never changes it.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tle_codegen import ir

#: A NumPy array, or a NumPy scalar for an IR scalar.
Array: TypeAlias = Any
#: A pointer's bits from here up tell which argument it was derived from.
TAG_SHIFT = 48

_DTYPES: dict[str, np.dtype] = {
    name: np.dtype(code)
    for name, code in dict(
        i1="?", i8="i1", i16="i2", i32="i4", i64="i8", f16="f2", f32="f4", f64="f8", bf16="u2"
    ).items()
}
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class _Float8(NamedTuple):
    mantissa_bits: int
    bias: int
    largest_code: int
    nan_code: int


_FLOAT8 = {
    ir.F8E4M3FN.name: _Float8(3, 7, 0x7E, 0x7F),
    ir.F8E4M3FNUZ.name: _Float8(3, 8, 0x7F, 0x80),
    ir.F8E5M2.name: _Float8(2, 15, 0x7B, 0x7F),
    ir.F8E5M2FNUZ.name: _Float8(2, 16, 0x7F, 0x80),
}
_DTYPES.update(dict.fromkeys(_FLOAT8, np.dtype("u1")))


def dtype_of(element: ir.ElementType) -> np.dtype:
    return _DTYPES[element.name if isinstance(element, ir.ScalarType) else "i64"]


def signed(array: Array) -> Array:
    """Integers read as signed. A true ``i1`` is -1."""
    return -array.astype(np.int8) if array.dtype.kind == "b" else array


def unsigned(array: Array) -> Array:
    """The bits of any array, as unsigned integers."""
    return array.view(_UNSIGNED[array.itemsize])


def wrap(integers: Array, element: ir.ElementType) -> Array:
    """The low bits of the integers."""
    dtype = dtype_of(element)
    if integers.dtype == dtype:
        return integers
    return (integers & integers.dtype.type(1) if dtype.kind == "b" else integers).astype(dtype)


def decode(array: Array, element: ir.ElementType) -> Array:
    """The numbers that floats stand for, exactly, in float32 or float64."""
    if array.dtype.kind == "f":
        return array.astype(np.float32) if array.itemsize == 2 else array
    if array.itemsize == 2:
        return (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return _float8_values(str(element))[array]


def encode(numbers: Array, element: ir.ElementType, toward_zero: bool = False) -> Array:
    """Rounds floats once, to the nearest with ties to even unless told otherwise."""
    dtype = dtype_of(element)
    if dtype.kind == "f":
        return _truncate(numbers, dtype) if toward_zero else numbers.astype(dtype, copy=False)
    if dtype.itemsize == 2:
        return _encode_bfloat16(numbers, toward_zero)
    return _encode_float8(numbers, str(element), toward_zero)


def encode_integers(integers: Array, element: ir.ElementType) -> Array:
    """Rounds integers to a float type, once."""
    if integers.itemsize == 8 and element.bits < 64:
        # Low bits that float64 would round away are folded into one, which still breaks ties the right way.
        low = integers.dtype.type(0x7FF)
        folded = (integers | ((integers & low) + low)) & ~low
        integers = np.where(np.abs(integers.astype(np.float64)) >= 2.0**53, folded, integers)
    return encode(integers.astype(np.float64), element)


def scalar(number: int | float, element: ir.ElementType) -> Array:
    """A Python number as a scalar of that type."""
    if element.is_float:
        return encode(np.float64(number), element)[()]
    return wrap(np.uint64(int(number) % 2**64), element)


def garbage(shape: tuple[int, ...], element: ir.ElementType) -> Array:
    """What memory that nobody wrote holds here: values that spoil whatever is computed from them."""
    return np.full(shape, scalar(np.nan if element.is_float else 0x5B5B5B5B5B5B5B5B, element))


def _truncate(numbers: Array, dtype: np.dtype) -> Array:
    nearest = numbers.astype(dtype)
    return np.where(np.abs(nearest) > np.abs(numbers), np.nextafter(nearest, dtype.type(0)), nearest)


def _encode_bfloat16(numbers: Array, toward_zero: bool) -> Array:
    if numbers.itemsize == 8:
        # An inexact float32 is made odd, so that rounding twice gives what rounding once would.
        truncated = _truncate(numbers, np.dtype(np.float32))
        bits = unsigned(truncated) | (truncated != numbers)
    else:
        bits = unsigned(numbers)
    if not toward_zero:
        bits = bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1))
    return np.where(np.isnan(numbers), np.uint16(0x7FFF), (bits >> np.uint32(16)).astype(np.uint16))


@cache
def _float8_values(name: str) -> Array:
    format = _FLOAT8[name]
    exponent, fraction = np.divmod(np.arange(128), 1 << format.mantissa_bits)
    significand = fraction / (1 << format.mantissa_bits) + (exponent > 0)
    magnitudes = np.ldexp(significand, np.maximum(exponent, 1) - format.bias)
    magnitudes[format.largest_code + 1 :] = np.nan
    if name == ir.F8E5M2.name:
        magnitudes[format.largest_code + 1] = np.inf
    values = np.concatenate([magnitudes, -magnitudes]).astype(np.float32)
    values[format.nan_code] = np.nan
    return values


def _encode_float8(numbers: Array, name: str, toward_zero: bool) -> Array:
    """What is too large, infinity included, becomes the largest finite value, as on GPUs."""
    format = _FLOAT8[name]
    finite = _float8_values(name)[: format.largest_code + 1].astype(np.float64)
    magnitude = np.abs(numbers)
    code = np.searchsorted(finite, magnitude, side="right") - 1
    if not toward_zero:
        halfway = np.append((finite[:-1] + finite[1:]) / 2, np.nan)[code]
        code = code + ((magnitude > halfway) | ((magnitude == halfway) & (code % 2 == 1)))
    has_negative_zero = format.nan_code != 0x80
    negative = np.signbit(numbers) & ((code != 0) | has_negative_zero)
    return np.where(np.isnan(numbers), format.nan_code, code + 0x80 * negative).astype(np.uint8)


def untagged(pointers: Array) -> Array:
    return pointers & np.int64((1 << TAG_SHIFT) - 1)
