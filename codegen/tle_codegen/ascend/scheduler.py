"""Runs the scheduler of ``schedule/cores`` on the kernels that leave the division between the cores to the compiler."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.alias import writes_in
from tle_codegen.analysis.reaching_writes import Writes
from tle_codegen.analysis.units import FOR_CUBE, Home, home_of
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.atomics import is_done_by_dma
from tle_codegen.ascend.lowering.cross_core_ordering import BARRIER_FLAG
from tle_codegen.ascend.lowering.dots import direct_loads, sums_with_addends
from tle_codegen.ascend.lowering.events import route_from
from tle_codegen.ascend.lowering.l1_buffers import keep_in_l1
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER
from tle_codegen.ascend.lowering.persistence import loop_over_programs
from tle_codegen.ascend.optimisations import accesses
from tle_codegen.ascend.optimisations.dot_fusion import fuse_dots
from tle_codegen.ascend.optimisations.loops import BIND_SUB_BLOCK
from tle_codegen.ascend.optimisations.stale_tails import drop_stale_tails
from tle_codegen.errors import Note
from tle_codegen.machine import Feature
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.carried_offsets import carry_offsets
from tle_codegen.passes.slices import push_slices
from tle_codegen.passes.threads.fusion import Unsuited
from tle_codegen.schedule.cores import Cores, divide_between_cores
from tle_codegen.schedule.cores.phases import refuse

#: After a schedule has overflowed a memory, the next one plans for so much of what it did.
_SMALLER_SHARE = 0.65


def wants_schedule(function: ir.Function, context: AscendContext) -> bool:
    directs_cores = context.kernel.contains("tle.scope", "tle.concurrent", "tle.sub_vec_id", *ir.ops.SYNC_OPS)
    binds_cores = any(op.hints.get(BIND_SUB_BLOCK) for op in context.kernel.walk())
    directs_cores = binds_cores or (directs_cores and not context.fused)
    is_on = context.options["schedule"] and context.may_schedule and not (context.serialized or context.replacement)
    meets_in_workspace = not context.chip.has(Feature.CROSS_CORE_ACCESS)
    return is_on and meets_in_workspace and function.contains("tt.dot") and not directs_cores


def schedule_cores(function: ir.Function, context: AscendContext) -> ir.Function:
    """Leaves the kernel as it is if one kind of core has no work, or with a remark if it cannot be scheduled."""
    plain = _as_values(function)
    probe = replace(context, remarks=[])
    kept = [op for op in keep_in_l1(function, probe).walk() if FOR_CUBE in op.attrs]
    if not plain.contains("tt.dot") or _needs_only_the_cube(plain, context, has_direct_operands=bool(kept)):
        return function
    try:
        if kept:
            refuse("this buffer stays in L1 while it is filled in parts", kept[0])
        _check_effects(plain)
        plain = simplify(loop_over_programs(plain))
        shares = {memory: _SMALLER_SHARE ** context.overflowed.count(memory) for memory in context.overflowed}
        direct = partial(direct_loads, context=context)
        cores = Cores(context.chip, direct, route_from, BARRIER_FLAG, MULTI_BUFFER, shares)
        scheduled, remarks = divide_between_cores(plain, cores, context.aliasing)
    except Unsuited as unsuited:
        reason, location = unsuited.reason
        context.remarks.append(Note(f"the vendor compiler divides this kernel between the cores: {reason}", location))
        return function
    context.remarks += probe.remarks + remarks
    context.is_scheduled = True
    return scheduled


def _as_values(function: ir.Function) -> ir.Function:
    """The kernel without buffers, and with its accesses in the forms that show which of them the cube can make."""
    function = simplify(buffers_to_values(function, lambda alloc: False, Writes(function).fresh))
    function = simplify(push_slices(function, repeatable=lambda load: False))
    function = carry_offsets(simplify(drop_stale_tails(function)))
    function = simplify(push_slices(accesses.load_repeats_once(function)))
    return simplify(fuse_dots(accesses.transpose_column_major(function)))


def _needs_only_the_cube(function: ir.Function, context: AscendContext, has_direct_operands: bool) -> bool:
    dots = [op for op in function.walk() if op.name == "tt.dot"]
    loads = {ir.ops.untransposed(operand).op for dot in dots for operand in dot.operands[:2]}
    return (
        (has_direct_operands or loads <= direct_loads(function, context))
        and not sums_with_addends(function)
        and all(home_of(op.operands[1]) is not Home.VECTOR for op in writes_in(function))
    )


def _check_effects(function: ir.Function) -> None:
    users = function.users()
    for op in function.walk():
        is_update = op.name == "tt.atomic_rmw" and op.result not in users and is_done_by_dma(op)
        is_plain = is_update or op.name in ("tt.store", "tt.assume", "scf.for", "scf.if")
        if op.name == "tt.dot_scaled" or (ir.ops.has_effects(op) and not is_plain):
            refuse("the scheduler does not move this operation", op)
