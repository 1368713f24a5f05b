"""Accesses through pointers into a buffer, as loops over their elements.

Only one thread runs in a program's memory at a time, so an atomic is a plain load and store.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.origins import Origin
from tle_codegen.analysis.pointers import ElementBuilder
from tle_codegen.linalg.element_loops import ElementRewriter, Index
from tle_codegen.linalg.expansions.table import Expander, expands


def _integer(element: ir.ElementType) -> ir.ScalarType:
    return ir.types.SCALARS[f"i{element.bits}"]


class Table:
    """A buffer, or a tensor that is only read, as an array of ``element``. ``distances`` are its strides."""

    def __init__(
        self, builder: ElementRewriter, memory: ir.Value, distances: Sequence[int], element: ir.ElementType
    ) -> None:
        self.builder, self.memory, self.distances, self.element = builder, memory, distances, element
        #: How many of the memory's elements make one of ours, and how many of ours lie in one of those.
        self.words = max(element.bits // memory.element.bits, 1)
        self.parts = max(memory.element.bits // element.bits, 1)
        span = 1 + sum((size - 1) * distance for size, distance in zip(memory.shape, distances))
        self.size = span * self.parts // self.words

    def _cast(self, scalar: ir.Value, element: ir.ElementType) -> ir.Value:
        return scalar if scalar.element == element else self.builder.value("tt.bitcast", [scalar], element)

    def _resized(self, scalar: ir.Value, element: ir.ElementType) -> ir.Value:
        return self.builder.int_cast(self._cast(scalar, _integer(scalar.element)), _integer(element), signed=False)

    def _index(self, offset: ir.Value, word: int) -> Index:
        """An offset between the rows of a view stays inside the view."""
        builder, index = self.builder, []
        rest = builder.binary("muli", builder.binary("divsi", offset, self.parts), self.words)
        rest = builder.binary("addi", rest, word)
        has_gaps = self.size * self.words // self.parts > math.prod(self.memory.shape)
        for size, distance in zip(self.memory.shape, self.distances):
            position = builder.binary("divsi", rest, distance) if size > 1 else builder.constant(0)
            index.append(builder.binary("minsi", position, size - 1) if has_gaps else position)
            rest = builder.binary("remsi", rest, distance) if size > 1 else rest
        return index

    def _word(self, index: Index) -> ir.Value:
        return (self.builder.get if ir.is_buffer(self.memory) else self.builder.element)(self.memory, index)

    def _shift(self, offset: ir.Value) -> ir.Value:
        bits = self.builder.binary("muli", self.builder.binary("remsi", offset, self.parts), self.element.bits)
        return self._resized(bits, self.memory.element)

    def get(self, offset: ir.Value) -> ir.Value:
        builder, words = self.builder, [self._word(self._index(offset, word)) for word in range(self.words)]
        if self.parts > 1:
            words = [builder.binary("shrui", self._resized(words[0], words[0].element), self._shift(offset))]
        elif self.words == 1:
            return self._cast(words[0], self.element)
        shifted = [
            builder.binary("shli", self._resized(word, self.element), position * self.memory.element.bits)
            for position, word in enumerate(words)
        ]
        return self._cast(reduce(partial(builder.binary, "ori"), shifted), self.element)

    def set(self, offset: ir.Value, value: ir.Value) -> None:
        builder, own = self.builder, self.memory.element
        for word in range(self.words):
            index, new = self._index(offset, word), value
            if self.words > 1:
                new = self._resized(builder.binary("shrui", self._resized(value, self.element), word * own.bits), own)
            elif self.parts > 1:
                change = builder.binary("xori", *(self._resized(each, own) for each in (self.get(offset), value)))
                change = builder.binary("shli", change, self._shift(offset))
                new = builder.binary("xori", self._resized(self._word(index), own), change)
            builder.set(self.memory, index, self._cast(new, own))

    def access(self, kind: str, operands: Sequence[ir.Value], has_result: bool) -> list[ir.Value]:
        """``kind`` is ``load`` or that of an atomic. An element that is off, or outside the memory, gives zero."""
        builder, shape = self.builder, operands[0].shape
        output = builder.scratch(builder.poison(ir.shaped(shape, self.element))) if shape and has_result else None

        def touch(offset: ir.Value, *values: ir.Value) -> list[ir.Value]:
            old = self.get(offset)
            if kind == "cas":
                is_expected = builder.compare("eq", *(self._resized(each, old.element) for each in (old, values[1])))
                self.set(offset, builder.select(is_expected, values[0], old))
            elif kind == "xchg":
                self.set(offset, values[0])
            elif values:
                self.set(offset, builder.value(ir.ops.ATOMIC_ARITHMETIC[kind], [old, values[0]], old.type))
            return [old] * has_result

        def single(offset: ir.Value, is_on: ir.Value, *values: ir.Value) -> list[ir.Value]:
            is_on = builder.binary("andi", is_on, builder.compare("ult", offset, self.size))
            zero = [builder.constant(0, self.element)] * has_result
            return builder.if_(is_on, partial(touch, offset, *values), lambda: zero)

        def visit(index: Index) -> None:
            elements = ElementBuilder(builder)
            for old in single(*(_element(elements, operand, index) for operand in operands)):
                assert output
                builder.set(output, index, old)

        if not shape:
            return single(*operands)
        builder.each_element(shape, visit)
        return [builder.freeze(output, self.element)] if output else []


def _element(elements: ElementBuilder, tensor: ir.Value, index: Index) -> ir.Value:
    """Vector code computes a tensor faster than this loop would."""
    return (elements.element_at if tensor.defined_by("tt.splat") else elements.opaque_element)(tensor, index)


def kind_of(access: ir.Operation) -> str:
    return str(access.attrs.get("kind", "load" if access.results else "xchg"))


@expands(*ir.ops.BUFFER_ACCESSES)
def _access(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    table = Table(builder, operands[0], Origin.of(operands[0]).distances, ir.ops.accessed_type(op))
    return table.access(kind_of(op), operands[1:], bool(op.results))


@expands("memory.gather")
def _gather(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    return Table(builder, operands[0], op.attrs["distances"], op.result.element).access("load", operands[1:], True)


@expands("memory.scatter")
def _scatter(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    contents, scratch = operands[0], builder.scratch(op.results[0])
    builder.op("tle.write", [contents, scratch])
    table = Table(builder, scratch, op.attrs["distances"], operands[3].element)
    old = table.access(op.attrs["kind"], operands[1:], len(op.results) > 1)
    return [builder.freeze(scratch, contents.element), *old]
