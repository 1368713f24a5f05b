"""From TLE IR to the Linalg that the vendor compiler is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tle_codegen import ir, linalg, native
from tle_codegen.analysis.pointers import Access, PointerAnalysis
from tle_codegen.ascend import vendor_ops
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.rewrites import floats, integers
from tle_codegen.ascend.rewrites.accesses import fit_boxes, orient_accesses
from tle_codegen.ascend.rewrites.annotations import annotate
from tle_codegen.ascend.rewrites.atomics import is_done_by_dma, lower_atomics
from tle_codegen.ascend.rewrites.buffers import place_buffers
from tle_codegen.ascend.rewrites.dots import route_dots
from tle_codegen.ascend.rewrites.ranks import flatten_short_axes
from tle_codegen.ascend.rewrites.reductions import lower_reductions, use_vector_routines
from tle_codegen.ascend.rewrites.rules import RuleRewriter
from tle_codegen.errors import Note
from tle_codegen.passes import resolve_buffers, simplify

_READ, _WRITTEN, _BOTH = range(3)


@dataclass
class Lowered:
    linalg: str
    #: The vendor options that this kernel needs, whatever its launch says.
    settings: dict[str, Any]
    remarks: list[Note]


def lower(function: ir.Function, chip: Chip, settings: dict[str, Any]) -> Lowered:
    function = place_buffers(resolve_buffers(function))
    function = orient_accesses(linalg.carry_offsets(function))
    profile = _Profile(function, chip)
    function = route_dots(simplify(linalg.expand(use_vector_routines(function), profile)))
    function = simplify(linalg.pointers_to_offsets(linalg.lower_accesses(function, profile)))
    function = fit_boxes(lower_atomics(function))
    function = lower_reductions(simplify(flatten_short_axes(function)))
    function = simplify(RuleRewriter(chip, integers.RULES, floats.RULES).run(function))
    text = linalg.emit(annotate(function, chip), profile)
    text = native.run_passes(text, "tle-to-linalg,tle-to-hivm", locations=True)
    return Lowered(text, settings, [])


class _Profile(linalg.Profile):
    name = "Ascend"
    leading_arguments = ("memref<?xi8>", "memref<?xi8>")
    lowerings = vendor_ops.LOWERINGS
    max_ignores_nan = False
    checks_wraparound = False

    def __init__(self, function: ir.Function, chip: Chip) -> None:
        self.chip = chip
        self.function = function
        self.accesses = PointerAnalysis(function).accesses()

    def module_attributes(self) -> Sequence[str]:
        return [f'hacc.target = #hacc.target<"{self.chip.name}">']

    def function_attributes(self) -> Sequence[str]:
        mode = "mix" if self.function.contains("tt.dot") else "aiv"
        return [
            "SyncBlockLockArgIdx = 0 : i64",
            "WorkspaceArgIdx = 1 : i64",
            'global_kernel = "local"',
            f'mix_mode = "{mode}"',
            'parallel_mode = "simd"',
        ]

    def argument_attributes(self, position: int) -> Sequence[str]:
        argument = self.function.args[position]
        if not isinstance(argument.type, ir.PointerType):
            return ()
        users = [access.op for access in self.accesses if argument in access.sources]
        read, written = any(map(ir.ops.pointers_read, users)), any(map(ir.ops.pointers_written, users))
        return [f"tt.tensor_kind = {_BOTH if read and written else _WRITTEN if written else _READ} : i32"]

    def loop_attributes(self, loop: ir.Operation) -> Sequence[str]:
        role = loop.attrs.get("lanes")
        return (
            ["ExtractedLoadOrStore", "hivm.parallel_loop"]
            if role == "read"
            else ["ExtractedLoadOrStore"]
            if role
            else []
        )

    def updates_boxes(self, atomic: Access) -> bool:
        return is_done_by_dma(atomic.op)
