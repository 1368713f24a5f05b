"""When each buffer holds something that is still needed."""

from __future__ import annotations

from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.origins import buffer_origins


class Lifetime(NamedTuple):
    """``start`` and ``end`` are positions in ``function.walk()``, both included."""

    alloc: ir.Operation
    start: int
    end: int

    def overlaps(self, other: Lifetime) -> bool:
        return self.start <= other.end and other.start <= self.end


def buffer_lifetimes(function: ir.Function) -> list[Lifetime]:
    """Each buffer from its first use to its last, in program order. Buffers that do not overlap may share storage."""
    origins = buffer_origins(function)
    uses: dict[ir.Operation, list[ir.Operation]] = {op: [] for op in function.walk() if op.name == "tle.alloc"}
    for op in function.walk():
        if op.name != "tle.subview":
            for alloc in {origin.alloc for operand in op.operands for origin in origins.get(operand, ())}:
                # An asynchronous op is taken to run until the kernel ends.
                uses[alloc] += [op, function.body.terminator] if op.declaration.queue else [op]
    return _lifetimes(function, uses)


def program_order_lifetimes(function: ir.Function, uses: dict[ir.Operation, list[ir.Operation]]) -> list[Lifetime]:
    """The lifetimes that these uses of each allocation give, if threads and queues ran in program order."""
    return _lifetimes(function, uses, has_threads=False)


def tensor_lifetimes(function: ir.Function) -> list[Lifetime]:
    """For each op that gives tensors, from there to their last use."""
    users = function.users()
    uses = {
        op: [op, *(user for result in op.results for user in users.get(result, ()))]
        for op in function.walk()
        if any(isinstance(result.type, ir.TensorType) for result in op.results)
    }
    return _lifetimes(function, uses)


def _lifetimes(
    function: ir.Function, uses: dict[ir.Operation, list[ir.Operation]], has_threads: bool = True
) -> list[Lifetime]:
    position = {op: index for index, op in enumerate(function.walk())}
    threads = [op for op in position if has_threads and op.name in ("tle.scope", "tle.concurrent")]
    lifetimes = []
    for alloc, users in uses.items():
        spanned = [op for user in users for op in _kept_alive_by(user, alloc, threads)] or [alloc]
        start, end = min(position[op] for op in spanned), max(position[_last_inside(op)] for op in spanned)
        lifetimes.append(Lifetime(alloc, start, end))
    return lifetimes


def _kept_alive_by(user: ir.Operation, alloc: ir.Operation, threads: list[ir.Operation]) -> list[ir.Operation]:
    """The operations during all of which one use needs the buffer."""
    around_alloc = set(alloc.ancestors())
    spanned = [user]
    for outer in user.ancestors():
        hands_buffer_on = any(user is region.terminator for region in outer.regions)
        if outer.name in ("scf.for", "scf.while") and (outer not in around_alloc or hands_buffer_on):
            spanned.append(outer)
        elif outer in threads:
            spanned += [op for thread in threads for op in (thread, *thread.ancestors())]
    return spanned


def _last_inside(op: ir.Operation) -> ir.Operation:
    return op.regions[-1].terminator if op.regions else op
