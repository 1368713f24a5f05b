"""The functions of libdevice, which ``tt.extern_elementwise`` calls by symbol."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import torch

from tle_codegen import ir
from tle_codegen.check import exact, numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import elementwise
from tle_codegen.check.numbers import Array, unsigned
from tle_codegen.check.ops.arithmetic import Function, multiply_high, through_torch

_INT32 = np.iinfo(np.int32)
_BESSEL_SAMPLES = 2048


@elementwise("tt.extern_elementwise")
def call(thread: Thread, op: ir.Operation, *operands: Array) -> Array:
    function, element = function_named(op.attrs["symbol"]), op.result.element
    assert function
    result = np.asarray(
        function(*(numbers.decode(x, v.element) if v.element.is_float else x for x, v in zip(operands, op.operands)))
    )
    return numbers.encode(result, element) if element.is_float else numbers.wrap(result, element)


@cache
def function_named(symbol: str) -> Function | None:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if name in _BITS:
        return _BITS[name]
    if real := _REAL.get(name) or _REAL.get(name[:-1] if name.endswith(("f", "d")) else ""):
        return lambda *operands: real(*(operand.astype(np.float64) for operand in operands))
    operation, _, mode = name.rpartition("_")
    if mode not in _TO_WHOLE:
        return None
    source, is_conversion, destination = operation.partition("2")
    if is_conversion and destination in _C_TYPES:
        return partial(_convert, source.startswith("u"), np.dtype(_C_TYPES[destination]), mode)
    return _rounding(operation[1:] if operation[1:] in _ROUNDED else operation.removesuffix("f"), mode)


def _rounding(operation: str, mode: str) -> Function | None:
    if operation not in _ROUNDED:
        return None
    return lambda *operands: exact.rounded(_ROUNDED[operation], mode, operands[0].dtype, *operands)


def _convert(from_unsigned: bool, dtype: np.dtype, mode: str, value: Array) -> Array:
    if dtype.kind == "f":
        return exact.rounded(operator.pos, mode, dtype, unsigned(value) if from_unsigned else value)
    return _saturate(_TO_WHOLE[mode](value), dtype)


def _saturate(whole: Array, dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    whole = np.nan_to_num(whole.astype(np.float64)).clip(limits.min)
    return np.where(whole >= float(limits.max), np.array(limits.max, dtype), whole.astype(dtype))


def _each(function: Callable[..., Any], dtype: Any = np.float64) -> Function:
    """Applies a function of Python numbers to each element."""
    return lambda *operands: np.array(np.frompyfunc(function, len(operands), 1)(*map(np.asarray, operands)), dtype)


def _of_bits(function: Callable[[str], int]) -> Function:
    """Applies a function of an integer's binary digits, the highest first."""
    return lambda x: _each(lambda bits: function(f"{bits:0{8 * x.itemsize}b}"), np.uint64)(unsigned(x))


def _wide(function: Function, read: Function = np.asarray) -> Function:
    return lambda *operands: function(*(read(operand).astype(np.int64) for operand in operands))


def _byte_permute(low: Array, high: Array, selector: Array) -> Array:
    both = low | high << 32
    return sum((both >> 8 * (selector >> 4 * byte & 7) & 0xFF) << 8 * byte for byte in range(4))


def _round_half_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _exponent(x: Array) -> Array:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _scale(x: Array, exponent: Array) -> Array:
    return np.ldexp(x, exponent.astype(np.int32))


def _norm(*components: Array) -> Array:
    return reduce(np.hypot, components)


def _sin_pi(x: Array) -> Array:
    nearest = np.rint(x)
    return np.sin(np.pi * (x - nearest)) * (1 - 2 * (nearest % 2))


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.nan if x < 0 else math.copysign(math.inf, x)


def _remainder(x: float, y: float) -> float:
    return math.nan if math.isinf(x) or y == 0 else math.remainder(x, y)


def _bessel_j(order: float, x: float) -> float:
    """Bessel's integral, on which the midpoint rule converges exponentially."""
    if order < 0 or not math.isfinite(x):
        return 0.0 if order >= 0 and math.isinf(x) else math.nan
    angles = (np.arange(_BESSEL_SAMPLES) + 0.5) * (np.pi / _BESSEL_SAMPLES)
    if abs(x) + order < _BESSEL_SAMPLES:
        return float(np.cos(order * angles - x * np.sin(angles)).mean())
    return float(_recur(torch.special.bessel_j0, torch.special.bessel_j1, order, x))


def _recur(zeroth: Any, first: Any, order: float, x: float) -> float:
    """A Bessel function of any order, from those of orders 0 and 1."""
    current, following = (through_torch(function)(x) for function in (zeroth, first))
    for step in range(1, int(order) + 1):
        current, following = following, 2 * step / np.float64(x) * following - current
    return float(current) if order >= 0 else math.nan


def _aliases(names: list[str], function: Function) -> dict[str, Function]:
    return dict.fromkeys(names, function)


