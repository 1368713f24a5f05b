"""The functions of libdevice that the vendor compiler lacks, or loses near zero, as formulas in ``f32``."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from tle_codegen import ir, linalg
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules
from tle_codegen.errors import CompileError
from tle_codegen.linalg.expansions.formulas import Term

RULES = Rules()
_LOG_2 = math.log(2)
_SMALLEST_NORMAL = 2.0**-126
_EULER_GAMMA = 0.5772156649015329
#: The coefficients of ``lgamma(2 + t) / t``. Each sum is zeta(k) - 1, with an integral for its tail.
_LOG_GAMMA_AT_2 = [
    1 - _EULER_GAMMA,
    *((-1) ** k / k * (sum(n**-k for n in range(2, 200)) + 199.5 ** (1 - k) / (k - 1)) for k in range(2, 12)),
]
_INACCURATE = {"tanh", "expm1", "log1p"}
_DIRECTED = ("_rz", "_ru", "_rd")


def expand_in_single_precision(function: ir.Function, context: AscendContext) -> ir.Function:
    """The shared expansions, some of whose formulas ask for doubles."""
    return _SingleExpander(context.profile).run(function)


class _SingleExpander(linalg.Expander):
    #: Directed rounding takes the exact error of a result from a fused multiply-add, which the vector unit lacks.
    wants_residuals = False

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        symbol = op.attrs["symbol"] if op.name == "tt.extern_elementwise" else ""
        if symbol.endswith(_DIRECTED) and ("fma" in symbol or "2float" in symbol):
            raise CompileError(f"libdevice's {symbol} needs float64, which Ascend does not have", op.location)
        self.wants_residuals = symbol.endswith(_DIRECTED)
        return super().rewrite(op)

    def value(self, name: str, operands: Iterable[ir.Value], type: ir.Type, /, **attrs: Any) -> ir.Value:
        if name == "math.fma" and self.wants_residuals:
            return _residual(*(Term(self, operand) for operand in operands)).value
        is_double = not isinstance(type, ir.BufferType) and ir.element_of(type) == ir.F64
        return super().value(name, operands, ir.shaped(ir.shape_of(type), ir.F32) if is_double else type, **attrs)

    def float_cast(self, value: ir.Value, element: ir.ElementType) -> ir.Value:
        return super().float_cast(value, ir.F32 if element == ir.F64 else element)


def _residual(left: Term, right: Term, addend: Term) -> Term:
    """``left * right + addend`` where the two nearly cancel, from halves whose products are exact."""
    left_high, right_high = ((factor.bits() & -(1 << 12)).bits() for factor in (left, right))
    left_low, right_low = left - left_high, right - right_high
    return left_high * right_high + addend + left_high * right_low + left_low * right_high + left_low * right_low


def _log1p(x: Term) -> Term:
    """The quotient undoes the rounding of the sum."""
    total = x + 1.0
    plain = total.math("log")
    return (plain * (x / (total - 1.0))).where(total.equals(1.0), x).where(x.equals(math.inf), x)


def _expm1(x: Term) -> Term:
    series = x * x.polynomial([1 / math.factorial(order) for order in range(1, 9)])
    return (x.math("exp") - 1.0).where(abs(x) < 0.5, series)


def _cosh(x: Term) -> Term:
    root = (abs(x) * 0.5).math("exp")
    half = root * 0.5 * root
    return half + 0.25 / half


def _sinh(x: Term) -> Term:
    grown = _expm1(abs(x))
    return _copysign(((grown + grown / (grown + 1.0)) * 0.5).where(abs(x) > 20.0, _cosh(x)), x)


def _tanh(x: Term) -> Term:
    """A series near zero, where the quotient cancels. Beyond 10 the result rounds to 1."""
    grown = (x.apply("arith.minimumf", 10.0) * 2.0).math("exp")
    series = x * (x * x).polynomial([1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return ((grown - 1.0) / (grown + 1.0)).where(abs(x) < 0.25, series)


def _atan2(y: Term, x: Term) -> Term:
    """A series, after folding the angle into the first octant and halving it twice."""
    is_steep = abs(y) > abs(x)
    slope = (
        (abs(y) / abs(x)).where(is_steep, abs(x) / abs(y)).where(abs(y).equals(abs(x)), 1.0).where(y.equals(0.0), 0.0)
    )
    for _ in range(2):
        slope = slope / (1.0 + (slope * slope + 1.0).math("sqrt"))
    angle = 4.0 * slope * (slope * slope).polynomial([(-1) ** order / (2 * order + 1) for order in range(5)])
    angle = angle.where(is_steep, math.pi / 2 - angle)
    return _copysign(angle.where(x.bits() < 0, math.pi - angle), y).where(x.compare("uno", y), math.nan)


def _fmod(x: Term, y: Term) -> Term:
    """Exact while the quotient is below 2**24."""
    rest = _residual(-(abs(x) / abs(y)).math("trunc"), abs(y), abs(x))
    return _copysign(rest.where(rest < 0.0, rest + abs(y)), x).where(abs(x) < abs(y), x)


def _asinh(x: Term) -> Term:
    size = abs(x)
    near = _log1p(size + x * x / (1.0 + (x * x + 1.0).math("sqrt")))
    return _copysign(near.where(size > 1e9, size.math("log") + _LOG_2), x)


def _copysign(x: Term, sign: Term) -> Term:
    return (abs(x).bits() | sign.bits() & -(1 << 31)).bits()


def _count_ones(x: Term) -> Term:
    bits = x.element.bits
    for width in (1 << power for power in range(bits.bit_length() - 1)):
        low_halves = ((1 << bits) - 1) // ((1 << width) + 1)
        x = (x & low_halves) + (x >> width & low_halves)
    return x


def _leading_zeros(x: Term) -> Term:
    smeared = reduce(lambda ones, power: ones | ones >> (1 << power), range(x.element.bits.bit_length() - 1), x)
    return _count_ones(smeared ^ -1)


def _erfc(x: Term) -> Term:
    """Beyond 1.5, Laplace's continued fraction."""
    fraction = reduce(lambda tail, order: x + (order / 2) / tail, range(24, 0, -1), x)
    return (1.0 - x.math("erf")).where(x > 1.5, (-x * x).math("exp") / (fraction * math.sqrt(math.pi)))


