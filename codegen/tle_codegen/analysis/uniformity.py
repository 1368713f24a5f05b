"""What is the same in all programs of a cluster."""

from __future__ import annotations

from tle_codegen import ir


class ClusterUniformity:
    """The programs of a cluster are neighbours along the grid's first axis, so ``program_id(0) // size`` is shared."""

    def __init__(self, function: ir.Function, size: int) -> None:
        edges = ir.flow.dependents(function)
        sources = []
        for op in function.walk():
            if _is_cluster_number(op, size):
                edges[op.operands[0]].remove(op.result)
            elif _may_differ(op):
                sources += op.results
        self._varying = ir.flow.reachable(sources, edges)

    def runs_alike(self, op: ir.Operation) -> bool:
        """Whether every program takes the same way through the loops and branches around an op."""
        return all(self._varying.isdisjoint(ir.flow.control_operands(outer)) for outer in op.ancestors())

    def has_same_operands(self, op: ir.Operation) -> bool:
        return self._varying.isdisjoint(op.operands)


def _is_first_id(op: ir.Operation | None) -> bool:
    return op is not None and op.name == "tt.get_program_id" and op.attrs["axis"] == 0


def _is_cluster_number(op: ir.Operation, size: int) -> bool:
    if op.name not in ("arith.divsi", "arith.divui"):
        return False
    dividend, divisor = op.operands[0], ir.constant_of(op.operands[1])
    widened = dividend.defined_by("arith.extsi", "arith.extui")
    return (
        divisor is not None and divisor % size == 0 and _is_first_id((widened.operands[0] if widened else dividend).op)
    )


def _may_differ(op: ir.Operation) -> bool:
    """A plain load gives all the same, since a write by only some of them would be a race."""
    if op.name in ir.ops.CONTROL_FLOW or op.name == "tle.alloc" or (op.name == "tt.load" and not ir.ops.is_atomic(op)):
        return False
    return _is_first_id(op) or op.declaration.opaque or not ir.ops.is_pure(op)
