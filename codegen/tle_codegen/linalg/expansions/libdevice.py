"""The functions of libdevice, by symbol, from ``math``, the C library and formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.linalg.expansions import rounding, special
from tle_codegen.linalg.expansions.arithmetic import high_product
from tle_codegen.linalg.expansions.formulas import Term
from tle_codegen.linalg.expansions.table import Expander, expands

Function = Callable[..., Term]


@expands("tt.extern_elementwise")
def _call(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    symbol, element = op.attrs["symbol"], op.result.element
    function = function_named(symbol)
    if function is None or not isinstance(element, ir.ScalarType):
        raise CompileError(f"the external function {symbol} is not supported on {builder.profile.name}", op.location)
    return function(*(Term(builder, operand) for operand in operands)).to(element).value


def function_named(symbol: str) -> Function | None:
    """The result may need a cast to the type of the call."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if function := _INTEGER.get(name) or _REAL.get(name) or _REAL.get(name[:-1] if name.endswith(("f", "d")) else ""):
        return function
    operation, _, mode = name.rpartition("_")
    source, _, destination = operation.partition("2")
    if mode not in ("rn", "rz", "ru", "rd") or (operation == "fma" and mode != "rn"):
        return None
    if destination in _C_TYPES:
        return partial(rounding.convert, mode, "u" not in (source[:1], destination[0]), _C_TYPES[destination])
    rounded = _ROUNDED.get(operation) or _ROUNDED.get(operation[1:])
    return partial(rounded, mode) if rounded else None


def _math(name: str) -> Function:
    return lambda x, *others: x.math(name, *others)


def _libm(name: str) -> Function:
    return lambda x, *others: x.libm(name, *others)


def _in_double(function: Function) -> Function:
    return lambda *operands: function(*(operand.to(ir.F64) for operand in operands))


def _widened(function: Function, signed: bool) -> Function:
    return lambda *operands: function(*(operand.to(ir.I64, signed) for operand in operands))


def _bessel_of_order(name: str) -> Function:
    def call(order: Term, x: Term) -> Term:
        result = order.apply("libm.call", x.to(ir.F64), element=ir.F64, symbol=name)
        return result.where(order < 0, math.nan)

    return call


def _norm(*components: Term) -> Term:
    return reduce(_libm("hypot"), components)


def _exponent(x: Term) -> Term:
    return x.libm("logb").to(ir.I32).where(x.compare("uno", x), -(1 << 31))


def _high_product(left: Term, right: Term) -> Term:
    return Term(left.builder, high_product(left.builder, left.value, right.value))


def _signed_high_product(left: Term, right: Term) -> Term:
    zero = left.like(0)
    return _high_product(left, right) - zero.where(left < 0, right) - zero.where(right < 0, left)


def _reverse_bits(x: Term) -> Term:
    for power in range(x.element.bits.bit_length() - 1):
        width = 1 << power
        low_halves = ((1 << x.element.bits) - 1) // ((1 << width) + 1)
        x = (x & low_halves) << width | (x >> width) & low_halves
    return x


def _permute_bytes(low: Term, high: Term, selector: Term) -> Term:
    both = low | high << 32
    chosen = [both >> (selector >> 4 * byte & 7) * 8 & 0xFF for byte in range(4)]
    return chosen[0] | chosen[1] << 8 | chosen[2] << 16 | chosen[3] << 24


def _low_24_bits(x: Term) -> Term:
    return (x << 8).apply("arith.shrsi", 8)


_C_TYPES = {"int": ir.I32, "uint": ir.I32, "ll": ir.I64, "ull": ir.I64, "float": ir.F32, "double": ir.F64}
_IN_MATH = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf exp exp2 expm1 floor fma log log10"
_IN_MATH += " log1p log2 round rsqrt sin sinh sqrt tan tanh trunc"
_IN_LIBM = "erfc fdim hypot ldexp lgamma logb nextafter remainder scalbn tgamma"

