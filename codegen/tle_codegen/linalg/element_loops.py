"""Building blocks for rewrites that visit one element, or one row, at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers.sources import is_pointer, stored_type

Index = list[ir.Value]


class ElementRewriter(ir.Rewriter):
    """A rewriter that can loop over elements and collect them in scratch memory. See ``ops/memory.py`` for the ops."""

    def loops(self, role: str, index: Index, uppers: Mapping[int, ir.Value], body: Callable[[Index], object]) -> None:
        """Calls ``body`` inside a loop for each axis of ``uppers``, with those entries of ``index`` replaced."""
        if not uppers:
            body(index)
            return
        axis, *inner = uppers

        def iteration(position: ir.Value) -> None:
            self.loops(
                role, [*index[:axis], position, *index[axis + 1 :]], {each: uppers[each] for each in inner}, body
            )

        self.for_(self.constant(0), uppers[axis], self.constant(1), [], iteration).attrs["element_loop"] = role

    def each_element(self, shape: Sequence[int], body: Callable[[Index], object], skip: int | None = None) -> None:
        """Visits every index in row-major order. The entry for the axis ``skip`` stays 0."""
        uppers = {axis: self.constant(size) for axis, size in enumerate(shape) if size > 1 and axis != skip}
        self.loops("compute", [self.constant(0)] * len(shape), uppers, body)

    def when(self, condition: ir.Value | None, body: Callable[[], object]) -> None:
        """Runs ``body`` if there is no condition, or if it holds."""

        def then() -> None:
            body()

        if condition is None:
            body()
        else:
            self.if_(condition, then)

    def all_of(self, conditions: Sequence[ir.Value]) -> ir.Value | None:
        result = None
        for condition in conditions:
            result = condition if result is None else self.binary("andi", result, condition)
        return result

    def element(self, tensor: ir.Value, index: Index) -> ir.Value:
        return self.value("tle.extract_element", [tensor, *index], tensor.element, in_range=True)

    def scratch(self, like: ir.Value, shape: tuple[int, ...] = ()) -> ir.Value:
        """Memory for the elements of a tensor of that type."""
        type = ir.BufferType(shape or like.shape, stored_type(like.element), ir.Space.UB)
        buffer = self.value("memory.scratch", [], type)
        buffer.name = like.name
        return buffer

    def fill(
        self, buffer: ir.Value, scalar: ir.Value, sizes: Sequence[ir.Value] = (), starts: Sequence[ir.Value] = ()
    ) -> None:
        offsets = starts if any(ir.constant_of(start) != 0 for start in starts) else ()
        self.op("memory.fill", [buffer, scalar, *(sizes or map(self.constant, buffer.shape)), *offsets])

    def set(self, buffer: ir.Value, index: Index, scalar: ir.Value) -> None:
        self.op("memory.set", [buffer, self.to_stored(scalar), *index])

    def get(self, buffer: ir.Value, index: Index) -> ir.Value:
        return self.value("memory.get", [buffer, *index], buffer.element)

    def freeze(self, scratch: ir.Value, element: ir.ElementType) -> ir.Value:
        tensor = self.value("memory.freeze", [scratch], ir.TensorType(scratch.shape, scratch.element))
        return self.from_stored(tensor, element)

    def to_stored(self, value: ir.Value) -> ir.Value:
        if is_pointer(value):
            return self.value("tt.ptr_to_int", [value], ir.shaped(value.shape, ir.I64))
        return self.int_cast(value, ir.I8, signed=False) if value.element == ir.I1 else value

    def from_stored(self, value: ir.Value, element: ir.ElementType) -> ir.Value:
        if isinstance(element, ir.PointerType):
            return self.value("tt.int_to_ptr", [value], ir.shaped(value.shape, element))
        return self.compare("ne", value, 0) if element == ir.I1 else value