_ndtri = through_torch(torch.special.ndtri)
_C_TYPES = {"int": "i4", "uint": "u4", "ll": "i8", "ull": "u8", "float": "f4", "double": "f8"}
_TO_WHOLE = {"rn": np.rint, "rz": np.trunc, "ru": np.ceil, "rd": np.floor}
_ROUNDED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "rcp": lambda x: 1 / x,
    "sqrt": exact.square_root,
    "rsqrt": lambda x: 1 / exact.square_root(x),
    "fma": lambda a, b, c: a * b + c,
}
_AS_IN_NUMPY = "cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmax fmin fmod hypot isfinite isinf isnan log"
_AS_IN_NUMPY += " log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc"
_AS_IN_TORCH = "acos acosh asin asinh atan atan2 atanh erf erfc erfinv lgamma"

#: Computed in float64. The symbol may have an `f` or a `d` after the name.
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{name: through_torch(getattr(torch, name)) for name in _AS_IN_TORCH.split()},
    "cospi": lambda x: _sin_pi(0.5 - np.fmod(np.abs(x), 2)),
    "cyl_bessel_i0": through_torch(torch.special.i0),
    "cyl_bessel_i1": through_torch(torch.special.i1),
    "erfcinv": lambda x: -_ndtri(x / 2) / math.sqrt(2),
    "erfcx": through_torch(torch.special.erfcx),
    "exp10": lambda x: np.power(10.0, x),
    "fdim": lambda x, y: np.where(x <= y, 0.0, x - y),
    "fdivide": np.divide,
    "finite": np.isfinite,
    "ilogb": lambda x: np.where(np.isnan(x), _INT32.min, _saturate(_exponent(x), np.int32)),
    "j0": _each(partial(_bessel_j, 0)),
    "j1": _each(partial(_bessel_j, 1)),
    "jn": _each(_bessel_j),
    "ldexp": _scale,
    "llrint": lambda x: _saturate(np.rint(x), np.int64),
    "llround": lambda x: _saturate(_round_half_away(x), np.int64),
    "logb": _exponent,
    "nearbyint": np.rint,
    "norm3d": _norm,
    "norm4d": _norm,
    "normcdf": lambda x: through_torch(torch.erfc)(-x / math.sqrt(2)) / 2,
    "normcdfinv": _ndtri,
    "pow": np.power,
    "powi": np.power,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rcp64h": np.reciprocal,
    "remainder": _each(_remainder),
    "rhypot": lambda *components: 1 / _norm(*components),
    "rnorm3d": lambda *components: 1 / _norm(*components),
    "rnorm4d": lambda *components: 1 / _norm(*components),
    "round": _round_half_away,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": _scale,
    "sinpi": _sin_pi,
    "tgamma": _each(_gamma),
    "y0": through_torch(torch.special.bessel_y0),
    "y1": through_torch(torch.special.bessel_y1),
    "yn": _each(partial(_recur, torch.special.bessel_y0, torch.special.bessel_y1)),
}

#: These get their operands as they are.
_BITS: dict[str, Function] = {
    **_aliases(["abs", "llabs"], np.abs),
    **_aliases(["brev", "brevll"], _of_bits(lambda digits: int(digits[::-1], 2))),
    **_aliases(["clz", "clzll"], _of_bits(lambda digits: len(digits) - len(digits.lstrip("0")))),
    **_aliases(["ffs", "ffsll"], _of_bits(lambda digits: digits[::-1].find("1") + 1)),
    **_aliases(["popc", "popcll"], _of_bits(lambda digits: digits.count("1"))),
    **_aliases(["mulhi", "mul64hi"], multiply_high),
    **_aliases(["umulhi", "umul64hi"], lambda x, y: multiply_high(unsigned(x), unsigned(y))),
    **_aliases(["float_as_int", "float_as_uint", "double_as_longlong"], unsigned),
    **_aliases(["int_as_float", "uint_as_float", "longlong_as_double"], lambda x: x.view(f"f{x.itemsize}")),
    **_aliases(["nextafter", "nextafterf"], np.nextafter),
    **_aliases(["fma", "fmaf"], lambda *operands: exact.rounded(_ROUNDED["fma"], "rn", operands[0].dtype, *operands)),
    "byte_perm": _wide(_byte_permute, unsigned),
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "double2loint": unsigned,
    "hiloint2double": _wide(lambda high, low: (high << 32 | low).view(np.float64), unsigned),
    "hadd": _wide(lambda x, y: (x + y) >> 1),
    "uhadd": _wide(lambda x, y: (x + y) >> 1, unsigned),
    "rhadd": _wide(lambda x, y: (x + y + 1) >> 1),
    "urhadd": _wide(lambda x, y: (x + y + 1) >> 1, unsigned),
    "mul24": _wide(lambda x, y: (x << 40 >> 40) * (y << 40 >> 40)),
    "umul24": _wide(lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF)),
    "sad": _wide(lambda x, y, z: np.abs(x - y) + z),
    "usad": _wide(lambda x, y, z: np.abs(x - y) + z, unsigned),
}
