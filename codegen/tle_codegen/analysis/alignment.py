"""The power of two that is known to divide an integer."""

from __future__ import annotations

from tle_codegen import ir

_LARGEST = 1 << 30
_KEEPING = ("arith.addi", "arith.subi", "arith.minsi", "arith.maxsi", "arith.remsi", "arith.extsi", "arith.trunci")


def power_of_two_in(number: int) -> int:
    """The largest power of two that divides a number."""
    return min(number & -number or _LARGEST, _LARGEST)


def alignment_of(value: ir.Value | int, depth: int = 8) -> int:
    """A power of two that divides a scalar, whatever its value."""
    if isinstance(value, int):
        return power_of_two_in(value)
    if (number := ir.constant_of(value)) is not None:
        return power_of_two_in(int(number))
    promised = power_of_two_in(value.facts.get("tt.divisibility", (1,))[0])
    return max(promised, _derived(value, depth - 1)) if depth else promised


def _derived(value: ir.Value, depth: int) -> int:
    if isinstance(value.owner, ir.Block):
        parent = value.owner.parent
        if parent and parent.name == "scf.for" and value is (loop := ir.Loop.of(parent)).index:
            return min(alignment_of(loop.lower, depth), alignment_of(loop.step, depth))
        return 1
    name, operands = value.owner.name, value.owner.operands
    if name in _KEEPING or name == "arith.select":
        return min(alignment_of(operand, depth) for operand in operands[-2:])
    if name == "arith.muli":
        return min(alignment_of(operands[0], depth) * alignment_of(operands[1], depth), _LARGEST)
    if name == "arith.andi":
        return max(alignment_of(operand, depth) for operand in operands)
    if name == "arith.shli" and (shift := ir.constant_of(operands[1])) in range(31):
        return min(alignment_of(operands[0], depth) << int(shift or 0), _LARGEST)
    return 1
