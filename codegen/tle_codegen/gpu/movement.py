"""Moves elements within tensors whose sizes are powers of two. Every value keeps its bits."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.analysis.integers import alignment_of
from tle_codegen.analysis.slice_ranges import Span, Window, offset_value

#: Gathers and reductions stage their whole source in shared memory, so larger ones are done by halves.
_SCRATCH_BYTES = 32 * 1024
#: Choosing among more blocks than this by halves would convert layouts more often than a reduction does.
_FEW_BLOCKS = 4
_INTEGERS = {type.bits: type for type in (ir.I8, ir.I16, ir.I32, ir.I64)}


def padded(size: int) -> int:
    """The next power of two."""
    return 1 << (size - 1).bit_length()


def resized(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    """A shape with one dimension replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def bytes_of(tensor: ir.Value) -> int:
    return math.prod(tensor.shape) * tensor.element.bytes


class Movement(ir.Builder):
    """Windows have their true sizes. Results are padded, with unspecified values in the padding."""

    def extract(self, tensor: ir.Value, window: Window) -> ir.Value:
        for axis in sorted(range(len(window)), key=lambda axis: window[axis].size / tensor.shape[axis]):
            tensor = self._extract_along(tensor, axis, window[axis])
        return tensor

    def insert(self, tensor: ir.Value, part: ir.Value, window: Window, sizes: tuple[int, ...]) -> ir.Value:
        """``sizes`` are the true sizes of ``tensor``."""
        cut = [axis for axis, span in enumerate(window) if not span.covers(sizes[axis])]
        for axis in sorted(cut, key=lambda axis: tensor.shape[axis] / window[axis].size):
            part = self._widen_axis(part, axis, window[axis], tensor.shape[axis])
        if tensor.defined_by("ub.poison") or not cut:
            return part
        inside, *others = (self.along(self._inside(window[axis], part.shape[axis]), axis, part.shape) for axis in cut)
        for other in others:
            inside = self.binary("andi", inside, other)
        return self.select(inside, part, tensor)

    def element(self, tensor: ir.Value, window: Window) -> ir.Value:
        return self.value("tt.unsplat", [self.reshape(self.extract(tensor, window), [1])], tensor.element)

    def repeat(self, tensor: ir.Value, axis: int, outer: int, inner: int = 1) -> ir.Value:
        """Repeats each element of an axis ``inner`` times, and then the whole axis ``outer`` times."""
        shape, size = tensor.shape, tensor.shape[axis]
        result = resized(shape, axis, outer * size * inner)
        if size == 1:
            return self.broadcast(tensor, result)
        for position, count in ((axis + 1, inner), (axis, outer)):
            if count > 1:
                tensor = self.expand_dims(tensor, position)
                tensor = self.broadcast(tensor, resized(tensor.shape, position, count))
        return self.reshape(tensor, result)

    def gather_along(self, tensor: ir.Value, axis: int, indices: ir.Value) -> ir.Value:
        """The elements of an axis that a vector names. Indices that are out of range wrap around."""
        indices = self.binary("andi", indices, tensor.shape[axis] - 1)
        return self.gather(tensor, axis, self.along(indices, axis, resized(tensor.shape, axis, indices.shape[0])))

    def gather(self, tensor: ir.Value, axis: int, indices: ir.Value) -> ir.Value:
        if tensor.shape[axis] == 1:
            return self.broadcast(tensor, indices.shape)
        if bytes_of(tensor) <= _SCRATCH_BYTES:
            bits = self._to_bits(tensor)
            type = ir.TensorType(indices.shape, bits.element)
            return self._from_bits(self.value("tt.gather", [bits, indices], type, axis=axis), tensor.element)
        other = next((other for other, size in enumerate(tensor.shape) if other != axis and size > 1), None)
        if other is not None:
            pairs = zip(self._halves(tensor, other), self._halves(indices, other))
            return self._concatenate(other, *(self.gather(half, axis, chosen) for half, chosen in pairs))
        size = tensor.shape[axis] // 2
        within = self.binary("andi", indices, size - 1)
        low, high = (self.gather(half, axis, within) for half in self._halves(tensor, axis))
        return self.select(self.compare("ult", indices, size), low, high)

    def _extract_along(self, tensor: ir.Value, axis: int, span: Span) -> ir.Value:
        offset, size, stride = span
        width = padded(size)
        if stride == 0:
            return self.repeat(self._block(tensor, axis, offset, 1), axis, width)
        if stride == 1 and alignment_of(offset) >= width:
            return self._block(tensor, axis, offset, width)
        if isinstance(offset, int):
            if stride > 1 and padded(stride) == stride:
                column = self._choose(tensor, axis, stride, 1, offset % stride)
                return self._extract_along(column, axis, Span(offset // stride, size))
            around = 1 << (offset ^ (offset + span.reach - 1)).bit_length()
            tensor, span = self._block(tensor, axis, offset, around), span._replace(offset=offset % around)
        steps = self.binary("muli", self.arange(0, width), stride)
        return self.gather_along(tensor, axis, self.binary("addi", steps, self._offsets(span, width)))

    def _widen_axis(self, part: ir.Value, axis: int, span: Span, size: int) -> ir.Value:
        """Widens an axis to ``size``, so that each element of the part is where the span puts it."""
        offset, stride = span.offset, span.stride
        period = part.shape[axis] * stride
        if padded(stride) == stride and period <= size:
            start = offset - offset % stride if isinstance(offset, int) else offset
            if alignment_of(start) >= period:
                return self.repeat(part, axis, size // period, stride)
        period = min(padded(span.reach), size)
        distances = self.binary("subi", self.arange(0, period), self._offsets(span, period))
        indices = self.binary("divui", self.binary("andi", distances, period - 1), stride)
        return self.repeat(self.gather_along(part, axis, indices), axis, size // period)

    def _inside(self, span: Span, size: int) -> ir.Value:
        distances = self.binary("subi", self.arange(0, size), self._offsets(span, size))
        inside = self.compare("ult", distances, span.reach)
        if span.stride == 1:
            return inside
        return self.binary("andi", inside, self.compare("eq", self.binary("remui", distances, span.stride), 0))

    def _offsets(self, span: Span, size: int) -> ir.Value:
        return self.splat(offset_value(self, span), [size])

    def _block(self, tensor: ir.Value, axis: int, offset: int | ir.Value, width: int) -> ir.Value:
        """The aligned run of ``width`` elements that holds the element ``offset``."""
        index = offset // width if isinstance(offset, int) else self.binary("shrui", offset, width.bit_length() - 1)
        return self._choose(tensor, axis, tensor.shape[axis] // width, width, index)

    def _choose(self, tensor: ir.Value, axis: int, count: int, width: int, index: int | ir.Value) -> ir.Value:
        """Sees an axis as groups of ``count`` blocks of ``width`` elements, and keeps one block of each group."""
        if count == 1:
            return tensor
        if count > _FEW_BLOCKS and bytes_of(tensor) <= _SCRATCH_BYTES:
            return self._choose_by_reducing(tensor, axis, count, width, index)
        count //= 2
        low, high = self._halves(tensor, axis, count * width)
        if isinstance(index, int):
            return self._choose(high if index >= count else low, axis, count, width, index % count)
        half = self.select(self.compare("ult", index, count), low, high)
        return self._choose(half, axis, count, width, self.binary("andi", index, count - 1))

    def _choose_by_reducing(
        self, tensor: ir.Value, axis: int, count: int, width: int, index: int | ir.Value
    ) -> ir.Value:
        groups = tensor.shape[axis] // (count * width)
        outer, inner = ([size] if size > 1 else [] for size in (groups, width))
        blocks = self.reshape(self._to_bits(tensor), resized(tensor.shape, axis, *outer, count, *inner))
        along = axis + len(outer)
        chosen = self.compare("eq", self.arange(0, count), self._offsets(Span(index, 1), count))
        kept = self.select(self.along(chosen, along, blocks.shape), blocks, self.constant(0, blocks.type))
        combine = self.region([kept.element] * 2, lambda left, right: [self.binary("ori", left, right)])
        type = ir.shaped(resized(kept.shape, along), kept.element)
        bits = self.op("tt.reduce", [kept], [type], [combine], axis=along).result
        if not (outer or inner):
            bits = self.expand_dims(bits, axis) if bits.shape else self.splat(bits, [1])
        return self._from_bits(self.reshape(bits, resized(tensor.shape, axis, groups * width)), tensor.element)

    def _halves(self, tensor: ir.Value, axis: int, width: int | None = None) -> list[ir.Value]:
        """The even and the odd runs of ``width`` elements along an axis; by default its two halves."""
        size = tensor.shape[axis] // 2
        width = width or size
        if width == 1:
            pairs = self.reshape(tensor, resized(tensor.shape, axis, size, 2))
            along = axis + 1
        else:
            outer = [size // width] if size > width else []
            pairs = self.reshape(tensor, resized(tensor.shape, axis, *outer, 2, width))
            along = axis + len(outer)
        if along < len(pairs.shape) - 1:
            pairs = self.trans(pairs, [*resized(tuple(range(len(pairs.shape))), along), along])
        halves = self.op("tt.split", [pairs], [ir.TensorType(pairs.shape[:-1], tensor.element)] * 2).results
        return [self.reshape(half, resized(tensor.shape, axis, size)) for half in halves]

    def _concatenate(self, axis: int, low: ir.Value, high: ir.Value) -> ir.Value:
        rank = len(low.shape)
        pairs = self.value("tt.join", [low, high], ir.TensorType((*low.shape, 2), low.element))
        pairs = self.trans(pairs, [*range(axis), rank, *range(axis, rank)])
        return self.reshape(pairs, resized(low.shape, axis, 2 * low.shape[axis]))

    def _to_bits(self, tensor: ir.Value) -> ir.Value:
        if tensor.element == ir.I1:
            return self.int_cast(tensor, ir.I8, signed=False)
        type = ir.TensorType(tensor.shape, _INTEGERS[tensor.element.bits])
        name = "tt.ptr_to_int" if isinstance(tensor.element, ir.PointerType) else "tt.bitcast"
        return tensor if tensor.type == type else self.value(name, [tensor], type)

    def _from_bits(self, bits: ir.Value, element: ir.ElementType) -> ir.Value:
        if element == ir.I1:
            return self.compare("ne", bits, 0)
        name = "tt.int_to_ptr" if isinstance(element, ir.PointerType) else "tt.bitcast"
        return bits if bits.element == element else self.value(name, [bits], ir.TensorType(bits.shape, element))
