"""The type rules that the declarations of ops name."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tle_codegen.ir.core import Operation
from tle_codegen.ir.declarations import Rule
from tle_codegen.ir.types import (
    I1,
    I32,
    I64,
    BufferType,
    DescriptorType,
    PipeType,
    PointerType,
    TensorType,
    pointee_of,
    shaped,
)


def rule(complaint: str) -> Callable[[Callable[[Operation], bool]], Rule]:
    return partial(Rule, complaint)


@rule("mixes types")
def one_type(op: Operation) -> bool:
    return len({(value.shape, value.element) for value in op.operands + op.results}) == 1


@rule("mixes shapes")
def one_shape(op: Operation) -> bool:
    return len({value.shape for value in op.operands + op.results}) == 1


@rule("needs a boolean and two values of the result's type")
def select(op: Operation) -> bool:
    condition, if_true, if_false = op.operands
    return condition.type in (I1, shaped(op.result.shape, I1)) and if_true.type == if_false.type == op.result.type


@rule("needs a scalar boolean")
def condition(op: Operation) -> bool:
    return op.operands[0].type == I1


@rule("moves values of another type than its pointers'")
def access(op: Operation) -> bool:
    data = op.results[0] if op.results else op.operands[1]
    return isinstance(op.operands[0].element, PointerType) and pointee_of(op.operands[0].type) == data.element


@rule("needs a base, a boolean, and a size and a stride for each axis")
def descriptor(op: Operation) -> bool:
    return isinstance(op.result.type, DescriptorType) and [part.type for part in op.operands] == op.result.type.parts


@rule("needs a descriptor, and an i64 offset for each axis")
def descriptor_access(op: Operation) -> bool:
    described, *place = op.operands
    data = op.results[0] if op.results else place.pop(0)
    shape = tuple((offset.shape or [size])[0] for offset, size in zip(place, described.shape))
    is_placed = [offset.element for offset in place] == [I64] * len(described.shape)
    return isinstance(described.type, DescriptorType) and is_placed and data.shape == shape


@rule("changes the number of elements")
def same_count(op: Operation) -> bool:
    return math.prod(op.operands[0].shape) == math.prod(op.result.shape)


@rule("can only widen dimensions of size 1")
def broadcast(op: Operation) -> bool:
    source, result = op.operands[0].shape, op.result.shape
    return len(source) == len(result) and all(old in (1, new) for old, new in zip(source, result))


@rule("has operands whose shapes do not multiply")
def dot(op: Operation) -> bool:
    left, right, accumulator = (operand.shape for operand in op.operands)
    if not accumulator:  # A hint has given them Triton's own types, which Triton checks.
        return not (left or right)
    return left[-1:] == right[-2:-1] and accumulator == (*left[:-1], right[-1]) == op.result.shape


@rule("needs a buffer, and pointers or a buffer of the same shape and element type")
def copy(op: Operation) -> bool:
    named = op.named
    sides = named.src.type, named.dst.type
    elements = {side.element if isinstance(side, BufferType) else pointee_of(side) for side in sides}
    shapes = {value.shape for value in (named.src, named.dst, named.mask, named.other) if value is not None}
    extents_are_i32 = all(extent.type == I32 for extent in named.extents)
    return any(isinstance(side, BufferType) for side in sides) and len(elements) == len(shapes) == 1 and extents_are_i32


@rule("needs a pointer, a buffer of what it points to, and an i64 index, size and stride for each axis")
def bulk(op: Operation) -> bool:
    start, buffer = op.operands[:2]
    is_pointer = isinstance(start.type, PointerType) and start.type == PointerType(buffer.element)
    return is_pointer and isinstance(buffer.type, BufferType) and all(part.type == I64 for part in op.named.box)


@rule("needs a tensor and a buffer of one element type")
def tensor_and_buffer(op: Operation) -> bool:
    tensor, buffer = (op.results + op.operands)[:2]
    return (
        isinstance(tensor.type, TensorType) and isinstance(buffer.type, BufferType) and tensor.element == buffer.element
    )


@rule("needs a buffer, and i32 offsets, a mask and numbers of one shape")
def buffer_access(op: Operation) -> bool:
    buffer, offsets, mask, *values = op.operands + op.results
    is_placed = isinstance(buffer.type, BufferType) and (offsets.element, mask.element) == (I32, I1)
    return is_placed and offsets.shape == mask.shape == values[0].shape and len({value.type for value in values}) == 1


@rule("needs one i32 offset for each dimension, and must fit its source")
def window(op: Operation) -> bool:
    whole, part = op.operands[0], op.named.part if op.name == "tle.insert_slice" else op.result
    spans = [(size - 1) * stride + 1 for size, stride in zip(part.shape, op.attrs.get("strides", ()))]
    fits = all(span <= size for span, size in zip(reversed(spans), reversed(whole.shape)))
    offsets = [offset.type for offset in op.named.offsets]
    return fits and offsets == [I32] * len(whole.shape) and part.element == whole.element


@rule("needs a pipe and an i32 step")
def pipe_step(op: Operation) -> bool:
    return [operand.type for operand in op.operands] == [PipeType(), I32]


@rule("needs an i32 event id")
def event(op: Operation) -> bool:
    return op.operands[0].type == I32


@rule("yields the wrong number of values")
def yields(op: Operation) -> bool:
    counts = [len(region.terminator.operands) for region in op.regions]
    return {sum(counts)} == {len(op.results)} if op.name == "tle.concurrent" else set(counts) == {len(op.results)}


@rule("needs a name, a unit and a size for each thread")
def threads(op: Operation) -> bool:
    counts = {len(op.attrs.get(name, op.regions)) for name in ("threads", "units", "sizes", "registers")}
    return counts == {len(op.regions)} and {*op.attrs.get("units", ())} <= {"cube", "vector", None}
