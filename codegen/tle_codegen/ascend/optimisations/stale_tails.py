"""Drops the select with which a bounded copy keeps a buffer's old tail, where that is zero or nothing reads it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tle_codegen import ir


def drop_stale_tails(function: ir.Function) -> ir.Function:
    return _StaleTails(function).run(function)


def _terms(mask: ir.Value) -> Iterator[ir.Value]:
    both = mask.defined_by("arith.andi")
    yield from (term for operand in both.operands for term in _terms(operand)) if both else [mask]


def _pads_with_zeros(merge: ir.Operation, load: ir.Operation) -> bool:
    """Whether an op selects zeros just where the mask of a load is off."""
    is_merge = merge.name == "arith.select" and merge.operands[:2] == [*load.operands[1:], load.result]
    return is_merge and (zero := ir.constant_of(merge.operands[2])) == 0 and math.copysign(1, zero) > 0


class _StaleTails(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()
        #: The selects whose loads now have the zeros as `other`.
        self.padded: set[ir.Operation] = set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        users = self.users.get(op.result, []) if op.name == "tt.load" else []
        if len(users) == 1 and _pads_with_zeros(users[0], op):
            self.padded.add(users[0])
            return self.clone(op, [*self.mapped(op.operands), self.constant(0, op.result.type)]).results
        if op.name == "arith.select":
            _, new, old = op.operands
            if new is old or op in self.padded or (new.defined_by("tt.load") and self._is_unseen_outside_mask(op)):
                return [self[new]]
        return super().rewrite(op)

    def _is_unseen_outside_mask(self, merge: ir.Operation) -> bool:
        terms = set(_terms(merge.operands[0]))

        def is_masked(user: ir.Operation, value: ir.Value) -> bool:
            if user.name == "tt.store" and len(user.operands) == 3:
                pointers, _, mask = user.operands
                return value not in (pointers, mask) and terms <= set(_terms(mask))
            if user is merge:
                return value not in user.operands[:2]
            return False

        seen, pending = {merge.result}, [merge.result]
        while pending:
            value = pending.pop()
            for user in self.users.get(value, ()):
                if is_masked(user, value):
                    continue
                holder = user.parent.parent if user.name == "scf.yield" and user.parent else user
                if user.name in ir.ops.ELEMENTWISE:
                    reached = user.results
                elif holder and holder.name == "scf.for":
                    reached = [destination for source, destination in ir.flow.region_edges(holder) if source is value]
                else:
                    return False
                pending += set(reached) - seen
                seen.update(reached)
        return True
