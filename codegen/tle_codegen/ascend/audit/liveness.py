"""Finds tiles that the vendor's memory planner overwrote while a loop or a branch was still handing them on.

The planner gives each buffer one span of the program's text. What a loop yields is also needed at the start of the
next trip, which that span covers only if the planner could merge it with the loop's initial value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from tle_codegen.ascend.final_ir import ACCESSES, ALLOCATION, address_of, bytes_of, space_of
from tle_codegen.mlir_text import Block, Op, Type, Value

_CONTROL_FLOW = ("scf.for", "scf.if")
_BOUNDS = 3


def overwritten_uses(function: Op) -> list[Op]:
    walk = _Walk(function)
    walk.block(function.body, set())
    return walk.faults


def root_of(view: Value) -> Value:
    while view.op and view.op.name not in (ALLOCATION, "arith.select", *_CONTROL_FLOW) and view.op.operands:
        view = view.op.operands[0]
    return view


def _roots(values: Iterable[Value]) -> list[Value]:
    return [root_of(value) for value in values if space_of(value.type) not in ("", "gm")]


def _yielded(op: Op) -> list[list[Value]]:
    return [block.ops[-1].operands for region in op.regions for block in region.blocks]


def _place(allocation: Value) -> tuple[int, Type]:
    assert allocation.op
    return address_of(allocation.op) or 0, allocation.type


def _overlap(one: Value, other: Value) -> bool:
    start, other_start = _place(one)[0], _place(other)[0]
    end = min(start + bytes_of(one.type), other_start + bytes_of(other.type))
    return space_of(one.type) == space_of(other.type) and max(start, other_start) < end


class _Walk:
    """The state at each point is the set of roots that have been overwritten."""

    def __init__(self, function: Op) -> None:
        self.faults: list[Op] = []
        self.written: set[Value] = set()
        self.outcomes: dict[Hashable, tuple[set[Value], frozenset[Value]]] = {}
        self.sources: dict[Value, list[Value]] = defaultdict(list)
        for op in function.walk():
            if op.name == "scf.for":
                for receivers in (op.results, op.body.arguments[1:]):
                    self._connect(receivers, [op.operands[_BOUNDS:], *_yielded(op)])
            elif op.name == "scf.if":
                self._connect(op.results, _yielded(op))
            elif op.name == "arith.select":
                self._connect(op.results, [[side] for side in op.operands[1:]])
        #: Each value that a loop or a branch gives, with the allocations that it may be.
        self.handed_on = {
            value: self._allocations(value, set())
            for value in self.sources
            if not (value.op and value.op.name == "arith.select")
        }

    def _connect(self, receivers: Sequence[Value], senders: Iterable[Sequence[Value]]) -> None:
        for values in senders:
            for receiver, value in zip(receivers, values):
                for root in _roots([value]):
                    self.sources[receiver].append(root)

    def _allocations(self, root: Value, seen: set[Value]) -> set[Value]:
        if root not in self.sources:
            return {root} if root.op and root.op.name == ALLOCATION else set()
        seen.add(root)
        return {
            found for source in self.sources[root] if source not in seen for found in self._allocations(source, seen)
        }

    def block(self, block: Block, lost: set[Value]) -> set[Value]:
        """Each loop is walked twice, so an inner block is reached very often in the same state."""
        key = block, frozenset(lost), frozenset(self.written)
        if key not in self.outcomes:
            self.outcomes[key] = self._ops(block, lost), frozenset(self.written)
        lost, written = self.outcomes[key]
        self.written = set(written)
        return lost

    def _ops(self, block: Block, lost: set[Value]) -> set[Value]:
        for op in block.ops:
            if op.name == "scf.if":
                sides = [side for region in op.regions for side in region.blocks]
                ends = [self._hand_on(self.block(side, lost), side.ops[-1].operands, op.results) for side in sides]
                lost = set().union(*ends, lost - set(op.results))
            elif op.name == "scf.for" and (_roots(op.results) or any(inner.name == ALLOCATION for inner in op.walk())):
                carried = op.body.arguments[1:]
                lost = self._hand_on(lost, op.operands[_BOUNDS:], carried)
                untouched = {value for value in self.handed_on.keys() - lost if self._is_sliced_in_step(value, op)}
                for _ in range(2):
                    lost = self._hand_on(self.block(op.body, lost - untouched), op.body.ops[-1].operands, carried)
                lost = self._hand_on(lost, carried, op.results)
            elif op.name == "scf.while":
                for region in op.regions * 2:
                    lost = self.block(region.blocks[0], lost)
            elif op.name in (ALLOCATION, "arith.select"):
                self.written.difference_update(op.results)
            else:
                # Any other loop may be one instruction that was expanded after planning, and works in place.
                lost = self._instruction(op, lost)
        return lost

    def _is_sliced_in_step(self, value: Value, loop: Op) -> bool:
        """Whether each trip takes the same slice of a tile and of all that lies over it, and so spares the rest."""
        own, inside = self.handed_on[value], set(loop.body.ops)
        uses = [
            (op, view, _place(allocation))
            for op in loop.walk()
            for view in op.operands
            for root in _roots([view])
            for allocation in self._allocations(root, set())
            if any(_overlap(allocation, other) for other in own) and (view is root or view.op not in inside)
        ]
        if not uses or any(op.name != "memref.subview" or view is not root_of(view) for op, view, _ in uses):
            return False
        slices = [(op.operands[1:], op.results[0].type, place) for op, _, place in uses]
        moves = any(offset.op in inside or offset is loop.body.arguments[0] for offset in slices[0][0])
        return moves and all(other == slices[0] for other in slices)

    def _hand_on(self, lost: set[Value], values: Sequence[Value], receivers: Sequence[Value]) -> set[Value]:
        return (lost - set(receivers)) | {to for value, to in zip(values, receivers) if root_of(value) in lost}

    def _instruction(self, op: Op, lost: set[Value]) -> set[Value]:
        """The first access to an allocation writes it."""
        accesses = (inner for inner in op.walk() if inner.name in ACCESSES)
        roots = {root for access in accesses for root in _roots(access.operands)}
        if roots & lost:
            self.faults.append(op)
        fresh = roots.difference(self.written, self.handed_on)
        self.written |= fresh
        begun = [allocation for root in fresh for allocation in self._allocations(root, set())]
        return lost | {
            value
            for value, allocations in self.handed_on.items()
            if any(_overlap(old, new) for new in begun for old in allocations)
        }
