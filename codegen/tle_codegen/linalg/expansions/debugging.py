"""Assertions and assumptions."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.linalg.expansions.table import Expander, expands


@expands("tt.assume")
def _assume(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value]:
    return []


@expands("tt.assert")
def _assert(builder: Expander, op: ir.Operation, operands: list[ir.Value]) -> list[ir.Value] | None:
    (condition,) = operands
    if not condition.shape:
        return None
    flat = builder.reshape(builder.int_cast(condition, ir.I32, signed=False), [math.prod(condition.shape)])
    combiner = builder.region([ir.I32, ir.I32], lambda left, right: [builder.binary("minsi", left, right)])
    least = builder.op("tt.reduce", [flat], [ir.I32], [combiner], axis=0).result
    return builder.clone(op, [builder.compare("ne", least, 0)]).results
