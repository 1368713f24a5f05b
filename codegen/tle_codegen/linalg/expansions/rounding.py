"""Arithmetic and conversions that round up, down or toward zero.

Each rounds to nearest, works out on which side the exact result lies, and moves one step if that was the wrong way.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tle_codegen import ir
from tle_codegen.linalg.expansions.formulas import Term

_TO_WHOLE = {"rn": "roundeven", "rz": "trunc", "ru": "ceil", "rd": "floor"}


def _directed(nearest: Term, too_low: Term, too_high: Term, mode: str) -> Term:
    if mode == "rz":
        return nearest.where((too_low & (nearest < 0.0)) | (too_high & (nearest > 0.0)), nearest.libm("nextafter", 0.0))
    if mode == "ru":
        return nearest.where(too_low, nearest.libm("nextafter", math.inf))
    return nearest.where(too_high, nearest.libm("nextafter", -math.inf)) if mode == "rd" else nearest


def _corrected(nearest: Term, shortfall: Callable[[Term], Term], mode: str) -> Term:
    """``shortfall`` has the sign of the exact result less its argument, and is computed in ``f64``."""
    if mode == "rn":
        return nearest
    error = shortfall(nearest.to(ir.F64))
    return _directed(nearest, error > 0.0, error < 0.0, mode)


def _sum_shortfall(left: Term, right: Term, total: Term) -> Term:
    swap = abs(left) < abs(right)
    return right.where(swap, left) - (total - left.where(swap, right))


def add(mode: str, left: Term, right: Term) -> Term:
    if mode == "rd":
        return -add("ru", -left, -right)  # which also makes an exact zero negative
    return _corrected(left + right, lambda total: _sum_shortfall(left.to(ir.F64), right.to(ir.F64), total), mode)


def multiply(mode: str, left: Term, right: Term) -> Term:
    return _corrected(left * right, lambda product: left.to(ir.F64).math("fma", right.to(ir.F64), -product), mode)


def divide(mode: str, left: Term, right: Term) -> Term:
    def shortfall(quotient: Term) -> Term:
        remainder = (-quotient).math("fma", right.to(ir.F64), left.to(ir.F64))
        return remainder.where(right < 0.0, -remainder)

    return _corrected(left / right, shortfall, mode)


def square_root(mode: str, x: Term) -> Term:
    return _corrected(x.math("sqrt"), lambda root: (-root).math("fma", root, x.to(ir.F64)), mode)


def multiply_add(mode: str, left: Term, right: Term, addend: Term) -> Term:
    """In ``f32``, whose products ``f64`` holds exactly."""

    def shortfall(result: Term) -> Term:
        product, wide = left.to(ir.F64) * right.to(ir.F64), addend.to(ir.F64)
        total = product + wide
        return (total - result) + _sum_shortfall(product, wide, total)

    return _corrected(left.math("fma", right, addend), shortfall, mode)


def convert(mode: str, signed: bool, element: ir.ScalarType, x: Term) -> Term:
    """``signed`` describes the side that is an integer."""
    if not element.is_float:
        return x.math(_TO_WHOLE[mode]).to(element, signed)
    nearest = x.to(element, signed)
    if x.element.is_float or mode == "rn":
        return _corrected(nearest, lambda narrow: x - narrow, mode)
    back, sign = nearest.to(x.element, signed), "s" if signed else "u"
    beyond = nearest >= 2.0 ** (x.element.bits - signed)
    return _directed(nearest, x.compare(f"{sign}gt", back), x.compare(f"{sign}lt", back) | beyond, mode)
