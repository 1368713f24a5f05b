"""The passes that take a kernel from TLE IR to what stock Triton compiles."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tle_codegen import ir, schedule
from tle_codegen.errors import CompileError, collect_warnings
from tle_codegen.gpu.addressed import addressed_buffers, emit_accesses, report_unpipelined, share_addressed
from tle_codegen.gpu.clusters import fence_signals, note_multicasts, report_multicasts
from tle_codegen.gpu.combiners import flatten_combiners
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import TMA_ACCESSES
from tle_codegen.gpu.descriptors import (
    finish_descriptors,
    lower_descriptors,
    report_plain_accesses,
    restrain_specialisation,
)
from tle_codegen.gpu.dots import split_dots
from tle_codegen.gpu.fills import fill_after_loads
from tle_codegen.gpu.formats import fit_types
from tle_codegen.gpu.hopper.access_orientation import orient_accesses
from tle_codegen.gpu.hopper.arena import assign_addresses, spare_bytes
from tle_codegen.gpu.hopper.bulk_loads import select_bulk_loads, zero_tails
from tle_codegen.gpu.hopper.bulk_queues import count_bulk_loads
from tle_codegen.gpu.hopper.bulk_stores import select_bulk_stores
from tle_codegen.gpu.hopper.copies import row_layout, select_copies
from tle_codegen.gpu.hopper.derived_roles import derive_roles
from tle_codegen.gpu.hopper.direct_loads import loads_to_copies
from tle_codegen.gpu.hopper.dots import mark_rescales, select_dots, settle_sums
from tle_codegen.gpu.hopper.emitter import emit_ptx
from tle_codegen.gpu.hopper.narrow_dots import transpose_narrow_dots
from tle_codegen.gpu.hopper.operand_buffers import buffer_operands, streams_every_tile
from tle_codegen.gpu.hopper.orientation import orient_buffers
from tle_codegen.gpu.hopper.placement import claim_buffers, decline_before_roles, decline_buffers
from tle_codegen.gpu.hopper.roles import choose_roles, partition_roles
from tle_codegen.gpu.hopper.turns import take_turns
from tle_codegen.gpu.hopper.watchdog import watch_roles
from tle_codegen.gpu.loops import rotate_whiles, transposing_loops_to_whiles
from tle_codegen.gpu.narrow_atomics import widen_atomics
from tle_codegen.gpu.ordering import order_accesses, restrain_pipeliner
from tle_codegen.gpu.padding import pad
from tle_codegen.gpu.registers import choose_warps, survey_registers
from tle_codegen.gpu.stores import split_stores
from tle_codegen.ir import Level
from tle_codegen.machine import Feature
from tle_codegen.passes import EXPAND_DESCRIPTORS, FORM_THREADS, INTERLEAVE_THREADS, RESOLVE_BUFFERS, SIMPLIFY
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.carried_offsets import carry_offsets
from tle_codegen.passes.descriptors import has_descriptors
from tle_codegen.passes.indexing import index_accesses
from tle_codegen.passes.meshes import Mesh, meshes_to_workspace
from tle_codegen.pipeline import Pass, dumping_passes, run_passes
from tle_codegen.schedule.partial_reads import read_in_part
from tle_codegen.schedule.producer import multiplying_loops


def _may_have_roles(function: ir.Function, context: GpuContext) -> bool:
    return context.architecture.has(Feature.WARP_ROLES) and function.contains("tle.concurrent")


def _may_share(function: ir.Function, context: GpuContext) -> bool:
    return context.architecture.has(Feature.ASYNC_COPY, Feature.ASYNC_DOT)


def _shares(function: ir.Function, context: GpuContext) -> bool:
    return context.uses_shared_memory


def _got_no_roles(function: ir.Function, context: GpuContext) -> bool:
    return context.uses_shared_memory and not context.derives_roles and bool(multiplying_loops(function))


def _addresses(function: ir.Function, context: GpuContext) -> bool:
    return bool(addressed_buffers(function))


def _only_addresses(function: ir.Function, context: GpuContext) -> bool:
    return _addresses(function, context) and not context.uses_shared_memory


def _has_arena(function: ir.Function, context: GpuContext) -> bool:
    return context.uses_shared_memory or _addresses(function, context)


def _has_descriptors(function: ir.Function, context: GpuContext) -> bool:
    return context.may_use_tma and has_descriptors(function)


def check_mesh(function: ir.Function, context: GpuContext) -> None:
    if mesh := Mesh.of(function):
        if mesh.cluster_size and not context.architecture.has(Feature.CLUSTERS):
            raise CompileError(
                f"this kernel runs in clusters, which {context.architecture} does not have", mesh.location
            )
        if (context.options.get("num_ctas") or 1) > 1:
            raise CompileError("a kernel that runs on a mesh needs `num_ctas=1`", mesh.location)


def multi_buffer(function: ir.Function, context: GpuContext) -> ir.Function | None:
    if context.derives_roles:
        return None
    return schedule.multi_buffer(function, context, lambda pipelined: spare_bytes(pipelined, context) >= 0)


def prefetch_indices(function: ir.Function, context: GpuContext) -> ir.Function:
    return schedule.prefetch_indices(function, context, partial(row_layout, threads=context.threads))


def add_buffers(function: ir.Function, context: GpuContext) -> ir.Function | None:
    """Without roles, Triton stages a dot's operands as well as we would. So new buffers stay only with roles."""
    if not (buffered := buffer_operands(function)):
        return None
    trial = replace(context, remarks=[], declined={})
    with dumping_passes(None), collect_warnings() as warnings:
        scheduled = run_passes(_UP_TO_ROLES, buffered, trial, Level.RESOLVED)
    return buffered if trial.derives_roles and streams_every_tile(scheduled) and not warnings else None


