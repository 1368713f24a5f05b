"""The PTX that moves data between global memory, shared memory and registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tle_codegen import ir
from tle_codegen.gpu.hopper.layouts import Layout, Position
from tle_codegen.gpu.hopper.sampling import Sampler, can_sample
from tle_codegen.gpu.hopper.storage import CHUNK, Storage, widest_vector, window_of_view
from tle_codegen.gpu.hopper.threads import operand_list, word_type
from tle_codegen.gpu.movement import padded

if TYPE_CHECKING:
    from tle_codegen.gpu.hopper.emitter import Emitter

_LINE_BYTES = 128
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


def _places(self: Emitter, buffer: ir.Value, layout: Layout, lanes: int) -> Iterator[_Place]:
    """A thread computes a few addresses, and reaches the rest of its part by constant distances."""
    storage, origin = Storage.of(buffer), self.origin(layout)
    dropped = (0,) * (len(storage.shape) - len(buffer.shape))
    strides = [span.stride for span in window_of_view(buffer)]
    start = [at + own * stride for at, own, stride in zip(self.start_of(buffer), (*dropped, *origin), strides)]
    addresses: dict[Position, ir.Value] = {}
    for first in layout.real_registers(buffer.shape, lanes):
        offset = layout.offsets[first]
        short, distance = storage.split(tuple(step * stride for step, stride in zip(dropped + offset, strides)))
        if short not in addresses:
            addresses[short] = self.address(buffer, [at + step for at, step in zip(start, short)]).value
        yield _Place(first, addresses[short], distance, self.within(layout, origin, offset, buffer.shape))


class _Instruction(NamedTuple):
    """How a tensor moves to or from a buffer. ``pointing`` says which element each thread gives the address of."""

    layout: Layout
    pointing: Layout
    lanes: int
    load: str
    store: str


def _vector_suffix(element: ir.ElementType, lanes: int) -> str:
    word = word_type(element, lanes)
    count = lanes * element.bits // word.bits
    return f"{f'.v{count}' if count > 1 else ''}.b{word.bits}"


def _instruction(self: Emitter, buffer: ir.Value, tensor: ir.Value, is_masked: bool = False) -> _Instruction:
    widest, element = 1 if is_masked else widest_vector(buffer), buffer.element
    share = max(math.prod(map(padded, tensor.shape)) // self.threads, 1)
    layout = self.preferred_layout(tensor) or Layout.rows(
        tensor.shape, self.threads, min(widest, share), padded(tensor.shape[-1])
    )
    is_matrix = layout.alias and len(tensor.shape) == 2 and not any(size % 16 for size in tensor.shape)
    if is_matrix and element.bits == 16 and widest == _MATRIX_REGISTERS:
        pointing = replace(layout, threads=_MATRIX_LANES + layout.threads[len(_MATRIX_LANES) :])
        suffix = "matrix.sync.aligned.m8n8.x4.shared.b16"
        return _Instruction(layout, pointing, _MATRIX_REGISTERS, f"ld{suffix}", f"st{suffix}")
    lanes = min(widest, layout.vector)
    suffix = f".shared{_vector_suffix(element, lanes)}"
    return _Instruction(layout, layout, lanes, f"ld{suffix}", f"st{suffix}")


def read(self: Emitter, op: ir.Operation) -> Sequence[ir.Value]:
    (buffer,), element = op.operands, op.result.element
    layout, pointing, lanes, load, _ = _instruction(self, buffer, op.result)
    word = word_type(element, lanes)
    count = lanes * element.bits // word.bits
    registers: dict[int, ir.Value] = {}
    for first, address, distance, guard in _places(self, buffer, pointing, lanes):
        code = f"{load} {operand_list(0, count)}, [${count}+{distance}];"
        words = self.ptx(code, [address], [max(word, ir.I16, key=lambda type: type.bits)] * count, when=guard)
        registers.update(enumerate(self.elements([self.int_cast(value, word) for value in words], element), first))
    return [self.pack(registers, layout, op.result.type)]


def write(self: Emitter, op: ir.Operation) -> Sequence[ir.Value]:
    """A third operand masks the write."""
    tensor, buffer, *mask = op.operands
    layout, pointing, lanes, _, store = _instruction(self, buffer, tensor, bool(mask))
    registers = self.unpack(self[tensor], layout)
    flags = self.unpack(self[mask[0]], layout) if mask else None
    for first, address, distance, guard in _places(self, buffer, pointing, lanes):
        words = self.words(registers[first : first + lanes])
        words = [self.int_cast(word, ir.I16) if word.type == ir.I8 else word for word in words]
        code = f"{store} [$0+{distance}], {operand_list(1, len(words))};"
        self.ptx(code, [address, *words], when=self.both(guard, flags[first] if flags else None))
    if ir.root_of(buffer) in self.dot_operands:
        self.ptx("fence.proxy.async.shared::cta;")
    return []


def _global_address(self: Emitter, sampler: Sampler, pointers: ir.Value, offset: Position) -> tuple[ir.Value, int]:
    further = offset[-1] if self.strides[pointers][-1] == 1 else 0
    pointer = sampler.at(pointers, (*offset[:-1], offset[-1] - further))
    return self.value("tt.ptr_to_int", [pointer], ir.I64), further * ir.pointee_of(pointers.type).bytes


class _CachePolicy(NamedTuple):
    """What a policy adds to an instruction that has three other operands."""

    modifier: str = ""
    operand: str = ""
    values: Sequence[ir.Value] = ()


def _cache_policy(self: Emitter, op: ir.Operation) -> _CachePolicy:
    if not op.attrs.get("evict"):
        return _CachePolicy()
    code = f"createpolicy.fractional.L2::{op.attrs['evict']}.b64 $0, 1.0;"
    return _CachePolicy(".L2::cache_hint", ", $3", self.ptx(code, outputs=[ir.I64], pure=True))


def fetch(self: Emitter, op: ir.Operation) -> Sequence[ir.Value]:
    """A size of 0 reads nothing and writes zeros."""
    copy, lanes = ir.Copy.of(op), op.attrs["vector"]
    size = lanes * copy.dst.element.bytes
    layout = Layout.rows(copy.dst.shape, self.threads, lanes, _LINE_BYTES // copy.dst.element.bytes)
    sampler, policy = Sampler(self, layout), _cache_policy(self, op)
    name = f"cp.async.{'cg' if size == CHUNK else 'ca'}.shared.global{policy.modifier}"
    for first, address, distance, guard in _places(self, copy.dst, layout, lanes):
        offset = layout.offsets[first]
        inside = [self.compare("slt", at, self[extent]) for at, extent in zip(sampler.index(offset), copy.extents)]
        is_on = sampler.at(copy.mask, offset) if copy.mask else None
        taken = (
            self.select(is_on, self.constant(size), self.constant(0)) if is_on and copy.other else self.constant(size)
        )
        source, further = _global_address(self, sampler, copy.src, offset)
        if policy.values:
            # With a cache policy, ptxas 12.8 writes an illegal instruction if it can see this address as a sum.
            address = self.binary("andi", address, _ADDRESS_BITS)
        code = f"{name} [$0+{distance}], [$1+{further}], {size}, $2{policy.operand};"
        self.ptx(
            code,
            [address, source, taken, *policy.values],
            when=self.both(guard, *inside, None if copy.other else is_on),
        )
    if not op.attrs.get("joins_next"):
        self.ptx("cp.async.commit_group;")
    return []


def store(self: Emitter, op: ir.Operation) -> Sequence[ir.Value]:
    """Stores a dot's result straight from its layout, where Triton would need shared memory to change that."""
    pointers, tensor, *masks = op.operands
    mask, layout = next(iter(masks), None), self.preferred_layout(tensor)
    if layout is None or len(tensor.shape) != 2 or tensor.element.bits not in (16, 32) or "cache" in op.attrs:
        return self.clone(op).results
    lanes = 64 // tensor.element.bits
    if self.vectors.widest(pointers, mask, lanes) < lanes or not can_sample(
        [pointers, mask], tensor.shape, self.threads
    ):
        return self.clone(op).results
    if lanes > layout.vector:
        # One shuffle gives a thread four adjacent elements, so that four threads fill a sector.
        (pair, down, further, *registers), (neighbour, *threads) = layout.registers, layout.threads
        layout = replace(layout, registers=(pair, neighbour, down, *registers), threads=(further, *threads))
    sampler, policy = Sampler(self, layout), _cache_policy(self, op)
    values = self.unpack(self[tensor], layout)
    for first in layout.real_registers(tensor.shape, lanes):
        offset = layout.offsets[first]
        address, distance = _global_address(self, sampler, pointers, offset)
        guard = self.both(self.within(layout, sampler.origin, offset, tensor.shape), mask and sampler.at(mask, offset))
        code = f"st.global{policy.modifier}.v2.b32 [$0+{distance}], {{$1, $2}}{policy.operand};"
        self.ptx(code, [address, *self.words(values[first : first + lanes]), *policy.values], when=guard)
    return []
