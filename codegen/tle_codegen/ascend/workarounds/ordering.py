"""Orders the accesses to global memory that the vendor compiler takes to be independent. Runs on lowered IR.

It synchronises two accesses only if both go through one argument. Arguments that overlap, and pointers that were
selected, cast, loaded or made from integers, need barriers of ours.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, takewhile
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in, is_write
from tle_codegen.analysis.pointers.sources import WORKSPACE
from tle_codegen.analysis.units import unit_of
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.events import EVENT_OPS
from tle_codegen.errors import Note
from tle_codegen.passes.threads.fusion import Unsuited
from tle_codegen.target import AliasAssumptions


def vendor_orders(first: ir.Operation, second: ir.Operation) -> bool:
    base = first.operands[0]
    return base is second.operands[0] and base.op is None


#: Stands for the core of a barrier at which the cube and the vector cores wait for each other.
_ALL_CORES = "all"


class _Hazard(NamedTuple):
    """``later`` must wait for ``earlier``, which may be of the previous iteration. Each is or holds an access."""

    earlier: ir.Operation
    later: ir.Operation
    core: str
    access: ir.Operation


def order_accesses(function: ir.Function, context: AscendContext) -> ir.Function:
    """Adds the barriers, and a remark for each access that now waits. Raises :class:`Unsuited`."""
    positions = {op: position for position, op in enumerate(function.walk())}
    barriers: dict[ir.Operation, set[str]] = defaultdict(set)
    remarks: list[Note] = []
    for hazard in sorted(_hazards(function, context.aliasing), key=lambda hazard: positions[hazard.later]):
        if all(barriers[op].isdisjoint([hazard.core, _ALL_CORES]) for op in _between(hazard.earlier, hazard.later)):
            barriers[hazard.later].add(hazard.core)
            message = "this waits for all earlier accesses, as its pointers may lead to the same memory as theirs"
            remarks.append(Note(message, hazard.access.location))
    context.remarks += dict.fromkeys(remarks)
    return _Barriers(barriers).run(function) if remarks else function


def _hazards(function: ir.Function, aliasing: AliasAssumptions) -> Iterator[_Hazard]:
    aliases = AliasAnalysis(function, aliasing)
    accesses = [op for op in accesses_in(function) if WORKSPACE not in aliases.tensors(op)]
    synchronises, tells_cores_apart = function.contains("tle.scope", *EVENT_OPS), function.contains("tle.sub_vec_id")
    for first, second in combinations_with_replacement(accesses, 2):
        if not _conflict(first, second) or vendor_orders(first, second) or not aliases.may_share_tensor(first, second):
            continue
        core = unit_of(first) if unit_of(first) == unit_of(second) else _ALL_CORES
        if core == _ALL_CORES and synchronises:
            continue
        if core == _ALL_CORES and tells_cores_apart:
            raise Unsuited(Note("this may have to wait for the other kind of core", second.location))
        earlier, later = _statement(first, second), _statement(second, first)
        if earlier is not later:
            yield _Hazard(earlier, later, core, second)
        loops = [op for op in earlier.ancestors() if op.name in LOOPS and op in later.ancestors()]
        if not all(loop.attrs.get("parallel") for loop in loops):
            yield _Hazard(later, earlier, core, first)


def _conflict(first: ir.Operation, second: ir.Operation) -> bool:
    commute = first.name == second.name == "memory.update_box" and first.attrs["kind"] == second.attrs["kind"]
    return (is_write(first) or is_write(second)) and not commute


def _statement(access: ir.Operation, other: ir.Operation) -> ir.Operation:
    """The outermost op around an access before which its barrier may stand, so that inner loops stay free of it."""
    # The rows or elements of one load or store need no order, so a loop over them counts as the access.
    access = [access, *(op for op in access.ancestors() if op.attrs.get("element_loop") in ("read", "write"))][-1]
    shared = set(other.ancestors())
    return [access, *takewhile(lambda op: op not in shared and op.name != "tle.scope", access.ancestors())][-1]


def _between(earlier: ir.Operation, later: ir.Operation) -> list[ir.Operation]:
    """The ops before which a barrier separates the two, going round the loop if need be."""
    if not later.parent or later.parent is not earlier.parent:
        return [later]
    ops = later.parent.ops
    start, stop = ops.index(earlier) + 1, ops.index(later) + 1
    return ops[start:stop] if start < stop else ops[start:] + ops[:stop]


class _Barriers(ir.Rewriter):
    def __init__(self, barriers: Mapping[ir.Operation, set[str]]) -> None:
        super().__init__()
        self.barriers = barriers

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        cores = self.barriers.get(op, set())
        if _ALL_CORES in cores:
            self.op("ascend.join_cores")
        else:
            for core in sorted(cores):
                self.op("ascend.drain", core=core)
        return super().rewrite(op)