_UP_TO_ROLES = [
    Pass.using_context(claim_buffers, needs=Level.RESOLVED, when=_may_share),
    Pass.of(carry_offsets, when=_shares),
    SIMPLIFY.only_if(_shares),
    Pass.of(read_in_part, when=_shares),
    Pass.using_context(loads_to_copies, when=_shares),
    Pass.of(orient_buffers, when=_shares),
    Pass.using_context(transpose_narrow_dots, when=_shares),
    Pass.using_context(decline_before_roles, when=_shares),
    Pass.using_context(zero_tails, when=_shares),
    Pass.using_context(derive_roles, makes=Level.SCHEDULED, when=_shares),
]
_ON_BUFFERS = {"tle.alloc", "tle.subview", "tle.copy", "tle.to_tensor", "tle.write", *ir.ops.BUFFER_ARITHMETIC}
PASSES = [
    Pass.using_context(check_mesh),
    Pass.using_context(note_multicasts),
    Pass.using_context(lower_descriptors, when=_has_descriptors),
    EXPAND_DESCRIPTORS,
    Pass.using_context(restrain_specialisation, when=lambda function, context: context.architecture.has(Feature.TMA)),
    Pass.using_context(fit_types),
    FORM_THREADS,
    Pass.using_context(choose_roles, when=_may_have_roles),
    INTERLEAVE_THREADS.only_if(lambda function, context: not context.has_roles),
    RESOLVE_BUFFERS,
    Pass.of(fence_signals, when=lambda function, _: function.contains("tle.cluster_barrier")),
    # The shared-memory path.
    Pass.using_context(add_buffers, needs=Level.RESOLVED, when=_may_share),
    *_UP_TO_ROLES,
    Pass.using_context(decline_buffers, when=_got_no_roles),
    # Buffers with pointers into them join that path. Without it, they need only loads, stores and barriers.
    Pass.using_context(share_addressed, when=_addresses),
    Pass.of(orient_accesses, when=_addresses),
    Pass.of(index_accesses, makes=Level.SCHEDULED, when=_only_addresses),
    Pass.using_context(choose_warps, when=_only_addresses),
    Pass.using_context(order_accesses, when=_has_arena),
    Pass.using_context(select_bulk_loads, makes=Level.SCHEDULED, when=_shares),
    Pass.using_context(report_multicasts, when=lambda _, context: context.multicasts),
    Pass.using_context(select_copies, makes=Level.SCHEDULED, when=_shares),
    Pass.using_context(select_dots, when=_shares),
    SIMPLIFY.only_if(_shares),
    Pass.using_context(multi_buffer, needs=Level.SCHEDULED, when=_shares),
    SIMPLIFY.only_if(_shares),
    Pass.using_context(select_bulk_stores, needs=Level.SCHEDULED, when=_shares),
    Pass.using_context(report_plain_accesses, when=_may_share),
    Pass.using_context(prefetch_indices, needs=Level.SCHEDULED, when=_shares),
    Pass.of(schedule.take_dot_results, needs=Level.SCHEDULED, when=_shares),
    Pass.using_context(assign_addresses, needs=Level.SCHEDULED, when=_has_arena),
    Pass.using_context(schedule.place_waits, needs=Level.SCHEDULED, when=_has_arena),
    Pass.using_context(report_unpipelined, when=_addresses),
    Pass.of(watch_roles, when=_shares),
    Pass.of(mark_rescales, makes=Level.LOWERED, when=_shares),
    Pass.of(settle_sums, when=lambda function, context: context.has_roles),
    Pass.of(take_turns, when=lambda function, context: context.derives_roles),
    Pass.using_context(count_bulk_loads, when=lambda function, context: function.contains(*ir.ops.BULK_COPIES)),
    Pass.using_context(emit_ptx, removes={"tle.pipe", *ir.ops.PIPE_OPS, *ir.ops.ASYNCHRONOUS_OPS}, when=_shares),
    Pass.using_context(emit_accesses, makes=Level.LOWERED, removes=ir.ops.BUFFER_ACCESSES, when=_only_addresses),
    # The general path, which is right for every kernel: the other buffers become values, and odd sizes are padded.
    Pass.using_context(survey_registers),
    Pass.of(buffers_to_values, needs=Level.RESOLVED, removes=_ON_BUFFERS),
    Pass.of(split_dots),
    SIMPLIFY,
    Pass.using_context(split_stores),
    SIMPLIFY,
    Pass.using_context(
        choose_warps, when=lambda function, context: not (context.uses_shared_memory or context.arena_bytes)
    ),
    Pass.of(widen_atomics),
    Pass.using_context(restrain_pipeliner),
    Pass.using_context(order_accesses),
    Pass.of(transposing_loops_to_whiles),
    Pass.of(
        meshes_to_workspace,
        removes={"tle.grid_barrier"},
        when=lambda function, _: function.contains("tle.grid_barrier"),
    ),
    Pass.of(finish_descriptors, makes=Level.LOWERED, when=lambda function, _: function.contains(*TMA_ACCESSES)),
    Pass.of(pad, makes=Level.LOWERED, removes=ir.ops.SLICES),
    Pass.of(flatten_combiners),
    Pass.of(fill_after_loads),
    Pass.of(rotate_whiles),
    SIMPLIFY,
    Pass.using_context(partition_roles, removes={"tle.concurrent"}, when=lambda function, context: context.has_roles),
]
