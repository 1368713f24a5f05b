"""The PTX that moves data between global memory, shared memory and registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.gpu.hopper.copies import copy_layout, row_layout
from tle_codegen.gpu.hopper.layouts import Layout, Position
from tle_codegen.gpu.hopper.ptx_builder import operand_list, word_type
from tle_codegen.gpu.hopper.reduced_stores import store_reduced
from tle_codegen.gpu.hopper.storage import CHUNK, Storage, widest_vector
from tle_codegen.gpu.hopper.thread_addresses import Sampler, can_sample
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.movement import padded

_ADDRESS_BITS = 0xFFFFFF
#: Where the lanes of a warp point when ``ldmatrix`` or ``stmatrix`` moves 16 x 16 elements.
_MATRIX_LANES = ((1, 0), (2, 0), (4, 0), (8, 0), (0, 8))
_MATRIX_REGISTERS = 8


class _Place(NamedTuple):
    """The registers from ``first`` on go to or from ``address + distance``, if ``guard`` holds."""

    first: int
    address: ir.Value
    distance: int
    guard: ir.Value | None


def _places(self: TileBuilder, buffer: ir.Value, layout: Layout, width: int) -> Iterator[_Place]:
    """A thread computes a few addresses, and reaches the rest of its part by constant distances."""
    storage, origin = Storage.of(buffer), self.origin(layout)
    dropped = (0,) * (len(storage.shape) - len(buffer.shape))
    strides = [span.stride for span in window_of_view(buffer)]
    start = self.start_of(buffer)
    for axis, own in enumerate(origin, len(dropped)):
        start[axis] += own * strides[axis]
    addresses: dict[Position, ir.Value] = {}
    for first in layout.real_registers(buffer.shape, width):
        offset = layout.offsets[first]
        short, distance = storage.split(tuple(step * stride for step, stride in zip(dropped + offset, strides)))
        if short not in addresses:
            addresses[short] = self.address(buffer, [at + step for at, step in zip(start, short)]).value
        yield _Place(first, addresses[short], distance, self.within(layout, origin, offset, buffer.shape))


class _Instruction(NamedTuple):
    """How a tensor moves to or from a buffer. ``pointing`` says which element each thread gives the address of."""

    layout: Layout
    pointing: Layout
    width: int
    load: str
    store: str


def _vector_suffix(element: ir.ElementType, width: int) -> str:
    word = word_type(element, width)
    count = width * element.bits // word.bits
    return f"{f'.v{count}' if count > 1 else ''}.b{word.bits}"


def _layout_for(self: TileBuilder, op: ir.Operation, tensor: ir.Value, widest: int) -> Layout:
    """A vector with an entry for each row of a copy nearby is likely to come from that copy's indices."""
    assert op.parent
    nearby = row_layout(op.parent, tensor.shape, self.threads) if op.name == "tle.write" else None
    if layout := op.attrs.get("layout") or self.read_layouts.get(tensor) or self.preferred_layout(tensor) or nearby:
        return layout
    share = max(math.prod(map(padded, tensor.shape)) // self.threads, 1)
    return Layout.rows(tensor.shape, self.threads, min(widest, share), padded(tensor.shape[-1]))


def _instruction(self: TileBuilder, op: ir.Operation, buffer: ir.Value, tensor: ir.Value) -> _Instruction:
    is_masked = len(op.operands) > 2
    widest, element = 1 if is_masked else widest_vector(buffer), buffer.element
    layout = _layout_for(self, op, tensor, widest)
    is_matrix = layout.alias and len(tensor.shape) == 2 and not any(size % 16 for size in tensor.shape)
    if is_matrix and element.bits == 16 and widest == _MATRIX_REGISTERS:
        pointing = replace(layout, threads=_MATRIX_LANES + layout.threads[len(_MATRIX_LANES) :])
        suffix = "matrix.sync.aligned.m8n8.x4.shared.b16"
        return _Instruction(layout, pointing, _MATRIX_REGISTERS, f"ld{suffix}", f"st{suffix}")
    width = min(widest, layout.vector)
    suffix = f".shared{_vector_suffix(element, width)}"
    return _Instruction(layout, layout, width, f"ld{suffix}", f"st{suffix}")


def read(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    (buffer,), element = op.operands, op.result.element
    layout, pointing, width, load, _ = _instruction(self, op, buffer, op.result)
    word = word_type(element, width)
    count = width * element.bits // word.bits
    registers: dict[int, ir.Value] = {}
    for first, address, distance, guard in _places(self, buffer, pointing, width):
        code = f"{load} {operand_list(0, count)}, [${count}+{distance}];"
        words = self.ptx(code, [address], [max(word, ir.I16, key=lambda type: type.bits)] * count, when=guard)
        registers.update(enumerate(self.elements([self.int_cast(value, word) for value in words], element), first))
    return [self.pack(registers, layout, op.result.type)]


def write(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """A third operand masks the write."""
    tensor, buffer, *mask = op.operands
    layout, pointing, width, _, store = _instruction(self, op, buffer, tensor)
    registers = self.unpack(self[tensor], layout)
    flags = self.unpack(self[mask[0]], layout) if mask else None
    for first, address, distance, guard in _places(self, buffer, pointing, width):
        words = self.words(registers[first : first + width])
        words = [self.int_cast(word, ir.I16) if word.type == ir.I8 else word for word in words]
        code = f"{store} [$0+{distance}], {operand_list(1, len(words))};"
        self.ptx(code, [address, *words], when=self.both(guard, flags[first] if flags else None))
    return []


def global_address(self: TileBuilder, sampler: Sampler, pointers: ir.Value, offset: Position) -> tuple[ir.Value, int]:
    further = offset[-1] if self.strides[pointers][-1] == 1 else 0
    pointer = sampler.at(pointers, (*offset[:-1], offset[-1] - further))
    return self.value("tt.ptr_to_int", [pointer], ir.I64), further * ir.pointee_of(pointers.type).bytes


class _CachePolicy(NamedTuple):
    """What a policy adds to an instruction that has three other operands."""

    modifier: str = ""
    operand: str = ""
    values: Sequence[ir.Value] = ()


def cache_policy(self: TileBuilder, op: ir.Operation) -> _CachePolicy:
    if not op.attrs.get("evict"):
        return _CachePolicy()
    code = f"createpolicy.fractional.L2::{op.attrs['evict']}.b64 $0, 1.0;"
    return _CachePolicy(".L2::cache_hint", ", $3", self.ptx(code, outputs=[ir.I64], pure=True))


class Source(NamedTuple):
    """One vector of a copy is at ``address + distance``. It is copied if ``is_copied``, as zeros if ``is_blank``."""

    address: ir.Value
    distance: int
    is_copied: ir.Value | None
    is_blank: ir.Value | None


def find_sources(self: TileBuilder, op: ir.Operation) -> list[Source]:
    copy, layout = ir.Copy.of(op), copy_layout(op, self.threads)
    sampler, sources = Sampler(self, layout), []
    for first in layout.real_registers(copy.dst.shape, op.attrs["vector"]):
        offset = layout.offsets[first]
        inside = [self.compare("slt", at, self[extent]) for at, extent in zip(sampler.index(offset), copy.extents)]
        is_on = sampler.at(copy.mask, offset) if copy.mask else None
        is_blank = self.binary("xori", is_on, 1) if is_on and copy.other else None
        is_copied = self.both(*inside, None if copy.other else is_on)
        sources.append(Source(*global_address(self, sampler, copy.src, offset), is_copied, is_blank))
    return sources


def fetch(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    buffer, width, policy = op.operands[1], op.attrs["vector"], cache_policy(self, op)
    size, sources = width * buffer.element.bytes, self.sources.get(op) or find_sources(self, op)
    name = f"cp.async.{'cg' if size == CHUNK else 'ca'}.shared.global{policy.modifier}"
    for place, source in zip(_places(self, buffer, copy_layout(op, self.threads), width), sources):
        # With a cache policy, ptxas 12.8 writes an illegal instruction if it can see this address as a sum.
        address = self.binary("andi", place.address, _ADDRESS_BITS) if policy.values else place.address
        code = f"{name} [$0+{place.distance}], [$1+{source.distance}], {size}, $2{policy.operand};"
        operands = [address, source.address, source.is_blank or self.constant(0, ir.I1), *policy.values]
        self.ptx(code, operands, when=self.both(place.guard, source.is_copied))
    if not op.attrs.get("joins_next"):
        self.ptx("cp.async.commit_group;")
    return []


def load(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """Indices that are loaded ahead go straight to the threads that will copy those rows."""
    layout = op.attrs.get("layout")
    if "vector" in op.attrs:
        return [_load_vectors(self, op, op.attrs["layout"])]
    if "level" in op.attrs and not op.result.shape:
        # ptxas would move a uniform result to a uniform register at once, and so wait for the load.
        pointer = self.value("tt.addptr", [self[op.operands[0]], self.divergent_zero()], op.operands[0].type)
        return self.clone(op, [pointer, *self.mapped(op.operands[1:])]).results
    if (
        layout is None
        or op.result.element not in (ir.I32, ir.I64)
        or not can_sample(op.operands, op.result.shape, self.threads)
    ):
        return self.clone(op).results
    sampler, registers = Sampler(self, layout), {}
    for index in layout.real_registers(op.result.shape):
        offset = layout.offsets[index]
        pointer, *optional = (sampler.at(operand, offset) for operand in op.operands)
        mask = self.both(self.within(layout, sampler.origin, offset, op.result.shape), *optional[:1])
        registers[index] = self.value(
            "tt.load", filter(None, [pointer, mask, *optional[1:]]), op.result.element, **op.attrs
        )
    return [self.pack(registers, layout, op.result.type)]


def _load_vectors(self: TileBuilder, op: ir.Operation, layout: Layout) -> ir.Value:
    """A run of ``repeats`` equal elements takes one load. Elements that are off are zero."""
    (pointers, *masks), shape, element = op.operands[:2], op.result.shape, op.result.element
    width, repeats = op.attrs["vector"], op.attrs["repeats"]
    word, sampler = word_type(element, width), Sampler(self, layout)
    zeros = [self.constant(0, max(word, ir.I16, key=lambda type: type.bits))] * (width * element.bits // word.bits)
    registers: dict[int, ir.Value] = {}
    loaded: dict[Position, list[ir.Value]] = {}
    for first in layout.real_registers(shape, width):
        offset = layout.offsets[first]
        offset = (*offset[:-1], offset[-1] // repeats * repeats) if repeats else offset
        if offset not in loaded:
            address, distance = global_address(self, sampler, pointers, offset)
            guard = self.both(
                self.within(layout, sampler.origin, offset, shape), *(sampler.at(mask, offset) for mask in masks)
            )
            code = (
                f"ld.global{_vector_suffix(element, width)} {operand_list(0, len(zeros))}, [${len(zeros)}+{distance}];"
            )
            words = self.ptx(code, [address], updated=zeros, when=guard)
            loaded[offset] = self.elements([self.int_cast(value, word) for value in words], element)
        registers.update(enumerate(loaded[offset], first))
    return self.pack(registers, layout, op.result.type)


def store(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """Stores a dot's result straight from its layout, where Triton would need shared memory to change that."""
    pointers, tensor, *masks = op.operands
    if store_reduced(self, op):
        return []
    mask, layout = next(iter(masks), None), self.preferred_layout(tensor)
    if layout is None or len(tensor.shape) != 2 or tensor.element.bits not in (16, 32) or "cache" in op.attrs:
        return self.clone(op).results
    width = 64 // tensor.element.bits
    if self.vectors.widest(pointers, mask, width) < width or not can_sample(
        [pointers, mask], tensor.shape, self.threads
    ):
        return self.clone(op).results
    if width > layout.vector:
        # One shuffle gives a thread four adjacent elements, so that four threads fill a sector.
        (pair, down, further, *registers), (neighbour, *threads) = layout.registers, layout.threads
        layout = replace(layout, registers=(pair, neighbour, down, *registers), threads=(further, *threads))
    sampler, policy = Sampler(self, layout), cache_policy(self, op)
    values = self.unpack(self[tensor], layout)
    for first in layout.real_registers(tensor.shape, width):
        offset = layout.offsets[first]
        address, distance = global_address(self, sampler, pointers, offset)
        guard = self.both(self.within(layout, sampler.origin, offset, tensor.shape), mask and sampler.at(mask, offset))
        code = f"st.global{policy.modifier}.v2.b32 [$0+{distance}], {{$1, $2}}{policy.operand};"
        self.ptx(code, [address, *self.words(values[first : first + width]), *policy.values], when=guard)
    return []
