"""Arithmetic on scalars: the arith, math and affine dialects."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tle_codegen import mlir_text as mlir

from ..elements import element_of, signed, unsigned
from ..program import Step, decodes
from ..rounding import Rounding, convert


def _truncating_division(a: int, b: int) -> int:
    """Dividing by zero gives an unspecified value, not a fault, since it happens in elements that are masked off."""
    quotient = abs(a) // abs(b) if b else 0
    return quotient if (a < 0) == (b < 0) else -quotient


def _remainder(a: int, b: int) -> int:
    return a - b * _truncating_division(a, b)


def _floor_division(a: int, b: int) -> int:
    return a // b if b else 0


def _ceiling_division(a: int, b: int) -> int:
    return -_floor_division(-a, b)


_SIGNLESS: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": lambda a, b: a << (b & 63),
}
_SYMBOLS = {
    "arith.addi": "+",
    "arith.subi": "-",
    "arith.muli": "*",
    "arith.andi": "&",
    "arith.ori": "|",
    "arith.xori": "^",
}
_CASTS = ("arith.extsi", "arith.trunci", "arith.index_cast")
#: Of operands wider than a bit. A division is inline only where Python's rounds the same way.
_INLINE = {
    "arith.maxsi": "{0} if {0} > {1} else {1}",
    "arith.minsi": "{0} if {0} < {1} else {1}",
    "arith.divsi": "{0} // {1} if {0} >= 0 < {1} else {call}",
    "arith.remsi": "{0} % {1} if {0} >= 0 < {1} else {call}",
    "arith.extui": "{0} if {0} >= 0 else {call}",
}
_RELATIONS = ["==", "!="] + ["<", "<=", ">", ">="] * 2
_SIGNED: dict[str, Callable[..., int]] = {
    "arith.divsi": _truncating_division,
    "arith.remsi": _remainder,
    "arith.floordivsi": _floor_division,
    "arith.ceildivsi": _ceiling_division,
    "arith.maxsi": max,
    "arith.minsi": min,
    "arith.shrsi": lambda a, b: a >> (b & 63),
    "arith.extsi": int,
    "arith.trunci": int,
    "arith.index_cast": int,
    "math.absi": abs,
}
_UNSIGNED: dict[str, Callable[..., int]] = {
    "arith.divui": _floor_division,
    "arith.remui": _remainder,
    "arith.ceildivui": _ceiling_division,
    "arith.maxui": max,
    "arith.minui": min,
    "arith.shrui": lambda a, b: a >> (b & 63),
    "arith.extui": int,
    "arith.index_castui": int,
}
_FLOAT: dict[str, Callable[..., Any]] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "arith.remf": np.fmod,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.extf": operator.pos,
    "arith.truncf": operator.pos,
    "math.absf": abs,
    "math.sqrt": np.sqrt,
}
#: In the order of ``arith.cmpi``'s predicates: two signless, four signed and four unsigned.
_INTEGER_PREDICATES = [operator.eq, operator.ne] + [operator.lt, operator.le, operator.gt, operator.ge] * 2
#: ``arith.cmpf`` has false, then these ordered, then ``ord``, these unordered, ``uno`` and true.
_FLOAT_PREDICATES = [operator.eq, operator.gt, operator.ge, operator.lt, operator.le, operator.ne]
_AFFINE: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "floordiv": _floor_division,
    "ceildiv": _ceiling_division,
    "mod": lambda a, b: a - b * _floor_division(a, b),
}


def _operand_bits(op: mlir.Op) -> int:
    return element_of(op.operands[0].type).bits


def _result_scalar(op: mlir.Op) -> Callable[[Any], Any]:
    return element_of(op.results[0].type).scalar


def _wrapped(op: mlir.Op, expression: str) -> str:
    """Python source that wraps an integer at the width of the op's result."""
    half = 1 << element_of(op.results[0].type).bits - 1
    if half == 1:
        return f"({expression}) & 1"
    return f"t if {-half} <= (t := {expression}) < {half} else (t + {half} & {2 * half - 1}) - {half}"


@decodes("arith.constant", "llvm.mlir.constant")
def _constant(op: mlir.Op) -> Step:
    value = _result_scalar(op)(op.attributes["value"])
    return Step(lambda: value)


