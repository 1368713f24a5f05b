"""The math functions of Ascend's libdevice. They take float16 and bfloat16 too, and compute those in float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import triton.language as tl

from tle.dsa._arguments import builtin
from tle.dsa.ascend._vectors import flip as flip

_FROM_LIBDEVICE = """acos acosh asin asinh atan atan2 atanh copysign cosh cyl_bessel_i0 div_rz erfinv expm1 fast_dividef
    fast_expf float_as_int fmod hypot ilogb isinf isnan ldexp lgamma log10 log1p nearbyint nextafter pow rint round
    signbit sinh tan tanh trunc"""
_FROM_MATH = "abs ceil cos div_rn erf exp exp2 fdiv floor fma log log2 rsqrt sin sqrt sqrt_rn"
_PREDICATES = ("isinf", "isnan", "signbit")
#: The functions that depend on the bits of their own type, so float32 cannot stand in.
_NOT_WIDENED = ("nextafter", "float_as_int")


def _target_function(name: str) -> Callable[..., tl.tensor]:
    def call(*operands: tl.tensor, _semantic: Any) -> tl.tensor:
        library = _semantic.builder.module_map["triton.language.extra.libdevice"]
        return getattr(library, name)(*operands, _semantic=_semantic)

    return call


def _widening(name: str, function: Callable[..., tl.tensor]) -> Callable[..., tl.tensor]:
    def operation(*arguments: Any, _semantic: Any = None) -> tl.tensor:
        operands = [_semantic.to_tensor(argument) for argument in arguments]
        floats = [each.dtype for each in arguments if isinstance(each, tl.tensor) and each.dtype.is_floating()]
        dtype = reduce(
            lambda a, b: a if a == b else tl.float64 if tl.float64 in (a, b) else tl.float32, floats or [tl.float32]
        )
        wide = dtype if dtype.is_fp64() or name in _NOT_WIDENED else tl.float32
        keeps_integer = {"ldexp": 1}.get(name) if floats or name != "abs" else 0
        operands = [
            each if index == keeps_integer else _semantic.cast(each, wide) for index, each in enumerate(operands)
        ]
        result = function(*operands, _semantic=_semantic)
        if name in _PREDICATES:
            return _semantic.cast(result, tl.int1)
        return _semantic.cast(result, dtype) if result.dtype.is_floating() else result

    operation.__name__ = operation.__qualname__ = name
    return builtin(operation)


def _relu(x: tl.tensor, _semantic: Any) -> tl.tensor:
    return tl.where(_semantic.less_than(x, _semantic.to_tensor(0)), 0.0, x, _semantic=_semantic)


def _is_finite(x: tl.tensor, _semantic: Any) -> tl.tensor:
    return _semantic.less_than(tl.abs(x, _semantic=_semantic), _semantic.to_tensor(float("inf")))


def _next_after(x: tl.tensor, toward: tl.tensor, _semantic: Any) -> tl.tensor:
    """libdevice has none for 16 bits. The neighbours of a float differ from it by one in their bits."""
    if x.dtype.primitive_bitwidth != 16:
        return _target_function("nextafter")(x, toward, _semantic=_semantic)
    semantic, zero = _semantic, _semantic.scalar_constant(0, x.dtype)
    up, down = (semantic.scalar_constant(step, tl.int16) for step in (1, -1))
    rises = semantic.less_than(x, toward)
    step = semantic.where(semantic.equal(rises, semantic.greater_than(x, zero)), up, down)
    smallest = semantic.where(rises, up, semantic.scalar_constant(1 - 2**15, tl.int16))
    bits = semantic.where(semantic.equal(x, zero), smallest, semantic.add(semantic.bitcast(x, tl.int16), step, False))
    moves = semantic.or_(rises, semantic.greater_than(x, toward))
    return semantic.where(moves, semantic.bitcast(bits, x.dtype), semantic.where(semantic.equal(x, x), toward, x))


_FUNCTIONS: dict[str, Callable[..., tl.tensor]] = {
    **{name: _target_function(name) for name in _FROM_LIBDEVICE.split()},
    **{name: getattr(tl.math, name) for name in _FROM_MATH.split()},
    "gamma": _target_function("tgamma"),
    "reciprocal": lambda x, _semantic: _semantic.truediv(_semantic.to_tensor(1.0), x),
    "relu": _relu,
    "nextafter": _next_after,
    "finitef": _is_finite,
    "isfinited": _is_finite,
}
globals().update({name: _widening(name, function) for name, function in _FUNCTIONS.items()})
__all__ = sorted(_FUNCTIONS)
# triton-ascend's module also has this and `flip`.
umulhi = tl.umulhi
