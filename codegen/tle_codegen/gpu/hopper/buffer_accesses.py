"""Loads, stores and atomics at offsets into shared memory. They are LLVM's own ops, which every GPU has."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.footprints import window_of_view
from tle_codegen.analysis.integers import IntegerAnalysis, Vectors, alignment_of, power_of_two_in
from tle_codegen.gpu.bridge import foreign, layout_text
from tle_codegen.gpu.hopper.layouts import Layout
from tle_codegen.gpu.hopper.ptx_builder import Integer, position
from tle_codegen.gpu.hopper.storage import CHUNK, Storage
from tle_codegen.gpu.hopper.tile_builder import TileBuilder
from tle_codegen.gpu.movement import padded
from tle_codegen.gpu.ttir import Raw
from tle_codegen.passes.meshes import split_peer

#: LLVM's numbers for its atomic operations, and for the ordering `monotonic`.
_OPERATIONS = {"xchg": 0, "add": 1, "and": 3, "or": 5, "xor": 6, "max": 7, "min": 8, "umax": 9, "umin": 10, "fadd": 11}
_RELAXED = Raw("2 : i64")
_CLUSTER = ("cluster_ctarank", "cluster_nctarank")
#: The generic address of a place in another program's shared memory.
_MAP = "{ .reg .u64 own; cvt.u64.u32 own, $1; cvta.shared.u64 own, own; mapa.u64 $0, own, $2; }"


def _bits_of(element: ir.ElementType) -> ir.ScalarType:
    return ir.types.SCALARS[f"i{element.bits}"]


def _own_width(op: ir.Operation) -> int:
    """How many adjacent elements of an access can move as one aligned vector."""
    buffer, offsets, mask = op.operands[:3]
    if op.name == "tle.buffer_atomic" or not offsets.shape:
        return 1
    storage, size, axis = Storage.of(buffer), ir.ops.accessed_type(op).bytes, len(offsets.shape) - 1
    spans = enumerate(window_of_view(buffer))
    starts = [alignment_of(span.offset) * math.prod(storage.shape[axis + 1 :]) for axis, span in spans]
    aligned = min(map(power_of_two_in, [*starts, math.prod(storage.shape)])) * storage.element_bytes
    width = min(max(min(aligned, CHUNK) // size, 1), power_of_two_in(offsets.shape[-1]))
    while width > 1:
        analysis = IntegerAnalysis(width)
        step, divisor, _ = analysis.of(offsets, axis)
        if step == 1 and divisor >= width and (op.results or analysis.of(mask, axis).step == 0):
            break
        width //= 2
    return width


def vector_widths(function: ir.Function) -> dict[tuple[int, ...], int]:
    """The adjacent elements that a thread holds of each shape that is accessed.

    That is what Triton will choose for a load of the shape from global memory, so that no layout has to change.
    """
    own, loaded, vectors = defaultdict(list), defaultdict(list), Vectors()
    for op in function.walk():
        if op.name in ir.ops.BUFFER_ACCESSES:
            own[op.operands[1].shape].append(_own_width(op))
    for op in function.walk():
        if op.name == "tt.load" and op.result.shape and op.result.shape in own:
            loaded[op.result.shape].append(vectors.widest(op.operands[0], None, CHUNK // op.result.element.bytes))
    return {shape: max(loaded[shape], default=min(widths)) for shape, widths in own.items()}


def _layout(self: TileBuilder, op: ir.Operation) -> Layout:
    preferred = next(filter(None, map(self.preferred_layout, op.results + op.operands[3:])), None)
    return preferred or layout_of_shape(self, op.operands[1].shape)


def layout_of_shape(self: TileBuilder, shape: tuple[int, ...]) -> Layout:
    """That of the accesses of this shape."""
    width = min(
        self.vector_widths.get(shape, CHUNK // 4),
        max(math.prod(map(padded, shape)) // self.threads, 1),
        padded(shape[-1]),
    )
    layout = replace(Layout.rows(shape, self.threads, width, padded(shape[-1])), warp_size=self.warp_size)

    def counts(bits: Sequence[tuple[int, ...]]) -> list[int]:
        axes = [next((axis for axis, step in enumerate(steps) if step), 0) for steps in bits]
        return [1 << axes.count(axis) for axis in range(len(shape))]

    lanes = self.warp_size.bit_length() - 1
    alias = layout_text(
        "blocked",
        sizePerThread=[*[1] * (len(shape) - 1), width],
        threadsPerWarp=counts(layout.threads[:lanes]),
        warpsPerCTA=counts(layout.threads[lanes:]),
        order=list(reversed(range(len(shape)))),
    )
    return replace(layout, alias=alias)


class _Access:
    """The code of one op. Its methods take and give a thread's own scalars."""

    def __init__(self, builder: TileBuilder, op: ir.Operation) -> None:
        self.builder, self.op, self.buffer = builder, op, op.operands[0]
        self.storage, self.element = Storage.of(self.buffer), ir.ops.accessed_type(op)
        self.count = self.storage.bytes // self.element.bytes
        # The audit takes every pointer that LLVM can trace to shared memory for one of Triton's.
        self.base, start = builder.hidden(builder.base_of(self.buffer)), builder.integer(0)
        for size, index in zip(self.storage.shape, builder.start_of(self.buffer)):
            start = start * size + index
        self.start = start * self.storage.element_bytes // self.element.bytes

    def _split(self, offset: ir.Value, width: int) -> tuple[Integer, ir.Value | None]:
        """The place in the allocation, and the rank of the program that has it if that may be another.

        A place outside moves to the allocation's end, which is cheaper than a branch.
        """
        builder, rank = self.builder, None
        if self.op.attrs.get("remote"):
            own, size = (builder.ptx(f"mov.u32 $0, %{name};", outputs=[ir.I32], pure=True)[0] for name in _CLUSTER)
            rank, offset = split_peer(builder, offset, own)
            rank = builder.binary("minui", rank, builder.binary("subi", size, 1))
        place = self.start + builder.integer(offset)
        return builder.integer(builder.binary("minui", place.value, self.count - width)), rank

    def _pointer(self, place: Integer, rank: ir.Value | None) -> ir.Value:
        builder, shape, byte = self.builder, self.storage.shape, place * self.element.bytes
        if self.storage.swizzle:
            flat = byte // self.storage.element_bytes
            index = [flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]
            byte = self.storage.offset(index) + byte % self.storage.element_bytes
        address = (self.base + byte).value
        if rank is None:
            return builder.value("llvm.inttoptr", [address], foreign("!llvm.ptr<3>"))
        return builder.value(
            "llvm.inttoptr", builder.ptx(_MAP, [address, rank], [ir.I64], pure=True), foreign("!llvm.ptr")
        )

    def _attributes(self, width: int) -> dict[str, Raw]:
        return {"alignment": Raw(f"{width * self.element.bytes} : i64")}

    def load(self, offset: ir.Value, masks: Sequence[ir.Value]) -> list[ir.Value]:
        """An element that is off reads inside the buffer too."""
        builder, width = self.builder, len(masks)
        pointer = self._pointer(*self._split(offset, width))
        element = _bits_of(self.element) if self.element.bits == 8 else self.element
        type = foreign(f"vector<{width}x{element}>")
        vector = builder.value("llvm.load", [pointer], type, **self._attributes(width))
        loaded = (
            builder.value("llvm.extractelement", [vector, builder.constant(each)], element) for each in range(width)
        )
        return [builder.select(is_on, value, builder.constant(0, element)) for is_on, value in zip(masks, loaded)]

    def update(self, offset: ir.Value, is_on: ir.Value, values: Sequence[ir.Value]) -> list[ir.Value]:
        builder, pointer = self.builder, self._pointer(*self._split(offset, 1 if self.op.results else len(values)))
        change = partial(self._atomic if self.op.results else self._store, pointer, values)
        return builder.if_(is_on, change, lambda: [builder.constant(0, values[0].type) for _ in self.op.results])

    def _store(self, pointer: ir.Value, values: Sequence[ir.Value]) -> None:
        builder = self.builder
        vector = builder.value("llvm.mlir.undef", [], foreign(f"vector<{len(values)}x{values[0].type}>"))
        for index, value in enumerate(values):
            vector = builder.value("llvm.insertelement", [vector, value, builder.constant(index)], vector.type)
        builder.op("llvm.store", [vector, pointer], **self._attributes(len(values)))

    def _atomic(self, pointer: ir.Value, values: Sequence[ir.Value]) -> list[ir.Value]:
        builder, kind, type = self.builder, self.op.attrs["kind"], values[0].type
        attrs = {
            "syncscope": "device" if ir.ops.is_remote(self.buffer) else builder.program_scope,
            **self._attributes(1),
        }
        if kind != "cas":
            operation = Raw(f"{_OPERATIONS[kind]} : i64")
            return [
                builder.value("llvm.atomicrmw", [pointer, *values], type, bin_op=operation, ordering=_RELAXED, **attrs)
            ]
        bits = _bits_of(self.element)
        new, expected = (builder.value("llvm.bitcast", [value], bits) for value in values)
        attrs |= {"success_ordering": _RELAXED, "failure_ordering": _RELAXED}
        pair = builder.value("llvm.cmpxchg", [pointer, expected, new], foreign(f"!llvm.struct<({bits}, i1)>"), **attrs)
        return [
            builder.value(
                "llvm.bitcast", [builder.value("llvm.extractvalue", [pair], bits, position=position(0))], type
            )
        ]


