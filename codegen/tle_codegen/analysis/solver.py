"""Asks Z3 whether a condition can hold.

Terms become integer arithmetic, whose cost does not depend on the sizes involved. Each carries an interval, so that
wrapping, signs and products are spelt out only where the launch's numbers make them possible.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import z3

from tle_codegen.analysis import terms
from tle_codegen.analysis.terms import Apply, Const, Data, Term
from tle_codegen.interrupts import run_interruptibly

#: An operand with at most this many values is split into cases, which keeps the arithmetic linear.
_MAX_CASES = 64
#: Bitwise operations on operands below 2 to this power are spelt out bit by bit.
_MAX_BITS = 12

Point = dict[Term, int]


class Search(NamedTuple):
    """``point`` makes the condition hold whatever the data. Without one, ``doubt`` says why one may exist."""

    point: Point | None = None
    doubt: str = ""


def find(condition: Term, counts: Mapping[Term, Term], timeout: float) -> Search:
    """Looks for values of the leaves, each from 0 up to its entry of ``counts``. A count may use earlier leaves."""
    if condition == terms.FALSE:
        return Search()
    context, cancelled = z3.Context(), threading.Event()

    def stop() -> None:
        cancelled.set()
        context.interrupt()

    # On the main thread, Z3's bindings would lose a KeyboardInterrupt in a destructor, or turn it into another error.
    return run_interruptibly(lambda: _search(condition, counts, timeout, context, cancelled), stop)


def _search(
    condition: Term, counts: Mapping[Term, Term], timeout: float, context: z3.Context, cancelled: threading.Event
) -> Search:
    encoder = _Encoder(context)
    for leaf, count in counts.items():
        encoder.declare(leaf, count)
    goal = encoder.encode(condition)
    solver = z3.Solver(ctx=encoder.context)
    solver.set("timeout", max(1, int(timeout * 1000)))
    solver.set("ctrl_c", False)  # or Z3 would take the signal for itself
    solver.add(encoder.truth(goal), *encoder.constraints)
    for assumptions in ([], [goal.known]):
        outcome = z3.unknown if cancelled.is_set() else solver.check(*assumptions)
        if outcome == z3.unknown:
            return Search(doubt=f"the solver found no answer in {timeout:g} s")
        if outcome == z3.unsat:
            return Search(doubt=_doubt(condition)) if assumptions else Search()
        model = solver.model()
        point = {leaf: model.eval(encoder.encode(leaf).expression, model_completion=True).as_long() for leaf in counts}
        if terms.evaluate(condition, point):  # Replayed, so that no approximation can pass for a fault.
            return Search(point)
    return Search(doubt=_doubt(condition))


def _doubt(condition: Term) -> str:
    origins = [part.origin for part in terms.parts(condition) if isinstance(part, Data)]
    reasons = dict.fromkeys(
        f"{origin.description} (line {origin.location.line})" if origin.location else origin.description
        for origin in origins
    )
    unfollowed = "bitwise arithmetic on large values, or a division or shift that may be undefined"
    return f"it depends on {' and '.join(list(reasons)[:3]) or unfollowed}"


class _Value(NamedTuple):
    """An integer or Boolean of Z3's between ``low`` and ``high``. Where ``known`` holds, no unknown went into it."""

    expression: Any
    low: int
    high: int
    known: Any