def _hypot(x: Term, y: Term) -> Term:
    large, small = (abs(x).apply(f"arith.{name}", abs(y)) for name in ("maximumf", "minimumf"))
    length = large * ((small / large) * (small / large) + 1.0).math("sqrt")
    return length.where(large.equals(0.0), 0.0).where(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf)


def _ldexp(x: Term, exponent: Term) -> Term:
    """In three steps, each by a normal power of two."""
    for _ in range(3):
        step = exponent.apply("arith.maxsi", -126).apply("arith.minsi", 127)
        x, exponent = x * ((step + 127) << 23).bits(), exponent - step
    return x


def _logb(x: Term) -> Term:
    is_tiny = abs(x) < _SMALLEST_NORMAL
    exponent = ((abs(x).where(is_tiny, abs(x) * 2.0**24).bits() >> 23) - 127).to(ir.F32)
    return (x * x).where(abs(x) < math.inf, exponent.where(is_tiny, exponent - 24.0)).where(x.equals(0.0), -math.inf)


def _nextafter(x: Term, y: Term) -> Term:
    moved = (x.bits() + 1).where((x < y) ^ (x > 0.0), x.bits() - 1).bits()
    moved = moved.where(x.equals(0.0), _copysign(x.bits().like(1).bits(), y))
    return moved.where(x.equals(y), y).where(x.compare("uno", y), math.nan)


