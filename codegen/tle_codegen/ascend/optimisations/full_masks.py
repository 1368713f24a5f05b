"""Skips a ``tl.where`` on a tile, and the making of its mask, whenever scalars show that the mask is all on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.pointers import ElementBuilder, StrideAnalysis
from tle_codegen.analysis.pointers.masks import conditions_of

#: A smaller tile costs less than the test.
_MIN_ELEMENTS = 1024
_INDEX_OPS = {*ir.ops.ELEMENTWISE, *ir.ops.SHAPING, "tt.make_range"}


def skip_full_masks(function: ir.Function) -> ir.Function:
    """The mask must compare tensors with constant strides, as a causal mask or a bound does."""
    return _FullMasks(function).run(function)


class _FullMasks(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.strides = StrideAnalysis(function)
        self.order = {op: position for position, op in enumerate(function.walk())}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        mask = op.operands[0] if op.name == "arith.select" and op.result.element.is_float else None
        if mask is None or math.prod(mask.shape) < _MIN_ELEMENTS:
            return super().rewrite(op)
        tests = [condition.value.defined_by("arith.cmpi") for condition in conditions_of(mask, self.strides)]
        if not tests or not all(test and self._is_linear(test) for test in tests):
            return super().rewrite(op)
        holds = [self._always_holds(test) for test in tests if test]
        is_full = reduce(partial(self.binary, "andi"), holds)
        return self.if_(is_full, lambda: [self[op.operands[1]]], partial(self._select, op))

    def _is_linear(self, test: ir.Operation) -> bool:
        return test.attrs["predicate"] in ("slt", "sle", "sgt", "sge") and all(
            side.element == ir.I32 and all(isinstance(stride, int) for stride in self.strides[side])
            for side in test.operands
        )

    def _always_holds(self, test: ir.Operation) -> ir.Value:
        """Compares the sides' extremes in 64 bits. A side that wraps around fails."""
        predicate = test.attrs["predicate"]
        lower, upper = map(self._extremes, test.operands[:: 1 if predicate[1] == "l" else -1])
        tests = [
            self.compare("sl" + predicate[2], lower[1], upper[0]),
            self.compare("sge", lower[0], -(2**31)),
            self.compare("slt", upper[1], 2**31),
        ]
        return reduce(partial(self.binary, "andi"), tests)

    def _extremes(self, tensor: ir.Value) -> list[ir.Value]:
        elements = ElementBuilder(self, self.__getitem__)
        first = self.int_cast(elements.element_at(tensor, [elements.zero] * len(tensor.shape)), ir.I64)
        reaches = [step * (size - 1) for step, size in zip(self.strides[tensor], tensor.shape) if isinstance(step, int)]
        return [self.binary("addi", first, sum(pick(reach, 0) for reach in reaches)) for pick in (min, max)]

    def _select(self, op: ir.Operation) -> list[ir.Value]:
        """The branch makes the mask afresh, from new ranges, so that nothing outside it needs the old one."""
        copier = ir.Rewriter()
        copier.block = self.block
        needed = backward_slice(op.operands[:1], lambda value: value.shape and value.defined_by(*_INDEX_OPS))
        makers = {value.op for value in needed if value.shape and value.op and value.op.name in _INDEX_OPS}
        copier.bind([*needed, *op.operands], self.mapped([*needed, *op.operands]))
        copier.rewrite_ops([*sorted(makers, key=self.order.__getitem__), op])
        return [copier[op.result]]
