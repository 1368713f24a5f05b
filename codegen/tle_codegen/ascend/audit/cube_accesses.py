"""Finds the accesses that the vendor compiler has given to the cube, although TLE took them for a vector core's."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tle_codegen import ir, mlir_text
from tle_codegen.analysis.alias import is_write
from tle_codegen.analysis.units import CUBE, unit_needed
from tle_codegen.ascend.final_ir import FinalIR

#: A load or a store of a tile: whether it writes, and its place in the kernel.
Access = tuple[bool, tuple[str | None, int, int] | None]


def _access(op: ir.Operation) -> Access:
    """The vendor compiler keeps no calls that led to a place."""
    at = op.location
    return is_write(op), (at.file, at.line, at.column) if at else None


def vector_accesses(lowered: ir.Function) -> set[Access]:
    """The accesses that only vector cores make. Two from one address get one place, so those cannot be told apart."""
    boxes = [op for op in lowered.walk() if op.name in ("memory.read_box", "memory.write_box", "memory.update_box")]
    on_cube = {(is_write(op), *op.operands[:2]) for op in boxes if unit_needed(op) == CUBE}
    shared = {_access(op) for op in boxes if (is_write(op), *op.operands[:2]) in on_cube}
    return {_access(op) for op in boxes} - shared


def taken_by_the_cube(final: FinalIR, accesses: Collection[Access]) -> Iterator[mlir_text.Op]:
    for call in (op for _, entry in final.entries for op in entry.walk() if op.name == "func.call"):
        routine = call.attributes["callee"].name
        writes = routine.startswith("fixpipe")
        tile = _tile_of_a_tensor(call.operands[writes]) if writes or routine.startswith("nd2nz") else None
        if tile and (at := tile.location) and (writes, (at.file, at.line, at.column)) in accesses:
            yield tile


def _tile_of_a_tensor(view: mlir_text.Value) -> mlir_text.Op | None:
    """The op that cuts a tile out of global memory, unless that is the workspace through which the cores meet."""
    tile = None
    while (op := view.op) and op.name.startswith("memref.") and op.operands:
        if op.name == "memref.view":
            return None
        tile, view = op if op.name == "memref.reinterpret_cast" else tile, op.operands[0]
    return tile
