"""Finds where proxy fences go.

``wgmma`` and TMA reach shared memory through another proxy than loads, stores and ``cp.async`` do, and the PTX ISA
orders the two only by a fence on the way from one to the other. A copy lands after its thread has gone on, so the
later side fences: after the barrier or the wait that publishes the data, and before the dot or the bulk copy.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tle_codegen import ir

#: Given a buffer, a dot or bulk copy on it, and an op: whether the op, or a barrier before it, may publish that buffer.
Publishes = Callable[[ir.Value, ir.Operation, ir.Operation], bool]


def ops_to_fence(function: ir.Function, publishes: Publishes) -> set[ir.Operation]:
    """The dots and bulk copies, and the loops and branches around them, that need a fence just before them."""
    fenced: set[ir.Operation] = set()
    for user in (op for op in function.walk() if op.name in ("tle.async_dot", *ir.ops.BULK_COPIES)):
        for buffer in filter(ir.is_buffer, user.operands):
            if place := _place(user, partial(publishes, ir.root_of(buffer), user), fenced):
                fenced.add(place)
    return fenced


def _place(
    op: ir.Operation, publishes: Callable[[ir.Operation], bool], fenced: set[ir.Operation]
) -> ir.Operation | None:
    """Where to fence so that no path leads unfenced from a publication to ``op``: at ``op``, or further out."""
    assert op.parent
    if op in fenced:
        return None
    if publishes(op):
        return op
    for earlier in reversed(op.parent.ops[: op.parent.ops.index(op)]):
        if any(publishes(inner) for inner in earlier.walk() if not (inner is earlier and inner in fenced)):
            return op
        if earlier in fenced:
            return None
    owner = op.parent.parent
    if owner is None or owner.name == "tle.concurrent":
        return op if owner and publishes(owner) else None
    is_loop = owner.name in ("scf.for", "scf.while")
    if is_loop and any(publishes(inner) for region in owner.regions for inner in region.walk()):
        return op
    return _place(owner, publishes, fenced)
