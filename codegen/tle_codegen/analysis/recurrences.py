"""The values that a loop carries, as terms of its trip.

The body is read once with an unknown standing for each carried value. What it yields then shows how each one changes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis import addresses, terms
from tle_codegen.analysis.graph import Counter
from tle_codegen.analysis.terms import ZERO, Apply, Const, Data, Term, Trip, apply, select


class Recurrence(NamedTuple):
    value: ir.Value
    unknown: Data
    initial: Term
    yielded: Term


def trip_count(gap: Term, step: Term) -> Term:
    """How many positive steps it takes to close a gap."""
    return select(apply("lt", ZERO, gap), apply("div", apply("add", gap, apply("sub", step, 1)), step), ZERO)


class Recurrences:
    """Solves for all that one loop carries."""

    def __init__(self, trip: Trip, recurrences: Sequence[Recurrence]) -> None:
        self._trip = trip
        self._recurrences = {recurrence.unknown.origin: recurrence for recurrence in recurrences}
        self._unknowns = {recurrence.unknown.origin: recurrence.unknown for recurrence in recurrences}
        solved = {origin: self._closed_form(recurrence) for origin, recurrence in self._recurrences.items()}
        self._solutions = {origin: solution for origin, solution in solved.items() if solution is not None}
        self._solutions |= {
            origin: self._from_last_trip(recurrence)
            for origin, recurrence in self._recurrences.items()
            if origin not in self._solutions
        }

    def learn(self, unknown: Data, solution: Term) -> None:
        """Adds an unknown of the loop that is no carried value."""
        self._unknowns[unknown.origin], self._solutions[unknown.origin] = unknown, solution

    def resolve(self, term: Term) -> Term:
        """The term with each unknown replaced by all that is known of it."""

        def rebuild(part: Term, args: list[Term]) -> Term:
            if not (isinstance(part, Data) and part.origin in self._solutions):
                return terms.with_args(part, args)
            own_args = self._unknowns[part.origin].args
            moved = {own: arg for own, arg in zip(own_args, args) if own != arg and not isinstance(own, Const)}
            return terms.substitute(self._solutions[part.origin], moved)

        return terms.fold(term, rebuild)

    def counted(self, condition: Term, unknown_count: Term) -> tuple[Term, Counter] | None:
        """For a comparison of an evenly moving integer with a fixed bound: on how many trips in a row it holds."""
        if not (isinstance(condition, Apply) and condition.op in ("lt", "le")):
            return None
        match [arg for arg in condition.args if self._varies(arg)]:
            case [Data(origin) as unknown] if origin in self._recurrences:
                recurrence = self._recurrences[origin]
            case _:
                return None
        match recurrence.yielded:
            case Apply("add", (moved, step)) if moved is unknown and not self._varies(step):
                pass
            case Apply("sub", (moved, decrement)) if moved is unknown and not self._varies(decrement):
                step = apply("sub", ZERO, decrement)
            case _:
                return None
        left, right = (recurrence.initial if arg is unknown else arg for arg in condition.args)
        gap = apply("add", apply("sub", right, left), int(condition.op == "le"))
        closing = step if condition.args[0] is unknown else apply("sub", ZERO, step)
        count = select(apply("lt", ZERO, closing), trip_count(gap, closing), unknown_count)
        value = apply("add", recurrence.initial, apply("mul", self._trip, step))
        return count, Counter(value, step, unknown.bits)

    def _varies(self, term: Term) -> bool:
        return self._trip in terms.parts(term)  # Every unknown made in the loop has the trip among its arguments.

    def _closed_form(self, recurrence: Recurrence) -> Term | None:
        """Repeats ``trip`` times a change that is the same on every trip."""
        match recurrence.initial, recurrence.yielded:
            case Const(start), Apply("rem", (Apply("add", (moved, Const(step)), bits), Const(size))) if (
                moved is recurrence.unknown and 0 <= start < size and 0 <= step <= terms.signed_range(bits)[1] - size
            ):
                return apply("rem", apply("add", start, apply("mul", self._trip, step)), size, bits=bits)
        varying: set[Term] = {self._trip}
        repeated: dict[Term, Term] = {recurrence.unknown: recurrence.initial}
        for part in terms.parts(recurrence.yielded):
            if varying.intersection(part.args):
                varying.add(part)
            changing = [index for index, arg in enumerate(part.args) if arg in varying]
            if isinstance(part, Apply) and changing and all(part.args[index] in repeated for index in changing):
                args = [repeated.get(arg, arg) for arg in part.args]
                if (solution := self._repeat(part, args, changing)) is not None:
                    repeated[part] = solution
        return repeated.get(recurrence.yielded)

    def _repeat(self, change: Apply, args: list[Term], changing: list[int]) -> Term | None:
        match change.op, changing:
            case ("add", [index]) | ("sub" | "advance", [0 as index]):
                step = 1 - index
                args[step] = apply("mul", self._trip, args[step])
                return terms.with_args(change, args)
            case "select", [1, 2]:
                return terms.with_args(change, args)
        return None

    def _from_last_trip(self, recurrence: Recurrence) -> Term:
        """Looks one trip back, which is exact for a value that does not depend on its own past."""
        value, unknown, initial, yielded = recurrence
        if isinstance(value.element, ir.PointerType):
            unit = addresses.unit_of(yielded, value.element.pointee.bytes)
            if list(addresses.addresses(yielded, unit)) == [unknown]:
                distance = select(apply("eq", self._trip, ZERO), ZERO, Data(unknown.origin, unknown.args, 64), 64)
                return apply("advance", initial, distance, unit)
        previous = terms.substitute(self.resolve(yielded), {self._trip: apply("sub", self._trip, 1)})
        return select(apply("eq", self._trip, ZERO), initial, previous, unknown.bits)
