"""The passes that take a kernel from TLE IR through the vendor compiler."""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen import ir, linalg
from tle_codegen.ascend import vendor_stages
from tle_codegen.ascend.audit.cube_accesses import vector_accesses
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering import (
    cores,
    dots,
    floats,
    functions,
    integers,
    l1_buffers,
    reductions,
    roles,
    workspace,
)
from tle_codegen.ascend.lowering.annotations import annotate
from tle_codegen.ascend.lowering.atomics import lower_atomics
from tle_codegen.ascend.lowering.boxes import fit_boxes
from tle_codegen.ascend.lowering.cross_core_ordering import order_cores
from tle_codegen.ascend.lowering.events import check_pairing, pipes_to_events
from tle_codegen.ascend.lowering.merged_programs import merge_programs
from tle_codegen.ascend.lowering.multi_buffering import double_buffer_sums, mark_stages
from tle_codegen.ascend.lowering.own_syncs import check_own_syncs, has_own_syncs
from tle_codegen.ascend.lowering.profile import AscendProfile
from tle_codegen.ascend.lowering.rules import RuleRewriter
from tle_codegen.ascend.lowering.serialize_threads import choose_single_core, serialize_threads
from tle_codegen.ascend.lowering.single_core_fallback import run_on_single_core
from tle_codegen.ascend.lowering.sorts import lower_sorts
from tle_codegen.ascend.optimisations import accesses
from tle_codegen.ascend.optimisations.default_options import choose_defaults
from tle_codegen.ascend.optimisations.dot_fusion import fuse_dots
from tle_codegen.ascend.optimisations.fitting import fit_tiles
from tle_codegen.ascend.optimisations.full_masks import skip_full_masks
from tle_codegen.ascend.optimisations.gathers import lower_batched_accesses
from tle_codegen.ascend.optimisations.interleaved import merge_interleaved
from tle_codegen.ascend.optimisations.loops import bind_sub_blocks, divides_itself
from tle_codegen.ascend.optimisations.lower_bound_masks import fold_lower_bound_masks
from tle_codegen.ascend.optimisations.short_axes import flatten_short_axes
from tle_codegen.ascend.optimisations.stale_tails import drop_stale_tails
from tle_codegen.ascend.overflows import check_declared
from tle_codegen.ascend.scheduler import schedule_cores, wants_schedule
from tle_codegen.ascend.support import check_supported
from tle_codegen.ascend.workarounds import arithmetic, control, resident_buffers, slices
from tle_codegen.ascend.workarounds import scalarize_layout_changes as scalar
from tle_codegen.ascend.workarounds.accumulators import route_accumulators
from tle_codegen.ascend.workarounds.buffer_accesses import access_contents
from tle_codegen.ascend.workarounds.bufferize_loop_carried import bufferize_loop_carried
from tle_codegen.ascend.workarounds.buffers import buffers_to_tensors
from tle_codegen.ascend.workarounds.casts import keep_casts
from tle_codegen.ascend.workarounds.identities import fold_identities
from tle_codegen.ascend.workarounds.masks import unpack_masks
from tle_codegen.ascend.workarounds.ordering import order_accesses
from tle_codegen.ascend.workarounds.overwritten_loads import copy_overwritten_loads
from tle_codegen.ir import Level
from tle_codegen.machine import Feature
from tle_codegen.passes import (
    EXPAND_DESCRIPTORS,
    FORM_THREADS,
    INTERLEAVE_THREADS,
    RESOLVE_BUFFERS,
    resolve_buffers,
)
from tle_codegen.passes.dead_code import remove_dead_code
from tle_codegen.passes.folding import fold
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.slices import push_slices
from tle_codegen.passes.threads import check_scopes
from tle_codegen.passes.threads.grouping import group_scopes
from tle_codegen.passes.threads.placement import place_threads
from tle_codegen.passes.threads.variables import variables_to_values
from tle_codegen.pipeline import Pass
from tle_codegen.target import AliasAssumptions

Condition = Callable[[ir.Function, AscendContext], object]


def _only(when: Condition, *passes: Pass) -> list[Pass]:
    return [step.only_if(when) for step in passes]


def _against(fault: Fault) -> Condition:
    return lambda function, context: fault in context.faults


def _aliasing(run: Callable[[ir.Function, AliasAssumptions], ir.Function]) -> Pass:
    return Pass(run.__name__, lambda function, context: run(function, context.aliasing))


def _containing(*names: str) -> Condition:
    return lambda function, context: function.contains(*names)


