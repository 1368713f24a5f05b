"""Global memory, and the scratch memory in which tensors are put together: the ops of ``linalg/declarations.py``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.buffers import copy_box
from tle_codegen.linalg.ops.shapes import sliced, window
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.text import MemRef, Mixed, Ref, dictionary, join, static, type_text, typed

_ATOMIC_KINDS = {
    "and": "andi", "or": "ori", "add": "addi", "fadd": "addf", "xchg": "assign",
    "max": "maxs", "min": "mins", "umax": "maxu", "umin": "minu",
}  # fmt: skip


class Box(NamedTuple):
    """The operands of an op that moves a box."""

    base: Ref
    offset: Ref
    local: ir.Value
    starts: list[Mixed]
    sizes: list[Mixed]
    strides: list[Mixed]

    @classmethod
    def of(cls, emitter: Emitter, op: ir.Operation) -> Box:
        box = op.named
        starts, sizes, strides = (list(map(emitter.mixed, numbers)) for numbers in (box.starts, box.sizes, box.strides))
        return cls(emitter[box.base], emitter.index(box.offset), box.local, starts, sizes, strides)

    def global_part(self, emitter: Emitter, *attributes: str) -> Ref:
        return global_view(emitter, self.base, self.offset, self.sizes, self.strides, *attributes)

    def global_window(self, emitter: Emitter) -> Ref:
        """The same memory as a part of the whole tile, for a box that starts at the tile's first element."""
        tile = global_view(emitter, self.base, self.offset, self.local.shape, self.strides)
        type = tile.memref.window(self.starts, self.sizes)
        return emitter.value(f"memref.subview {tile}{window(self.starts, self.sizes)} : {tile.type} to {type}", type)

    def local_part(self, emitter: Emitter) -> Ref:
        part = buffer_window if ir.is_buffer(self.local) else sliced
        return part(emitter, self.local, self.starts, self.sizes)


def global_view(
    emitter: Emitter, base: Ref, offset: Ref, sizes: Sequence[Mixed], strides: Sequence[Mixed], *attributes: str
) -> Ref:
    strides = [emitter.index(0) if stride == 0 else stride for stride in strides]  # a type cannot hold a stride of 0
    type = MemRef(tuple(map(static, sizes)), base.memref.element, tuple(map(static, strides)), None)
    layout = f"offset: [{offset}], sizes: [{join(sizes)}], strides: [{join(strides)}]{dictionary(attributes)}"
    return emitter.value(f"memref.reinterpret_cast {base} to {layout} : {base.type} to {type}", type)


def buffer_window(emitter: Emitter, buffer: ir.Value, starts: Sequence[Mixed], sizes: Sequence[Mixed]) -> Ref:
    whole = emitter[buffer]
    if tuple(sizes) == buffer.shape:
        return whole
    type = whole.memref.window(starts, sizes)
    return emitter.value(f"memref.subview {whole}{window(starts, sizes)} : {whole.type} to {type}", type)


@lowers("memory.scratch")
def scratch(emitter: Emitter, op: ir.Operation) -> Ref:
    assert isinstance(op.result.type, ir.BufferType)
    type = MemRef(op.result.shape, op.result.type.element)
    return emitter.value(f"memref.alloc() : {type}", type, op.result.name)


@lowers("memory.fill")
def fill(emitter: Emitter, op: ir.Operation) -> None:
    named = op.named
    sizes, starts = (list(map(emitter.mixed, numbers)) for numbers in (named.sizes, named.starts))
    if 0 not in sizes:
        part = buffer_window(emitter, named.buffer, starts or [0] * len(sizes), sizes)
        emitter.line(f"linalg.fill ins({typed([emitter[named.value]])}) outs({typed([part])})")


@lowers("memory.get")
def get(emitter: Emitter, op: ir.Operation) -> Ref:
    buffer, index = emitter[op.operands[0]], join(map(emitter.index, op.operands[1:]))
    return emitter.value(f"memref.load {buffer}[{index}] : {buffer.type}", op.result.type)


@lowers("memory.set")
def set_(emitter: Emitter, op: ir.Operation) -> None:
    (buffer, scalar), index = emitter.refs(op.operands[:2]), join(map(emitter.index, op.operands[2:]))
    emitter.line(f"memref.store {scalar}, {buffer}[{index}] : {buffer.type}")


@lowers("memory.freeze")
def freeze(emitter: Emitter, op: ir.Operation) -> Ref:
    buffer = emitter[op.operands[0]]
    return emitter.value(f"bufferization.to_tensor {buffer} restrict writable : {buffer.type}", op.result.type)


