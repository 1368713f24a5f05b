"""The last passes, which take a kernel's Linalg through the vendor compiler to an artifact."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

from tle_codegen import native
from tle_codegen.ascend import failures, memory, overflows
from tle_codegen.ascend.abi import KernelAbi, TaskType
from tle_codegen.ascend.audit.checks import Finding, findings_in
from tle_codegen.ascend.audit.cube_accesses import taken_by_the_cube
from tle_codegen.ascend.chips import BLOCK_BYTES, FRACTAL_ROWS
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.lowering.vendor_ops import reveal_calls
from tle_codegen.ascend.options import OVERLAPPED_ITERATIONS, flags_of
from tle_codegen.ascend.scalar_work import scalar_remarks
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.errors import Note
from tle_codegen.interrupts import run_in_parallel
from tle_codegen.machine import Feature
from tle_codegen.passes.threads.fusion import Unsuited
from tle_codegen.target import Artifact

_SMALLEST_TILE_BYTES = FRACTAL_ROWS * BLOCK_BYTES
#: The attribute of a branch that only the first vector core takes.
_ONE_VECTOR_CORE = "limit_sub_block_id0"


def lower_buffers(text: str, context: AscendContext) -> str:
    context.linalg = context.replacement or reveal_calls(
        native.run_passes(text, "tle-to-linalg,tle-to-hivm", locations=True)
    )
    return context.linalg


def vendor_compile(text: str, context: AscendContext) -> str:
    """Makes the final IR. A form that changes nothing in this kernel costs no second run."""
    flags, source_map, runs = _flags(context), SourceMap(context.kernel), context.runs
    if (key := (text, *flags)) not in runs.outcomes:
        runs.outcomes[key] = context.toolchain.compile(text, [*flags, *failures.DUMP_FLAGS], runs.is_patient)
    outcome = context.outcome = runs.outcomes[key]
    if outcome.unplanned:
        raise failures.presumed_overflow(outcome, context.chip.memories["UB"], source_map)
    if outcome.status != 0 or not outcome.final_ir:
        raise failures.overflow_of(outcome, source_map) or failures.rejection_of(
            outcome, source_map, _reproducer(context)
        )
    return outcome.final_ir


def audit(generic: str, context: AscendContext) -> Artifact:
    kernel, settings, source_map = context.kernel, context.options, SourceMap(context.kernel)
    readers = context.toolchain.readable, FinalIR
    readable, final = run_in_parallel([partial(read, generic) for read in readers], len(readers))
    overlapped = settings.get("set_workspace_multibuffer") or OVERLAPPED_ITERATIONS
    for what, place, fault in findings_in(final, context.chip, context.has_own_syncs, overlapped):
        raise failures.vendor_error(what, place, source_map, _reproducer(context), [], fault)
    for access in taken_by_the_cube(final, context.vector_accesses):
        what, place, fault = Finding.of(Fault.DROPPED_IDENTITY, access)
        raise failures.vendor_error(what, place, source_map, _reproducer(context), [], fault)
    buffers = memory.planned_buffers(final, source_map)
    if unplanned := failures.failed_ir(context.outcome):
        overflows.report_lost_copies(unplanned, buffers, source_map, context.budget.may_drop_copies)
    folded = (context.defaults | settings).get("fold_grid", False)
    abi = KernelAbi.read(final, kernel.name, context.chip, folded, context.shared_bytes, context.is_scheduled)
    abi = replace(abi, programs_per_block=context.programs_per_block)
    if context.divides_itself and abi.task_type is TaskType.VECTOR:
        raise Unsuited(Note("no matrix product is used, and without one a block is one vector core", kernel.location))
    # The vendor compiler also saves scalars for the cube, which in a scheduled kernel computes all that it needs.
    unread = _SMALLEST_TILE_BYTES - 1 if context.is_scheduled else 0
    if abi.workspace_bytes > abi.shared_bytes + unread and context.has_own_syncs and not context.serialized:
        raise Unsuited(Note("Huawei's compiler passes data between the cores that no event orders", kernel.location))
    if _ONE_VECTOR_CORE in generic and not context.has_own_syncs:
        message = "the vendor compiler does not halve this kernel's tiles, so one vector core makes all stores"
        context.remarks.append(Note(message, kernel.location))
    barriers = (op for op in kernel.walk() if op.name == "tle.sync_block_all" and op.attrs["mode"] != "all_sub_vector")
    return Artifact(
        asm={"linalg": context.linalg, "hivm": readable},
        memory=memory.used_memory(final) | ({"workspace": abi.workspace_bytes} if abi.workspace_bytes else {}),
        buffers=buffers,
        remarks=context.remarks + scalar_remarks(final, source_map, context.chip),
        binary=context.outcome.binary,
        aliasing=context.aliasing,
        metadata={
            "generic": generic,
            "abi": abi,
            "settings": settings,
            "barrier": next((op.location for op in barriers), None),  # where the kernel waits for all its programs
            "multiplies": kernel.contains("tt.dot", "tt.dot_scaled"),
        },
    )


def _reproducer(context: AscendContext) -> Path:
    return context.toolchain.save_reproducer(context.linalg, _flags(context), context.outcome.log)


def _flags(context: AscendContext) -> list[str]:
    """Whatever the launch says, the vendor compiler must do just what the kernel does not do by itself."""
    required = {
        "disable_auto_inject_block_sync": context.has_own_syncs,
        "disable_auto_cv_work_space_manage": False,  # It also leaves the operands of products unplaced.
        "enable_auto_bind_sub_block": not context.divides_itself,
    }
    if context.is_scheduled:
        # Saving UB selects the reductions that work block by block, which are also the faster ones.
        required |= {"fold_grid": False, "enable_ubuf_saving": context.options.get("enable_ubuf_saving", True)}
    flags = flags_of(
        context.defaults
        | context.options
        | required
        | ({"enable_auto_vectorize_v2": False} if context.form.older_vectoriser else {})
    )
    if context.form.scalarized and not context.chip.has(Feature.VECTOR_REGISTERS):
        flags.append("--disable-size-align-for-cast=true")  # Else a cast to `i8` pads two axes to 32 elements.
    if context.chip.has(Feature.VECTOR_REGISTERS):
        flags.append("--disable-ffts")  # These chips have no address for the flags between cores.
    if libraries := {op.attrs["bitcode"] for op in context.kernel.walk() if op.name == "tle.custom"} - {None}:
        flags.append(f"--link-aicore-bitcode={','.join(sorted(libraries))}")
    return flags
