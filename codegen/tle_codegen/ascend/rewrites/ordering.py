"""Orders the accesses to global memory that the vendor compiler takes to be independent. Runs on lowered IR.

It synchronises two accesses only if both go through one argument. Arguments that overlap, and pointers that were
selected, cast, loaded or made from integers, need barriers of ours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in, is_write
from tle_codegen.analysis.pointers.sources import WORKSPACE
from tle_codegen.ascend.rewrites.cores import Unsuited
from tle_codegen.ascend.rewrites.dots import FOR_CUBE
from tle_codegen.ascend.rewrites.events import EVENT_OPS, core_of
from tle_codegen.ascend.rewrites.loops import BIND_SUB_BLOCK
from tle_codegen.ascend.rewrites.mixed import is_vector
from tle_codegen.errors import Note
from tle_codegen.target import AliasAssumptions


def vendor_orders(first: ir.Operation, second: ir.Operation) -> bool:
    base = first.operands[0]
    return base is second.operands[0] and base.op is None


def order_accesses(function: ir.Function, aliasing: AliasAssumptions) -> tuple[ir.Function, list[Note]]:
    """Also gives a remark for each access that now waits. Raises :class:`Unsuited`."""
    aliases, barriers = AliasAnalysis(function, aliasing), _Barriers()
    accesses = [op for op in accesses_in(function) if WORKSPACE not in aliases.tensors(op)]
    synchronises = function.contains("tle.scope", *EVENT_OPS)
    for pair in combinations_with_replacement(accesses, 2):
        if not _conflict(*pair) or vendor_orders(*pair) or not aliases.may_share_tensor(*pair):
            continue
        core, other = map(_core, pair)
        if core == other:
            barriers.drained |= dict.fromkeys(_waiting(pair, _is_one_access), core)
        elif not synchronises:
            if function.contains("tle.sub_vec_id"):
                raise Unsuited(Note("this may have to wait for the other kind of core", pair[1].location))
            barriers.joined.update(_waiting(pair, _is_for_vector_cores))
    waiting = [op for op in function.walk() if op in barriers.drained or op in barriers.joined]
    message = "this waits for all earlier accesses, as its pointers may lead to the same memory as theirs"
    remarks = [Note(message, location) for location in dict.fromkeys(op.location for op in waiting)]
    return barriers.run(function) if waiting else function, remarks


def _conflict(first: ir.Operation, second: ir.Operation) -> bool:
    commute = first.name == second.name == "memory.update_box" and first.attrs["kind"] == second.attrs["kind"]
    return (is_write(first) or is_write(second)) and not commute


def _waiting(pair: Sequence[ir.Operation], is_indivisible: Callable[[ir.Operation], bool]) -> list[ir.Operation]:
    """Where two accesses need barriers: before the second, and before the first too if a loop repeats both."""
    first, second = ([access, *filter(is_indivisible, access.ancestors())][-1] for access in pair)
    shared = set(first.ancestors()) & set(second.ancestors())
    if any(loop.name in LOOPS and not loop.attrs.get("parallel") for loop in shared):
        return [first, second]
    return [] if first is second else [second]


def _is_one_access(loop: ir.Operation) -> bool:
    """Whether it moves the rows or elements of one load or store, which need no order."""
    return loop.attrs.get("lanes") in ("read", "write")


def _is_for_vector_cores(loop: ir.Operation) -> bool:
    return "lanes" in loop.attrs or BIND_SUB_BLOCK in loop.attrs


def _core(access: ir.Operation) -> str:
    if is_write(access):
        stored = access.operands[2]
        return core_of(access) or ("cube" if stored.shape and not is_vector(stored) else "vector")
    return core_of(access) or ("cube" if FOR_CUBE in access.attrs else "vector")


class _Barriers(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        #: The ops that wait for their own core, with that core, and those that wait for all cores of the block.
        self.drained: dict[ir.Operation, str] = {}
        self.joined: set[ir.Operation] = set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.joined:
            self.op("ascend.join_cores")
        elif op in self.drained:
            self.op("ascend.drain", core=self.drained[op])
        return super().rewrite(op)
