"""Takes needless tests of `index >= 0` and `index < size` out of masks, as block pointers make them.

The cube core can load a tile whose ends are cut off, but not one whose first elements are.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.integers import IntegerAnalysis

#: The fact that outlasts a ``tl.assume``.
NOT_NEGATIVE = "ascend.not_negative"


def fold_lower_bound_masks(function: ir.Function) -> ir.Function:
    return _LowerBounds().run(function)


def _promised(assumption: ir.Operation) -> ir.Value | None:
    """The ``x`` of ``tl.assume(x > 0)``, if that runs whenever ``x`` is computed."""
    test = assumption.operands[0].defined_by("arith.cmpi")
    if test is None or test.attrs["predicate"] not in ("sgt", "sge"):
        return None
    value, least = test.operands[0], ir.constant_of(test.operands[1])
    block = value.op.parent if value.op else value.owner
    return value if least is not None and least >= 0 and block is assumption.parent else None


def _unwidened(value: ir.Value) -> ir.Value:
    widening = value.defined_by("arith.extsi")
    return widening.operands[0] if widening else value


def _is_range(value: ir.Value) -> bool:
    indices = _unwidened(value).defined_by("tt.make_range")
    return indices is not None and indices.attrs["start"] == 0


def _ramp(index: ir.Value) -> tuple[ir.Value | None, int]:
    """The ``start`` and ``n`` of ``start + arange(0, n)`` in 64 bits."""
    total = index.defined_by("arith.addi") if index.element == ir.I64 else None
    for repeated, indices in (total.operands, total.operands[::-1]) if total else ():
        if (splat := repeated.defined_by("tt.splat")) and _is_range(indices):
            return splat.operands[0], index.shape[0]
    return None, 0


def _moves_by(start: ir.Value, size: int) -> bool:
    """Whether a tile that starts before zero is sure to end there too."""
    product = _unwidened(start).defined_by("arith.muli")
    return product is not None and any((ir.constant_of(factor) or 0) >= size for factor in product.operands)


class _LowerBounds(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.integers, self.wrapping = IntegerAnalysis(may_overflow=False), IntegerAnalysis()

    def _is_below_limit(self, op: ir.Operation) -> bool:
        is_test = op.name == "arith.cmpi" and op.attrs["predicate"] == "slt" and op.result.shape
        limit = ir.constant_of(op.operands[1]) if is_test else None
        return limit is not None and self.wrapping.of(op.operands[0]).range.high < limit

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.assume" and (promised := _promised(op)):
            self[promised].facts[NOT_NEGATIVE] = ()
        if self._is_below_limit(op):
            return [self.constant(True, op.result.type)]
        is_test = op.name == "arith.cmpi" and op.attrs["predicate"] == "sge" and ir.constant_of(op.operands[1]) == 0
        start, size = _ramp(op.operands[0]) if is_test else (None, 0)
        if is_test and op.operands[0].defined_by("arith.extsi") and _is_range(op.operands[0]):
            return [self.constant(True, op.result.type)]
        if start and self.integers.of(start).range.low >= 0:
            return [self.constant(True, op.result.type)]
        if start and _moves_by(start, size):
            return [self.splat(self.compare("sge", self[start], 0), op.result.shape)]
        return super().rewrite(op)