def access(self: TileBuilder, op: ir.Operation) -> Sequence[ir.Value]:
    """Where several threads hold copies of an element, the first of them writes it."""
    shape, code = op.operands[1].shape, _Access(self, op)
    is_load = op.name == "tle.buffer_load"
    if shape:
        layout = _layout(self, op)
        offsets, masks, *values = (self.unpack(self[operand], layout) for operand in op.operands[1:])
    else:
        layout = replace(Layout.rows((1,), self.threads, 1, 1), warp_size=self.warp_size)
        offsets, masks, *values = ([self.as_register(self[operand])] for operand in op.operands[1:])
    copies = sum(1 << bit for bit, steps in enumerate(layout.threads) if not any(steps))
    is_first = self.compare("eq", self.binary("andi", self.thread().value, copies), 0)
    width, origin = min(_own_width(op), layout.vector), self.origin(layout)
    results: dict[int, ir.Value] = {}
    for first in layout.real_registers(shape or (1,), width):
        if is_load:
            found = code.load(offsets[first], masks[first : first + width])
        else:
            is_on = self.both(masks[first], is_first, self.within(layout, origin, layout.offsets[first], shape))
            assert is_on
            found = code.update(
                offsets[first], is_on, [each for part in values for each in part[first : first + width]]
            )
        results.update(enumerate(found, first))
    if not (op.results and op.result in self.users):
        return op.results
    if is_load and not shape:
        return [
            results[0] if results[0].type == op.result.type else self.value("tt.bitcast", [results[0]], op.result.type)
        ]
    return [
        _from_first(self, results, layout, op.result)
        if copies and not is_load
        else self.pack(results, layout, op.result.type)
    ]


def _from_first(self: TileBuilder, registers: dict[int, ir.Value], layout: Layout, result: ir.Value) -> ir.Value:
    """The tensor that the first of each set of threads with copies holds. Each copy is taken for a row of its own."""
    rows, threads = 1, []
    for steps in layout.threads:
        threads.append((0 if any(steps) else rows, *steps))
        rows *= 1 if any(steps) else 2
    stacked = replace(
        layout,
        shape=(rows, *layout.shape),
        registers=tuple((0, *steps) for steps in layout.registers),
        threads=tuple(threads),
        alias="",
    )
    sizes = result.shape or (1,)
    tensor = self.pack(registers, stacked, ir.shaped((rows, *sizes), result.element))
    corner = [self.constant(0)] * (1 + len(sizes))
    if not result.shape:
        return self.value("tle.extract_element", [tensor, *corner], result.type)
    return self.reshape(self.extract_slice(tensor, corner, (1, *sizes)), sizes)
