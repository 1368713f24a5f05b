"""Reductions and scans, and other ops that become loops over the elements of a tensor."""

from __future__ import annotations

import math
from itertools import product

from tle_codegen import ir
from tle_codegen.linalg.element_loops import Index
from tle_codegen.linalg.expansions.table import Expander, expands
from tle_codegen.linalg.ops.reductions import sole_step


@expands("tt.reduce")
def _in_single_precision(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value] | None:
    """A running sum of half precision would soon stop growing, which the tree of partial sums on a GPU does not."""
    step, narrow = sole_step(op), operands[0].element
    if step not in ("addf", "mulf") or narrow.bits >= 32:
        return None
    combiner = builder.region([ir.F32, ir.F32], lambda left, right: [builder.binary(step, left, right)])
    wide = [builder.float_cast(operands[0], ir.F32)]
    widened = ir.Operation(op.name, wide, [ir.shaped(op.result.shape, ir.F32)], op.attrs, [combiner], op.location)
    return [builder.float_cast(result, narrow) for result in builder.rewrite(widened)]


@expands("tt.scan")
def _scan(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    if results := _in_single_precision(builder, op, operands):
        return results
    axis, shape = op.attrs["axis"], op.results[0].shape
    outputs = [builder.scratch(result) for result in op.results]

    def line(origin: Index) -> None:
        def step(count: ir.Value, *earlier: ir.Value) -> list[ir.Value]:
            position = (
                builder.binary("subi", builder.constant(shape[axis] - 1), count) if op.attrs["reverse"] else count
            )
            index = [*origin[:axis], position, *origin[axis + 1 :]]
            scalars = [builder.element(tensor, index) for tensor in operands]
            combined = builder.inline(op.regions[0], [*earlier, *scalars]) if earlier else scalars
            for output, scalar in zip(outputs, combined):
                builder.set(output, index, scalar)
            return combined

        one = builder.constant(1)
        loop = builder.for_(one, builder.constant(shape[axis]), one, step(builder.constant(0)), step)
        loop.attrs["element_loop"] = "compute"

    builder.each_element(shape, line, skip=axis)
    return [builder.freeze(output, result.element) for output, result in zip(outputs, op.results)]


@expands("tt.gather")
def _gather(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    (source, indices), axis, output = operands, op.attrs["axis"], builder.scratch(op.result)

    def visit(index: Index) -> None:
        position = builder.int_cast(builder.element(indices, index), ir.I32, signed=False)
        position = builder.clamp(position, 0, source.shape[axis] - 1)
        builder.set(output, index, builder.element(source, [*index[:axis], position, *index[axis + 1 :]]))

    builder.each_element(indices.shape, visit)
    return builder.freeze(output, op.result.element)


@expands("tt.histogram")
def _histogram(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    counts = builder.scratch(op.result)
    builder.fill(counts, builder.constant(0, counts.element))

    def visit(index: Index) -> None:
        value, *on = (builder.element(operand, index) for operand in operands)
        in_range = builder.compare("ult", builder.int_cast(value, ir.I64, signed=False), counts.shape[0])
        bin = [builder.int_cast(value, ir.I32, signed=False)]
        counted = builder.all_of([in_range, *on])
        builder.when(counted, lambda: builder.set(counts, bin, builder.binary("addi", builder.get(counts, bin), 1)))

    builder.each_element(operands[0].shape, visit)
    return builder.freeze(counts, op.result.element)


@expands("tt.map_elementwise")
def _map_elementwise(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    """The region takes ``pack`` elements of each operand in turn, and gives as many of each result."""
    shape, pack = op.results[0].shape, op.attrs["pack"]
    if not shape:
        return builder.inline(op.regions[0], operands)
    packed = (math.prod(shape) // pack, pack)
    inputs = [builder.reshape(operand, packed) for operand in operands]
    outputs = [builder.scratch(result, packed) for result in op.results]

    def group(first: Index) -> None:
        indices = [[first[0], builder.constant(position)] for position in range(pack)]
        scalars = builder.inline(
            op.regions[0], [builder.element(tensor, index) for tensor in inputs for index in indices]
        )
        for (output, index), scalar in zip(product(outputs, indices), scalars):
            builder.set(output, index, scalar)

    builder.each_element(packed, group, skip=1)
    return [builder.reshape(builder.freeze(output, value.element), shape) for output, value in zip(outputs, op.results)]
