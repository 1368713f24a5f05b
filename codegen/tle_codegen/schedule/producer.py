"""Which writes to buffers a producer can make by itself, ahead of the threads that multiply."""

from __future__ import annotations

from collections.abc import Collection

from tle_codegen import ir
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.schedule.channels import Unschedulable

DOTS = ("tt.dot", "tt.dot_scaled", "tle.async_dot")


def is_staged(op: ir.Operation) -> bool:
    """Whether an op is a ``dsa.pipeline`` loop with several stages."""
    return (op.attrs.get("pipeline") or 0) > 1


def dots_in(op: ir.Operation) -> list[ir.Operation]:
    return [inner for inner in op.walk() if inner.name in DOTS]


def multiplying_loops(function: ir.Function) -> list[ir.Operation]:
    """The staged loops that have dots."""
    return [op for op in function.walk() if is_staged(op) and dots_in(op)]


def is_repeatable(op: ir.Operation, dependences: DependenceAnalysis) -> bool:
    """Whether any thread may run an op for itself, at any time."""
    if op.name in DOTS or ir.ops.has_effects(op):
        return False
    return not ir.ops.pointers_read(op) or dependences.is_invariant(op)


def producer_writes(function: ir.Function, dependences: DependenceAnalysis) -> list[ir.Operation]:
    """All the writes to those buffers that need no dot's result, and nothing that the kernel stores.

    Outside staged loops the producer only copies, since arithmetic there would cost it registers and gain nothing.
    """
    _require_declared_uses(function)
    writes = [op for op in function.walk() if ir.ops.buffers_written(op)]
    edges = ir.flow.dependents(function)
    ops = (op for op in function.walk() if op.name not in ir.ops.CONTROL_FLOW)
    late = [value for op in ops if not is_repeatable(op, dependences) for value in op.results]
    for op in writes:
        roots = list(map(ir.root_of, ir.ops.buffers_written(op)))
        controls = [value for outer in op.ancestors() for value in ir.flow.control_operands(outer)]
        for value in op.operands + controls:
            edges[value] += roots
        if pointers := ir.ops.pointers_read(op):
            late += [] if dependences.is_invariant(op) else roots
        if ir.ops.pointers_written(op) or op.results or not (pointers or any(map(is_staged, op.ancestors()))):
            late += roots
    behind = ir.flow.reachable(late, edges)
    found = [op for op in writes if behind.isdisjoint(map(ir.root_of, ir.ops.buffers_written(op)))]
    _require_staged_copies(writes, found)
    return found


def _require_declared_uses(function: ir.Function) -> None:
    """A buffer that an op uses in a way that it does not declare, as through pointers, cannot become a ring."""
    for op in function.walk():
        declared = [*ir.ops.buffers_read(op), *ir.ops.buffers_written(op)]
        is_other = any(ir.is_buffer(value) and value not in declared for value in op.operands)
        if (is_other and op.name != "tle.subview") or op.name in ir.ops.BUFFER_ACCESSES:
            raise Unschedulable("this uses a buffer in a way that cannot be followed", op)


def _require_staged_copies(writes: Collection[ir.Operation], found: Collection[ir.Operation]) -> None:
    for op in writes:
        if op not in found and ir.ops.pointers_read(op) and any(map(is_staged, op.ancestors())):
            raise Unschedulable(
                "this copy, or another write to its buffer, depends on the loop's results or stores", op
            )
