"""Decides, for one launch, whether each access stays inside its tensor."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tle_codegen.analysis import terms
from tle_codegen.analysis.graph import (
    Access,
    AccessGraph,
    Loop,
    Obligation,
    Refusal,
    Window,
    counter_obligations,
)
from tle_codegen.analysis.terms import Apply, Const, Lane, Term, all_of, any_of, apply, between
from tle_codegen.errors import CheckError, CheckKind, Note, SetupError
from tle_codegen.location import Location

if TYPE_CHECKING:
    from tle_codegen.analysis.solver import Search

#: Seconds that the solver may spend on one question.
DEFAULT_TIMEOUT = 10.0

Subject = Access | Window | Loop | Refusal


class Extent(NamedTuple):
    """The elements that belong to a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    element_bytes: int

    @classmethod
    def of(cls, tensor: Any) -> Extent:
        return cls(tuple(tensor.shape), tuple(tensor.stride()), tensor.element_size())

    @property
    def span(self) -> int:
        """How many elements lie between its first and its last, both included."""
        return 0 if 0 in self.shape else 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides))

    def contains(self, index: Term) -> Term:
        """The gaps between the rows of a view do not belong to it, unless its axes interleave."""
        inside = [between(0, index, self.span - 1)]
        axes = sorted((step, size) for size, step in zip(self.shape, self.strides) if size > 1 and step > 0)
        reach = 1
        for step, size in axes:
            if step < reach:
                return inside[0]
            reach += (size - 1) * step
        rest, reach = index, self.span
        for step, size in reversed(axes):
            rest, reach = apply("rem", rest, step), reach - (size - 1) * step
            if reach < step:
                inside.append(apply("lt", rest, reach))
        return all_of(*inside)


class Status(enum.Enum):
    PROVED = "proved"
    FAULTY = "faulty"
    UNDECIDED = "undecided"


class Fault(NamedTuple):
    """Where a fault happens, whatever the tensors hold. ``trips`` has an entry for each loop around it."""

    kind: CheckKind
    program: tuple[int, ...]
    lane: tuple[int, ...]
    trips: tuple[int, ...]
    #: The offset that the machine computes; ``None`` unless the subject is an access.
    offset: int | None
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Verdict:
    subject: Subject
    status: Status
    message: str
    fault: Fault | None = None

    @property
    def location(self) -> Location | None:
        return self.subject.location

    def __str__(self) -> str:
        return f"{self.location or 'unknown line'}: {self.status.value}: {self.message}"


@dataclass(frozen=True)
class BoundsReport:
    """A verdict for each access, run-time window and refusal, and for each loop whose counter may overflow."""

    verdicts: tuple[Verdict, ...]

    @property
    def proved(self) -> list[Verdict]:
        return self._with(Status.PROVED)

    @property
    def faulty(self) -> list[Verdict]:
        return self._with(Status.FAULTY)

    @property
    def undecided(self) -> list[Verdict]:
        return self._with(Status.UNDECIDED)

    @property
    def all_proved(self) -> bool:
        return len(self.proved) == len(self.verdicts)

    def raise_if_faulty(self) -> None:
        """Raises a :class:`CheckError` for the first fault."""
        for verdict in self.verdicts:
            if verdict.fault:
                raise CheckError(verdict.fault.kind, verdict.message, verdict.location, verdict.fault.notes)

    def _with(self, status: Status) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.status is status]

    def __str__(self) -> str:
        return "\n".join(map(str, self.verdicts))


def launch_values(graph: AccessGraph, grid: Sequence[int], arguments: Mapping[str, Any]) -> dict[Term, int]:
    """The numbers that a launch puts in place of the graph's integer arguments and grid sizes."""
    if not 1 <= len(grid) <= 3 or any(size < 0 for size in grid):
        raise ValueError(f"a grid has one to three sizes, none negative, not {grid}")
    if missing := [argument.name for argument in graph.arguments if argument.name not in arguments]:
        raise TypeError(f"no value was given for {', '.join(missing)}, which {graph.kernel} takes")
    values: dict[Term, int] = {terms.NumPrograms(axis): int(size) for axis, size in enumerate((*grid, 1, 1)[:3])}
    for name, element, is_pointer in graph.arguments:
        if not is_pointer and not element.is_float:
            values[terms.Param(name)] = terms.wrap(int(arguments[name]), element.bits)
    return values


