"""Interval arithmetic on signed integers, which gives the integer analysis its ranges."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tle_codegen import ir

#: The result is greatest and least where the operands are.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add, "subi": operator.sub, "muli": operator.mul, "minsi": min, "maxsi": max,
}  # fmt: skip


class Interval(NamedTuple):
    """The numbers from ``low`` to ``high``, both included."""

    low: int
    high: int

    def join(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def widened(self, grown: Interval, limits: Interval) -> Interval:
        """Moves an end that has grown to zero or to the limit, so that a loop's ranges settle in a few rounds."""
        low = self.low if grown.low == self.low else 0 if grown.low >= 0 else limits.low
        return Interval(low, self.high if grown.high == self.high else limits.high)


def limits_of(value: ir.Value) -> Interval:
    """All that a value's type holds. A true ``i1`` is -1."""
    half = 1 << value.element.bits - 1
    return Interval(-half, half - 1)


def interval_of(value: ir.Value, operands: Sequence[Interval], may_overflow: bool) -> Interval:
    """The range of a result, or of a loop's index, given those of the op's operands if they are known."""
    limits, op = limits_of(value), value.op
    is_trusted = not may_overflow and value.element.bits >= 32 and not value.defined_by("arith.trunci")
    if operands and ir.flow.loop_indexed_by(value):
        lower, upper, step = operands
        rises = is_trusted or (step.low > 0 and upper.high - 1 + step.high <= limits.high)
        return Interval(lower.low, max(lower.low, upper.high - 1)) if rises else limits
    if op is None or value.element.is_float or not (exact := _unwrapped(op, operands)):
        return limits
    low, high = max(min(exact), limits.low), min(max(exact), limits.high)
    return Interval(low, high) if low <= high and (is_trusted or (low, high) == (min(exact), max(exact))) else limits


def _unwrapped(op: ir.Operation, operands: Sequence[Interval]) -> Sequence[int]:
    """Numbers between which the result would lie if its type had no limits; none if that is unknown."""
    name = op.name.partition(".")[2]
    if op.name == "arith.constant":
        return [op.attrs["value"]]
    if op.name == "tt.make_range":
        return op.attrs["start"], op.attrs["end"] - 1
    if op.name in ("tt.get_program_id", "tt.get_num_programs", "tle.sub_vec_id"):
        return 0, ir.ops.VECTOR_UNITS - 1 if name == "sub_vec_id" else limits_of(op.result).high
    if not operands or not op.name.startswith("arith."):
        return ()
    left, right, bits = operands[0], operands[-1], op.operands[0].element.bits
    if name in _MONOTONIC:
        return [_MONOTONIC[name](one, other) for one in left for other in right]
    if name in ("extsi", "trunci", "extui"):
        return (0, (1 << bits) - 1) if name == "extui" and left.low < 0 else left
    if name == "select":
        return operands[1].join(right)
    if name in ("shli", "shrsi") and 0 <= right.low <= right.high < bits:
        return [one << shift if name == "shli" else one >> shift for one in left for shift in right]
    if name == "divsi" and right.low >= 0:
        return [abs(one) // max(other, 1) * (1 if one > 0 else -1) for one in left for other in right]
    if name == "remsi":
        largest = max(-right.low, right.high, 1) - 1
        return 0, *(min(max(one, -largest), largest) for one in left)
    highs = [operand.high for operand in operands if operand.low >= 0]
    if name in ("andi", "minui") and highs:
        return 0, min(highs)
    if name == "remui" and right.low >= 0:
        return 0, right.high - 1
    if name in ("shrsi", "shrui", "divui") and left.low >= 0:
        return 0, left.high
    return (0, (1 << max(highs).bit_length()) - 1) if name in ("ori", "xori") and len(highs) == 2 else ()
