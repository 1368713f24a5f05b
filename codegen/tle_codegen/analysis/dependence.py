"""Whether a read of global memory may be made earlier than the kernel makes it, or made again."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, is_write, writes_in
from tle_codegen.target import AliasAssumptions


def may_synchronise(op: ir.Operation) -> bool:
    """Whether global memory may hold something new after an op, because another thread or program has written it."""
    waits = op.declaration.synchronises and op.name != "tt.barrier"  # A barrier orders only a thread's own accesses.
    is_foreign = op.declaration.opaque and op.declaration.level < ir.Level.LOWERED and not ir.ops.is_pure(op)
    return (waits and not _only_updates(op)) or is_foreign or bool(op.attrs.get("volatile"))


def _only_updates(op: ir.Operation) -> bool:
    """A relaxed atomic whose result is unused orders nothing, and is a write like any other."""
    if op.name not in ir.ops.ATOMICS or op.attrs["sem"] != "relaxed" or op.parent is None:
        return False
    return all(set(op.results).isdisjoint(user.operands) for user in op.parent.walk())


class DependenceAnalysis(AliasAnalysis):
    def __init__(self, function: ir.Function, assumptions: AliasAssumptions) -> None:
        super().__init__(function, assumptions)
        self._writes = writes_in(function)
        # What arrives through a pipe was written by this function, and so is among its writes.
        self._is_alone = not any(may_synchronise(op) for op in function.walk() if op.name not in ir.ops.PIPE_OPS)

    def is_invariant(self, read: ir.Operation) -> bool:
        """Whether a read gives the same values wherever in the function it is made."""
        return self._is_alone and not self.may_share_with_any(read, self._writes)

    def dependent_read(self, loop: ir.Operation) -> ir.Operation | None:
        """A read in the loop that may see what an earlier access in it wrote."""
        accesses = accesses_in(loop)
        for position, write in enumerate(accesses):
            for index, read in enumerate(accesses if is_write(write) else ()):
                if not is_write(read) and (
                    self.may_overlap(write, read, loop) or (index > position and self.may_overlap(write, read))
                ):
                    return read
        return None
