"""Explains why a kernel does not fit a memory, or fits it only without multi-buffering."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping

from tle_codegen import ir, mlir_text
from tle_codegen.analysis.lifetimes import buffer_lifetimes
from tle_codegen.ascend.final_ir import bytes_of
from tle_codegen.ascend.memory import SPACES, TEMPORARY, requested_buffers, unpadded_bytes
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.errors import CapacityError, fall_back
from tle_codegen.location import Location
from tle_codegen.target import BufferReport

#: An error lists this many entries, each with this many characters of its line, and so fits on a screen.
_MAX_ENTRIES, _MAX_SOURCE = 5, 80


class PaddingError(CapacityError):
    """The kernel would fit, but for tiles that are mostly padding."""


class LostCopies(Exception):
    """The kernel fits a memory only without the multi-buffering that the vendor compiler adds by itself."""

    def __init__(self, space: str) -> None:
        self.space = space


def overflow_error(
    vendor_space: str, required: int, limit: int, unplanned: mlir_text.Op | None, source_map: SourceMap
) -> CapacityError:
    """Explains an overflow from the IR that the vendor's planner gave up on."""
    space = SPACES[vendor_space]
    requested = requested_buffers(unplanned, source_map) if unplanned else []
    reports = [report for report in requested if report.space == space and report.bytes]
    is_padding = space == "UB" and unplanned and _bytes_of_sparse_tiles(unplanned) > required - limit
    kind = PaddingError if is_padding else CapacityError
    return _capacity_error(space, required, limit, reports, source_map.function.location, kind)


def _bytes_of_sparse_tiles(unplanned: mlir_text.Op) -> int:
    """The vendor compiler pads a tile by allocating a larger one, and viewing its corner."""
    sparse = {
        whole: bytes_of(whole.type)
        for op in unplanned.walk()
        if op.name == "memref.subview" and len(op.operands) == 1 and not any(op.attributes["static_offsets"])
        for whole in op.operands
        if whole.op and whole.op.name == "memref.alloc" and 4 * bytes_of(op.results[0].type) <= bytes_of(whole.type)
    }
    return sum(sparse.values())


def check_declared(function: ir.Function, capacities: Mapping[str, int]) -> None:
    """Holds the buffers that are live together to the capacities of the given spaces."""
    lifetimes = [lifetime for lifetime in buffer_lifetimes(function) if _space(lifetime.alloc) in capacities]
    for lifetime in lifetimes:
        space = _space(lifetime.alloc)
        live = [other.alloc for other in lifetimes if other.start <= lifetime.start <= other.end]
        reports = [_declared(alloc) for alloc in live if _space(alloc) == space]
        if (required := sum(report.bytes for report in reports)) > capacities[space]:
            raise _capacity_error(space, required, capacities[space], reports, function.location)


def _space(alloc: ir.Operation) -> str:
    assert isinstance(alloc.result.type, ir.BufferType)
    return alloc.result.type.space.name


def _declared(alloc: ir.Operation) -> BufferReport:
    buffer = alloc.result
    shape = "x".join(map(str, (*buffer.shape, buffer.element)))
    return BufferReport(buffer.name or "buffer", alloc.location, _space(alloc), unpadded_bytes(buffer), "buffer", shape)


def tile_overflow(tile: ir.Value, space: str, size: int, limit: int) -> CapacityError:
    """For one tile that is larger than its memory."""
    assert tile.op
    shape, placement = "x".join(map(str, (*tile.shape, tile.element))), "tensor" if tile.name else TEMPORARY
    report = BufferReport(tile.name or TEMPORARY, tile.op.location, space, size, placement, shape)
    return _capacity_error(space, size, limit, [report], tile.op.location)


def report_lost_copies(
    unplanned: mlir_text.Op, planned: list[BufferReport], source_map: SourceMap, is_allowed: bool
) -> None:
    """Out of memory, the vendor compiler tries again without the multi-buffering that it had added by itself.

    That is a fallback if it ``is_allowed``, which it is once smaller tiles have been tried.
    """
    kept = {report.location for report in planned if report.copies > 1}
    wanted = [report for report in requested_buffers(unplanned, source_map) if report.copies > 1]
    if lost := [report for report in wanted if report.location not in kept]:
        largest = max(lost, key=lambda report: report.bytes)
        if not is_allowed:
            raise LostCopies(largest.space)
        if not source_map.function.contains("scf.for"):
            return  # Only a loop over strips has lost them.
        fall_back(
            f"{largest.copies} copies of these {largest.bytes} bytes do not fit in {largest.space} beside the rest, so "
            "Huawei's compiler dropped multi-buffering; shrink the tiles, or launch with `multibuffer=False`",
            largest.location,
        )


def _capacity_error(
    space: str,
    required: int,
    limit: int,
    reports: list[BufferReport],
    kernel: Location | None,
    kind: type[CapacityError] = CapacityError,
) -> CapacityError:
    reports = sorted(reports, key=lambda report: -report.bytes * report.copies)
    lines = [f"the kernel needs {required} bytes of {space}, but the chip has {limit}: {required - limit} too many"]
    advice = f"Shrink the tiles to at most {100 * limit // required}% of their size"
    if reports:
        lines += [
            "What lies there, largest first (entries that are never live together share memory):",
            *_table(reports),
        ]
        advice += f": {reports[0].bytes * limit // required} bytes for the first entry, where it has {reports[0].bytes}"
    lines.append(f"{advice}.")
    if spare := sum(report.bytes * (report.copies - 1) for report in reports):
        lines.append(f"Or lower `num_stages`: the extra copies of multi-buffering take {spare} bytes.")
    location = reports[0].location if reports else kernel
    return kind("\n".join(lines), location, space=space, required=required, limit=limit, buffers=reports)


def _table(reports: list[BufferReport]) -> list[str]:
    rows, entries = [], list(dict.fromkeys(reports))
    for report in entries[:_MAX_ENTRIES]:
        name = report.name if report.placement == TEMPORARY else f"{report.placement} `{report.name}`"
        if (count := reports.count(report)) > 1:
            name += f" ({count} of them)"
        copies = f", multi-buffered as {report.copies} x {report.bytes}" if report.copies > 1 else ""
        where = f"{report.location}: {textwrap.shorten(report.location.source, _MAX_SOURCE)}" if report.location else ""
        rows += [f"{report.bytes * report.copies:>10} bytes  {name}, {report.reason}{copies}", f"{'':18}{where}"]
    return rows + [f"{'':18}and {len(entries) - _MAX_ENTRIES} smaller entries"] * (len(entries) > _MAX_ENTRIES)
