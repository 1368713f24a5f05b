"""Computes on tensors of many short axes, as ``tl.sort`` and ``tl.flip`` make them, in one dimension.

UB pads every row to 32 bytes, so a last axis of two elements takes up to 16 times its size. In a flat tensor, elements
are moved by a gather instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.lowering.reductions import gather
from tle_codegen.linalg.text import row_major
from tle_codegen.passes.combiners import combine

_MAX_AXES = 3
_SHORT = 8


def flatten_short_axes(function: ir.Function) -> ir.Function:
    return _Flattener().run(function)


def _has_many_short_axes(value: ir.Value) -> bool:
    sizes = [size for size in value.shape if size > 1]
    return len(sizes) > _MAX_AXES and sizes[-1] < _SHORT and not ir.is_buffer(value)


class _Flattener(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        flat = self._flat_results(op) if any(map(_has_many_short_axes, op.operands + op.results)) else None
        if flat is None:
            return super().rewrite(op)
        return [self.reshape(value, result.shape) for value, result in zip(flat, op.results)]

    def _flat_results(self, op: ir.Operation) -> Sequence[ir.Value] | None:
        if op.name in ir.ops.ELEMENTWISE or op.name in ("tt.splat", "tt.expand_dims", "tt.reshape"):
            operands = [self._flat(operand) for operand in op.operands]
            if op.name in ("tt.expand_dims", "tt.reshape"):
                return operands
            type = ir.TensorType((math.prod(op.result.shape),), op.result.element)
            return [self.value(op.name, operands, type, **op.attrs)]
        if op.name not in ("tt.broadcast", "tt.trans", "tt.reduce"):
            return None
        source, strides = op.operands[0], row_major(op.operands[0].shape)
        if op.name == "tt.reduce":
            return self._reduce(op)
        if op.name == "tt.broadcast":
            steps = [stride if size > 1 else 0 for stride, size in zip(strides, source.shape)]
        else:
            steps = [strides[axis] for axis in op.attrs["order"]]
        return [gather(self, self._flat(source), self._positions(op.result.shape, steps))]

    def _reduce(self, op: ir.Operation) -> Sequence[ir.Value] | None:
        axis, shape, (combiner,) = op.attrs["axis"], op.operands[0].shape, op.regions
        if shape[axis] >= _SHORT or any(inner.name not in ir.ops.ELEMENTWISE for inner in combiner.ops[:-1]):
            return None
        strides = row_major(shape)
        first = self._positions(op.results[0].shape, strides[:axis] + strides[axis + 1 :])
        totals: list[ir.Value] = []
        for position in range(shape[axis]):
            indices = self.binary("addi", first, position * strides[axis])
            layer = [gather(self, self._flat(operand), indices) for operand in op.operands]
            totals = combine(self, combiner, totals + layer) if totals else layer
        return totals

    def _flat(self, old: ir.Value) -> ir.Value:
        value = self[old]
        while reshape := value.defined_by("tt.reshape", "tt.expand_dims"):
            value = reshape.operands[0]
        return self.reshape(value, [math.prod(value.shape)]) if value.shape else value

    def _positions(self, shape: Sequence[int], steps: Sequence[int]) -> ir.Value:
        """For each element of ``shape`` in turn, the sum of its index times the steps."""
        runs: list[tuple[int, int]] = []
        for size, step in zip(shape, steps):
            if runs and runs[-1][1] == size * step:
                runs[-1] = runs[-1][0] * size, step
            elif size > 1:
                runs.append((size, step))
        positions = self.arange(0, math.prod(shape))
        total = self.constant(0, positions.type)
        for (size, step), period in zip(runs, row_major([size for size, _ in runs])):
            index = self.binary("remui", self.binary("divui", positions, period), size)
            total = self.binary("addi", total, self.binary("muli", index, step))
        return total
