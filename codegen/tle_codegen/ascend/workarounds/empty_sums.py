"""Lets a thread on the cube store the sum of a loop that had no trips.

Such a loop leaves L0C as it found it. Elsewhere a vector core selects zeros then, but the cube has to multiply some.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import FOR_CUBE, relu_operand
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.lowering.workspace import tile_at, workspace_pointer


def way_out(value: ir.Value, users: Mapping[ir.Value, Sequence[ir.Operation]]) -> list[ir.Operation]:
    """The ops that narrow, rectify and store a sum, if nothing else is done with it."""
    ops: list[ir.Operation] = []
    while len(users.get(value, ())) == 1:
        ops += users[value]
        if ops[-1].name in ("tt.store", "tt.atomic_rmw") and not any(map(users.get, ops[-1].results)):
            return ops
        if ops[-1].name != "arith.truncf" and relu_operand(ops[-1]) is not value:
            break
        value = ops[-1].result
    return []


def store_sum(rewriter: ir.Rewriter, total: ir.Value, way: Sequence[ir.Operation]) -> None:
    """Emits the ops of :func:`way_out` for a loop's ``total`` if it had trips, and else for a product of zeros."""
    assert total.op
    lower, upper = rewriter.mapped(total.op.operands[:2])
    element = ir.F16 if total.element.is_float else ir.I8
    (rows, columns), depth = total.shape, BLOCK_BYTES // element.bytes

    def store(value: ir.Value) -> None:
        rewriter.bind([total], [value])
        for op in way:
            rewriter.bind(op.results, rewriter.clone(op).results)

    def zeros(*shape: int) -> ir.Value:
        """The mask is off. The vendor compiler must not see that, or it leaves the zeros to a vector core."""
        pointers = tile_at(rewriter, workspace_pointer(rewriter, "nothing", 0, 0, element), shape, (shape[1], 1))
        mask = rewriter.splat(rewriter.compare("ne", rewriter.binary("maxsi", lower, upper), lower), shape)
        other = rewriter.constant(0, ir.shaped(shape, element))
        return rewriter.value("tt.load", [pointers, mask, other], other.type, **{FOR_CUBE: True})

    def multiply_zeros() -> ir.Value:
        operands = [zeros(rows, depth), zeros(depth, columns), rewriter.constant(0, total.type)]
        return rewriter.value("tt.dot", operands, total.type, precision="ieee")

    rewriter.if_(rewriter.compare("slt", lower, upper), lambda: store(rewriter[total]), lambda: store(multiply_zeros()))
