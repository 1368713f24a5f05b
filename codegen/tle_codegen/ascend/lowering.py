"""From TLE IR to the Linalg that the vendor compiler is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tle_codegen import ir, linalg
from tle_codegen.analysis.pointers import Access, PointerAnalysis
from tle_codegen.ascend import vendor_ops
from tle_codegen.ascend.chips import Chip
from tle_codegen.errors import Note
from tle_codegen.linalg.accesses import lower_accesses
from tle_codegen.linalg.expansions import expand
from tle_codegen.linalg.offsets import pointers_to_offsets
from tle_codegen.passes import resolve_buffers, simplify
from tle_codegen.passes.buffer_values import buffers_to_values

_READ, _WRITTEN, _BOTH = range(3)


@dataclass
class Lowered:
    linalg: str
    #: The vendor options that this kernel needs, whatever its launch says.
    settings: dict[str, Any]
    remarks: list[Note]


def lower(function: ir.Function, chip: Chip, settings: dict[str, Any]) -> Lowered:
    function = simplify(buffers_to_values(resolve_buffers(function)))
    profile = _Profile(function, chip)
    function = simplify(pointers_to_offsets(lower_accesses(expand(function, profile), profile)))
    text = linalg.Emitter(profile, {**linalg.LOWERINGS, **profile.lowerings}).module(function)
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
        return ["ExtractedLoadOrStore", "hivm.parallel_loop"] if role == "read" else []

    def updates_boxes(self, atomic: Access) -> bool:
        return True
