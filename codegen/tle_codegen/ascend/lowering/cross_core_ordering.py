"""Keeps a kernel's accesses to global memory in order when three cores run it. Runs on lowered IR.

The vendor compiler repeats scalar code on every core of a block, and never makes one vector core wait for the other.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, is_write, writes_in
from tle_codegen.analysis.backward_slices import are_loop_invariant
from tle_codegen.analysis.units import VECTOR, unit_needed
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.events import may_use_id
from tle_codegen.linalg import ElementRewriter

#: Seeing this mark, the vendor compiler leaves all stores to the first vector core. Its flag for not halving them
#: would have both cores make every store.
_PREVENTS_HALVING = "MayImplicitTransposeWithLastAxis"
#: The flag that the vendor compiler keeps for barriers between vector cores.
BARRIER_FLAG = 14
_BARRIER = {"mode": "all_sub_vector", "event_id": BARRIER_FLAG}


def order_cores(function: ir.Function, context: AscendContext) -> ir.Function:
    """Orders the accesses of a kernel whose work the vendor compiler divides between the vector cores."""
    return _Ordering(function, context).run(function) if function.contains("tt.dot") else function


def barrier_on_an_event(function: ir.Function) -> ir.Operation | None:
    """A barrier between the vector cores whose flag the kernel may also use as an event."""
    barriers = (op for op in function.walk() if op.name == "tle.sync_block_all" and op.attrs == _BARRIER)
    return next(barriers, None) if may_use_id(function, BARRIER_FLAG) else None


class _Ordering(ElementRewriter):
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__()
        self.aliases, self.writes = AliasAnalysis(function, context.aliasing), writes_in(function)
        accesses = accesses_in(function)
        self.can_be_halved = not any(
            self.aliases.may_share_tensor(write, other)
            for write in self.writes
            for other in accesses
            if other is not write
        )
        may_race = self.can_be_halved and Fault.RACING_HALVES in context.faults
        halved = [op for op in function.walk() if may_race and _stores_a_vector_tile(op)]
        #: One core's half of a tile may lie where the other core stored in an earlier trip.
        self.trip_ends = {loop.regions[-1].terminator for op in halved for loop in _loops_that_move(op)}
        if self.trip_ends and may_use_id(function, BARRIER_FLAG):
            self.can_be_halved, self.trip_ends = False, set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.trip_ends:
            self._wait_for_the_other_core()
        if not self.can_be_halved and is_write(op) and unit_needed(op) == VECTOR:
            # A marked tile would stay in the cube's half of the kernel too, along with its insertions.
            self.op("ascend.mark", [self.constant(0)], annotations={_PREVENTS_HALVING: True})
        if op.name == "memory.load" and _runs_on_every_core(op) and self.aliases.may_share_with_any(op, self.writes):
            return [self._load_in_step(op)]
        return super().rewrite(op)

    def _load_in_step(self, op: ir.Operation) -> ir.Value:
        """Loads a scalar by DMA, whose result the cube is sent: it may steer the cores, so all must get one value."""
        zero, scratch = self.constant(0), self.scratch(op.result, (1,))
        box = [zero, self.constant(1), self.constant(1, ir.I64)]
        self._wait_for_the_other_core()
        self.op("memory.read_box", [*self.mapped(op.operands), scratch, *box])
        self._wait_for_the_other_core()
        return self.element(self.freeze(scratch, op.result.element), [zero])

    def _wait_for_the_other_core(self) -> None:
        self.op("tle.sync_block_all", **_BARRIER)


def _stores_a_vector_tile(op: ir.Operation) -> bool:
    return op.name == "memory.write_box" and unit_needed(op) == VECTOR


def _loops_that_move(store: ir.Operation) -> list[ir.Operation]:
    """The kernel's loops around a store, in which it may change its place and so overlap itself."""
    loops = [op for op in store.ancestors() if op.name in ("scf.for", "scf.while")]
    place = [*store.operands[:2], *store.operands[3:]]
    return [
        loop
        for loop in loops
        if not ("element_loop" in loop.attrs or loop.attrs.get("parallel") or are_loop_invariant(place, loop))
    ]


def _runs_on_every_core(op: ir.Operation) -> bool:
    return not any(outer.name == "tle.scope" or "element_loop" in outer.attrs for outer in op.ancestors())
