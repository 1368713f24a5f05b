"""The vendor's function ABI and loop attributes."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir, linalg
from tle_codegen.analysis.pointers import Access, pointer_sources
from tle_codegen.analysis.units import VECTOR, placed_on, unit_of
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering import vendor_ops
from tle_codegen.ascend.lowering.atomics import is_done_by_dma
from tle_codegen.ascend.optimisations.loops import BIND_SUB_BLOCK, needs_no_syncs
from tle_codegen.machine import Feature

_READ, _WRITTEN, _BOTH = range(3)


class AscendProfile(linalg.Profile):
    name = "Ascend"
    #: The lock and the workspace.
    leading_arguments = ("memref<?xi8>", "memref<?xi8>")
    max_ignores_nan = False
    checks_wraparound = False
    pads_by_row = False

    def __init__(self, function: ir.Function, chip: Chip, faults: frozenset[Fault]) -> None:
        self.chip, self.faults = chip, faults
        self.function, self.is_mixed = function, function.contains("tt.dot") and not chip.has(Feature.A5_COMPILER)
        self.lowerings = vendor_ops.A5_LOWERINGS if chip.has(Feature.A5_COMPILER) else vendor_ops.LOWERINGS
        sources = pointer_sources(function)
        self.read, self.written = (
            {source for pointers in filter(None, map(touched, function.walk())) for source in sources[pointers]}
            for touched in (ir.ops.pointers_read, ir.ops.pointers_written)
        )

    def module_attributes(self) -> Sequence[str]:
        return [f'hacc.target = #hacc.target<"{self.chip.name}">']

    def function_attributes(self) -> Sequence[str]:
        mode = "mix" if self.function.contains("tt.dot", "tt.dot_scaled") else "aiv"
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
        kind = _READ if argument not in self.written else _BOTH if argument in self.read else _WRITTEN
        return [f"tt.tensor_kind = {kind} : i32"]

    def loop_attributes(self, loop: ir.Operation) -> Sequence[str]:
        # The first keeps a loop over elements of UB off the cube core.
        attributes = ["ExtractedLoadOrStore"] if "element_loop" in loop.attrs else []
        if needs_no_syncs(loop) or (loop.attrs.get("parallel") and Fault.PARALLEL_SCRATCH not in self.faults):
            attributes.append("hivm.parallel_loop")
        if BIND_SUB_BLOCK in loop.attrs or BIND_SUB_BLOCK in loop.hints:
            attributes.append(f"{BIND_SUB_BLOCK} = {'true' if BIND_SUB_BLOCK in loop.attrs else 'false'}")
        return attributes

    def element_attributes(self, op: ir.Operation) -> Sequence[str]:
        # The vendor compiler leaves alone a scalar that it seems to have handed to the cube already.
        is_private = self.is_mixed and placed_on(op) == VECTOR and Fault.SCALAR_FOR_CUBE in self.faults
        return ['"DuplicateTensorExtractForCube::visitedLabel" = 1 : i32'] if is_private else ()

    def update_attributes(self) -> Sequence[str]:
        return ["tle.updated"] if Fault.LOAD_BEFORE_ATOMIC in self.faults else ()

    def views_whole_tiles(self, box: ir.Operation) -> bool:
        """Only then does the vendor compiler divide a masked store between the two vector cores."""
        named = box.named
        return (
            self.is_mixed
            and box.name != "memory.update_box"
            and unit_of(box) == VECTOR
            and not (placed_on(box) or any("element_loop" in op.attrs for op in box.ancestors()))
            and all(ir.constant_of(start) == 0 for start in named.starts)
            and None in map(ir.constant_of, named.sizes)
        )

    def updates_boxes(self, atomic: Access) -> bool:
        return is_done_by_dma(atomic.op)
