"""The functions of libdevice that the C library lacks. Each takes and gives ``f64``, or ``f32`` on Ascend."""

from __future__ import annotations

import math
from itertools import accumulate
from operator import mul

from tle_codegen.linalg.expansions.formulas import Term

_ERF_SLOPE = 2 / math.sqrt(math.pi)
#: For each width, from where on asymptotic series are exact to the last bit. The other formulas overflow soon after.
_LARGE = {32: 9.0, 64: 25.0}


def sinpi(x: Term) -> Term:
    nearest = x.math("roundeven")
    is_odd = abs(nearest.apply("arith.remf", 2.0)).equals(1.0)
    sine = ((x - nearest) * math.pi).math("sin")
    return sine.where(is_odd, -sine)


def cospi(x: Term) -> Term:
    return sinpi(0.5 - abs(x).apply("arith.remf", 2.0))


def erfcinv(y: Term) -> Term:
    return _erfcinv_of_tail(y).where(abs(1.0 - y) < 0.5, _erfinv_near_zero(1.0 - y))


def erfinv(y: Term) -> Term:
    return _erfcinv_of_tail(1.0 - abs(y)).math("copysign", y).where(abs(y) < 0.5, _erfinv_near_zero(y))


def _erfcinv_of_tail(y: Term) -> Term:
    """Halley's method, from the estimate 26.2.22 of Abramowitz and Stegun."""
    tail = y.where(y > 1.0, 2.0 - y)
    t = (-2.0 * (tail.math("log") - math.log(2))).math("sqrt")
    x = (t - t.polynomial([2.30753, 0.27061]) / t.polynomial([1.0, 0.99229, 0.04481])) * math.sqrt(0.5)
    for _ in range(3):
        error = x.libm("erfc") - tail
        x = x + error / (_ERF_SLOPE * (-x * x).math("exp") - x * error)
    x = x.where(tail.equals(0.0), math.inf).where(tail.equals(1.0), 0.0)
    return x.where(y > 1.0, -x)


def _erfinv_near_zero(y: Term) -> Term:
    """Newton's method on ``erf``, where ``erfc`` would lose digits."""
    x = y / _ERF_SLOPE
    for _ in range(4):
        x = x - (x.math("erf") - y) * (x * x).math("exp") / _ERF_SLOPE
    return x


def erfcx(x: Term) -> Term:
    series = [1.0, *accumulate((0.5 - order for order in range(1, 9)), mul)]
    far = (1.0 / (x * x)).polynomial(series) / x / math.sqrt(math.pi)
    return ((x * x).math("exp") * x.libm("erfc")).where(x > _LARGE[x.element.bits], far)


def bessel_i(order: int, x: Term) -> Term:
    """The modified Bessel function of the first kind, of order 0 or 1."""
    size = abs(x)
    near = (x * x / 4.0).polynomial([1 / (math.factorial(k) * math.factorial(k + order)) for k in range(45)])
    series = [1.0, *accumulate((((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 20)), mul)]
    root = (size / 2.0).math("exp")  # the result is finite a little further than exp(x) is
    far = (1.0 / size).polynomial(series) * root / (math.sqrt(2 * math.pi) * size.math("sqrt")) * root
    result = (near * size / 2.0 if order else near).where(size > _LARGE[x.element.bits], far)
    result = result.where(size.equals(math.inf), math.inf)
    return result.math("copysign", x) if order else result
