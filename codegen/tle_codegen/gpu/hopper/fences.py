"""Finds the dots that need a proxy fence.

``wgmma`` reads shared memory through another proxy than the one that ``cp.async`` writes through, and the PTX ISA
orders the two only by a fence. A thread that writes with ordinary stores fences them itself. A copy lands later, so
the fence is the reader's: after the barrier or the wait that publishes the copy, and before the dot.
"""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen import ir
from tle_codegen.gpu.hopper.copies import is_asynchronous

#: Given an op, a buffer and a dot that reads it: whether the op may publish copies to that buffer.
Publishes = Callable[[ir.Operation, ir.Value, ir.Operation], bool]


def dots_to_fence(function: ir.Function, publishes: Publishes) -> set[ir.Operation]:
    copied = {ir.root_of(op.operands[1]) for op in function.walk() if is_asynchronous(op)}
    fenced: set[ir.Operation] = set()

    def is_exposed(op: ir.Operation, root: ir.Value, dot: ir.Operation) -> bool:
        """Whether some path leads from a publication to ``op`` past no fence."""
        assert op.parent
        if publishes(op, root, dot):
            return True
        for earlier in reversed(op.parent.ops[: op.parent.ops.index(op)]):
            if earlier in fenced:
                return False
            if any(publishes(inner, root, dot) for inner in earlier.walk()):
                return True
        owner = op.parent.parent
        repeats = owner and owner.name in ("scf.for", "scf.while")
        if owner and repeats and any(publishes(inner, root, dot) for inner in owner.walk()):
            return True
        return owner is not None and is_exposed(owner, root, dot)

    for dot in (op for op in function.walk() if op.name == "hopper.dot"):
        if any(is_exposed(dot, root, dot) for root in copied.intersection(map(ir.root_of, dot.operands))):
            fenced.add(dot)
    return fenced
