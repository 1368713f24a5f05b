"""Which ops of a block run in strips, and in which passes over those strips.

An op that needs a whole axis stays outside the strips. A reduction or a product over the axis is summed up strip by
strip, and any other op is given a tile that the strips have put together. If more strips need its result, as in a
softmax, they run in a later pass, which computes again what it needs of the earlier one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement, product

from tle_codegen import ir
from tle_codegen.analysis.alias import accesses_in, is_write
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.analysis.shared_axes import SharedAxis
from tle_codegen.errors import Note
from tle_codegen.schedule.strips.hazards import Hazards

_OVERLAP = "strips would change the order of this access and another that may touch the same memory"


@dataclass
class StripPass:
    """One loop over the strips."""

    ops: list[ir.Operation]
    #: The reductions and products over the axis that it sums up.
    sums: list[ir.Operation]
    #: The tiles that it puts together.
    joined: list[ir.Value]
    #: The ops whose strips it stores. It computes the others only for their values.
    storing: list[ir.Operation]


def summed_operands(op: ir.Operation) -> list[tuple[ir.Value, int]]:
    """The axes that an op sums over, if it can do so one strip at a time."""
    if op.name == "tt.dot":
        rank = len(op.result.shape)
        return [(op.operands[0], rank - 1), (op.operands[1], rank - 2)]
    combiner = op.regions[0].ops[:-1] if op.name == "tt.reduce" else None
    if combiner is None or any(step.name not in {*ir.ops.ELEMENTWISE, "arith.constant"} for step in combiner):
        return []
    return [(operand, op.attrs["axis"]) for operand in op.operands]


class StripGroup:
    """The ops that run in strips together with ``target``. All but the ``allowed`` ones stay whole."""

    def __init__(
        self, axis: SharedAxis, target: ir.Operation, allowed: Collection[ir.Operation], hazards: Hazards
    ) -> None:
        assert target.parent
        self.axis, self.block, self.hazards = axis, target.parent, hazards
        self.obstacles: list[Note] = []
        #: The ops whose strips must be computed just once, as they read what strips write.
        self.unrepeatable: set[ir.Operation] = set()
        #: The ops before which a pass must have stored all strips so far.
        self.after_stores: set[ir.Operation] = set()
        candidates = {op for op in self.block.ops[:-1] if op in allowed and self._can_be_cut(op)}
        sums = {op for op in self.block.ops if op in allowed and self._is_sum(op)}
        run = self._run_around(target, candidates | sums)
        self.members = [op for op in run if op not in sums]
        fed = {op for op in sums if any(value.op in self.members for value, _ in summed_operands(op))}
        self.sums = {op for op in run if op in fed or (op is target and op in sums)}

    def _is_fixed(self, op: ir.Operation) -> bool:
        """Whether an op, or one inside it, must keep its place among the accesses."""
        whole = (inner for inner in op.walk() if inner.name != "tt.atomic_rmw" or inner not in self.axis.cuts)
        return any(inner.name in ("tle.scope", "tle.concurrent") or may_synchronise(inner) for inner in whole)

    def _is_sum(self, op: ir.Operation) -> bool:
        summed, dims, indices = summed_operands(op), self.axis.dims, self.axis.group.indices
        is_cut = [dims.get(value) == dim for value, dim in summed if value not in indices]
        return op not in self.axis.cuts and bool(is_cut) and all(is_cut)

    def _can_be_cut(self, op: ir.Operation) -> bool:
        inside = list(op.walk())
        if blocker := next((inner for inner in inside if inner in self.axis.blockers), None):
            self.obstacles.append(Note("this needs a whole axis of the tile", blocker.location))
            return False
        if not any(inner in self.axis.cuts for inner in inside) and self.axis.dims.keys().isdisjoint(op.results):
            return False
        if self._is_fixed(op) or any(
            ir.is_buffer(value) for inner in inside for value in inner.operands + inner.results
        ):
            self.obstacles.append(Note("strips cannot include syncs or buffers", op.location))
            return False
        pairs = combinations_with_replacement(accesses_in(op), 2)
        return not self._conflicts(op, (pair for pair in pairs if any(map(self._moves, pair))), is_cut=True)

    def _moves(self, access: ir.Operation) -> bool:
        """Whether the strips make an access of a member. A write that is not cut stays where it is."""
        return access in self.axis.cuts or ir.ops.pointers_read(access) is not None

    def _conflicts(self, op: ir.Operation, pairs: Iterator[tuple[ir.Operation, ir.Operation]], is_cut: bool) -> bool:
        """Whether the second access of some pair, which is in ``op``, has to wait for all strips of the first."""
        for first, second in pairs:
            if self.hazards.are_independent(first, second, self.block):
                continue
            if not (is_cut and self.hazards.meet_in_one_strip(first, second, self.axis, self.block)):
                self.obstacles.append(Note(_OVERLAP, second.location))
                return True
            is_in_one_op = first in op.walk()
            if ir.ops.pointers_read(second) or (is_in_one_op and ir.ops.pointers_read(first)):
                self.unrepeatable.add(op)
        if any(is_write(access) and self.hazards.users.keys() & access.results for access in accesses_in(op)):
            self.unrepeatable.add(op)
        return False

    def _run_around(self, target: ir.Operation, candidates: set[ir.Operation]) -> list[ir.Operation]:
        """The members' accesses move to where their pass stands, so none may cross an op that it depends on."""
        run: list[ir.Operation] = []
        accesses: list[ir.Operation] = []
        is_past_target = False
        for op in self.block.ops:
            is_fixed = self._is_fixed(op)
            is_blocked = is_fixed or self._conflicts(op, product(accesses, accesses_in(op)), op in candidates)
            if is_blocked and not is_fixed and self.unrepeatable.isdisjoint(run) and self._can_store_now(accesses, op):
                self.after_stores.add(op)
                accesses = [access for access in accesses if not is_write(access)]
            elif is_blocked:
                if is_past_target:
                    break
                run, accesses = [], []
            is_past_target |= op is target
            if op in candidates:
                run.append(op)
                accesses += filter(self._moves, accesses_in(op))
        return run

    def _can_store_now(self, accesses: list[ir.Operation], op: ir.Operation) -> bool:
        """Whether later passes can repeat the reads among these accesses, after both their writes and an op."""
        reads = [access for access in accesses if not is_write(access)]
        pairs = product(reads, [*filter(is_write, accesses), *accesses_in(op)])
        return all(self.hazards.are_independent(*pair, self.block) for pair in pairs)

    def schedule(self, large: Collection[ir.Operation]) -> list[ir.Operation | StripPass] | None:
        """The block's ops and the passes, in their new order. Each member is listed too, for its uncut results.

        What depends on no ``large`` op is simply computed whole where it is needed whole.
        """
        return _Scheduler(self, large).run()


