"""Turns every use of some buffers into a load or a store at offsets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.origins import Origin
from tle_codegen.passes.buffer_values import expand_buffer_ops
from tle_codegen.passes.simplify import simplify


def index_accesses(function: ir.Function, chosen: Callable[[ir.Value], bool] = ir.ops.is_shared) -> ir.Function:
    """Before::

        tt.func @f(%v: tensor<4xf32>) {
          %b = tle.alloc {shared = True} : !tle.buffer<4xf32, UB>
          tle.write %v, %b
          tt.return
        }

    After::

        tt.func @f(%v: tensor<4xf32>) {
          %b = tle.alloc {shared = True} : !tle.buffer<4xf32, UB>
          %offsets = tt.make_range {start = 0, end = 4} : tensor<4xi32>
          %true = arith.constant {value = 1} : i1
          %on = tt.splat %true : tensor<4xi1>
          tle.buffer_store %b, %offsets, %on, %v
          tt.return
        }
    """
    return simplify(_Indexer(chosen).run(expand_buffer_ops(function, lambda op: any(map(chosen, op.operands)))))


class _Indexer(ir.Rewriter):
    def __init__(self, chosen: Callable[[ir.Value], bool]) -> None:
        super().__init__()
        self.chosen = chosen

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tle.to_tensor", "tle.write") or not self.chosen(buffer := op.named.buffer):
            return super().rewrite(op)
        terms = [
            self.along(self.binary("muli", self.arange(0, size), distance), axis, buffer.shape)
            for axis, (size, distance) in enumerate(zip(buffer.shape, Origin.of(buffer).distances))
        ]
        offsets = reduce(partial(self.binary, "addi"), terms)
        place = [self[buffer], offsets, self.constant(1, ir.shaped(buffer.shape, ir.I1))]
        if op.results:
            return [self.value("tle.buffer_load", place, op.result.type)]
        return self.op("tle.buffer_store", [*place, self[op.named.tensor]]).results