def _merges_programs(function: ir.Function, context: AscendContext) -> bool:
    return context.options.get("auto_blockify_size", 1) > 1 and not context.replacement


def _is_concurrent(function: ir.Function, context: AscendContext) -> bool:
    return not context.serialized


def _has_scopes(function: ir.Function, context: AscendContext) -> bool:
    return not context.serialized and context.kernel.contains("tle.scope")


def _has_threads(function: ir.Function, context: AscendContext) -> bool:
    return not context.serialized and function.contains("tle.concurrent")


def _is_scheduled(function: ir.Function, context: AscendContext) -> bool:
    return context.is_scheduled


def _multiplies(function: ir.Function, context: AscendContext) -> bool:
    return function.contains("tt.dot")


def _has_pointers(function: ir.Function, context: AscendContext) -> bool:
    return function.contains(*ir.ops.BUFFER_ACCESSES)


def _keeps_operands(function: ir.Function, context: AscendContext) -> bool:
    """The compiler for 950 crashes on some buffers that stay in L1."""
    is_suited = not (context.on_single_core or context.chip.has(Feature.A5_COMPILER))
    return is_suited and function.contains("tt.dot") and function.contains("tle.alloc")


def _pads_strides(function: ir.Function, context: AscendContext) -> bool:
    return not (context.form.scalarized or context.chip.has(Feature.STRIDED_COPY))


def check_kernel(function: ir.Function, context: AscendContext) -> None:
    check_supported(function, context.chip)
    check_pairing(function)
    # The vendor compiler fills L0A and L0B by itself, so only this holds their buffers to their sizes.
    check_declared(function, {space: context.chip.memories[space] for space in ("L0A", "L0B")})
    context.kernel, context.profile = function, AscendProfile(function, context.chip, context.faults)


def apply_rules(function: ir.Function, context: AscendContext) -> ir.Function:
    tables = [floats.UNITS, functions.RULES, integers.RULES, arithmetic.RULES, floats.RULES]
    return RuleRewriter(context, *tables, *([scalar.RULES] if context.form.scalarized else [])).run(function)


def survey(function: ir.Function, context: AscendContext) -> None:
    """Notes what the vendor compiler's flags depend on. UB is checked here, as it can take minutes to give up."""
    check_declared(function, {"UB": context.chip.memories["UB"]})
    context.has_own_syncs, context.divides_itself = has_own_syncs(function), divides_itself(function)
    context.vector_accesses = set() if context.form.copied else vector_accesses(function)


def _simplify_if_changed(function: ir.Function, context: AscendContext) -> ir.Function:
    """Most passes find nothing to do in a given kernel, and comparing is far cheaper than simplifying."""
    if _dataflow(function) != context.simplified:
        function = simplify(function, fold_identities if Fault.DROPPED_IDENTITY in context.faults else fold)
        context.simplified = _dataflow(function)
    return function


def _dataflow(function: ir.Function) -> list[object]:
    numbers: dict[ir.Value, int] = {}
    return [
        (op.name, [numbers.setdefault(value, len(numbers)) for value in (*op.operands, *op.results)])
        for op in function.walk()
    ]