def _extent_of(tensor: Any, element_bytes: int) -> Extent:
    return Extent((tensor,), (1,), element_bytes) if isinstance(tensor, int) else Extent.of(tensor)


class BoundsChecker:
    """``arguments`` maps names to numbers and tensors. A number of elements may stand for a tensor."""

    def __init__(
        self, graph: AccessGraph, grid: Sequence[int], arguments: Mapping[str, Any], timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        try:
            from tle_codegen.analysis import solver
        except ImportError as error:
            raise SetupError(
                "static checking needs Z3: run `pip install z3-solver`, or install TLE with its extra `check`"
            ) from error
        self._find = solver.find
        self._graph = graph
        self._values = launch_values(graph, grid, arguments)
        self._rank = len(grid)
        self._timeout = timeout
        self._extents = {
            name: _extent_of(arguments[name], element.bytes)
            for name, element, is_pointer in graph.arguments
            if is_pointer
        }
        self._launched = Const(int(all(grid)))

    def check(self) -> BoundsReport:
        loops = [self._check_loop(loop) for loop in self._graph.loops]
        verdicts = [
            *map(self._check_access, self._graph.accesses),
            *map(self._check_window, self._graph.windows),
            *(verdict for verdict in loops if verdict.status is not Status.PROVED),
            *(Verdict(refusal, Status.UNDECIDED, refusal.message) for refusal in self._graph.refusals),
        ]
        return BoundsReport(tuple(verdicts))

    def masked_elements_outside(self, access: Access) -> bool:
        """Whether some element that the mask turns off is sure to point outside the tensor."""
        outside = apply("not", self._inside(access, access.offset))
        return self._search(access, apply("not", access.mask), outside).point is not None

    def _search(self, subject: Access | Window | Loop, *conditions: Term) -> Search:
        counts: dict[Term, Term] = {terms.ProgramId(axis): terms.NumPrograms(axis) for axis in range(3)}
        counts[terms.SubVecId()] = Const(2)
        for loop in (self._graph.loops[index] for index in subject.loops):
            counts[loop.trip] = apply("add", loop.count, int(loop.kind == "while"))  # Its test runs once more.
        if not isinstance(subject, Loop):
            counts |= {Lane(axis): Const(size) for axis, size in enumerate(subject.shape)}
        condition = terms.substitute(all_of(self._launched, *subject.path, *conditions), self._values)
        counts = {leaf: terms.substitute(count, self._values) for leaf, count in counts.items()}
        return self._find(condition, counts, self._timeout)

    def _inside(self, access: Access, offset: Term) -> Term:
        extent = self._extents[access.base]
        if access.offset_bytes == access.element_bytes == extent.element_bytes:
            return extent.contains(offset)
        first = apply("mul", offset, access.offset_bytes)
        ends = first, apply("add", first, access.element_bytes - 1)
        return all_of(*(extent.contains(apply("floordiv", byte, extent.element_bytes)) for byte in ends))

    def _check_access(self, access: Access) -> Verdict:
        extent, meant = self._extents[access.base], _without_wrapping(access.offset)
        tensor = f"`{access.base}` of shape {list(extent.shape)}"
        strays = any_of(apply("not", self._inside(access, access.offset)), apply("ne", access.offset, meant))
        point, doubt = self._search(access, access.mask, strays)
        if point is None:
            return _no_fault(access, f"the {access.kind} stays inside {tensor}", doubt)

        # The element that just misses says more than an arbitrary one.
        edges = any_of(*(apply("eq", access.offset, edge) for edge in (-1, extent.span)))
        point = self._search(access, access.mask, strays, edges).point or point
        known = self._values | point
        offset, intended = (terms.evaluate(term, known) for term in (access.offset, meant))
        verb = "writes" if access.writes else "reads"
        notes = _overflows((each for each in self._graph.obligations(access) if each.role != "loop"), known)
        if offset != intended:
            message = f"{verb} offset {offset} of {tensor} instead of {intended}"
            return self._faulty(access, "overflow", known, message, offset, notes)
        gap = offset is not None and 0 <= offset < extent.span and access.element_bytes == extent.element_bytes
        where = f"in a gap of {tensor} and strides {list(extent.strides)}" if gap else f"outside {tensor}"
        return self._faulty(access, "out-of-bounds", known, f"{verb} offset {offset}, {where}", offset, notes)

    def _check_window(self, window: Window) -> Verdict:
        fits = all_of(*(between(0, offset, limit) for offset, limit in zip(window.offsets, window.limits)))
        point, doubt = self._search(window, apply("not", fits))
        if point is None:
            return _no_fault(window, f"the {window.kind} stays inside {window.name}", doubt)
        known = self._values | point
        offsets = ", ".join(str(terms.substitute(offset, known)) for offset in window.offsets)
        message = (
            f"starts the {window.kind} of {window.name} at [{offsets}], but the last start is {list(window.limits)}"
        )
        return self._faulty(window, "out-of-bounds", known, message)

    def _check_loop(self, loop: Loop) -> Verdict:
        overflows = any_of(*(apply("not", each.holds) for each in counter_obligations(loop)))
        point, doubt = self._search(loop, overflows)
        if point is None:
            # A loaded bound is assumed to be below the largest integer by a step, or no such loop could be proved.
            is_loaded = any(isinstance(part, terms.Data) for part in terms.parts(loop.count, *loop.path))
            return _no_fault(loop, "the loop's counter fits its type", "" if is_loaded else doubt)
        known = self._values | point
        notes = _overflows(counter_obligations(loop), known)
        return self._faulty(loop, "overflow", known, f"steps the loop's counter too far: {notes[0].message}")

    def _faulty(
        self,
        subject: Access | Window | Loop,
        kind: CheckKind,
        point: Mapping[Term, int],
        message: str,
        offset: int | None = None,
        notes: Sequence[Note] = (),
    ) -> Verdict:
        program = tuple(point[terms.ProgramId(axis)] for axis in range(self._rank))
        lane = tuple(point[Lane(axis)] for axis in range(len(subject.shape))) if not isinstance(subject, Loop) else ()
        trips = tuple(point[terms.Trip(loop)] for loop in subject.loops)
        place = [f"{name} {list(at)}" for name, at in (("program", program), ("trip", trips), ("element", lane)) if at]
        fault = Fault(kind, program, lane, trips, offset, tuple(notes))
        return Verdict(subject, Status.FAULTY, f"{', '.join(place)} {message}", fault)


def _no_fault(subject: Subject, claim: str, doubt: str) -> Verdict:
    if doubt:
        return Verdict(subject, Status.UNDECIDED, f"cannot tell whether {claim}: {doubt}")
    return Verdict(subject, Status.PROVED, claim)


def _overflows(obligations: Iterable[Obligation], point: Mapping[Term, int]) -> list[Note]:
    """The first operation that wraps at the point, if any does."""
    for obligation in obligations:
        if terms.evaluate(obligation.holds, point) == 0:
            value = terms.evaluate(obligation.term, point)
            return [Note(f"{value} does not fit {obligation.bits} bits", obligation.location)]
    return []


def _without_wrapping(offset: Term) -> Term:
    """The offset that the author meant: its sums and products are exact.

    Under a remainder or a bitwise operation, and in narrow types, wrapping may be the very point, as in a hash.
    """

    def summands(term: Term) -> Sequence[Term]:
        if not isinstance(term, Apply) or terms.UNBOUNDED < term.bits < 32:
            return ()
        return term.args[1:] if term.op == "select" else term.args if term.op in ("add", "sub", "mul", "trunc") else ()

    exact: dict[Term, Term] = {}
    for term in terms.parts(offset, inside=summands):
        if isinstance(term, Apply) and (inner := summands(term)):
            exact[term] = apply(term.op, *(exact.get(arg, arg) if arg in inner else arg for arg in term.args))
    return exact.get(offset, offset)
