"""The part of a buffer that an access covers, precisely enough to tell the slots of a ring apart."""

from __future__ import annotations

from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.slice_ranges import Span, Window
from tle_codegen.ir.builder import unclamped
from tle_codegen.ir.ops import is_shared

#: A larger modulus is no ring, and following it would take as many iterations.
_MAX_SLOTS = 16


class Count(NamedTuple):
    """The integer ``base + delta``."""

    base: ir.Value | None
    delta: int


class Extent(NamedTuple):
    """The indices from ``start`` up to ``stop``. With a ``base`` they are counted from it, modulo ``modulus``."""

    start: int
    stop: int
    base: ir.Value | None = None
    modulus: int = 0

    @classmethod
    def slot(cls, count: Count, modulus: int) -> Extent:
        start = count.delta % modulus
        return cls(start, start + 1, count.base, modulus) if count.base and modulus > 1 else cls(start, start + 1)

    def overlaps(self, other: Extent) -> bool:
        return self[2:] != other[2:] or (self.start < other.stop and other.start < self.stop)


ANYWHERE = Extent(0, 1 << 31)


class Footprint(NamedTuple):
    root: ir.Value
    extents: tuple[Extent, ...] = ()

    def overlaps(self, other: Footprint) -> bool:
        return self.root is other.root and all(map(Extent.overlaps, self.extents, other.extents))


def window_of_view(buffer: ir.Value) -> Window:
    """The part of its allocation that a buffer is. A dimension that it drops has size 1."""
    view = buffer.defined_by("tle.subview")
    if view is None:
        return tuple(Span(0, size) for size in buffer.shape)
    dropped = (1,) * (len(view.operands[0].shape) - len(buffer.shape))
    offsets = [value if (number := ir.constant_of(value)) is None else int(number) for value in view.operands[1:]]
    return tuple(map(Span, offsets, dropped + buffer.shape, dropped + tuple(view.attrs["strides"])))


def share_storage(first: ir.Value, second: ir.Value) -> bool:
    """Whether two different allocations have been given addresses that overlap."""
    spans = [
        (root.op.attrs["address"], root.op.attrs["address"] + root.type.bytes)
        for root in (first, second)
        if root.op and isinstance(root.type, ir.BufferType) and "address" in root.op.attrs
    ]
    return first is not second and len(spans) == 2 and spans[0][0] < spans[1][1] and spans[1][0] < spans[0][1]


def is_async_copy(op: ir.Operation) -> bool:
    return op.name == "tle.async_copy"


def shared_reads(op: ir.Operation) -> list[ir.Value]:
    return list(filter(is_shared, ir.ops.buffers_read(op)))


def shared_writes(op: ir.Operation) -> list[ir.Value]:
    return list(filter(is_shared, ir.ops.buffers_written(op)))


def ring_position(offset: ir.Value) -> tuple[ir.Value, int] | None:
    """``(x, n)`` if an offset is ``x % n``. Clamping it changes only offsets that are out of range."""
    highest = _MAX_SLOTS
    while (clamp := unclamped(offset)) and clamp[1] == 0:
        offset, highest = clamp[0], min(highest, clamp[2] + 1)
    op = offset.defined_by("arith.remsi", "arith.remui", "arith.andi")
    if op is None or not isinstance(number := ir.constant_of(op.operands[1]), int):
        return None
    if op.name == "arith.andi":
        return (op.operands[0], number + 1) if 0 < number < highest and number & (number + 1) == 0 else None
    return (op.operands[0], number) if 0 < number <= highest else None


class Counts(dict[ir.Value, Count]):
    """What the counters of loops hold in one iteration."""

    def of(self, value: ir.Value) -> Count:
        if value in self:
            return self[value]
        if isinstance(number := ir.constant_of(value), int):
            return Count(None, number)
        if op := value.defined_by("arith.addi", "arith.subi"):
            left, right = map(self.of, op.operands)
            if op.name == "arith.subi" and right.base is None:
                return Count(left.base, left.delta - right.delta)
            if op.name == "arith.addi" and None in (left.base, right.base):
                return Count(left.base or right.base, left.delta + right.delta)
        return Count(value, 0)

    def footprint(self, buffer: ir.Value) -> Footprint:
        return Footprint(ir.root_of(buffer), tuple(map(self._extent, window_of_view(buffer))))

    def _extent(self, span: Span) -> Extent:
        if isinstance(span.offset, int):
            return Extent(span.offset, span.offset + span.reach)
        position = ring_position(span.offset) if span.size == 1 else None
        return Extent.slot(self.of(position[0]), position[1]) if position else ANYWHERE