class _Scheduler:
    def __init__(self, group: StripGroup, large: Collection[ir.Operation]) -> None:
        self.group, self.members = group, set(group.members)
        #: The results that only strips can give.
        self.in_strips: set[ir.Value] = set()
        for op in group.members:
            if op in large or op in group.unrepeatable or not self.in_strips.isdisjoint(ir.flow.captured_values(op)):
                self.in_strips.update(value for value in op.results if value in group.axis.dims)
        self.steps: list[ir.Operation | StripPass] = []
        self.sums: list[ir.Operation] = []
        self.joined: list[ir.Value] = []
        #: The members with cut effects that no pass has had yet.
        self.storing: list[ir.Operation] = []
        #: The pure ops that wait for the next pass, and all results that are missing until then.
        self.deferred: list[ir.Operation] = []
        self.missing: set[ir.Value] = set()

    def run(self) -> list[ir.Operation | StripPass] | None:
        ops, group = self.group.block.ops, self.group
        end = max(position for position, op in enumerate(ops) if op in self.members or op in group.sums) + 1
        for op in ops[:end]:
            self._place(op)
        for op in ops[end:]:
            self._request(op)
        self._add_pass(stores=True)
        passes = [step for step in self.steps if isinstance(step, StripPass)]
        if any(group.unrepeatable.intersection(each.ops) for each in passes[:-1]):
            return None
        if any(isinstance(value.element, ir.PointerType) for each in passes for value in each.joined):
            return None
        return [*self.steps, *ops[end:]]

    def _request(self, op: ir.Operation) -> None:
        whole = [value for value in ir.flow.captured_values(op) if value in self.in_strips]
        self.joined += [value for value in whole if value not in self.joined]
        self.missing.update(whole)

    def _place(self, op: ir.Operation) -> None:
        if op in self.group.after_stores and self.storing:
            self._add_pass(stores=True)
        used, is_member = ir.flow.captured_values(op), op in self.members or op in self.group.sums
        if not is_member:
            self._request(op)
        if any(value in self.missing and not (is_member and value in self.in_strips) for value in used):
            if not is_member and ir.ops.is_pure(op):
                self.deferred.append(op)
                self.missing.update(op.results)
                return
            self._add_pass(stores=False)
        if op in self.group.sums:
            self.sums.append(op)
            self.missing.update(op.results)
        else:
            self.steps.append(op)
        cut = (inner for inner in op.walk() if inner in self.group.axis.cuts)
        if op in self.members and any(map(ir.ops.has_effects, cut)):
            self.storing.append(op)

    def _add_pass(self, stores: bool) -> None:
        axis = self.group.axis
        effects, self.storing = (self.storing, []) if stores else ([], self.storing)
        roots = self.joined + [value for op in self.sums for value, _ in summed_operands(op)]
        roots += [value for op in effects for value in ir.flow.captured_values(op)]
        held = {value for step in self.steps if isinstance(step, StripPass) for value in step.joined}

        def is_computed(value: ir.Value) -> bool:
            return value.op in self.members and value in axis.dims and value not in held

        needed = {value.op for value in backward_slice(roots, is_computed) if is_computed(value)}.union(effects)
        if needed or self.sums:
            self.steps.append(
                StripPass([op for op in self.group.members if op in needed], self.sums, self.joined, effects)
            )
        self.steps += self.deferred
        self.in_strips.difference_update(self.joined)
        self.sums, self.joined, self.deferred, self.missing = [], [], [], set()
