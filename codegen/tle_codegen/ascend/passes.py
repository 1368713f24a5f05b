"""From TLE IR to the Linalg that the vendor compiler is given."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from tle_codegen import ir, linalg, native
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.fallbacks import Form
from tle_codegen.ascend.lowering import cores, floats, functions, integers
from tle_codegen.ascend.lowering.accesses import fit_boxes, orient_accesses, spread_strided_accesses
from tle_codegen.ascend.lowering.annotations import annotate
from tle_codegen.ascend.lowering.atomics import lower_atomics
from tle_codegen.ascend.lowering.buffers import place_buffers
from tle_codegen.ascend.lowering.cross_core_ordering import barrier_on_an_event, order_cores
from tle_codegen.ascend.lowering.dots import route_dots, unbatch_dots
from tle_codegen.ascend.lowering.events import EVENT_OPS, check_pairing, unconsumed_events
from tle_codegen.ascend.lowering.loops import BIND_SUB_BLOCK, bind_sub_blocks
from tle_codegen.ascend.lowering.profile import AscendProfile
from tle_codegen.ascend.lowering.reductions import lower_reductions, use_vector_routines
from tle_codegen.ascend.lowering.rules import RuleRewriter
from tle_codegen.ascend.lowering.serialize_threads import serialize_threads
from tle_codegen.ascend.lowering.single_core_fallback import relay_dots
from tle_codegen.ascend.lowering.vendor_ops import reveal_calls
from tle_codegen.ascend.lowering.workspace import lay_out_workspace, spill_operands
from tle_codegen.ascend.memory import check_declared
from tle_codegen.ascend.optimisations.lower_bound_masks import fold_lower_bound_masks
from tle_codegen.ascend.optimisations.short_axes import flatten_short_axes
from tle_codegen.ascend.options import flags_of
from tle_codegen.ascend.support import check_supported
from tle_codegen.ascend.workarounds import scalarize_layout_changes as spread
from tle_codegen.ascend.workarounds.bufferize_loop_carried import carry_in_buffers
from tle_codegen.ascend.workarounds.casts import keep_casts
from tle_codegen.ascend.workarounds.control import confine_buffers, guard_loops
from tle_codegen.ascend.workarounds.ordering import order_accesses
from tle_codegen.ascend.workarounds.slices import fit_slices
from tle_codegen.errors import Note, warn
from tle_codegen.machine import Feature
from tle_codegen.passes import simplify
from tle_codegen.target import AliasAssumptions


@dataclass
class Lowered:
    linalg: str
    #: For the launch's settings, and those that the kernel needs.
    flags: list[str]
    remarks: list[Note] = field(compare=False)
    #: What each block needs of the workspace for buffers that its cores share.
    shared_bytes: int
    has_own_syncs: bool
    aliasing: AliasAssumptions = field(compare=False)


def lower(function: ir.Function, chip: Chip, settings: dict[str, Any], form: Form) -> Lowered:
    aliasing = AliasAssumptions.of(settings)
    check_supported(function, chip)
    check_pairing(function)
    profile = AscendProfile(function, chip)
    try:
        lowered, remarks = (_in_sequence if form.relayed else _on_own_cores)(function, profile, form, aliasing)
    except cores.Unsuited as unsuited:
        reason, location = unsuited.reason
        if function.contains("tle.scope"):
            warn(f"on Ascend the scopes of this kernel take turns, and do not overlap: {reason}", location)
        lowered, remarks = _in_sequence(function, profile, form, aliasing)
    lowered = guard_loops(carry_in_buffers(lowered, everywhere=form.buffered), aliasing, form.in_step)
    # The vendor compiler fills L0A and L0B by itself, and can take minutes to give up on UB.
    check_declared(function, {space: chip.memories[space] for space in ("L0A", "L0B")})
    check_declared(lowered, {"UB": chip.memories["UB"]})
    shared_bytes = lay_out_workspace(lowered)
    text = linalg.emit(annotate(confine_buffers(lowered), chip, aliasing), profile)
    text = reveal_calls(native.run_passes(text, "tle-to-linalg,tle-to-hivm", locations=True))
    flags = flags_of(settings | _required_settings(lowered))
    if form.by_lanes and not chip.has(Feature.VECTOR_REGISTERS):
        flags.append("--disable-size-align-for-cast=true")  # Else a cast to `i8` pads two axes to 32 lanes.
    return Lowered(text, flags, remarks, shared_bytes, _has_own_syncs(lowered), aliasing)


def _on_own_cores(
    function: ir.Function, profile: AscendProfile, form: Form, aliasing: AliasAssumptions
) -> tuple[ir.Function, list[Note]]:
    lowered, remarks = _to_boxes(cores.assign_cores(function, aliasing), profile, form, aliasing)
    crossing = next(cores.crossings(lowered), None) if _has_own_syncs(lowered) else None
    lock = next((op for op in lowered.walk() if op.name == "ascend.lock"), None)
    if lock and lowered.contains(*EVENT_OPS):
        raise cores.Unsuited(Note("an atomic that takes a lock would keep the cube waiting for good", lock.location))
    if not crossing and (barrier := barrier_on_an_event(lowered)):
        raise cores.Unsuited(Note("the barrier here needs event 14, which the kernel may use too", barrier.location))
    if crossing and lowered.contains("tle.scope"):
        raise cores.Unsuited(crossing)
    if crossing:
        remarks.append(Note(f"the vendor compiler's syncs replace the kernel's: {crossing.message}", crossing.location))
        lowered = cores.drop_events(lowered)
    else:
        for note in unconsumed_events(function):
            warn(*note)
    lowered, waits = order_accesses(lowered, aliasing)
    return lowered, remarks + waits


def _in_sequence(
    function: ir.Function, profile: AscendProfile, form: Form, aliasing: AliasAssumptions
) -> tuple[ir.Function, list[Note]]:
    function, is_scheduled = serialize_threads(function, aliasing)
    if is_scheduled and function.contains("tt.dot", "tt.dot_scaled"):
        function = simplify(spill_operands(function))
    lowered, remarks = _to_boxes(function, profile, replace(form, relayed=True) if is_scheduled else form, aliasing)
    lowered, waits = order_accesses(lowered, aliasing)
    return lowered, remarks + waits


def _to_boxes(
    function: ir.Function, profile: AscendProfile, form: Form, aliasing: AliasAssumptions
) -> tuple[ir.Function, list[Note]]:
    """The shared lowering, with our rewrites between its stages."""
    relayed = form.relayed
    function, remarks = (function, []) if relayed else bind_sub_blocks(function)
    function = orient_accesses(linalg.carry_offsets(place_buffers(fold_lower_bound_masks(function))))
    if not (form.by_lanes or profile.chip.has(Feature.STRIDED_COPY)):
        function = spread_strided_accesses(function)
    function = simplify(unbatch_dots(functions.expand_in_single_precision(use_vector_routines(function), profile)))
    if relayed and function.contains("tt.dot"):
        function = relay_dots(function)
    function = route_dots(function, form.trusting)
    function = simplify(linalg.pointers_to_offsets(linalg.lower_accesses(function, profile)))
    function = lower_atomics(function, function.contains("tt.dot") and (relayed or not _divides_itself(function)))
    function = fit_boxes(function if _divides_itself(function) else order_cores(function, aliasing), profile.chip)
    function = lower_reductions(simplify(flatten_short_axes(function)))
    function = simplify(fit_slices(spread.confine_spreading(function) if form.by_lanes else function, profile.chip))
    tables = [floats.UNITS, functions.RULES, integers.RULES, floats.RULES]
    rules = RuleRewriter(profile, profile.chip, *tables, *([spread.RULES] if form.by_lanes else []))
    return keep_casts(simplify(rules.run(function))), remarks


def _divides_itself(function: ir.Function) -> bool:
    return function.contains("tle.sub_vec_id") or any(BIND_SUB_BLOCK in op.attrs for op in function.walk())


def _has_own_syncs(lowered: ir.Function) -> bool:
    return lowered.contains("tle.scope", *EVENT_OPS)


def _required_settings(lowered: ir.Function) -> dict[str, bool]:
    """Whatever the launch says, the vendor compiler must do just what the kernel does not do by itself."""
    return {
        "disable_auto_inject_block_sync": _has_own_syncs(lowered),
        "disable_auto_cv_work_space_manage": False,  # It also leaves the operands of products unplaced.
        "enable_auto_bind_sub_block": not _divides_itself(lowered),
    }
