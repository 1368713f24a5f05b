"""Buffer ops, which become ops of the TLE dialect."""

from __future__ import annotations

from dataclasses import replace

from tle_codegen import ir
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.shapes import window
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.text import Ref, join, type_text


@lowers("tle.alloc")
def alloc(emitter: Emitter, op: ir.Operation) -> Ref:
    type = type_text(op.result.type)
    return emitter.value(f"tle.alloc : {type}", type, op.result.name)


@lowers("tle.subview")
def subview(emitter: Emitter, op: ir.Operation) -> Ref:
    source, shape = emitter[op.operands[0]], op.result.shape
    dropped = len(op.operands[0].shape) - len(shape)
    sizes, steps = (1,) * dropped + shape, [1] * dropped + list(op.attrs["strides"])[-len(shape) :]
    strides = tuple(stride * step for stride, step in zip(source.memref.static_strides, steps))
    type = replace(source.memref, shape=sizes, strides=strides, offset=None)
    offsets = join(emitter.index(offset) for offset in op.operands[1:])
    view = emitter.value(f"tle.subview {source}[{offsets}] {steps} : {source.type} to {type}", type)
    if not dropped:
        return view
    reduced = replace(type, shape=shape, strides=strides[dropped:])
    return emitter.value(f"memref.subview {view}{window([0] * len(sizes), sizes)} : {type} to {reduced}", reduced)


@lowers("tle.copy")
def copy(emitter: Emitter, op: ir.Operation) -> None:
    """Between buffers, and without a mask."""
    parts = ir.Copy.of(op)
    if 0 in map(ir.constant_of, parts.extents):
        return
    copy_box(emitter, emitter[parts.src], emitter[parts.dst], [emitter.index(extent) for extent in parts.extents])


def copy_box(emitter: Emitter, source: Ref, destination: Ref, extents: list[Ref]) -> None:
    box = f" [{join(extents)}]" if extents else ""
    emitter.line(f"tle.copy {source}, {destination}{box} : {source.type} to {destination.type}")


@lowers("tle.to_tensor")
def to_tensor(emitter: Emitter, op: ir.Operation) -> Ref:
    buffer = emitter[op.operands[0]]
    return emitter.value(f"tle.to_tensor {buffer} : {buffer.type}", op.result.type)


@lowers("tle.write")
def write(emitter: Emitter, op: ir.Operation) -> None:
    tensor, buffer = emitter.refs(op.operands)
    if buffer.memref.space:
        emitter.line(f"tle.write {tensor}, {buffer} : {buffer.type}")
    else:
        types = f"({tensor.type}, {buffer.type}) -> ()"
        emitter.line(f"bufferization.materialize_in_destination {tensor} in writable {buffer} : {types}")


@lowers(*ir.ops.BUFFER_ARITHMETIC)
def arithmetic(emitter: Emitter, op: ir.Operation) -> None:
    buffers = emitter.refs(op.operands)
    unsigned = " unsigned" if op.attrs.get("unsigned") else ""
    emitter.line(f"{op.name}{unsigned} {join(buffers)} : {join(buffer.type for buffer in buffers)}")
