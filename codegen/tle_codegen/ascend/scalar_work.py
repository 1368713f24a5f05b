"""Finds the work on tiles that the vendor compiler's output leaves to the scalar unit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tle_codegen import ir, mlir_text
from tle_codegen.ascend.chips import BLOCK_BYTES, Chip
from tle_codegen.ascend.final_ir import FinalIR, before_cast, bytes_of, space_of, static_type
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.errors import Note
from tle_codegen.location import Location
from tle_codegen.machine import Feature

_VECTOR_ROUTINE = re.compile(r"copy_ubuf_to_ubuf|v[a-z]+_|(enablevcg?_)?reduce_")
_SUBJECTS = {
    **dict.fromkeys(["arith.divsi", "arith.divui", "arith.remsi", "arith.remui"], "this integer division"),
    **dict.fromkeys(ir.ops.ATOMICS, "this atomic"),
    "tt.scan": "this scan",
    "tt.reduce": "this reduction",
    "tt.gather": "this gather",
    "tt.histogram": "this histogram",
}


def scalar_remarks(final: FinalIR, source_map: SourceMap, chip: Chip) -> list[Note]:
    """One for each line of the kernel whose tile the scalar unit visits element by element."""
    notes: dict[object, Note] = {}
    for subject, location in _scalar_work(final, source_map, chip):
        message = f"the scalar unit does {subject} one element at a time, which is much slower than the vector unit"
        notes.setdefault((message, location and (location.file, location.line)), Note(message, location))
    return list(notes.values())


def _scalar_work(final: FinalIR, source_map: SourceMap, chip: Chip) -> Iterator[tuple[str, Location | None]]:
    for access, is_global in _element_accesses(final):
        if on_tiles := [op for op in source_map.ops_at(access.location) if _tiles(op)]:
            is_long = any(tile.element == ir.I64 for op in on_tiles for tile in _tiles(op))
            named = [_SUBJECTS[op.name] for op in on_tiles if op.name in _SUBJECTS]
            named += ["this gathered, strided or irregularly masked access"] * is_global
            yield [*named, "this work on 64-bit integers" if is_long else "this"][0], on_tiles[0].location
    if not chip.has(Feature.A5_COMPILER):  # The routines for 950 step through UB in bytes.
        for call in filter(_is_unaligned_call, final.module.walk()):
            yield f"this slice, which starts at no multiple of {BLOCK_BYTES} bytes,", source_map.location(call.location)


def _is_unaligned_call(op: mlir_text.Op) -> bool:
    """Whether a vector routine takes its scalar path, because the rows of an operand start inside a block."""
    if op.name != "func.call" or not _VECTOR_ROUTINE.match(op.attributes["callee"].name):
        return False
    return any(_starts_inside_block(static_type(view)) for view in op.operands if space_of(view.type) == "ub")


def _starts_inside_block(type: mlir_text.ShapedType) -> bool:
    """A row of one block or less costs too little for a remark, and an offset that is not constant may be aligned."""
    offset = bytes_of(replace(type, shape=(type.layout.offset if type.layout else 0,)))
    return offset % BLOCK_BYTES != 0 and bytes_of(replace(type, shape=type.shape[-1:])) > BLOCK_BYTES


def _tiles(op: ir.Operation) -> list[ir.Value]:
    return [] if op.name in ir.ops.CONTROL_FLOW else [value for value in op.operands + op.results if value.shape]


def _element_accesses(final: FinalIR) -> Iterator[tuple[mlir_text.Op, bool]]:
    """The scalar accesses of innermost loops that call no routine on more than one element.

    Each comes with whether its loop touches global memory.
    """
    for loop in (op for op in final.module.walk() if op.name == "scf.for"):
        inside = [op for op in loop.walk() if op is not loop]
        views = (before_cast(view).type for op in inside if op.name == "func.call" for view in op.operands)
        if not any(op.name == "scf.for" for op in inside) and all(map(_is_one_element, views)):
            stores = [op for op in inside if op.name == "memref.store"]
            is_global = any(space_of(operand.type) == "gm" for op in inside for operand in op.operands)
            yield from ((op, is_global) for op in stores or inside if op.name in ("memref.store", "memref.load"))


def _is_one_element(type: mlir_text.Type) -> bool:
    return not isinstance(type, mlir_text.ShapedType) or set(type.shape) <= {1}