@lowers("memory.read_box", "memory.write_box")
def move_box(emitter: Emitter, op: ir.Operation) -> None:
    box = Box.of(emitter, op)
    if 0 in box.sizes:
        return
    direction = 1 if op.name == "memory.read_box" else -1
    local, whole = emitter[box.local], tuple(box.sizes) == box.local.shape
    if ir.is_buffer(box.local) and local.memref.space and all(start == 0 for start in box.starts):
        view = global_view(emitter, box.base, box.offset, box.local.shape, box.strides)
        source, destination = (view, local)[::direction]
        copy_box(emitter, source, destination, [] if whole else [emitter.index(size) for size in box.sizes])
        return
    remote = box.global_window(emitter) if emitter.profile.views_whole_tiles(op) else box.global_part(emitter)
    source, destination = (remote, box.local_part(emitter))[::direction]
    if ir.is_buffer(box.local):
        emitter.line(f"memref.copy {source}, {destination} : {source.type} to {destination.type}")
    else:
        types = f"({source.type}, {destination.type}) -> ()"
        emitter.line(f"bufferization.materialize_in_destination {source} in writable {destination} : {types}")


def element_view(emitter: Emitter, op: ir.Operation) -> Ref:
    """The one element that a scalar access names."""
    return global_view(emitter, emitter[op.operands[0]], emitter.index(op.operands[1]), [1], [1])


def _element(emitter: Emitter, op: ir.Operation) -> str:
    view = element_view(emitter, op)
    return f"{view}[{emitter.index(0)}] : {view.type}"


@lowers("memory.load")
def load(emitter: Emitter, op: ir.Operation) -> Ref:
    return emitter.value(f"memref.load {_element(emitter, op)}", op.result.type)


@lowers("memory.store")
def store(emitter: Emitter, op: ir.Operation) -> None:
    emitter.line(f"memref.store {emitter[op.operands[2]]}, {_element(emitter, op)}")


@lowers("memory.atomic_rmw", "memory.atomic_store")
def atomic_rmw(emitter: Emitter, op: ir.Operation) -> list[Ref]:
    value, kind = emitter[op.operands[2]], op.attrs.get("kind", "xchg")
    if kind not in _ATOMIC_KINDS:
        return [_atomic_update(emitter, op)]
    view = element_view(emitter, op)
    types = f"({value.type}, {view.type}) -> {value.type}"
    text = f"memref.atomic_rmw {_ATOMIC_KINDS[kind]} {value}, {view}[{emitter.index(0)}] : {types}"
    return [emitter.value(text, value.type)][: len(op.results)]


@lowers("memory.atomic_cas", "memory.atomic_load")
def _atomic_update(emitter: Emitter, op: ir.Operation) -> Ref:
    """What ``memref.atomic_rmw`` has no kind for."""
    type, values = op.result.element, emitter.refs(op.operands[2:])
    result, old = emitter.fresh(type), emitter.fresh(type)
    with emitter.region(f"memref.generic_atomic_rmw {_element(emitter, op)}", [result]):
        emitter.raw(f"^bb0({old}: {type}):")
        new = old
        if op.name == "memory.atomic_rmw":
            new = emitter.value(f"arith.xori {old}, {values[0]} : {type}", type)
        elif op.name == "memory.atomic_cas":
            found, expected = _bits(emitter, old, type), _bits(emitter, values[0], type)
            equal = emitter.value(f"arith.cmpi eq, {found}, {expected} : {found.type}", ir.I1)
            new = emitter.value(f"arith.select {equal}, {values[1]}, {old} : {type}", type)
        emitter.line(f"memref.atomic_yield {new} : {type}")
    emitter.line("}")
    return result


def _bits(emitter: Emitter, scalar: Ref, type: ir.ElementType) -> Ref:
    integer = f"i{type.bits}"
    return emitter.value(f"arith.bitcast {scalar} : {type} to {integer}", integer) if type.is_float else scalar


@lowers("tt.int_to_ptr")
def from_address(emitter: Emitter, op: ir.Operation) -> Ref:
    type = type_text(op.result.type)
    return emitter.value(f"tle.from_address {emitter[op.operands[0]]} : {type}", type)


@lowers("tt.ptr_to_int")
def address_of(emitter: Emitter, op: ir.Operation) -> Ref:
    base = emitter[op.operands[0]]
    address = emitter.value(f"memref.extract_aligned_pointer_as_index {base} : {base.type} -> index", "index")
    return emitter.value(f"arith.index_cast {address} : index to i64", ir.I64)