def _log_gamma_of_positive(x: Term) -> Term:
    """Stirling's series, after moving a small argument up by four. Around the zeros, 1 and 2, Taylor's."""
    is_small = x < 4.0
    z = x.where(is_small, x + 4.0)
    series = (1.0 / (z * z)).polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680]) / z
    stirling = (z - 0.5) * z.math("log") - z + math.log(2 * math.pi) / 2 + series
    far = stirling.where(is_small, stirling - (x * (x + 1.0) * (x + 2.0) * (x + 3.0)).math("log"))
    offset = (x - 2.0).where(x < 1.5, x - 1.0)
    near = offset * offset.polynomial(_LOG_GAMMA_AT_2)
    return far.where(abs(offset) <= 0.5, near.where(x < 1.5, near - x.math("log")))


def _lgamma(x: Term) -> Term:
    direct = _log_gamma_of_positive(abs(x))
    sine = (abs(x - x.math("roundeven")) * math.pi).math("sin")
    reflected = math.log(math.pi) - sine.math("log") - abs(x).math("log") - direct
    return direct.where(x < 0.0, reflected.where(sine.equals(0.0), math.inf)).where(abs(x).equals(math.inf), math.inf)


def _tgamma(x: Term) -> Term:
    size, whole = _lgamma(x).math("exp"), x.math("floor")
    is_odd = (whole * 0.5).math("floor") * 2.0 < whole
    negative = size.where(is_odd, -size).where(x.equals(whole), math.nan)
    return size.where(x < 0.0, negative).where(x.equals(0.0), 1.0 / x)


def _rounded(mode: str) -> Callable[[Term], Term]:
    return lambda x: x.apply("ascend.round", mode=mode)


_MATH: dict[str, Callable[..., Term]] = {
    "acos": lambda x: _atan2(((1.0 - x) * (1.0 + x)).math("sqrt"), x),
    "acosh": lambda x: _asinh((x - 1.0).math("sqrt") * (x + 1.0).math("sqrt")),
    "asin": lambda x: _atan2(x, ((1.0 - x) * (1.0 + x)).math("sqrt")),
    "asinh": _asinh,
    "atan": lambda x: _atan2(x, x.like(1.0)),
    "atan2": _atan2,
    "atanh": lambda x: _copysign(_log1p(2.0 * abs(x) / (1.0 - abs(x))) * 0.5, x),
    "cbrt": lambda x: _copysign((abs(x).math("log") / 3.0).math("exp"), x),
    "copysign": _copysign,
    "cosh": _cosh,
    "ctlz": _leading_zeros,
    "ctpop": _count_ones,
    "cttz": lambda x: _count_ones((x & -x) - 1),
    "expm1": _expm1,
    "log1p": _log1p,
    "round": _rounded("round"),
    "roundeven": _rounded("rint"),
    "sinh": _sinh,
    "tanh": _tanh,
    "trunc": _rounded("trunc"),
}
_LIBM: dict[str, Callable[..., Term]] = {
    "erfcf": _erfc,
    "fdimf": lambda x, y: (x - y).where(x <= y, 0.0),
    "hypotf": _hypot,
    "ldexpf": _ldexp,
    "lgammaf": _lgamma,
    "logbf": _logb,
    "nextafterf": _nextafter,
    "scalbnf": _ldexp,
    "tgammaf": _tgamma,
}


@RULES.of("libm.call", *(f"math.{name}" for name in _MATH.keys() - _INACCURATE))
@RULES.of(*(f"math.{name}" for name in _INACCURATE), fault=Fault.INACCURATE_NEAR_ZERO)
def _formula(builder: RuleRewriter, call: Call) -> ir.Value:
    formula = _LIBM.get(call.attrs["symbol"]) if call.name == "libm.call" else _MATH[call.short_name]
    if formula is None:
        raise CompileError(f"Ascend has no routine for libdevice's {call.attrs['symbol']}", builder.location)
    if not ir.shape_of(call.type):
        return builder.on_vector_unit(call)
    return formula(*(Term(builder, operand) for operand in call.operands)).value


@RULES.of("remf")
def _remainder(builder: RuleRewriter, call: Call) -> ir.Value:
    return _fmod(*(Term(builder, operand).to(ir.F32) for operand in call.operands)).to(call.result).value