@decodes(*_SIGNLESS, *_FLOAT)
def _arithmetic(op: mlir.Op) -> Step:
    function, scalar = (_SIGNLESS | _FLOAT)[op.name], _result_scalar(op)
    symbol = _SYMBOLS.get(op.name)
    return Step(lambda *operands: scalar(function(*operands)), symbol and _wrapped(op, f"{{0}} {symbol} {{1}}"))


@decodes(*_SIGNED, *_UNSIGNED)
def _arithmetic_with_sign(op: mlir.Op) -> Step:
    function, read = (_SIGNED[op.name], signed) if op.name in _SIGNED else (_UNSIGNED[op.name], unsigned)
    bits, scalar = _operand_bits(op), _result_scalar(op)
    expression = _INLINE.get(op.name) if bits > 1 else None
    if op.name in _CASTS and bits > 1:
        expression = "{0}" if element_of(op.results[0].type).bits >= bits else _wrapped(op, "{0}")
    return Step(lambda *operands: scalar(function(*[read(operand, bits) for operand in operands])), expression)


@decodes("arith.mulsi_extended", "arith.mului_extended")
def _wide_product(op: mlir.Op) -> Step:
    read = signed if op.name == "arith.mulsi_extended" else unsigned
    bits, scalar = _operand_bits(op), _result_scalar(op)

    def halves(a: int, b: int) -> tuple[int, int]:
        product = read(a, bits) * read(b, bits)
        return scalar(product), scalar(product >> bits)

    return Step(halves)


@decodes("arith.cmpi")
def _compare_integers(op: mlir.Op) -> Step:
    predicate, bits = op.attributes["predicate"], _operand_bits(op)
    compare, read = _INTEGER_PREDICATES[predicate], signed if predicate < 6 else unsigned
    expression = f"1 if {{0}} {_RELATIONS[predicate]} {{1}} else 0"
    if predicate >= 6 or (predicate >= 2 and bits == 1):
        expression = f"({expression}) if {{0}} >= 0 <= {{1}} else {{call}}" if bits > 1 else "{call}"
    return Step(lambda a, b: int(compare(read(a, bits), read(b, bits))), expression)


@decodes("arith.cmpf")
def _compare_floats(op: mlir.Op) -> Step:
    predicate = op.attributes["predicate"]
    never, always = (lambda a, b: False), (lambda a, b: True)
    compare = [never, *_FLOAT_PREDICATES, always, *_FLOAT_PREDICATES, never, always][predicate]
    return Step(lambda a, b: int(predicate >= 8 if np.isnan(a) or np.isnan(b) else compare(a, b)))


@decodes("arith.select")
def _select(op: mlir.Op) -> Step:
    return Step(lambda condition, a, b: a if condition else b, "{1} if {0} else {2}")


@decodes("arith.sitofp", "arith.uitofp")
def _to_float(op: mlir.Op) -> Step:
    read = signed if op.name == "arith.sitofp" else unsigned
    bits, scalar = _operand_bits(op), _result_scalar(op)
    return Step(lambda value: scalar(read(value, bits)))


@decodes("arith.fptosi", "arith.fptoui")
def _to_integer(op: mlir.Op) -> Step:
    result = element_of(op.results[0].type)
    saturating = result if op.name == "arith.fptosi" else element_of(mlir.ScalarType(f"ui{max(result.bits, 8)}"))
    return Step(lambda value: result.scalar(convert(np.asarray(value), saturating, Rounding.TRUNC)))


@decodes("arith.bitcast")
def _bitcast(op: mlir.Op) -> Step:
    source, result = element_of(op.operands[0].type), element_of(op.results[0].type)
    return Step(lambda value: result.scalar(result.decode(source.encode(value).view(result.storage))))


def _evaluator(expression: mlir.AffineExpr) -> Callable[[Sequence[int]], int]:
    if isinstance(expression, mlir.AffineInput):
        return operator.itemgetter(expression.position)
    if isinstance(expression, mlir.AffineBinary):
        function, lhs, rhs = _AFFINE[expression.operator], _evaluator(expression.lhs), _evaluator(expression.rhs)
        return lambda inputs: function(lhs(inputs), rhs(inputs))
    return lambda inputs: expression


@decodes("affine.apply", "affine.min", "affine.max")
def _affine(op: mlir.Op) -> Step:
    results = [_evaluator(result) for result in op.attributes["map"].results]
    choose = max if op.name == "affine.max" else min
    return Step(lambda *inputs: choose([signed(result(inputs), 64) for result in results]))
