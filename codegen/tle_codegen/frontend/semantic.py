"""Triton's typing rules, less those that our IR has no need of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import triton.language as tl
from triton.language.semantic import TritonSemantic

from tle_codegen.compat.language import Composite, unwrap
from tle_codegen.errors import warn
from tle_codegen.frontend.builder import TritonBuilder
from tle_codegen.frontend.emulated import narrow_to_e4b15, widen_e4b15

_NARROW_INTEGERS = (tl.int8, tl.uint8, tl.int16, tl.uint16)
_NARROW_FLOATS = (tl.float16, tl.bfloat16)


class Semantic(TritonSemantic):
    builder: TritonBuilder
    ignores_promise: Callable[[object], bool] = staticmethod(lambda value: False)
    #: The code generator, for a builtin that is called without it.
    generator: Any = None

    def to_tensor(self, value: Any, *args: Any, **kwargs: Any) -> tl.tensor:
        if isinstance(value, Composite):
            raise TypeError(value.not_a_tensor)
        return super().to_tensor(value, *args, **kwargs)

    def arange(self, start: int, end: int, *, ret_ty: tl.block_type | None = None) -> tl.tensor:
        if not (isinstance(start, int) and isinstance(end, int)):
            raise TypeError("arange's arguments must be of type tl.constexpr")
        if not 0 <= start < end < 2**31:
            raise ValueError(f"arange needs 0 <= start < end < 2**31, not start={start} and end={end}")
        type = tl.block_type(tl.int32, [end - start])
        return tl.tensor(self.builder.arange(start, end), type)

    def cast(self, input: tl.tensor, dst_ty: tl.dtype, fp_downcast_rounding: str | None = None) -> tl.tensor:
        source, destination = input.dtype, checked_dtype(dst_ty).scalar
        if source.is_fp8e4b15() == destination.is_fp8e4b15():
            return super().cast(input, dst_ty, fp_downcast_rounding)
        if source.is_fp8e4b15():
            half = tl.tensor(widen_e4b15(self.builder, input.handle), _with_element(input, tl.float16))
            return self.cast(half, dst_ty)
        half = self.cast(input, tl.float16, "rtz" if source.is_fp32() else None)
        return tl.tensor(narrow_to_e4b15(self.builder, half.handle), _with_element(input, destination))

    def logical_and(self, input: tl.tensor, other: tl.tensor) -> tl.tensor:
        return self.and_(self.cast(input, tl.int1), self.cast(other, tl.int1))

    def logical_or(self, input: tl.tensor, other: tl.tensor) -> tl.tensor:
        return self.or_(self.cast(input, tl.int1), self.cast(other, tl.int1))

    def not_(self, input: tl.tensor) -> tl.tensor:
        """Importing ``torch_npu`` only lifts a refusal. Those are never cached, so no compiled kernel goes stale."""
        if input.dtype.is_int() and not input.dtype.is_bool() and "torch_npu" in sys.modules:
            warn("`not` flips the bits of an integer, as in triton-ascend; write `~x` to say so", self.builder.location)
        elif not input.dtype.is_bool():
            # Ascend's Triton flips the bits and Python does not, so either choice would surprise someone.
            raise TypeError(f"`not` takes a boolean, not {input.dtype}; write `x == 0`, or `~x` to flip the bits")
        return self.invert(input)

    def dot(self, lhs: tl.tensor, rhs: tl.tensor, acc: Any, input_precision: str | None, *args: Any) -> tl.tensor:
        """Ascend's ``hf32`` permits what ``tf32`` does: float32 operands with a short mantissa."""
        result = super().dot(lhs, rhs, acc, "tf32" if input_precision == "hf32" else input_precision, *args)
        if acc is not None and acc.dtype != result.dtype:  # Triton checks it against `out_dtype` alone
            raise TypeError(f"a dot of {lhs.dtype} needs an accumulator of {result.dtype}, not {acc.dtype}")
        return result

    def dot_scaled(self, lhs: Any, lhs_scale: Any, lhs_format: str, rhs: Any, rhs_scale: Any, *args: Any) -> tl.tensor:
        if any(isinstance(scale, tl.tensor) and scale.dtype.is_int8() for scale in (lhs_scale, rhs_scale)):
            meanings = "these int8 scales are read as E8M0, as in Triton, and not as triton-ascend's signed exponents"
            warn(f"{meanings}; pass uint8, after adding 127 to a signed exponent", self.builder.location)
        return super().dot_scaled(lhs, lhs_scale, lhs_format, rhs, rhs_scale, *args)

    def atom_red_typechecking_impl(
        self, ptr: tl.tensor, val: tl.tensor, mask: tl.tensor | None, op: str
    ) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
        """Ascend's Triton has atomics on 8 and 16 bits. Triton's rules for 32 bits check all but the type."""
        element = _pointee(ptr)
        if not (element in _NARROW_INTEGERS or (element in _NARROW_FLOATS and op in ("max", "min", "xchg"))):
            return super().atom_red_typechecking_impl(ptr, val, mask, op)
        wide = tl.pointer_type(tl.int32 if element.is_int() else tl.float32, const=ptr.dtype.is_const())
        _, val, mask = super().atom_red_typechecking_impl(self.cast(ptr, wide), self.cast(val, element), mask, op)
        ptr = self.broadcast_impl_shape(ptr, val.type.shape) if val.type.is_block() else ptr
        return ptr, self.cast(val, element), mask

    def atomic_max(self, ptr: tl.tensor, *args: Any) -> tl.tensor:
        if _pointee(ptr) in _NARROW_FLOATS:
            return self._narrow_float_extremum(self.atomic_max, self.atomic_min, ptr, *args)
        return super().atomic_max(ptr, *args)

    def atomic_min(self, ptr: tl.tensor, *args: Any) -> tl.tensor:
        if _pointee(ptr) in _NARROW_FLOATS:
            return self._narrow_float_extremum(self.atomic_min, self.atomic_max, ptr, *args)
        return super().atomic_min(ptr, *args)

    def _narrow_float_extremum(
        self, same: Any, opposite: Any, ptr: tl.tensor, val: tl.tensor, mask: tl.tensor | None, *order: Any
    ) -> tl.tensor:
        """Floats with no sign are ordered as signed integers, and those with one in reverse as unsigned integers."""
        ptr, val, mask = self.atom_red_typechecking_impl(ptr, val, mask, "max")
        is_negative = self.less_than(self.bitcast(val, tl.int16), self.scalar_constant(0, tl.int16))

        def update(atomic: Any, bits: tl.dtype, where: tl.tensor) -> tl.tensor:
            old = atomic(self.cast(ptr, tl.pointer_type(bits)), self.bitcast(val, bits), self.and_(mask, where), *order)
            return self.bitcast(old, val.dtype)

        if_positive = update(same, tl.int16, self.not_(is_negative))
        return self.where(is_negative, update(opposite, tl.uint16, is_negative), if_positive)

    def atomic_cas(self, ptr: tl.tensor, cmp: tl.tensor, val: tl.tensor, sem: Any, scope: Any) -> tl.tensor:
        if (element := _pointee(ptr)) not in (tl.int8, tl.uint8):
            return super().atomic_cas(ptr, cmp, val, sem, scope)
        cmp, val = (self.atom_red_typechecking_impl(ptr, each, None, "cas")[1] for each in (cmp, val))
        order = self._str_to_sem(sem), self._str_to_scope(scope)
        old = self.builder.create_atomic_cas(ptr.handle, cmp.handle, val.handle, *order)
        return tl.tensor(old, _with_element(val, element))

    def histogram(self, input: tl.tensor, num_bins: int, mask: tl.tensor | None) -> tl.tensor:
        """Ascend's Triton counts integers of any width. No bin holds a value that 32 bits cannot."""
        if input.dtype.is_int() and input.dtype.int_bitwidth != 32:
            narrow = self.cast(input, tl.int32)
            is_exact = self.equal(self.cast(narrow, input.dtype), input)
            input = self.where(is_exact, narrow, self.scalar_constant(0, tl.int32))
            mask = is_exact if mask is None else self.and_(mask, is_exact)
        return super().histogram(input, num_bins, mask)

    def multiple_of(self, tensor: tl.tensor, values: Sequence[int]) -> tl.tensor:
        return self._promise(tensor, "tt.divisibility", values)

    def max_contiguous(self, tensor: tl.tensor, values: Sequence[int]) -> tl.tensor:
        return self._promise(tensor, "tt.contiguity", values)

    def max_constancy(self, tensor: tl.tensor, values: Sequence[int]) -> tl.tensor:
        return self._promise(tensor, "tt.constancy", values)

    def _promise(self, tensor: tl.tensor, fact: str, values: Sequence[int]) -> tl.tensor:
        if not isinstance(tensor, tl.tensor):
            return tensor  # an argument that was specialised into a constant
        if len(values) != max(1, len(tensor.shape)):
            raise ValueError(f"expected one value for each of the tensor's {len(tensor.shape)} dimensions")
        if not self.ignores_promise(tensor.handle):
            tensor.handle.facts[fact] = unwrap(values)
        return tensor


def checked_dtype(dtype: Any) -> tl.dtype:
    if not isinstance(unwrap(dtype), tl.dtype):
        raise TypeError(f"a cast needs a dtype such as tl.float32, not {dtype}")
    return unwrap(dtype)


def _pointee(pointers: tl.tensor) -> tl.dtype:
    return pointers.dtype.element_ty if pointers.dtype.is_ptr() else tl.void


def _with_element(tensor: tl.tensor, element: tl.dtype) -> tl.dtype:
    return tensor.type.with_element_ty(element) if tensor.type.is_block() else element
