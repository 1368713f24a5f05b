"""Finds the work on tiles that the vendor compiler's output leaves to the scalar unit."""

from __future__ import annotations

from collections.abc import Iterator

from tle_codegen import ir, mlir_text
from tle_codegen.ascend.final_ir import FinalIR, before_cast, space_of
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.errors import Note

_SUBJECTS = {
    **dict.fromkeys(["arith.divsi", "arith.divui", "arith.remsi", "arith.remui"], "this integer division"),
    **dict.fromkeys(ir.ops.ATOMICS, "this atomic"),
    "tt.scan": "this scan",
    "tt.reduce": "this reduction",
    "tt.gather": "this gather",
    "tt.histogram": "this histogram",
}


def scalar_remarks(final: FinalIR, source_map: SourceMap) -> list[Note]:
    """One for each line of the kernel whose tile a loop visits element by element."""
    notes: dict[object, Note] = {}
    for access, is_global in _element_accesses(final):
        if on_tiles := [op for op in source_map.ops_at(access.location) if _tiles(op)]:
            is_long = any(tile.element == ir.I64 for op in on_tiles for tile in _tiles(op))
            named = [_SUBJECTS[op.name] for op in on_tiles if op.name in _SUBJECTS]
            named += ["this gathered, strided or irregularly masked access"] * is_global
            subject = [*named, "this work on 64-bit integers" if is_long else "this"][0]
            message = f"the scalar unit does {subject} one element at a time, which is much slower than the vector unit"
            location = on_tiles[0].location
            notes.setdefault((message, location and (location.file, location.line)), Note(message, location))
    return list(notes.values())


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
