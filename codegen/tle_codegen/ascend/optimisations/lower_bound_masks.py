"""Finds what may be negative, and takes needless tests for that out of masks, as block pointers make them.

The cube core can load a tile whose ends are cut off, but not one whose first lanes are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tle_codegen import ir

#: Short of overflow, the result is negative only if an operand is.
_KEEPING = {f"arith.{name}" for name in ("addi", "muli", "divsi", "extsi", "minsi", "ori")} | ir.ops.SHAPING
_NEVER_NEGATIVE = ("tt.get_program_id", "tt.get_num_programs", "tle.sub_vec_id", "arith.extui")
#: The fact that outlasts a ``tl.assume``.
_NOT_NEGATIVE = "ascend.not_negative"


def fold_lower_bound_masks(function: ir.Function) -> ir.Function:
    return _LowerBounds(function).run(function)


def maybe_negative(function: ir.Function, arguments: Sequence[ir.Value], trusting: bool = False) -> set[ir.Value]:
    """The values that may be negative if these arguments are. If ``trusting``, no number read from memory is."""
    unknown, edges = list(arguments), defaultdict(list)
    for op in function.walk():
        if op.name in ir.ops.CONTROL_FLOW:
            pairs = ir.ops.region_edges(op) + (
                [(op.operands[0], op.regions[0].args[0])] if op.name == "scf.for" else []
            )
        elif (operands := _deciding_operands(op)) is not None:
            pairs = [(operand, result) for operand in operands for result in op.results]
        elif trusting and op.name not in ("arith.subi", "arith.constant"):
            operands = op.operands if op.name in ir.ops.ELEMENTWISE else []
            pairs = [(operand, result) for operand in operands for result in op.results]
        else:
            pairs, least = [], op.attrs.get("value" if op.name == "arith.constant" else "start", -1)
            unknown += [] if least >= 0 else op.results
            unknown += [arg for region in op.regions for arg in region.args]
        for source, destination in pairs:
            if _NOT_NEGATIVE not in destination.facts:
                edges[source].append(destination)
    return ir.ops.reachable((value for value in unknown if _NOT_NEGATIVE not in value.facts), edges)


def _deciding_operands(op: ir.Operation) -> Sequence[ir.Value] | None:
    """Those of which one must be negative for the result to be, if that holds."""
    if op.name in _NEVER_NEGATIVE:
        return []
    if op.name in ("arith.maxsi", "arith.andi"):
        constants = (ir.constant_of(operand) for operand in op.operands)
        return [] if any(constant is not None and constant >= 0 for constant in constants) else op.operands
    if op.name in ("arith.remsi", "arith.shrsi"):
        return op.operands[:1]
    if op.name == "arith.select":
        return op.operands[1:]
    return op.operands if op.name in _KEEPING else None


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
    lanes = _unwidened(value).defined_by("tt.make_range")
    return lanes is not None and lanes.attrs["start"] == 0


def _ramp(index: ir.Value) -> tuple[ir.Value | None, int]:
    """The ``start`` and ``n`` of ``start + arange(0, n)`` in 64 bits."""
    total = index.defined_by("arith.addi") if index.element == ir.I64 else None
    for spread, lanes in (total.operands, total.operands[::-1]) if total else ():
        if (splat := spread.defined_by("tt.splat")) and _is_range(lanes):
            return splat.operands[0], index.shape[0]
    return None, 0


def _moves_by(start: ir.Value, size: int) -> bool:
    """Whether a tile that starts before zero is sure to end there too."""
    product = _unwidened(start).defined_by("arith.muli")
    return product is not None and any((ir.constant_of(factor) or 0) >= size for factor in product.operands)


class _LowerBounds(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.maybe_negative = maybe_negative(function, function.args)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.assume" and (promised := _promised(op)):
            self[promised].facts[_NOT_NEGATIVE] = ()
        is_test = op.name == "arith.cmpi" and op.attrs["predicate"] == "sge" and ir.constant_of(op.operands[1]) == 0
        start, size = _ramp(op.operands[0]) if is_test else (None, 0)
        if is_test and op.operands[0].defined_by("arith.extsi") and _is_range(op.operands[0]):
            return [self.constant(True, op.result.type)]
        if start and start not in self.maybe_negative:
            return [self.constant(True, op.result.type)]
        if start and _moves_by(start, size):
            return [self.splat(self.compare("sge", self[start], 0), op.result.shape)]
        return super().rewrite(op)
