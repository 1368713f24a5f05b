"""The part of a tensor that a slice op names."""

from __future__ import annotations

from typing import NamedTuple

from tle_codegen import ir


class Span(NamedTuple):
    """The elements ``offset``, ``offset + stride`` and so on, along one dimension."""

    offset: int | ir.Value
    size: int
    stride: int = 1

    @property
    def reach(self) -> int:
        """The number of elements from the first to the last."""
        return (self.size - 1) * self.stride + 1

    def covers(self, size: int) -> bool:
        return self.size == size and self.stride == 1


Window = tuple[Span, ...]


def window_of(op: ir.Operation) -> Window:
    """The window of a slice op. Offsets that can have only one value are numbers."""
    whole = op.operands[0].shape
    part = op.operands[1] if op.name == "tle.insert_slice" else op.result
    ones = (1,) * len(whole)
    spans = []
    for offset, size, stride, limit in zip(op.named.offsets, part.shape or ones, op.attrs.get("strides", ones), whole):
        span = Span(offset, size, stride if size > 1 else 1)
        number, last = ir.constant_of(offset), limit - span.reach
        spans.append(span if number is None and last else span._replace(offset=min(max(int(number or 0), 0), last)))
    return tuple(spans)


def sizes_of(window: Window) -> tuple[int, ...]:
    return tuple(span.size for span in window)


def offset_value(builder: ir.Builder, span: Span) -> ir.Value:
    return builder.constant(span.offset) if isinstance(span.offset, int) else span.offset
