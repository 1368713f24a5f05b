"""Drops the select with which a bounded copy keeps a buffer's old tail, where nothing reads that tail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tle_codegen import ir


def drop_stale_tails(function: ir.Function) -> ir.Function:
    return _StaleTails(function).run(function)


def _terms(mask: ir.Value) -> Iterator[ir.Value]:
    both = mask.defined_by("arith.andi")
    yield from (term for operand in both.operands for term in _terms(operand)) if both else [mask]


class _StaleTails(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "arith.select":
            _, new, old = op.operands
            if new is old or (new.defined_by("tt.load") and self._is_unseen_outside_mask(op)):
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
                    reached = [destination for source, destination in ir.ops.region_edges(holder) if source is value]
                else:
                    return False
                pending += set(reached) - seen
                seen.update(reached)
        return True