class _Encoder:
    def __init__(self, context: z3.Context) -> None:
        self.context = context
        self.constraints: list[Any] = []
        self._values: dict[Term, _Value] = {}
        self._unknowns: dict[tuple[object, ...], _Value] = {}
        self._always, self._never = z3.BoolVal(True, self.context), z3.BoolVal(False, self.context)

    def declare(self, leaf: Term, count: Term) -> None:
        # An empty range is left to the paths, which rule out a loop's trips more exactly.
        self._values[leaf] = self._fresh(0, max(0, self.encode(count).high - 1))._replace(known=self._always)

    def encode(self, root: Term) -> _Value:
        for term in terms.parts(root, inside=lambda term: () if term in self._values else term.args):
            if term not in self._values:
                self._values[term] = self._encode(term, [self._values[arg] for arg in term.args])
        return self._values[root]

    def truth(self, value: _Value) -> Any:
        return value.expression if z3.is_bool(value.expression) else value.expression != 0

    def _number(self, value: _Value) -> Any:
        one, zero = z3.IntVal(1, self.context), z3.IntVal(0, self.context)
        return z3.If(value.expression, one, zero) if z3.is_bool(value.expression) else value.expression

    def _constant(self, number: int) -> _Value:
        return _Value(z3.IntVal(number, self.context), number, number, self._always)

    def _fresh(self, low: int, high: int) -> _Value:
        variable = z3.FreshInt(ctx=self.context)
        self.constraints += [low <= variable, variable <= high]
        return _Value(variable, low, high, self._never)

    def _all_known(self, *values: _Value) -> Any:
        conditions = [value.known for value in values if value.known is not self._always]
        return z3.And(conditions) if conditions else self._always

    def _encode(self, term: Term, args: list[_Value]) -> _Value:
        if isinstance(term, Const):
            return self._constant(term.value)
        if isinstance(term, Data):
            key = (term.origin, *(arg.expression.get_id() for arg in args))
            if key not in self._unknowns:
                self._unknowns[key] = self._fresh(*terms.signed_range(term.bits))
            return self._unknowns[key]
        assert isinstance(term, Apply), f"{term} has no range"
        if term.op == "select":
            return self._select(*args)
        if term.bits == 1:
            return self._logic(term.op, args)
        numbers = [arg._replace(expression=self._number(arg)) for arg in args]
        return self._wrapped(self._arithmetic(term.op, *numbers), term.bits)

    def _select(self, condition: _Value, if_true: _Value, if_false: _Value) -> _Value:
        test = self.truth(condition)
        known = self._all_known(condition, if_true, if_false)
        if known is not self._always:
            known = z3.And(condition.known, z3.If(test, if_true.known, if_false.known))
        if condition.low == condition.high:
            return (if_true if condition.low else if_false)._replace(known=known)
        chosen = z3.If(test, self._number(if_true), self._number(if_false))
        return _Value(chosen, min(if_true.low, if_false.low), max(if_true.high, if_false.high), known)

    def _logic(self, op: str, args: list[_Value]) -> _Value:
        known = self._all_known(*args)
        corners = {int(terms.OPERATIONS[op](*ends) or 0) for ends in itertools.product(*(arg[1:3] for arg in args))}
        if op in terms.COMPARISONS:
            low, high = (0, 1) if op in ("eq", "ne") else (min(corners), max(corners))
            return _Value(terms.OPERATIONS[op](*map(self._number, args)), low, high, known)
        truths = [self.truth(arg) for arg in args]
        if op in ("and", "or") and known is not self._always:
            decisive = [z3.And(arg.known, truth == (op == "or")) for arg, truth in zip(args, truths)]
            known = z3.Or(known, *decisive)
        connective = {"and": z3.And, "or": z3.Or, "xor": z3.Xor, "not": z3.Not}[op]
        return _Value(connective(*truths), min(corners), max(corners), known)

    def _wrapped(self, value: _Value, bits: int) -> _Value:
        return value if bits == terms.UNBOUNDED else self._modulo(value, *terms.signed_range(bits))

    def _modulo(self, value: _Value, low: int, high: int) -> _Value:
        """The number between ``low`` and ``high`` that differs from the value by a multiple of their span."""
        if low <= value.low and value.high <= high:
            return value
        number, span = value.expression, high - low + 1
        if low - span <= value.low and value.high <= high + span:
            outside = z3.If(number < low, number + span, number - span)
        else:
            outside = (number - low) % span + low
        return _Value(z3.If(z3.And(low <= number, number <= high), number, outside), low, high, value.known)

    def _arithmetic(self, op: str, left: _Value, right: _Value | None = None) -> _Value:
        if right is None:
            return left
        if op == "unsigned":
            return self._modulo(left, 0, (1 << right.low) - 1)
        if op == "pow2":
            return self._power_of_two(left, right.low)
        if op in ("and", "or", "xor"):
            return self._bitwise(op, left, right)
        if op in ("div", "rem", "floordiv"):
            return self._division(op, left, right)
        if op == "mul":
            narrow, wide = sorted((left, right), key=lambda value: value.high - value.low)
            expression = self._by_cases(narrow, lambda factor: wide.expression * factor)
        elif op in ("min", "max"):
            first, second = (left, right) if op == "min" else (right, left)
            expression = z3.If(left.expression <= right.expression, first.expression, second.expression)
        else:
            expression = terms.OPERATIONS[op](left.expression, right.expression)
        return _Value(expression, *_extremes(op, left[1:3], right[1:3]), self._all_known(left, right))

    def _by_cases(self, value: _Value, compute: Callable[[Any], Any]) -> Any:
        if value.high - value.low >= _MAX_CASES:
            return compute(value.expression)
        result = compute(value.high)
        for case in range(value.low, value.high):
            result = z3.If(value.expression == case, compute(case), result)
        return result

    def _defined_if(self, defined: Any, value: _Value) -> _Value:
        anything = self._fresh(*terms.signed_range(64))
        return self._select(_Value(defined, 0, 1, value.known), value, anything)

    def _power_of_two(self, exponent: _Value, bits: int) -> _Value:
        low, high = (min(max(end, 0), bits - 1) for end in exponent[1:3])
        power = self._by_cases(exponent._replace(low=low, high=high), lambda case: z3.IntVal(1 << case, self.context))
        value = _Value(power, 1 << low, 1 << high, exponent.known)
        in_range = z3.And(exponent.expression >= 0, exponent.expression < bits)
        return value if (low, high) == exponent[1:3] else self._defined_if(in_range, value)

    def _division(self, op: str, left: _Value, right: _Value) -> _Value:
        def divide(divisor: Any) -> Any:
            """Z3 rounds so that the remainder is never negative."""
            number = left.expression
            result = (lambda dividend: dividend % divisor) if op == "rem" else (lambda dividend: dividend / divisor)
            return (
                result(number)
                if left.low >= 0 or op == "floordiv"
                else z3.If(number >= 0, result(number), -result(-number))
            )

        largest = max(abs(right.low), abs(right.high), 1)
        if op == "rem":
            low, high = max(min(left.low, 0), 1 - largest), min(max(left.high, 0), largest - 1)
        else:
            divisors = [end for end in (right.low, -1, 1, right.high) if right.low <= end <= right.high]
            low, high = _extremes(op, left[1:3], divisors)
        value = _Value(self._by_cases(right, divide), low, high, self._all_known(left, right))
        if right.low > 0 or (right.high < 0 and op != "floordiv"):
            return value
        return self._defined_if(right.expression > 0 if op == "floordiv" else right.expression != 0, value)

    def _bitwise(self, op: str, left: _Value, right: _Value) -> _Value:
        """``x | y`` is ``x + y - (x & y)``, and ``x ^ y`` takes that off twice."""
        width = max(max(value.high, ~value.low).bit_length() for value in (left, right))
        highs = [value.high for value in (left, right) if value.low >= 0]
        low, high = (0 if len(highs) == 2 else -(1 << width)), (1 << width) - 1
        if op == "and" and highs:
            low, high = 0, min(highs)
        common = self._common_bits(left, right, width)
        if common is None:
            return self._fresh(low, high)
        total = left.expression + right.expression
        expression = {"and": common, "or": total - common, "xor": total - 2 * common}[op]
        return _Value(expression, low, high, self._all_known(left, right))

    def _common_bits(self, left: _Value, right: _Value, width: int) -> Any:
        for value, mask in ((left, right), (right, left)):
            if mask.low == mask.high:
                return self._masked(value.expression, mask.low)
        if width > _MAX_BITS or min(left.low, right.low) < 0:
            return None
        bits = [
            (self._masked(left.expression, 1 << bit), self._masked(right.expression, 1 << bit)) for bit in range(width)
        ]
        return sum((z3.If(first != 0, second, 0) for first, second in bits), z3.IntVal(0, self.context))

    def _masked(self, number: Any, mask: int) -> Any:
        if mask < 0:
            return number - self._masked(number, ~mask)
        result = z3.IntVal(0, self.context)
        while mask:
            start = mask & -mask
            end = (mask + start) & ~mask  # The bit above the lowest run of ones.
            result += number % end - number % start
            mask &= ~(end - 1)
        return result


def _extremes(op: str, *ends: Any) -> tuple[int, int]:
    """The range of an operation that is monotonic between the given values of its operands."""
    results = [result for corner in itertools.product(*ends) if (result := terms.OPERATIONS[op](*corner)) is not None]
    return min(results, default=0), max(results, default=0)
