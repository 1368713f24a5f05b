"""Decides whether a kernel's scopes and events can stand in for the vendor compiler's syncs. Runs on lowered IR."""

from __future__ import annotations

from itertools import permutations

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, is_write
from tle_codegen.analysis.units import VECTOR, placed_on, unit_of
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.cores import crossings, drop_events, repeated_write
from tle_codegen.ascend.lowering.cross_core_ordering import barrier_on_an_event
from tle_codegen.ascend.lowering.events import EVENT_OPS, unconsumed_events
from tle_codegen.errors import Note, warn
from tle_codegen.passes.threads.fusion import Unsuited


def has_own_syncs(function: ir.Function) -> bool:
    return function.contains("tle.scope", *EVENT_OPS)


def _vector_cores_may_meet(function: ir.Function, context: AscendContext) -> bool:
    """Whether events may order one vector core after the other, which the vendor compiler's syncs never do."""
    if not function.contains("tle.sub_vec_id"):
        return False
    aliases, accesses = AliasAnalysis(function, context.aliasing), accesses_in(function)
    pairs = permutations([op for op in accesses if unit_of(op) == VECTOR], 2)
    return any(is_write(first) and aliases.may_share_tensor(first, second) for first, second in pairs)


def check_own_syncs(function: ir.Function, context: AscendContext) -> ir.Function:
    """Raises :class:`Unsuited` if they cannot, or drops the events if the kernel has no scopes."""
    crossing = next(crossings(function, context.faults), None) if has_own_syncs(function) else None
    lock = next((op for op in function.walk() if op.name == "ascend.lock"), None)
    if lock and function.contains(*EVENT_OPS):
        raise Unsuited(Note("an atomic that takes a lock would keep the cube waiting for good", lock.location))
    vector_ops = [op for op in function.walk() if placed_on(op) == "vector" and not op.regions]
    effects = list(filter(ir.ops.has_effects, vector_ops))
    if effects and all(op.name in EVENT_OPS for op in effects):
        raise Unsuited(Note("the vendor compiler leaves out a vector core that has only events", effects[0].location))
    if not crossing and (barrier := barrier_on_an_event(function)):
        raise Unsuited(Note("the barrier here needs event 14, which the kernel may use too", barrier.location))
    if not context.is_scheduled and (repeated := repeated_write(function)):
        raise Unsuited(repeated)
    if crossing and (function.contains("tle.scope") or _vector_cores_may_meet(function, context)):
        raise Unsuited(crossing)
    if crossing:
        context.fall_back(f"the vendor compiler's syncs replace the kernel's: {crossing.message}", crossing.location)
        return drop_events(function)
    for note in unconsumed_events(context.kernel):
        warn(*note)
    return function
