"""What Ascend cannot do at all, and what it does differently."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.analysis.pointers import AccessKind, PointerAnalysis
from tle_codegen.ascend.chips import BLOCK_BYTES, MAX_BLOCKS, Chip, find_chip
from tle_codegen.ascend.lowering.events import check_pairing, unconsumed_events
from tle_codegen.errors import CompileError, Note
from tle_codegen.target import Grid

_NAMES = {ir.F64: "float64"} | {type: f"fp8 (float{type.triton_name[2:]})" for type in ir.types.FLOAT8S}


def check_supported(function: ir.Function, chip: Chip) -> None:
    for op in function.walk():
        if op.name in ir.ops.MESH_BARRIERS:
            advice = "; sync_block_all waits for all programs" * (op.name == "tle.grid_barrier")
            raise CompileError(f"{chip.name} has no clusters and no cooperative grids{advice}", op.location)
        for value in op.operands + op.results:
            if not isinstance(value.type, ir.PipeType) and value.element in _NAMES:
                assert isinstance(value.element, ir.ScalarType)
                raise CompileError(f"{chip.name} has no {_NAMES[value.element]}", op.location)


def portability_warnings(function: ir.Function, grid: Grid | None = None) -> list[Note]:
    """What would fail, be slow or waste memory on Ascend. Needs no vendor compiler."""
    notes = []
    try:
        check_supported(function, find_chip("Ascend910B"))
        check_pairing(function)
    except CompileError as error:
        notes.append(Note(error.message, error.location))
    if grid and math.prod(grid) > MAX_BLOCKS:
        message = f"the grid has {math.prod(grid)} programs and Ascend launches at most {MAX_BLOCKS}"
        notes.append(Note(f"{message}, so they are folded onto the cores", function.location))
    for access in PointerAnalysis(function).accesses():
        if access.kind is AccessKind.SCALAR:
            notes.append(Note(f"Ascend moves these elements one at a time: {access.reason}", access.op.location))
    for op in function.walk():
        if op.name in ("tle.alloc", "tt.load") and (growth := _padding_growth(op.result)) >= 2:
            message = f"Ascend pads each row to {BLOCK_BYTES} bytes, so this tile may take {growth} times its size"
            notes.append(Note(message, op.location))
    return list(dict.fromkeys([*notes, *unconsumed_events(function)]))


def _padding_growth(tile: ir.Value) -> int:
    return BLOCK_BYTES // (tile.shape[-1] * tile.element.bytes) if math.prod(tile.shape[:-1]) > 1 else 1
