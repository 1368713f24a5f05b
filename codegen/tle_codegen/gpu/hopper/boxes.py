"""Finds the accesses to global memory that are dense boxes, which TMA can address and bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import IntegerAnalysis, Vectors, alignment_of, power_of_two_in
from tle_codegen.analysis.pointers import Bound, Condition, ElementBuilder, Irregular, StrideAnalysis
from tle_codegen.analysis.pointers.elements import Index
from tle_codegen.analysis.pointers.masks import conditions_of
from tle_codegen.gpu.formulas import Formula
from tle_codegen.gpu.hopper.storage import BULK_ALIGNMENT, PERIOD, Storage
from tle_codegen.gpu.tensor_maps import ALIGNMENT, MAX_SIZE

#: The most elements that one instruction moves along an axis.
_MAX_PIECE = 256


def piece_of(buffer: ir.Value) -> tuple[int, ...] | None:
    """The rows, if there are several, and the columns of a view that one instruction moves; ``None`` if none can."""
    storage, window = Storage.of(buffer), window_of_view(buffer)
    *outer, rows, columns = 1, *(span.size for span in window)
    if math.prod(outer) > 1 or any(span.stride != 1 for span in window) or buffer.element.bits < 8:
        return None
    if storage.swizzle:
        down, across = (min(alignment_of(span.offset), power_of_two_in(span.size)) for span in window[-2:])
        if down < PERIOD or across < storage.panel_columns:
            return None
        return _largest_part(rows, PERIOD), storage.panel_columns
    steps = (math.prod(storage.shape[axis + 1 :]) * storage.element_bytes for axis in range(len(window)))
    if any(alignment_of(span.offset) * step % BULK_ALIGNMENT for span, step in zip(window, steps)):
        return None
    if columns * storage.element_bytes % ALIGNMENT or storage.alignment < BULK_ALIGNMENT:
        return None
    if rows > 1:
        return (rows, columns) if max(rows, columns) <= _MAX_PIECE and columns == storage.shape[-1] else None
    part = columns if columns <= _MAX_PIECE else _largest_part(columns, BULK_ALIGNMENT // storage.element_bytes)
    return (part,) if part else None


def _largest_part(size: int, grain: int) -> int:
    return next((part for part in range(_MAX_PIECE, 0, -grain) if size % part == 0), 0)


class Box(NamedTuple):
    """The operands of a bulk copy, other than its buffer."""

    start: ir.Value
    axes: list[ir.Value]
    mask: list[ir.Value]
    #: The indices of a store that may be negative, which TMA does not allow.
    doubtful: list[ir.Value]


class DenseBoxes:
    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self.vectors = Vectors()
        self.integers = IntegerAnalysis(may_overflow=False)

    @cached_property
    def strides(self) -> StrideAnalysis:
        return StrideAnalysis(self._function)

    def is_dense(self, copy: ir.Copy) -> bool:
        """Whether TMA can make a copy between pointers and a buffer. It takes ``other``, if any, for zero."""
        return self.emit(ir.Builder(ir.Block()), lambda value: value, copy) is not None

    def emit(self, builder: ir.Builder, mapped: Callable[[ir.Value], ir.Value], copy: ir.Copy) -> Box | None:
        """The scalar code for the box of a copy. ``mapped`` gives the values that stand for the function's."""
        pointers, buffer = (copy.dst, copy.src) if ir.is_buffer(copy.src) else (copy.src, copy.dst)
        vector = ALIGNMENT // buffer.element.bytes
        if not piece_of(buffer) or self.vectors.widest(pointers, None, vector) < vector:
            return None
        strides = [stride for stride in self.strides[pointers] if not isinstance(stride, Irregular)]
        if len(strides) < len(pointers.shape) or strides[-1] != 1:
            return None
        scalars = _Scalars(builder, mapped, self, copy)
        start = scalars.first(pointers)
        axes = [part for axis, stride in enumerate(strides) for part in (*scalars.bound(axis), scalars.stride(stride))]
        mask = [reduce(partial(builder.binary, "andi"), scalars.conditions)] if scalars.conditions else []
        if mask and copy.other:  # A box that starts past the end of an axis is all zeros.
            axes[-3] = builder.select(mask.pop(), axes[-3], builder.constant(MAX_SIZE, ir.I64))
        is_known = all(map(Formula.of, (*axes[1::3], *axes[2::3])))
        return Box(start, axes, mask, scalars.doubtful) if scalars.is_complete and is_known else None


