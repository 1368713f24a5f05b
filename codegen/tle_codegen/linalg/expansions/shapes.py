"""Ops that become slices and selects."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.expansions.table import Expander, expands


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
        corner = [builder.constant(offset if each == axis else 0) for each in range(len(part.shape))]
        result = builder.value("tle.insert_slice", [result, part, *corner], result.type, strides=(1,) * len(corner))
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
