"""The term of a pointer, taken apart into what it starts from and how far it has moved."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen.analysis import terms
from tle_codegen.analysis.terms import FALSE, TRUE, ZERO, Apply, Const, Term, apply, select


class Address(NamedTuple):
    """Where ``condition`` holds, the pointer is ``offset`` units from its root."""

    condition: Term
    offset: Term


def _sources(pointer: Term) -> Sequence[Term]:
    if not isinstance(pointer, Apply):
        return ()
    return pointer.args[1:] if pointer.op == "select" else pointer.args[:1]


def unit_of(pointer: Term, element_bytes: int) -> int:
    """The largest number of bytes that divides an element and every move of the pointer."""
    moves = [part for part in terms.parts(pointer, inside=_sources) if isinstance(part, Apply) and part.op == "advance"]
    return math.gcd(element_bytes, *(size.value for move in moves if isinstance(size := move.args[2], Const)))


def addresses(pointer: Term, unit: int) -> dict[Term, Address]:
    """An address for each root that the pointer may have: an argument, or an unknown pointer."""
    found: dict[Term, dict[Term, Address]] = {}
    for part in terms.parts(pointer, inside=_sources):
        match part:
            case Apply("advance", (source, count, Const(size))):
                distance = apply("mul", count, size // unit)
                found[part] = {
                    root: Address(condition, apply("add", offset, distance))
                    for root, (condition, offset) in found[source].items()
                }
            case Apply("select", (choice, if_true, if_false)):
                found[part] = _choose(choice, found[if_true], found[if_false])
            case _:
                found[part] = {part: Address(TRUE, ZERO)}
    return found[pointer]


def _choose(choice: Term, if_true: dict[Term, Address], if_false: dict[Term, Address]) -> dict[Term, Address]:
    chosen = {}
    for root, address in (if_true | if_false).items():
        first, second = (side.get(root, Address(FALSE, address.offset)) for side in (if_true, if_false))
        condition = select(choice, first.condition, second.condition, bits=1)
        chosen[root] = Address(condition, select(choice, first.offset, second.offset))
    return chosen
