"""Looks for the traces that the vendor compiler's known silent faults leave in its output.

The workarounds keep these faults from arising. This is the second line of defence, for kernels that nobody foresaw.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tle_codegen import mlir_text
from tle_codegen.ascend.audit.flags import overflowing_flags, unbalanced_flags
from tle_codegen.ascend.audit.inplace_overlap import overtaking_writes
from tle_codegen.ascend.audit.liveness import overwritten_uses
from tle_codegen.ascend.chips import BLOCK_BYTES, Chip
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.final_ir import ACCESSES, ALLOCATION, FinalIR, bytes_of, space_of, static_type
from tle_codegen.ascend.options import OVERLAPPED_ITERATIONS
from tle_codegen.machine import Feature

_UNLOWERED_DIALECTS = ("linalg", "tensor", "bufferization", "hfusion", "scope", "tle", "ub")
_UNLOWERED_OPS = ("scf.parallel", "scf.forall", "memref.alloc", "memref.copy")
_FOREIGN_SPACES = {"AIC": ("ub",), "AIV": ("cbuf", "cc")}
_CAST_OF_BLOCKS = re.compile(r"vcast_(.*bfloat16_t.*|float_to_half)_\dd_with_mode")
_MATMUL_SIZES = slice(3, 6)


class Finding(NamedTuple):
    description: str
    place: mlir_text.Location | None
    fault: Fault | None = None

    @classmethod
    def of(cls, fault: Fault, op: mlir_text.Op) -> Finding:
        return cls(fault.value.finding, op.location, fault)


def findings_in(
    final: FinalIR, chip: Chip, has_own_syncs: bool = False, overlapped_iterations: int = OVERLAPPED_ITERATIONS
) -> Iterator[Finding]:
    if not final.entries:
        yield Finding("built no entry for the kernel", None)
    for core, function in final.entries:
        foreign = () if chip.has(Feature.CROSS_CORE_ACCESS) else _FOREIGN_SPACES.get(core, ())
        for op in function.walk():
            if op.name in _UNLOWERED_OPS or op.name.partition(".")[0] in _UNLOWERED_DIALECTS:
                yield Finding(f"left this operation unlowered, as {op.name}", op.location)
            if op.name in ACCESSES and any(space_of(operand.type) in foreign for operand in op.operands):
                yield Finding.of(Fault.UB_OPERAND, op)
            if op.name == "func.call":
                yield from _call_faults(op, final)
            if op.name == "func.call" and not chip.has(Feature.VECTOR_REGISTERS):
                yield from _block_faults(op)
            if op.name == ALLOCATION and len(op.operand_groups()[0]) > 1:
                yield Finding.of(Fault.ONE_TRIP_COPIES, op)
            if op.name == ALLOCATION and getattr(op.results[0].type, "layout", None):
                yield Finding("planned no room for the padding of this buffer", op.location)
        if not chip.has(Feature.CROSS_CORE_ACCESS):
            yield from _unloaded_operands(function)
        yield from _stale_copies(function)
        for op in overtaking_writes(function):
            yield Finding.of(Fault.IN_PLACE_OVERLAP, op)
        for op in overwritten_uses(function):
            yield Finding.of(Fault.LOOP_FROM_BRANCH, op)
    if not (has_own_syncs or chip.has(Feature.A5_COMPILER)):
        yield from (Finding.of(Fault.SHARED_FLAG, op) for op in unbalanced_flags(final))
        yield from (Finding.of(Fault.FLAG_OVERFLOW, op) for op in overflowing_flags(final, overlapped_iterations))


def _unloaded_operands(function: mlir_text.Op) -> Iterator[Finding]:
    calls = [(op.attributes["callee"].name, op) for op in function.walk() if op.name == "func.call"]
    loaded = {cast for routine, call in calls if routine.startswith("nd2nz") for cast in _storage(call.operands[1])}
    for routine, call in calls:
        operands = map(_storage, call.operands[:2]) if routine.startswith("mma_tile") else ()
        if any(storage and loaded.isdisjoint(storage) for storage in operands):
            yield Finding.of(Fault.SKEWED_LOAD, call)


def _stale_copies(function: mlir_text.Op) -> Iterator[Finding]:
    """To reshape padded rows the vendor compiler copies them, and goes on as if the copy were a view."""
    touched: set[mlir_text.Op] = set()
    copied: dict[mlir_text.Op, mlir_text.Op] = {}
    for op in function.walk():
        if op.name not in (*ACCESSES, "scf.for", "scf.yield"):
            continue
        storages = [_storage(operand) for operand in op.operands]
        for storage in copied.keys() & set().union(*storages):
            yield Finding.of(Fault.RESHAPED_COPY, copied[storage])
        if op.name == "func.call" and op.attributes["callee"].name.startswith("copy_ubuf_to_ubuf"):
            sources, targets = storages[:2]
            is_early = any(source.location == op.location for source in sources - touched)
            if is_early or (touched.isdisjoint(targets) and _has_rows_inside_blocks(op.operands[1])):
                copied |= dict.fromkeys(sources, op)
        touched.update(*storages)


def _storage(view: mlir_text.Value) -> set[mlir_text.Op]:
    """The planned buffers that a memref is a view of, or is selected from."""
    if view.op is None or not space_of(view.type):
        return set()
    if view.op.name == ALLOCATION:
        return {view.op}
    return {cast for operand in view.op.operands for cast in _storage(operand)}


def _call_faults(call: mlir_text.Op, final: FinalIR) -> Iterator[Finding]:
    routine = call.attributes["callee"].name
    if routine.startswith("mma_tile") and 0 in map(final.constant, call.operands[_MATMUL_SIZES]):
        yield Finding.of(Fault.BUFFER_DATAFLOW, call)
    if routine.startswith("load_gm_to_cbuf"):
        yield Finding("loads this operand of a matrix product in the wrong layout", call.location)


def _block_faults(call: mlir_text.Op) -> Iterator[Finding]:
    """The routines for 910B step through UB in blocks. Those for 950 step in bytes."""
    routine = call.attributes["callee"].name
    if _CAST_OF_BLOCKS.match(routine) and any(map(_has_rows_inside_blocks, call.operands[:2])):
        yield Finding.of(Fault.UNALIGNED_ROWS, call)
    if routine.startswith("store_ubuf_to_gm") and _scatters_packed_elements(*call.operands[:2]):
        yield Finding.of(Fault.PACKED_COLUMN, call)
    if routine.startswith("sort_") and not all(map(_is_contiguous, call.operands[:2])):
        yield Finding.of(Fault.SORTED_SLICE, call)


def _is_contiguous(view: mlir_text.Value) -> bool:
    """Whether the elements along the last axis are adjacent."""
    layout = static_type(view).layout
    return not layout or layout.strides[-1] == 1


def _scatters_packed_elements(source: mlir_text.Value, target: mlir_text.Value) -> bool:
    has_several = any(set(static_type(cast.results[0]).shape) != {1} for cast in _storage(source))
    return _is_contiguous(source) and not _is_contiguous(target) and static_type(source).shape[-1] != 1 and has_several


def _has_rows_inside_blocks(view: mlir_text.Value) -> bool:
    type = static_type(view)
    offset, *pitches = [type.layout.offset, *type.layout.strides[:-1]] if type.layout else [0, *type.shape[1:][-1:]]
    starts = [offset] if set(type.shape) == {1} else [offset, *pitches]
    return any(bytes_of(replace(type, shape=(start,))) % BLOCK_BYTES for start in starts)
