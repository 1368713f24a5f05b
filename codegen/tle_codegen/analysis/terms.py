"""Integer expressions over a launch's unknowns: what the access graph is written in.

A term stands for one element of a value. Booleans are 0 and 1. Terms share their parts and may be thousands of levels
deep, so every algorithm here visits each part once, without recursion.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tle_codegen.location import Location

T = TypeVar("T")

#: The width of arithmetic that never wraps.
UNBOUNDED = 0


class Term:
    """``bits`` is the signed width that the value is known to have, or ``UNBOUNDED``."""

    args: tuple[Term, ...]
    bits: int

    def __str__(self) -> str:
        return fold(self, _format)[0]


class Leaf(Term):
    """A term without parts. Leaves compare by value, all other terms by identity."""

    args = ()
    bits = 32


@dataclass(frozen=True)
class Const(Leaf):
    value: int


@dataclass(frozen=True)
class Param(Leaf):
    """An argument of the kernel."""

    name: str
    bits: int = field(default=32, compare=False)


@dataclass(frozen=True)
class ProgramId(Leaf):
    axis: int


@dataclass(frozen=True)
class NumPrograms(Leaf):
    axis: int


@dataclass(frozen=True)
class SubVecId(Leaf):
    """Which of the two vector units is running."""


@dataclass(frozen=True)
class Lane(Leaf):
    """The index along one axis of the tile."""

    axis: int


@dataclass(frozen=True)
class Trip(Leaf):
    """How many iterations ``graph.loops[loop]`` has finished."""

    loop: int
    bits = UNBOUNDED


@dataclass(frozen=True, eq=False)
class Origin:
    """Where values that cannot be known before the launch come from."""

    description: str
    location: Location | None


@dataclass(frozen=True, eq=False)
class Data(Term):
    """An unknown value, such as a loaded one. It is a function of ``args``: the trips and the element that made it."""

    origin: Origin
    args: tuple[Term, ...] = field(repr=False)
    bits: int


@dataclass(frozen=True, eq=False)
class Apply(Term):
    """An operation of ``OPERATIONS``, whose result wraps to ``bits``. Build one with :func:`apply`."""

    op: str
    args: tuple[Term, ...] = field(repr=False)
    bits: int
    location: Location | None


FALSE = ZERO = Const(0)
TRUE = ONE = Const(1)


def _divide(left: int, right: int) -> int | None:
    return None if right == 0 else abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


#: The meaning of each operation on unbounded integers; ``None`` where it has none.
OPERATIONS: dict[str, Callable[..., int | None]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": lambda left, right: None if right == 0 else abs(left) % abs(right) * (-1 if left < 0 else 1),
    "floordiv": lambda left, right: left // right if right > 0 else None,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "not": operator.not_,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
    "trunc": lambda value: value,
    "unsigned": lambda value, bits: value % (1 << bits),
    "pow2": lambda exponent, bits: 1 << exponent if 0 <= exponent < bits else None,
    # A pointer moved by a number of elements of a size in bytes. None is left in a finished graph.
    "advance": lambda pointer, offset, size: pointer + offset * size,
}
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
#: The operations whose result may not fit the width of their operands.
WRAPPING = frozenset({"add", "sub", "mul", "div", "trunc"})


def signed_range(bits: int) -> tuple[int, int]:
    """The least and greatest value of a width."""
    return (0, 1) if bits == 1 else (-(1 << (bits - 1)), (1 << (bits - 1)) - 1)


def wrap(value: int, bits: int) -> int:
    if bits == UNBOUNDED:
        return value
    low, _ = signed_range(bits)
    return (value - low) % (1 << bits) + low


def apply(op: str, *operands: Term | int, bits: int = UNBOUNDED, location: Location | None = None) -> Term:
    """An operation on terms, with constants folded."""
    args = tuple(Const(operand) if isinstance(operand, int) else operand for operand in operands)
    bits = 1 if op in COMPARISONS or op == "not" else bits
    numbers = [arg.value for arg in args if isinstance(arg, Const)]
    if len(numbers) == len(args) and (value := OPERATIONS[op](*numbers)) is not None:
        return Const(wrap(int(value), bits))
    same = _equivalent_operand(op, args, bits)
    if same is None:
        return Apply(op, args, bits, location)
    fits = op not in WRAPPING or bits == UNBOUNDED or UNBOUNDED < same.bits <= bits or same == ZERO
    return same if fits else Apply("trunc", (same,), bits, location)


def _equivalent_operand(op: str, args: tuple[Term, ...], bits: int) -> Term | None:
    match op, args:
        case "select", (Const(condition), if_true, if_false):
            return if_true if condition else if_false
        case "select", (_, if_true, if_false) if if_true == if_false:
            return if_true
        case "mul" | "and", (Const(0), _) | (_, Const(0)):
            return ZERO
        case "or", (Const(1), _) | (_, Const(1)) if bits == 1:
            return TRUE
        case "and", (Const(1), other) | (other, Const(1)) if bits == 1:
            return other
        case "add" | "or" | "xor", (Const(0), other) | (other, Const(0)):
            return other
        case "mul", (Const(1), other) | (other, Const(1)):
            return other
        case ("sub", (other, Const(0))) | ("div" | "floordiv", (other, Const(1))) | ("trunc", (other,)):
            return other
    return None


def select(condition: Term, if_true: Term, if_false: Term, bits: int = UNBOUNDED) -> Term:
    return apply("select", condition, if_true, if_false, bits=bits)


def all_of(*conditions: Term) -> Term:
    result: Term = TRUE
    for condition in conditions:
        result = apply("and", result, condition, bits=1)
    return result


def any_of(*conditions: Term) -> Term:
    result: Term = FALSE
    for condition in conditions:
        result = apply("or", result, condition, bits=1)
    return result


def between(low: Term | int, term: Term, high: Term | int) -> Term:
    return all_of(apply("le", low, term), apply("le", term, high))


def lanes(shape: Sequence[int]) -> tuple[Term, ...]:
    """The index of any one element of a tile."""
    return tuple(Lane(axis) if size > 1 else ZERO for axis, size in enumerate(shape))


def parts(*roots: Term, inside: Callable[[Term], Sequence[Term]] = lambda term: term.args) -> Iterator[Term]:
    """Each distinct term once, after the terms ``inside`` it."""
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        term, expanded = stack.pop()
        if expanded:
            yield term
        elif term not in seen:
            seen.add(term)
            stack += [(term, True), *((arg, False) for arg in reversed(inside(term)))]


def conjuncts(condition: Term) -> list[Term]:
    """The conditions that must all hold."""

    def sides(term: Term) -> Sequence[Term]:
        return term.args if isinstance(term, Apply) and term.op == "and" and term.bits == 1 else ()

    return [term for term in parts(condition, inside=sides) if not sides(term) and term != TRUE]


def fold(root: Term, combine: Callable[[Term, list[T]], T]) -> T:
    """Calls ``combine`` on each part, with the results for its arguments."""
    results: dict[Term, T] = {}
    for term in parts(root):
        results[term] = combine(term, [results[arg] for arg in term.args])
    return results[root]


def with_args(term: Term, args: Sequence[Term]) -> Term:
    if tuple(args) == term.args:
        return term
    if isinstance(term, Data):
        return Data(term.origin, tuple(args), term.bits)
    assert isinstance(term, Apply)
    return apply(term.op, *args, bits=term.bits, location=term.location)


def substitute(root: Term, values: Mapping[Term, Term | int]) -> Term:
    """Replaces parts all at once, and folds what becomes constant."""

    def rebuild(term: Term, args: list[Term]) -> Term:
        new = values[term] if term in values else with_args(term, args)
        return Const(new) if isinstance(new, int) else new

    return fold(root, rebuild)


def evaluate(term: Term, values: Mapping[Term, int]) -> int | None:
    """What the machine computes, given values for leaves; ``None`` if that takes more to know."""
    result = substitute(term, values)
    return result.value if isinstance(result, Const) else None


_INFIX = {
    "or": ("|", 1), "xor": ("^", 2), "and": ("&", 3), "lt": ("<", 4), "le": ("<=", 4), "eq": ("==", 4),
    "ne": ("!=", 4), "add": ("+", 5), "sub": ("-", 5), "mul": ("*", 6), "div": ("//", 6), "rem": ("%", 6),
}  # fmt: skip
_TIGHTEST = 7
_MAX_TEXT_LENGTH = 400


def _format(term: Term, args: list[tuple[str, int]]) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    texts = [text if len(text) < _MAX_TEXT_LENGTH else "..." for text, _ in args]
    if not (isinstance(term, Apply) and term.op in _INFIX):
        return _format_atom(term, ", ".join(texts)), _TIGHTEST
    symbol, level = _INFIX[term.op]
    # Python binds `&` more tightly than `<`, so comparisons under it keep their brackets.
    least = (5, 5) if level <= 4 else (level, level + (term.op != "add"))
    left, right = (
        text if binds >= needed or binds == level <= 3 else f"({text})"
        for text, (_, binds), needed in zip(texts, args, least)
    )
    return f"{left} {symbol} {right}", level


def _format_atom(term: Term, args: str) -> str:
    match term:
        case Const(value):
            return str(value)
        case Param(name):
            return name
        case ProgramId(axis):
            return f"pid{axis}"
        case NumPrograms(axis):
            return f"programs{axis}"
        case Lane(axis):
            return f"lane{axis}"
        case Trip(loop):
            return f"trip{loop}"
        case Data(origin):
            return f"data@{origin.location.line}({args})" if origin.location else f"data({args})"
        case Apply(op, bits=bits):
            return f"int{bits}({args})" if op == "trunc" else f"{op}({args})"
    return "sub_vec_id"