_of, _using = Pass.of, Pass.using_context
SIMPLIFY, _slices = Pass("simplify", _simplify_if_changed), _containing(*ir.ops.SLICES)
# fmt: off
PASSES = [
    EXPAND_DESCRIPTORS, _using(check_kernel), SIMPLIFY, _using(merge_programs, when=_merges_programs),
    # Threads get cores of their own, or else are serialised.
    *_only(_has_scopes, _of(check_scopes, makes=Level.THREADS), _aliasing(group_scopes), SIMPLIFY),
    _of(resolve_buffers, makes=Level.RESOLVED, when=_is_concurrent),
    *_only(lambda function, context: context.fused and not context.serialized, _using(roles.fuse_roles), SIMPLIFY),
    *_only(_has_threads, _using(roles.check_loaders), _aliasing(place_threads)),
    _of(access_contents, when=lambda function, context: _has_pointers(function, context) and not context.serialized),
    *_only(_is_concurrent, _of(cores.threads_to_scopes)),
    *_only(lambda function, context: not context.serialized and function.contains("tle.scope", "tle.pipe"),
           _of(pipes_to_events), _of(workspace.share_through_workspace)),
    SIMPLIFY.only_if(_is_concurrent),
    *_only(lambda function, context: context.serialized, FORM_THREADS, _of(serialize_threads), SIMPLIFY,
           _using(choose_single_core), INTERLEAVE_THREADS, RESOLVE_BUFFERS),
    _of(access_contents, when=_has_pointers),
    *_only(lambda function, context: context.spills_operands, _of(workspace.spill_operands), SIMPLIFY),
    _using(bind_sub_blocks, when=lambda function, context: not context.on_single_core),
    # Buffers and accesses.
    _of(fold_lower_bound_masks), SIMPLIFY,
    _using(schedule_cores, when=wants_schedule),
    *_only(_is_scheduled, _of(workspace.place_off_chip), SIMPLIFY),
    _of(mark_stages), _using(l1_buffers.keep_in_l1, needs=Level.RESOLVED, when=_keeps_operands),
    _using(buffers_to_tensors, needs=Level.RESOLVED, when=_containing("tle.alloc")), SIMPLIFY,
    Pass("push_slices", lambda function, context: push_slices(function, repeatable=lambda load: False), when=_slices),
    SIMPLIFY, _of(drop_stale_tails, when=_containing("arith.select")), SIMPLIFY,
    linalg.CARRY_OFFSETS, _aliasing(merge_interleaved).only_if(_pads_strides),
    _using(fit_tiles, when=lambda function, context: not (context.replacement or context.is_scheduled)),
    _of(accesses.load_repeats_once), _of(push_slices, when=_slices), SIMPLIFY,
    _of(accesses.unflatten_stores, when=_multiplies), _of(accesses.transpose_column_major),
    _of(accesses.pad_strided_accesses, makes=Level.LOWERED, when=_pads_strides),
    _of(lower_sorts, makes=Level.LOWERED, removes={"tle.sort"}),
    _of(reductions.use_vector_routines, makes=Level.LOWERED), _using(functions.expand_in_single_precision),
    # Matrix products.
    _of(dots.unbatch_dots, when=_multiplies), SIMPLIFY,
    *_only(lambda function, context: context.on_single_core and _multiplies(function, context),
           _of(run_on_single_core), _of(variables_to_values), SIMPLIFY),
    _of(resident_buffers.release_from_l1, when=_keeps_operands),
    *_only(_multiplies, _of(fuse_dots), SIMPLIFY, _using(dots.route_operands), SIMPLIFY),
    *_only(_multiplies, _using(route_accumulators), SIMPLIFY, _using(dots.route_results), SIMPLIFY),
    # Boxes in place of pointers, and only the ops that the vendor compiler gets right.
    _using(lower_batched_accesses, when=_is_scheduled),
    linalg.LOWER_ACCESSES.only_if(lambda function, context: not context.is_scheduled),
    _of(resident_buffers.use_vendor_loads, when=_keeps_operands), linalg.POINTERS_TO_OFFSETS, SIMPLIFY,
    *_only(_is_scheduled, _of(skip_full_masks), _of(remove_dead_code)),
    _using(lower_atomics), _using(order_cores, when=lambda function, context: not divides_itself(function)),
    _using(fit_boxes), _of(flatten_short_axes), SIMPLIFY,
    _of(reductions.lower_reductions),
    _of(scalar.scalarize_layout_changes, when=lambda function, context: context.form.scalarized),
    _of(slices.zero_undefined, when=_against(Fault.UNDEFINED_TENSOR)),
    _of(unpack_masks, when=_against(Fault.PACKED_MASK)), _using(slices.fit_slices), SIMPLIFY,
    _of(copy_overwritten_loads, when=_against(Fault.OVERWRITTEN_LOAD)),
    _using(apply_rules), SIMPLIFY,
    _of(slices.copy_yielded_slices, when=_against(Fault.SORTED_SLICE)),
    _of(keep_casts, when=_against(Fault.CAST_CHAIN)),
    # Syncs and memory.
    _using(check_own_syncs, when=_is_concurrent),
    _using(order_accesses, when=_against(Fault.UNORDERED_POINTERS)),
    _using(bufferize_loop_carried), _using(control.guard_loops), _using(survey),
    _using(workspace.lay_out_workspace, when=_containing("ascend.workspace")),
    _of(workspace.separate_ring_loads, when=_is_scheduled),
    _of(control.confine_buffers, when=_against(Fault.CUBE_COPIES)),
    _using(choose_defaults), _using(double_buffer_sums, when=_multiplies), _using(annotate),
    # Text.
    linalg.EMIT, _using(vendor_stages.lower_buffers), _using(vendor_stages.vendor_compile), _using(vendor_stages.audit),
]
# fmt: on
