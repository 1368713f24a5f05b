"""Integers that the host can compute at a launch, from the kernel's arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tle_codegen import ir

_OPERATIONS: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.andi": operator.and_,
    "arith.divsi": lambda left, right: abs(left) // max(abs(right), 1) * (1 if (left < 0) == (right < 0) else -1),
    "arith.extsi": operator.pos,
    "arith.trunci": operator.pos,
}
_MAX_DEPTH = 8


class Formula(NamedTuple):
    """An op of ``arith`` on other formulas, or the ``"constant"`` or the ``"argument"`` with that ``number``."""

    operation: str
    bits: int
    number: int = 0
    operands: tuple[Formula, ...] = ()

    @classmethod
    def of(cls, value: ir.Value, depth: int = _MAX_DEPTH) -> Formula | None:
        """``None`` if the value is not known before the kernel runs."""
        bits, owner = value.element.bits, value.owner
        if isinstance(number := ir.constant_of(value), int):
            return cls("constant", bits, number)
        if isinstance(owner, ir.Block):
            return cls("argument", bits, owner.args.index(value)) if owner.parent is None else None
        if owner.name not in _OPERATIONS or not depth:
            return None
        operands = tuple(filter(None, (cls.of(operand, depth - 1) for operand in owner.operands)))
        return cls(owner.name, bits, 0, operands) if len(operands) == len(owner.operands) else None

    def arguments(self) -> set[int]:
        return {self.number} if self.operation == "argument" else set().union(*map(Formula.arguments, self.operands))

    def evaluate(self, arguments: Mapping[int, int]) -> int:
        """The signed value, which wraps around as it does in the kernel."""
        if self.operands:
            exact = _OPERATIONS[self.operation](*(operand.evaluate(arguments) for operand in self.operands))
        else:
            exact = arguments[self.number] if self.operation == "argument" else self.number
        half = 1 << self.bits - 1
        return int((exact + half) % (2 * half) - half)
