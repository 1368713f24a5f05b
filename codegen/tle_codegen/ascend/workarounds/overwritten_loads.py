"""A loaded tile that is still needed gets a copy before it or a view of it is changed. Runs on lowered IR."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.ascend.workarounds.uses import is_view

_WRITES = ("tle.write", "memory.scatter")


def copy_overwritten_loads(function: ir.Function) -> ir.Function:
    """The vendor compiler takes a view of a loaded tile for storage of its own, which it may overwrite."""
    return _Copier(function).run(function)


def _taken_over(op: ir.Operation) -> Sequence[ir.Value]:
    """The leading operands, whose storage the op may change or hand on."""
    count = 1 if op.name == "tle.insert_slice" else len(op.operands) if op.name in (*LOOPS, "scf.yield") else 0
    return op.operands[:count]


def _excludes(first: ir.Operation, second: ir.Operation) -> bool:
    """Whether the ops lie directly in the two sides of one branch."""
    branch = first.parent.parent if first.parent else None
    return bool(
        branch and branch.name == "scf.if" and first.parent is not second.parent and second.parent in branch.regions
    )


class _Copier(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users, self.positions = function.users(), {op: at for at, op in enumerate(function.walk())}
        self.views = {value: [op.result for op in ops if is_view(op)] for value, ops in self.users.items()}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        for position, tensor in enumerate(_taken_over(op)):
            if self._shares_a_live_load(tensor, op):
                operands[position] = self.value("ascend.in_ub", [operands[position]], tensor.type)
        return self.clone(op, operands).results

    def _shares_a_live_load(self, tensor: ir.Value, op: ir.Operation) -> bool:
        source = tensor
        while source.op and is_view(source.op):
            source = source.op.operands[0]
        if not source.defined_by("memory.freeze", "tle.to_tensor"):
            return False
        sharers = set(ir.flow.reachable([source], self.views))
        users = {user for value in sharers for user in self.users.get(value, ()) if not _excludes(user, op)}
        takers = sum(value in sharers for user in users for value in _taken_over(user))
        # A write or a second taker needs a copy. The vendor compiler then loads into that copy, and nowhere else.
        if takers > 1 or any(user.name in _WRITES for user in users):
            return True
        sharers -= {tensor} if source is tensor else set()
        readers = (reader for value in sharers for reader in self.users.get(value, ()))
        return any(self.positions[reader] > self.positions[op] for reader in readers)
