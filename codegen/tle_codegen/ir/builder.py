"""Appending operations to a block."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tle_codegen.ir.core import Block, Operation, Value
from tle_codegen.ir.ops import constant_of
from tle_codegen.ir.parts import Copy
from tle_codegen.ir.types import I1, I32, BufferType, ScalarType, TensorType, Type, element_of, shape_of, shaped
from tle_codegen.location import Location


def unclamped(value: Value) -> tuple[Value, int, int] | None:
    """The arguments of the :meth:`Builder.clamp` that made a value, if one did."""
    upper = value.defined_by("arith.minsi")
    lower = upper.operands[0].defined_by("arith.maxsi") if upper else None
    if not (upper and lower):
        return None
    low, high = constant_of(lower.operands[1]), constant_of(upper.operands[1])
    return (lower.operands[0], low, high) if isinstance(low, int) and isinstance(high, int) else None


class Builder:
    """Emits operations at the end of ``block``, each with the current ``location``."""

    def __init__(self, block: Block, location: Location | None = None) -> None:
        self.block = block
        self.location = location

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, location = self.block, self.location
        self.block = block
        try:
            yield block
        finally:
            self.block, self.location = outer, location

    def op(
        self,
        name: str,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        regions: Iterable[Block] = (),
        /,
        **attrs: Any,
    ) -> Operation:
        return self.block.append(Operation(name, operands, result_types, attrs, regions, self.location))

    def value(self, name: str, operands: Iterable[Value], type: Type, /, **attrs: Any) -> Value:
        return self.op(name, operands, [type], **attrs).result

    def constant(self, number: int | float, type: Type = I32) -> Value:
        """A scalar constant, or a splat of one."""
        element = element_of(type)
        assert isinstance(element, ScalarType)
        number = float(number) if element.is_float else element.wrap(int(number))
        return self.splat(self.value("arith.constant", [], element, value=number), shape_of(type))

    def poison(self, type: Type) -> Value:
        return self.value("ub.poison", [], type)

    def binary(self, name: str, left: Value, right: Value | int | float) -> Value:
        """An ``arith`` op, named without its dialect. A number becomes a constant of the left operand's type."""
        return self.value(f"arith.{name}", [left, self._like(right, left)], left.type)

    def compare(self, predicate: str, left: Value, right: Value | int | float) -> Value:
        name = "arith.cmpf" if left.element.is_float else "arith.cmpi"
        return self.value(name, [left, self._like(right, left)], shaped(left.shape, I1), predicate=predicate)

    def _like(self, operand: Value | int | float, model: Value) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, model.type)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.value("arith.select", [condition, if_true, if_false], if_true.type)

    def clamp(self, value: Value, low: int, high: int) -> Value:
        return self.binary("minsi", self.binary("maxsi", value, low), high)

    def int_cast(self, value: Value, element: ScalarType, signed: bool = True) -> Value:
        if value.element == element:
            return value
        name = "trunci" if value.element.bits > element.bits else "extsi" if signed else "extui"
        return self.value(f"arith.{name}", [value], shaped(value.shape, element))

    def arange(self, start: int, end: int) -> Value:
        return self.value("tt.make_range", [], TensorType((end - start,), I32), start=start, end=end)

    def splat(self, scalar: Value, shape: Sequence[int]) -> Value:
        return self.value("tt.splat", [scalar], shaped(tuple(shape), scalar.element)) if shape else scalar

    def expand_dims(self, tensor: Value, axis: int) -> Value:
        shape = (*tensor.shape[:axis], 1, *tensor.shape[axis:])
        return self.value("tt.expand_dims", [tensor], TensorType(shape, tensor.element), axis=axis)

    def broadcast(self, tensor: Value, shape: Sequence[int]) -> Value:
        if tensor.shape == tuple(shape):
            return tensor
        return self.value("tt.broadcast", [tensor], TensorType(tuple(shape), tensor.element))

    def reshape(self, tensor: Value, shape: Sequence[int]) -> Value:
        if tensor.shape == tuple(shape):
            return tensor
        return self.value("tt.reshape", [tensor], TensorType(tuple(shape), tensor.element))

    def trans(self, tensor: Value, order: Sequence[int]) -> Value:
        shape = tuple(tensor.shape[axis] for axis in order)
        return self.value("tt.trans", [tensor], TensorType(shape, tensor.element), order=tuple(order))

    def along(self, vector: Value, axis: int, shape: Sequence[int]) -> Value:
        """A 1-D tensor laid along one axis of ``shape``, and repeated along the others."""
        for other in range(len(shape)):
            if other != axis:
                vector = self.expand_dims(vector, other)
        return self.broadcast(vector, shape)

    def extract_slice(
        self, tensor: Value, offsets: Sequence[Value], sizes: Sequence[int], strides: Sequence[int] | None = None
    ) -> Value:
        type = TensorType(tuple(sizes), tensor.element)
        return self.value("tle.extract_slice", [tensor, *offsets], type, strides=tuple(strides or [1] * len(sizes)))

    def subview(
        self, buffer: Value, offsets: Sequence[Value], sizes: Sequence[int], strides: Sequence[int] | None = None
    ) -> Value:
        """A view. With fewer ``sizes`` than ``offsets``, the leading dimensions are indexed and dropped."""
        assert isinstance(buffer.type, BufferType)
        type = BufferType(tuple(sizes), buffer.type.element, buffer.type.space)
        return self.value("tle.subview", [buffer, *offsets], type, strides=tuple(strides or [1] * len(sizes)))

    def to_tensor(self, buffer: Value) -> Value:
        return self.value("tle.to_tensor", [buffer], TensorType(buffer.shape, buffer.element))

    def copy(self, copy: Copy, name: str = "tle.copy") -> Operation:
        optional = [value for value in (copy.mask, copy.other) if value is not None]
        return self.op(name, [copy.src, copy.dst, *copy.extents, *optional], bounded=bool(copy.extents))

    def region(self, arg_types: Iterable[Type], build: Callable[..., Sequence[Value] | None]) -> Block:
        """A block that yields what ``build`` returns when it is called with the block's arguments."""
        with self.inside(Block(arg_types)) as block:
            self.op("scf.yield", build(*block.args) or ())
        return block

    def if_(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = lambda: (),
    ) -> list[Value]:
        regions = [self.region((), then), self.region((), otherwise)]
        return self.op("scf.if", [condition], [value.type for value in regions[0].terminator.operands], regions).results

    def for_(
        self,
        lower: Value,
        upper: Value,
        step: Value,
        inits: Sequence[Value],
        body: Callable[..., Sequence[Value] | None],
    ) -> Operation:
        """A loop. ``body`` is called with the index and the carried values."""
        types = [value.type for value in inits]
        return self.op("scf.for", [lower, upper, step, *inits], types, [self.region([lower.type, *types], body)])
