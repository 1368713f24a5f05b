"""Whether strips may reorder two accesses to global memory."""

from __future__ import annotations

from itertools import takewhile

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, is_write
from tle_codegen.analysis.backward_slices import are_loop_invariant
from tle_codegen.analysis.pointers import Irregular, StrideAnalysis
from tle_codegen.analysis.shared_axes import SharedAxis
from tle_codegen.target import AliasAssumptions

_COMMUTING = {"add", "fadd", "and", "or", "xor", "max", "min", "umax", "umin"}


class Hazards:
    def __init__(self, function: ir.Function, aliasing: AliasAssumptions) -> None:
        self.aliases = AliasAnalysis(function, aliasing)
        self.strides = StrideAnalysis(function)
        self.users = function.users()

    def are_independent(self, first: ir.Operation, second: ir.Operation, block: ir.Block) -> bool:
        """Whether two accesses, or the runs of one, may be made in any order within one run of a block."""
        if not (is_write(first) or is_write(second)) or self._commute(first, second):
            return True
        if first is not second and self.aliases.may_overlap(first, second):
            return False
        loops = [loop for loop in _loops_around(first, block) if loop in second.ancestors()]
        pairs = (first, second), (second, first)
        return not any(self.aliases.may_overlap(*pair, loop) for loop in loops for pair in pairs)

    def meet_in_one_strip(self, first: ir.Operation, second: ir.Operation, axis: SharedAxis, block: ir.Block) -> bool:
        """Whether two accesses overlap only in elements that belong to the same strip."""
        if first not in axis.cuts or second not in axis.cuts:
            return False
        pointers, dim = first.operands[0], axis.cuts[first][0]
        if dim is None or dim != axis.cuts[second][0] or pointers.shape[dim] != second.operands[0].shape[dim]:
            return False
        if pointers is second.operands[0] and all(
            are_loop_invariant([pointers], loop) for loop in _loops_around(first, block)
        ):
            # A store whose own elements overlap has no one meaning, so a stride that is not plainly 0 will do.
            strides = self.strides[pointers]
            if first is second or not (strides[dim] == 0 or any(isinstance(each, Irregular) for each in strides)):
                return True
        return self.aliases.are_apart_along(dim, first, second, block)

    def _commute(self, first: ir.Operation, second: ir.Operation) -> bool:
        kinds = {op.attrs.get("kind") for op in (first, second)}
        return len(kinds) == 1 and kinds <= _COMMUTING and self.users.keys().isdisjoint(first.results + second.results)


def _loops_around(op: ir.Operation, block: ir.Block) -> list[ir.Operation]:
    return [
        outer for outer in takewhile(lambda outer: outer is not block.parent, op.ancestors()) if outer.name in LOOPS
    ]