class _Scalars(ElementBuilder):
    """Turns a copy's mask and extents into a range along each axis, and ``conditions`` on the whole copy."""

    def __init__(
        self, builder: ir.Builder, mapped: Callable[[ir.Value], ir.Value], boxes: DenseBoxes, copy: ir.Copy
    ) -> None:
        super().__init__(builder, mapped)
        self.boxes, self.copy, self.is_store = boxes, copy, ir.is_buffer(copy.src)
        self.vector = ALIGNMENT // next(filter(ir.is_buffer, copy[:2])).element.bytes
        self.doubtful: list[ir.Value] = []
        terms = conditions_of(copy.mask, boxes.strides) if copy.mask else ()
        self.terms = [term for term in terms if term.bounds]
        # TMA writes zeros to all the rest of a buffer, so it cannot leave elements as they were.
        keeps_elements = not self.is_store and (copy.extents or (self.terms and not copy.other))
        self.is_complete = not keeps_elements and all(map(_is_edge, self.terms))
        self.terms = self.terms if self.is_complete else []
        self.conditions = [self.first(term.value) for term in terms if not term.bounds]

    def opaque_element(self, value: ir.Value, index: Index) -> ir.Value:
        self.is_complete = False
        return self.builder.poison(value.element)

    def first(self, tensor: ir.Value) -> ir.Value:
        return self.element_at(tensor, [self.zero] * len(tensor.shape))

    def _wide(self, tensor: ir.Value) -> ir.Value:
        return self.builder.int_cast(self.first(tensor), ir.I64)

    def bound(self, axis: int) -> tuple[ir.Value, ir.Value]:
        """The index of the box's first element along an axis, and the size of that axis."""
        builder, count, is_last = self.builder, self.copy.src.shape[axis], axis == len(self.copy.src.shape) - 1
        bounds = [bound for term in self.terms if (bound := term.bounds.get(axis)) and not self._always_holds(bound)]
        lower = [bound for bound in bounds if bound.rising_relation in ("ge", "gt")]
        upper = [bound for bound in bounds if bound not in lower]
        extents = self.copy.extents[axis : axis + 1]
        if (is_last and not all(map(self._keeps_vectors, bounds))) or (lower and upper):
            return self._within_size(bounds, count, is_last)
        if (is_last and any(alignment_of(extent) < self.vector for extent in extents)) or (lower and self.is_store):
            self.is_complete = False
        size = builder.constant(count, ir.I64)
        if lower:
            begin = reduce(partial(builder.binary, "maxsi"), map(self._edge, lower))
            return builder.binary("subi", builder.constant(0, ir.I64), builder.clamp(begin, 0, count)), size
        # The axis is as long as the box, and the box is moved past its end by as many elements as are off.
        ends = [*map(self._edge, upper), *(builder.int_cast(self.mapped(extent), ir.I64) for extent in extents)]
        end = reduce(partial(builder.binary, "minsi"), ends, size)
        return builder.binary("subi", size, builder.binary("maxsi", end, 0)), size

    def _within_size(self, bounds: Sequence[Bound], count: int, is_last: bool) -> tuple[ir.Value, ir.Value]:
        """For ``0 <= index < size``. The host must know the size, and both ends may then cut the box."""
        builder = self.builder
        lower, upper = self._from_zero(bounds), next((bound for bound in bounds if bound.relation == "lt"), None)
        if not upper or upper.step != 1 or self.copy.extents:
            self.is_complete = False
            return builder.constant(0, ir.I64), builder.constant(count, ir.I64)
        index, size = self._wide(upper.moving), self._wide(upper.limit)
        starts_at_zero = bool(lower) or self.boxes.integers.of(upper.moving).range.low >= 0
        is_aligned = not is_last or self._divisor(upper) >= self.vector
        if is_last and self.is_store:  # TMA writes all of the last 16 bytes that it touches in a row.
            is_aligned &= alignment_of(upper.limit) >= self.vector
        has_one_index = len(bounds) == 1 + len(lower) and all(bound.moving is upper.moving for bound in lower)
        self.is_complete &= starts_at_zero and is_aligned and has_one_index
        outside = builder.constant(MAX_SIZE, ir.I64)
        index = builder.select(builder.compare("sgt", size, 0), builder.clamp(index, -count, MAX_SIZE), outside)
        self.doubtful += [index] if lower and self.is_store else []
        return index, size

    @staticmethod
    def _from_zero(bounds: Sequence[Bound]) -> list[Bound]:
        return [bound for bound in bounds if bound.relation == "ge" and ir.constant_of(bound.limit) == 0]

    def _always_holds(self, bound: Bound) -> bool:
        return bool(self._from_zero([bound])) and self.boxes.integers.of(bound.moving).range.low >= 0

    def _keeps_vectors(self, bound: Bound) -> bool:
        """Whether a bound on the last axis cuts between aligned runs of 16 bytes, where alone a box can start."""
        divisors = self._divisor(bound), alignment_of(bound.limit)
        return bound.step == 1 and bound.relation in ("lt", "ge") and min(divisors) >= self.vector

    def _divisor(self, bound: Bound) -> int:
        """A power of two that divides the index of the box's first element."""
        axis = next(axis for axis, stride in enumerate(self.boxes.strides[bound.moving]) if stride)
        return IntegerAnalysis(self.vector, may_overflow=False).of(bound.moving, axis).divisor

    def _edge(self, bound: Bound) -> ir.Value:
        """The first element for which a bound no longer gives what it gave before the box."""
        sides = self._wide(bound.limit), self._wide(bound.moving)
        distance = self.builder.binary("subi", *sides[:: bound.step])
        return self.builder.binary("addi", distance, int(bound.rising_relation in ("le", "gt")))


def _is_edge(term: Condition) -> bool:
    """Whether a term of a mask turns off one end of one axis."""
    bound, *others = term.bounds.values()
    if bound is None or others or bound.relation == "eq" or abs(bound.step) != 1:
        return False
    return bound.signed and (bound.moving.element.bits >= 32 or not bound.may_wrap)
