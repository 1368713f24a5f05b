"""Says the ops that Linalg lacks in terms of simpler ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import TypeVar

from tle_codegen import ir
from tle_codegen.linalg.lanewise import Index, LaneRewriter
from tle_codegen.linalg.ops import LOWERINGS
from tle_codegen.linalg.profile import Profile

#: Emits the replacement of an op, given its new operands. ``None`` leaves the op as it is.
Expansion = Callable[["Expander", ir.Operation, list[ir.Value]], ir.Value | Sequence[ir.Value] | None]
EXPANSIONS: dict[str, Expansion] = {}
_Function = TypeVar("_Function", bound=Expansion)
_LARGEST = {ir.F8E4M3FN: 448.0, ir.F8E4M3FNUZ: 240.0, ir.F8E5M2: 57344.0, ir.F8E5M2FNUZ: 57344.0}


def expand(function: ir.Function, profile: Profile) -> ir.Function:
    return Expander(profile).run(function)


def expands(*names: str) -> Callable[[_Function], _Function]:
    def register(expansion: _Function) -> _Function:
        EXPANSIONS.update(dict.fromkeys(names, expansion))
        return expansion

    return register


class Expander(LaneRewriter):
    def __init__(self, profile: Profile) -> None:
        super().__init__()
        # An op that has a lowering of its own too is expanded only into a narrower form of itself.
        self.expansions = {
            name: expansion
            for name, expansion in EXPANSIONS.items()
            if name not in profile.lowerings or name in LOWERINGS
        }

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        expansion = self.expansions.get(op.name)
        results = expansion(self, op, self.mapped(op.operands)) if expansion else None
        if results is None:
            return super().rewrite(op)
        return [results] if isinstance(results, ir.Value) else results

    def cast(self, name: str, value: ir.Value, element: ir.ElementType, **attrs: object) -> ir.Value:
        return self.value(name, [value], ir.shaped(value.shape, element), **attrs)

    def float_cast(self, value: ir.Value, element: ir.ElementType) -> ir.Value:
        if value.element == element:
            return value
        if value.element.bits == element.bits:
            value = self.float_cast(value, ir.F32)
        return self.cast("arith.extf" if value.element.bits < element.bits else "arith.truncf", value, element)

    def insert(self, whole: ir.Value, part: ir.Value, axis: int, offset: int) -> ir.Value:
        rank = len(whole.shape)
        offsets = [self.constant(offset if each == axis else 0) for each in range(rank)]
        return self.value("tle.insert_slice", [whole, part, *offsets], whole.type, strides=(1,) * rank)


@expands("tt.assume")
def _assume(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    return []


@expands("tt.assert")
def _assert(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value] | None:
    (condition,) = operands
    if not condition.shape:
        return None
    flat = builder.reshape(builder.int_cast(condition, ir.I32, signed=False), [math.prod(condition.shape)])
    combiner = builder.region([ir.I32, ir.I32], lambda left, right: [builder.binary("minsi", left, right)])
    least = builder.op("tt.reduce", [flat], [ir.I32], [combiner], axis=0).result
    return builder.clone(op, [builder.compare("ne", least, 0)]).results


@expands("tt.mulhiui")
def _high_product(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    element = op.result.element
    assert isinstance(element, ir.ScalarType)
    if element.bits < 64:
        product = builder.binary("muli", *(builder.int_cast(operand, ir.I64, signed=False) for operand in operands))
        return builder.int_cast(builder.binary("shrui", product, element.bits), element)

    def halves(value: ir.Value) -> tuple[ir.Value, ir.Value]:
        return builder.binary("shrui", value, 32), builder.binary("andi", value, 0xFFFFFFFF)

    def multiply_add(left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        return builder.binary("addi", builder.binary("muli", left, right), addend)

    (left_high, left_low), (right_high, right_low) = map(halves, operands)
    carry, _ = halves(builder.binary("muli", left_low, right_low))
    first_carry, middle = halves(multiply_add(left_high, right_low, carry))
    second_carry, _ = halves(multiply_add(left_low, right_high, middle))
    return multiply_add(left_high, right_high, builder.binary("addi", first_carry, second_carry))


@expands("tt.clampf")
def _clamp(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    value, low, high = operands
    larger, smaller = ("maximumf", "minimumf") if op.attrs["propagate_nan"] else ("maxnumf", "minnumf")
    return builder.binary(smaller, builder.binary(larger, value, low), high)


@expands("tt.fp_to_fp")
def _convert_float(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    value, element = operands[0], op.result.element
    if element in _LARGEST and value.element != element:
        # Conversions to 8 bits saturate, as they do on GPUs.
        value, largest = builder.float_cast(value, ir.F64 if value.element == ir.F64 else ir.F32), _LARGEST[element]
        value = builder.binary("minimumf", builder.binary("maximumf", value, -largest), largest)
    if op.attrs.get("rounding") == "rtz" and value.element.bits > element.bits:
        return builder.cast("arith.truncf", value, element, rounding="rtz")
    return builder.float_cast(value, element)


@expands("tt.dot")
def _dot(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value | None:
    """Sums of half precision are formed in ``f32`` and rounded once."""
    left, right, accumulator = operands
    if accumulator.element not in (ir.F16, ir.BF16):
        return None
    wide = builder.float_cast(accumulator, ir.F32)
    return builder.float_cast(builder.value("tt.dot", [left, right, wide], wide.type, **op.attrs), accumulator.element)


@expands("tt.unsplat")
def _unsplat(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    return builder.element(operands[0], [builder.constant(0)] * len(operands[0].shape))


@expands("tt.join", "tt.cat")
def _concatenate(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    axis = len(op.result.shape) - 1 if op.name == "tt.join" else 0
    result, offset = builder.poison(op.result.type), 0
    for part in operands:
        if op.name == "tt.join":
            part = builder.expand_dims(part, axis) if part.shape else builder.splat(part, [1])
        result = builder.insert(result, part, axis, offset)
        offset += part.shape[axis]
    return result


@expands("tt.split")
def _split(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    shape = op.results[0].shape
    corners = [[*(builder.constant(0) for _ in shape), builder.constant(half)] for half in range(2)]
    if not shape:
        return [builder.element(operands[0], corner) for corner in corners]
    return [builder.reshape(builder.extract_slice(operands[0], corner, (*shape, 1)), shape) for corner in corners]


@expands(*ir.ops.SLICES)
def _clamp_offsets(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    whole, count = operands[0], len(operands) - len(operands[0].shape)
    sizes = operands[1].shape if op.name == "tle.insert_slice" else op.result.shape or (1,) * len(whole.shape)
    steps = op.attrs.get("strides", (1,) * len(sizes))
    lasts = [room - 1 - (size - 1) * step for room, size, step in zip(whole.shape, sizes, steps)]
    offsets = [
        builder.clamp(offset, 0, last) if last else builder.constant(0) for offset, last in zip(operands[count:], lasts)
    ]
    if all(steps):
        return builder.clone(op, [*operands[:count], *offsets]).result
    narrow = [size if step else 1 for size, step in zip(sizes, steps)]
    return builder.broadcast(builder.extract_slice(whole, offsets, narrow, [step or 1 for step in steps]), sizes)


@expands("tle.copy")
def _masked_buffer_copy(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value] | None:
    copy = ir.Copy.of(op)
    if copy.mask is None or not (ir.is_buffer(copy.src) and ir.is_buffer(copy.dst)):
        return None
    source, destination = operands[:2]
    other = builder[copy.other] if copy.other else builder.to_tensor(destination)
    merged = builder.select(builder[copy.mask], builder.to_tensor(source), other)
    for axis, (size, extent) in enumerate(zip(source.shape, builder.mapped(copy.extents))):
        inside = builder.compare("slt", builder.arange(0, size), builder.splat(extent, [size]))
        merged = builder.select(builder.along(inside, axis, source.shape), merged, builder.to_tensor(destination))
    return builder.op("tle.write", [merged, destination]).results


@expands("tt.scan")
def _scan(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    axis, shape = op.attrs["axis"], op.results[0].shape
    outputs = [builder.scratch(result) for result in op.results]

    def line(origin: Index) -> None:
        def step(count: ir.Value, *earlier: ir.Value) -> list[ir.Value]:
            position = (
                builder.binary("subi", builder.constant(shape[axis] - 1), count) if op.attrs["reverse"] else count
            )
            index = [*origin[:axis], position, *origin[axis + 1 :]]
            lanes = [builder.element(tensor, index) for tensor in operands]
            combined = builder.inline(op.regions[0], [*earlier, *lanes]) if earlier else lanes
            for output, lane in zip(outputs, combined):
                builder.set(output, index, lane)
            return combined

        one = builder.constant(1)
        builder.for_(one, builder.constant(shape[axis]), one, step(builder.constant(0)), step).attrs["lanes"] = (
            "compute"
        )

    builder.each_lane(shape, line, skip=axis)
    return [builder.freeze(output, result.element) for output, result in zip(outputs, op.results)]


@expands("tt.gather")
def _gather(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    (source, indices), axis, output = operands, op.attrs["axis"], builder.scratch(op.result)

    def lane(index: Index) -> None:
        position = builder.int_cast(builder.element(indices, index), ir.I32, signed=False)
        position = builder.clamp(position, 0, source.shape[axis] - 1)
        builder.set(output, index, builder.element(source, [*index[:axis], position, *index[axis + 1 :]]))

    builder.each_lane(indices.shape, lane)
    return builder.freeze(output, op.result.element)


@expands("tt.histogram")
def _histogram(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    counts = builder.scratch(op.result)
    builder.fill(counts, builder.constant(0, counts.element))

    def lane(index: Index) -> None:
        value, *on = (builder.element(operand, index) for operand in operands)
        in_range = builder.compare("ult", builder.int_cast(value, ir.I64, signed=False), counts.shape[0])
        bin = [builder.int_cast(value, ir.I32, signed=False)]
        counted = builder.all_of([in_range, *on])
        builder.when(counted, lambda: builder.set(counts, bin, builder.binary("addi", builder.get(counts, bin), 1)))

    builder.each_lane(operands[0].shape, lane)
    return builder.freeze(counts, op.result.element)


@expands("tt.map_elementwise")
def _map_elementwise(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    """The region takes ``pack`` lanes of each operand in turn, and gives as many of each result."""
    shape, pack = op.results[0].shape, op.attrs["pack"]
    if not shape:
        return builder.inline(op.regions[0], operands)
    packed = (math.prod(shape) // pack, pack)
    inputs = [builder.reshape(operand, packed) for operand in operands]
    outputs = [builder.scratch(result, packed) for result in op.results]

    def group(first: Index) -> None:
        indices = [[first[0], builder.constant(position)] for position in range(pack)]
        lanes = builder.inline(
            op.regions[0], [builder.element(tensor, index) for tensor in inputs for index in indices]
        )
        for (output, index), lane in zip(product(outputs, indices), lanes):
            builder.set(output, index, lane)

    builder.each_lane(packed, group, skip=1)
    return [builder.reshape(builder.freeze(output, value.element), shape) for output, value in zip(outputs, op.results)]
