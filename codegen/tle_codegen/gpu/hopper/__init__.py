"""The tuned path for Hopper: shared memory, asynchronous copies, ``wgmma`` and roles. docs/hopper.md describes it."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.errors import Note
from tle_codegen.gpu.hopper import declarations  # noqa: F401
from tle_codegen.gpu.hopper.copies import select_copies
from tle_codegen.gpu.hopper.dots import mark_rescales, select_dots, settle_dots
from tle_codegen.gpu.hopper.emitter import Emitter
from tle_codegen.gpu.hopper.hazards import synchronise
from tle_codegen.gpu.hopper.layouts import WARP
from tle_codegen.gpu.hopper.orientation import orient_buffers
from tle_codegen.gpu.hopper.pipelining import multi_buffer
from tle_codegen.gpu.hopper.placement import Arena, claim_buffers, decline_buffers, report_buffers, shared_buffers
from tle_codegen.gpu.hopper.prefetch import prefetch_indices
from tle_codegen.gpu.hopper.roles import obstacles, partition
from tle_codegen.gpu.hopper.snapshots import read_in_part
from tle_codegen.gpu.hopper.watchdog import watch_roles
from tle_codegen.gpu.movement import padded
from tle_codegen.gpu.ordering import order_accesses
from tle_codegen.gpu.plan import Plan
from tle_codegen.passes import resolve_buffers, simplify
from tle_codegen.passes.carried_offsets import carry_offsets

__all__ = ["can_specialise", "partition", "use_shared_memory"]

_ACCUMULATOR_REGISTERS = 128


def _applies(plan: Plan) -> bool:
    return plan.may_tune and plan.architecture.model == 90 and plan.options.get("num_ctas", 1) == 1


def can_specialise(function: ir.Function, plan: Plan) -> bool:
    """Whether the kernel's roles get warps of their own. If not, a remark says why."""
    if not (_applies(plan) and function.contains("tle.concurrent")):
        return False
    obstacle = next(obstacles(resolve_buffers(function), plan), None)
    if obstacle:
        plan.remarks.append(Note(f"the roles take turns on the same warps: {obstacle.message}", obstacle.location))
    return obstacle is None


def use_shared_memory(function: ir.Function, plan: Plan) -> ir.Function:
    """Lowers the buffers that it can, and all pipes. Its input has been through ``resolve_buffers``."""
    if not _applies(plan):
        return function
    has_roles = function.contains("tle.concurrent")
    tuned, warps = claim_buffers(function), plan.options.get("num_warps")
    if not (has_roles or shared_buffers(tuned)):
        return function
    plan.options["num_warps"] = warps or (4 if has_roles else _warps_for(function))
    tuned = orient_buffers(read_in_part(simplify(carry_offsets(tuned))))
    decline_buffers(tuned, plan)
    if not (has_roles or shared_buffers(tuned)):
        plan.options["num_warps"] = warps
        return function
    plan.is_tuned = True
    tuned = select_copies(order_accesses(tuned, plan), plan)
    tuned = mark_rescales(simplify(select_dots(tuned, plan.threads)))
    tuned = prefetch_indices(simplify(multi_buffer(tuned, plan)), plan)
    tuned = synchronise(settle_dots(watch_roles(tuned)), plan)
    arena = Arena.of(tuned)
    plan.buffers += report_buffers(tuned, arena)
    plan.arena_bytes = arena.bytes
    return Emitter(tuned, arena, plan.threads).run(tuned)


def _warps_for(function: ir.Function) -> int:
    tensors = (value for op in function.walk() if op.name in ("tt.dot", "tle.write") for value in op.operands[-1:])
    lanes = max((math.prod(map(padded, tensor.shape)) for tensor in tensors), default=1)
    return 8 if lanes > 4 * WARP * _ACCUMULATOR_REGISTERS else 4
