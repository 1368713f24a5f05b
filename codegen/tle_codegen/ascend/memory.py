"""The vendor compiler's memory plan, in the kernel author's terms."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tle_codegen import ir, mlir_text
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.final_ir import ALLOCATION, FinalIR, address_of, bytes_of, space_of
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.location import Location
from tle_codegen.target import BufferReport

SPACES = {"ub": "UB", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
TEMPORARY = "temporary"


@dataclass(frozen=True)
class _Storage:
    """One allocation of the vendor's. A buffer that is written in several places may have several."""

    type: mlir_text.ShapedType
    place: mlir_text.Location | None
    copies: int = 1
    addresses: tuple[int, ...] = ()

    @property
    def space(self) -> str:
        return SPACES.get(space_of(self.type), "")

    @property
    def element(self) -> str:
        assert isinstance(self.type.element, mlir_text.ScalarType)
        return self.type.element.name

    @property
    def bytes(self) -> int:
        return bytes_of(self.type)


def used_memory(final: FinalIR) -> dict[str, int]:
    """For each space that is used, the end of its last buffer."""
    used: dict[str, int] = {}
    for storage in _planned(final):
        used[storage.space] = max(used.get(storage.space, 0), max(storage.addresses) + storage.bytes)
    return used


def planned_buffers(final: FinalIR, source_map: SourceMap) -> list[BufferReport]:
    reports = dict.fromkeys(_report(storage, source_map) for storage in dict.fromkeys(_planned(final)))
    return sorted(reports, key=lambda report: (report.space, report.address))


def requested_buffers(unplanned: mlir_text.Op, source_map: SourceMap) -> list[BufferReport]:
    """What the IR asks of the vendor's planner."""
    return [_report(storage, source_map) for storage in _requested(unplanned)]


def _planned(final: FinalIR) -> Iterator[_Storage]:
    """Each ``pointer_cast`` has one address. Those of a multi-buffered allocation meet in a chain of selects."""
    groups: dict[mlir_text.Value, list[mlir_text.Op]] = {}
    for op in final.module.walk():
        if op.name == ALLOCATION and address_of(op) is not None:
            groups[op.results[0]] = [op]
        elif op.name == "arith.select" and all(choice in groups for choice in op.operands[1:]):
            first, second = (groups[choice] for choice in op.operands[1:])
            if first[0].location == second[0].location == op.location:
                groups[op.results[0]] = groups.pop(op.operands[1]) + groups.pop(op.operands[2], [])
    for casts in groups.values():
        addresses = tuple(sorted({address_of(cast) or 0 for cast in casts}))
        type = casts[0].results[0].type
        assert isinstance(type, mlir_text.ShapedType)
        storage = _Storage(type, casts[0].location, len(addresses), addresses)
        if storage.space and storage.bytes:
            yield storage


def _requested(unplanned: mlir_text.Op) -> Iterator[_Storage]:
    copies = {
        op.operands[0]: op.attributes["hivm.multi_buffer"]
        for op in unplanned.walk()
        if "hivm.multi_buffer" in op.attributes and op.operands
    }
    for op in unplanned.walk():
        if op.name == "memref.alloc" and isinstance(type := op.results[0].type, mlir_text.ShapedType):
            yield _Storage(type, op.location, copies.get(op.results[0], 1))


def _report(storage: _Storage, source_map: SourceMap) -> BufferReport:
    name, location, placement, needed = _identify(storage, source_map)
    shape = "x".join(map(str, (*storage.type.shape, storage.element)))
    padding = f", of which {storage.bytes - needed} bytes are padding" if needed < storage.bytes else ""
    address, later = storage.addresses[0] if storage.addresses else None, storage.addresses[1:]
    return BufferReport(
        name, location, storage.space, storage.bytes, placement, shape + padding, storage.copies, address, later
    )


def _identify(storage: _Storage, source_map: SourceMap) -> tuple[str, Location | None, str, int]:
    """The name, line and kind of what the storage holds, and the bytes that it would take without padding."""
    ops, element, size = source_map.ops_at(storage.place), storage.element, storage.bytes
    written = [buffer for op in ops for buffer in ir.ops.buffers_written(op)]
    held = [
        value
        for value in written + [result for op in ops for result in op.results]
        if value.shape and str(value.element) == element and unpadded_bytes(value) <= size
    ]
    if not held:
        return TEMPORARY, source_map.location(storage.place), TEMPORARY, storage.bytes
    value = max(held, key=lambda value: (unpadded_bytes(value), ir.is_buffer(value), bool(value.name)))
    if ir.is_buffer(value) and (alloc := ir.root_of(value).op):
        return alloc.results[0].name or "buffer", alloc.location, "buffer", unpadded_bytes(value)
    placement = "tensor" if value.name else TEMPORARY
    is_padded = storage.space != "UB" or size in _padded_bytes(value)  # or else a broadcast, or a routine's scratch
    needed = unpadded_bytes(value) if is_padded else size
    return value.name or TEMPORARY, source_map.location(storage.place), placement, needed


def _padded_bytes(value: ir.Value) -> tuple[int, int]:
    """With each row in whole blocks of UB, and with a block for each element."""
    row_blocks = -(-value.shape[-1] * value.element.bits // (8 * BLOCK_BYTES))
    return math.prod(value.shape[:-1]) * row_blocks * BLOCK_BYTES, math.prod(value.shape) * BLOCK_BYTES


def unpadded_bytes(value: ir.Value) -> int:
    return -(-math.prod(value.shape) * value.element.bits // 8)
