"""Whether the stages and the vector cores may make a kernel's accesses to global memory in another order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, accesses_in
from tle_codegen.analysis.pointers import Irregular
from tle_codegen.schedule.cores.phases import Plan, is_nest, refuse
from tle_codegen.schedule.cores.tasks import Task
from tle_codegen.schedule.strips.hazards import Hazards
from tle_codegen.target import AliasAssumptions


def overlapping_stores(
    function: ir.Function, plan: Plan, tasks: Sequence[Task], aliasing: AliasAssumptions
) -> set[ir.Operation]:
    """The stores after which the vector cores must meet, as a later trip may overlap them. Raises :class:`Unsuited`."""
    hazards, accesses = Hazards(function, aliasing), accesses_in(function)
    for first, second in combinations(accesses, 2):
        if not hazards.are_independent(first, second, function.body) and not (
            _is_update(first, second, hazards) and _meet_in_one_strip(first, plan, tasks)
        ):
            refuse("this may touch the same memory as an earlier access, and one of them writes it", second)
    found = set()
    for store in (op for op in accesses if op.name == "tt.store"):
        for loop in _loops_with_overlap(store, hazards):
            if not is_nest(loop):
                refuse("this store may overlap itself in another iteration", store)
            found.add(store)
    return found


def _loops_with_overlap(store: ir.Operation, hazards: Hazards) -> list[ir.Operation]:
    return [
        loop for loop in store.ancestors() if loop.name in LOOPS and hazards.aliases.may_overlap(store, store, loop)
    ]


def _is_update(load: ir.Operation, store: ir.Operation, hazards: Hazards) -> bool:
    """Whether a store overwrites just the tile that a load has read, and no other iteration touches that."""
    pointers = load.operands[0]
    return (
        (load.name, store.name, load.parent, pointers) == ("tt.load", "tt.store", store.parent, store.operands[0])
        and not any(stride == 0 or isinstance(stride, Irregular) for stride in hazards.strides[pointers])
        and not _loops_with_overlap(store, hazards)
    )


def _meet_in_one_strip(load: ir.Operation, plan: Plan, tasks: Sequence[Task]) -> bool:
    """Whether one task alone goes through a load's pointers, and always cuts them along the same axis."""
    pointers = load.operands[0]
    cuts = {
        (task, task.axis.cuts[op][0] if task.axis and op in task.axis.cuts else None)
        for task in tasks
        for outer in task.ops
        for op in outer.walk()
        if pointers in ir.ops.pointers_touched(op)
    }
    is_cut_once = len(cuts) == 1 and all(
        dim is not None and task.axis and not task.axis.also_whole for task, dim in cuts
    )
    return is_cut_once and pointers in plan.common and load.result not in plan.loaded_by_cube