#: The symbol may have an `f` or a `d` after the name.
_REAL: dict[str, Function] = {
    **{name: _math(name) for name in _IN_MATH.split()},
    **{name: _libm(name) for name in _IN_LIBM.split()},
    **{name: _in_double(_libm(name)) for name in ("j0", "j1", "y0", "y1")},
    **{name: _bessel_of_order(name) for name in ("jn", "yn")},
    **{name: _in_double(getattr(special, name)) for name in ("sinpi", "cospi", "erfinv", "erfcinv", "erfcx")},
    **{f"cyl_bessel_i{order}": _in_double(partial(special.bessel_i, order)) for order in (0, 1)},
    **dict.fromkeys(["rint", "nearbyint", "llrint"], _math("roundeven")),
    **dict.fromkeys(["norm3d", "norm4d"], _in_double(_norm)),
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], _in_double(lambda *components: 1.0 / _norm(*components))),
    **dict.fromkeys(["finite", "isfinite"], lambda x: abs(x) < math.inf),
    "exp10": lambda x: x.like(10.0).math("powf", x),
    "fabs": abs,
    "fdivide": Term.__truediv__,
    "fmod": lambda x, y: x.apply("arith.remf", y),
    "ilogb": _exponent,
    "isinf": lambda x: abs(x).equals(math.inf),
    "isnan": lambda x: x.compare("uno", x),
    "llround": _math("round"),
    "normcdf": _in_double(lambda x: (x * -math.sqrt(0.5)).libm("erfc") / 2.0),
    "normcdfinv": _in_double(lambda p: special.erfcinv(2.0 * p) * -math.sqrt(2)),
    "pow": _math("powf"),
    "powi": _in_double(_math("powf")),
    "rcbrt": lambda x: 1.0 / x.math("cbrt"),
    "rcp64h": lambda x: 1.0 / x,
    "saturate": lambda x: x.like(0.0).where(x > 0.0, x.where(x > 1.0, 1.0)),
    "signbit": lambda x: x.bits() < 0,
}

_INTEGER: dict[str, Function] = {
    **dict.fromkeys(["abs", "llabs"], abs),
    **dict.fromkeys(["brev", "brevll"], _reverse_bits),
    **dict.fromkeys(["clz", "clzll"], _math("ctlz")),
    **dict.fromkeys(["ffs", "ffsll"], lambda x: (x.math("cttz") + 1).where(x.equals(0), 0)),
    **dict.fromkeys(["popc", "popcll"], _math("ctpop")),
    **dict.fromkeys(["mulhi", "mul64hi"], _signed_high_product),
    **dict.fromkeys(["umulhi", "umul64hi"], _high_product),
    **dict.fromkeys(["float_as_int", "float_as_uint", "double_as_longlong", "double2loint"], Term.bits),
    **dict.fromkeys(["int_as_float", "uint_as_float", "longlong_as_double"], Term.bits),
    "byte_perm": _widened(_permute_bytes, signed=False),
    "double2hiint": lambda x: x.bits() >> 32,
    "hiloint2double": _widened(lambda high, low: (high << 32 | low).bits(), signed=False),
    "hadd": _widened(lambda x, y: (x + y) >> 1, signed=True),
    "uhadd": _widened(lambda x, y: (x + y) >> 1, signed=False),
    "rhadd": _widened(lambda x, y: (x + y + 1) >> 1, signed=True),
    "urhadd": _widened(lambda x, y: (x + y + 1) >> 1, signed=False),
    "mul24": lambda x, y: _low_24_bits(x) * _low_24_bits(y),
    "umul24": lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF),
    "sad": _widened(lambda x, y, z: abs(x - y) + z, signed=True),
    "usad": _widened(lambda x, y, z: abs(x - y) + z, signed=False),
}

#: The symbol has an `f` or a `d` before the name, and the rounding mode after it.
_ROUNDED: dict[str, Function] = {
    **dict.fromkeys(["fma", "fmaf"], rounding.multiply_add),
    "add": rounding.add,
    "sub": lambda mode, x, y: rounding.add(mode, x, -y),
    "mul": rounding.multiply,
    "div": rounding.divide,
    "rcp": lambda mode, x: rounding.divide(mode, x.like(1.0), x),
    "sqrt": rounding.square_root,
    "rsqrt": lambda mode, x: 1.0 / x.to(ir.F64).math("sqrt"),
}
