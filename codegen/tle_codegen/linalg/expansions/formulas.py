"""Values with Python's operators, so that a formula reads as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tle_codegen import ir
from tle_codegen.linalg.expansions.table import Expander

Operand: TypeAlias = "Term | int | float"


def _arithmetic(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[[Term, Operand], Term]:
    def apply(self: Term, other: Operand) -> Term:
        left, right = (self.like(other), self) if swapped else (self, self.like(other))
        return left.apply(f"arith.{on_floats if self.element.is_float else on_integers}", right)

    return apply


def _comparison(relation: str) -> Callable[[Term, Operand], Term]:
    def compare(self: Term, other: Operand) -> Term:
        return self.compare(("o" if self.element.is_float else "" if relation == "eq" else "s") + relation, other)

    return compare


class Term:
    """A scalar or tensor. Integers count as signed, a comparison with NaN is false, and ``>>`` shifts zeros in."""

    def __init__(self, builder: Expander, value: ir.Value) -> None:
        assert isinstance(value.element, ir.ScalarType)
        self.builder = builder
        self.value = value
        self.element = value.element

    __add__ = __radd__ = _arithmetic("addf", "addi")
    __mul__ = __rmul__ = _arithmetic("mulf", "muli")
    __sub__, __rsub__ = _arithmetic("subf", "subi"), _arithmetic("subf", "subi", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("divf", "divsi"), _arithmetic("divf", "divsi", swapped=True)
    __and__, __or__, __xor__ = _arithmetic("", "andi"), _arithmetic("", "ori"), _arithmetic("", "xori")
    __lshift__, __rshift__ = _arithmetic("", "shli"), _arithmetic("", "shrui")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("lt", "le", "gt", "ge", "eq"))

    def __neg__(self) -> Term:
        return self.apply("arith.negf") if self.element.is_float else 0 - self

    def __abs__(self) -> Term:
        return self.math("absf" if self.element.is_float else "absi")

    def like(self, operand: Operand) -> Term:
        """A number as a constant of this term's type."""
        return operand if isinstance(operand, Term) else self._term(self.builder.constant(operand, self.value.type))

    def apply(self, name: str, *others: Operand, element: ir.ScalarType | None = None, **attrs: object) -> Term:
        operands = [self.value, *(self.like(other).value for other in others)]
        type = ir.shaped(self.value.shape, element or self.element)
        return self._term(self.builder.value(name, operands, type, **attrs))

    def math(self, name: str, *others: Operand) -> Term:
        return self.apply(f"math.{name}", *others)

    def libm(self, name: str, *others: Operand) -> Term:
        """The C library's function for this term's precision."""
        return self.apply("libm.call", *others, symbol=name + ("f" if self.element == ir.F32 else ""))

    def compare(self, predicate: str, other: Operand) -> Term:
        return self._term(self.builder.compare(predicate, self.value, self.like(other).value))

    def where(self, condition: Term, replacement: Operand) -> Term:
        """This term, with ``replacement`` wherever the condition holds."""
        return self._term(self.builder.select(condition.value, self.like(replacement).value, self.value))

    def to(self, element: ir.ScalarType, signed: bool = True) -> Term:
        if self.element.is_float and element.is_float:
            return self._term(self.builder.float_cast(self.value, element))
        if not (self.element.is_float or element.is_float):
            return self._term(self.builder.int_cast(self.value, element, signed and self.element != ir.I1))
        integer = "si" if signed else "ui"
        return self.apply(f"arith.{integer}tofp" if element.is_float else f"arith.fpto{integer}", element=element)

    def bits(self) -> Term:
        """A float as an integer, or the other way round."""
        pair = (ir.F32, ir.I32) if self.element.bits == 32 else (ir.F64, ir.I64)
        return self.apply("tt.bitcast", element=pair[self.element.is_float])

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The constant coefficient comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * self + coefficient
        return total

    def _term(self, value: ir.Value) -> Term:
        return Term(self.builder, value)
