"""The arithmetic that Ascend's Triton allows and stock Triton refuses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl

from tle_codegen.compat.language import builtin, unwrap
from tle_codegen.frontend.semantic import checked_dtype

_FLOAT_FUNCTIONS = "ceil cos div_rn erf exp exp2 floor log log2 rsqrt sin sqrt sqrt_rn"


def _is_narrow_float(value: Any) -> bool:
    return isinstance(value, tl.tensor) and value.dtype.is_floating() and value.dtype.primitive_bitwidth < 32


def _in_float32(function: Callable[..., tl.tensor]) -> Callable[..., tl.tensor]:
    """``function``, which also takes narrower floats and rounds its result to their type."""

    def widening(*args: Any, _semantic: Any = None, **kwargs: Any) -> tl.tensor:
        def widened(value: Any) -> Any:
            return _semantic.cast(value, tl.float32) if _is_narrow_float(value) else value

        if function in (tl.ceil, tl.floor) and args and isinstance(args[0], tl.tensor) and args[0].dtype.is_int():
            return args[0]
        keywords = {name: widened(value) for name, value in kwargs.items()}
        result = function(*map(widened, args), **keywords, _semantic=_semantic)
        dtypes = {value.dtype for value in (*args, *kwargs.values()) if isinstance(value, tl.tensor)}
        return _semantic.cast(result, dtypes.pop()) if len(dtypes) == 1 else result

    widening.__name__ = function.__name__
    return builtin(widening)


MATH = {function: _in_float32(function) for function in (getattr(tl, name) for name in _FLOAT_FUNCTIONS.split())}


@builtin
def _narrow_sigmoid(x: tl.tensor, _semantic: Any = None, _generator: Any = None) -> tl.tensor:
    """Triton's formula would round at each step. It ends in a division, so its result is float32 too."""
    return _generator.call_JitFunction(tl.sigmoid, [_semantic.cast(x, tl.float32)], {})


@builtin
def _float_cdiv(x: Any, div: Any, _semantic: Any = None) -> tl.tensor:
    quotient = tl.ceil(_semantic.truediv(unwrap(x), unwrap(div)), _semantic=_semantic)
    return _semantic.cast(quotient, _semantic.to_tensor(x).dtype)


def float_form(function: Any, values: Sequence[Any]) -> Callable[..., tl.tensor] | None:
    """What takes the place of one of Triton's ``@jit`` helpers, if it is given floats that it is not written for."""
    if function is tl.sigmoid and any(map(_is_narrow_float, values)):
        return _narrow_sigmoid
    if function is tl.cdiv and any(isinstance(value, tl.tensor) and value.dtype.is_floating() for value in values):
        return _float_cdiv
    return None


def limits(dtype: tl.dtype) -> tuple[Any, Any]:
    """The least and the greatest value of a type."""
    if dtype.is_floating():
        return float("-inf"), float("inf")
    return dtype.get_int_min_value(), dtype.get_int_max_value()


@builtin
def cast(
    input: Any,
    dtype: Any,
    fp_downcast_rounding: Any = None,
    bitcast: Any = False,
    overflow_mode: Any = None,
    _semantic: Any = None,
) -> tl.tensor:
    dtype, overflow_mode = checked_dtype(dtype), unwrap(overflow_mode)
    if overflow_mode not in (None, "trunc", "saturate"):
        raise ValueError(f"`overflow_mode` must be 'trunc' or 'saturate', not {overflow_mode!r}")
    if overflow_mode == "saturate" and not unwrap(bitcast) and dtype.is_int() and not dtype.is_bool():
        source = _semantic.to_tensor(input)
        if not source.dtype.is_bool():
            return _saturated(_semantic, source, dtype)
    return tl.cast(input, dtype, fp_downcast_rounding, bitcast, _semantic=_semantic)


def _saturated(semantic: Any, source: tl.tensor, dtype: tl.dtype) -> tl.tensor:
    if _is_narrow_float(source):
        source = semantic.cast(source, tl.float32)
    (low, high), (source_low, source_high) = limits(dtype), limits(source.dtype)
    low, high, constant = max(low, source_low), min(high, source_high), semantic.scalar_constant
    # Comparing, rather than clamping, is right even where the source type rounds a limit.
    above = semantic.greater_equal(source, constant(high, source.dtype))
    below = semantic.less_equal(source, constant(low, source.dtype))
    is_inside = semantic.and_(semantic.not_(semantic.or_(above, below)), semantic.equal(source, source))
    result = semantic.cast(semantic.where(is_inside, source, constant(0, source.dtype)), dtype)
    return semantic.where(below, constant(low, dtype), semantic.where(above, constant(high, dtype), result))


@triton.jit
def _larger_or_nan(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def max_with_nan_option(
    input: tl.tensor,
    axis: tl.constexpr = None,
    return_indices: tl.constexpr = False,
    return_indices_tie_break_left: tl.constexpr = True,
    keep_dims: tl.constexpr = False,
    propagate_nan: tl.constexpr = False,
) -> tl.tensor:
    if propagate_nan and not return_indices and input.dtype.is_floating():
        wide = input if input.dtype.is_fp64() else input.to(tl.float32)  # as tl.max does
        return tl.reduce(wide, axis, _larger_or_nan, keep_dims=keep_dims)
    else:
        return tl.max(input, axis, return_indices, return_indices_tie_break_left, keep_dims)
