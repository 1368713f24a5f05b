"""Proofs that an integer tensor does not wrap around along an axis."""

from __future__ import annotations

from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers.shapes import operand_axes
from tle_codegen.analysis.pointers.strides import StrideAnalysis

_MAX_DEPTH = 12


class _Span(NamedTuple):
    """Up to wrap-around, the lanes along the axis are ``base + low`` to ``base + high``.

    Of ``base`` we know that ``alignment``, a power of two, divides it, and that its magnitude is at most ``reach``.
    """

    alignment: int
    reach: int
    low: int = 0
    high: int = 0

    def fits(self, bits: int, signed: bool) -> bool:
        # Integers wrap at a multiple of every block size, so lanes that share an aligned block wrap together.
        block = min(self.alignment, 1 << (bits - 1))
        in_range = signed and self.reach + max(-self.low, self.high) < 1 << (bits - 1)
        return in_range or self.low // block == self.high // block


def never_wraps(strides: StrideAnalysis, value: ir.Value, axis: int, signed: bool) -> bool:
    """Whether the lanes along ``axis``, read as signed or unsigned numbers, are sure to be one stride apart."""
    span = _span(strides, value, axis, _MAX_DEPTH)
    return span is not None and span.fits(value.element.bits, signed)


def _constants(low: int, high: int) -> _Span:
    return _Span(1 << 64, 0, low, high)


def _span(strides: StrideAnalysis, value: ir.Value, axis: int | None, depth: int) -> _Span | None:
    span = _derived_span(strides, value, axis, depth - 1) if depth else None
    if span is None and (axis is None or strides[value][axis] == 0):
        return _Span(1, 1 << (value.element.bits - 1))
    return span


def _derived_span(strides: StrideAnalysis, value: ir.Value, axis: int | None, depth: int) -> _Span | None:
    if isinstance(constant := ir.constant_of(value), int):
        return _constants(constant, constant)
    op = value.op
    if op is None:
        return _loop_index_span(strides, value, depth)
    if op.name == "tt.make_range":
        return _constants(op.attrs["start"], op.attrs["end"] - 1) if axis is not None else None
    if (axes := operand_axes(op)) is not None:
        return _span(strides, op.operands[0], None if axis is None else axes[axis], depth)
    if op.name not in ("arith.addi", "arith.subi", "arith.muli", "arith.extsi", "arith.extui"):
        return None
    spans = [span for operand in op.operands if (span := _span(strides, operand, axis, depth))]
    if len(spans) < len(op.operands):
        return None
    if len(spans) == 1:
        return _widened(spans[0], op.operands[0].element.bits, signed=op.name == "arith.extsi")
    left, right = spans
    if op.name == "arith.muli":
        return _product(left, right) or _product(right, left)
    low, high = (right.low, right.high) if op.name == "arith.addi" else (-right.high, -right.low)
    return _Span(min(left.alignment, right.alignment), left.reach + right.reach, left.low + low, left.high + high)


def _product(span: _Span, factor: _Span) -> _Span | None:
    if factor.reach or factor.low != factor.high or factor.low == 0:
        return None
    number = factor.low
    low, high = sorted((span.low * number, span.high * number))
    return _Span(span.alignment * (number & -number), span.reach * abs(number), low, high)


def _widened(span: _Span, bits: int, signed: bool) -> _Span | None:
    if not span.fits(bits, signed):
        return None
    if signed and span.reach + max(-span.low, span.high) < 1 << (bits - 1):
        return span
    block = min(span.alignment, 1 << (bits - 1))
    return _Span(block, 1 << bits, span.low % block, span.high % block)


def _loop_index_span(strides: StrideAnalysis, value: ir.Value, depth: int) -> _Span | None:
    loop = value.owner.parent
    if not isinstance(loop, ir.Operation) or loop.name != "scf.for" or value is not ir.Loop.of(loop).index:
        return None
    alignment = 1 << 64
    for operand in (ir.Loop.of(loop).lower, ir.Loop.of(loop).step):
        span = _span(strides, operand, None, depth)
        assert span is not None
        alignment = min(alignment, span.alignment, span.low & -span.low or alignment)
    return _Span(alignment, 1 << (value.element.bits - 1))
