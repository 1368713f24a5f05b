"""The access graph: what one specialisation of a kernel does to memory, as terms over a launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tle_codegen import ir
from tle_codegen.analysis import pointers, terms
from tle_codegen.analysis.terms import Term
from tle_codegen.errors import KernelError
from tle_codegen.location import Location

AccessKind = Literal[
    "load", "store", "copy_in", "copy_out", "atomic_rmw", "atomic_cas", "atomic_load", "atomic_store"
]  # fmt: skip
RefusalKind = Literal["indirect-address", "opaque-operation", "control-flow", "out-of-vocabulary", "unparsable"]
Role = Literal["loop", "path", "mask", "offset"]
Rewrite = Callable[[Term], Term]


class Refusal(KernelError):
    """Something that the graph cannot represent, and so leaves out rather than misread."""

    def __init__(self, kind: RefusalKind, message: str, location: Location | None = None) -> None:
        super().__init__(f"{kind}: {message}", location)
        self.kind = kind


class Argument(NamedTuple):
    """``element`` is the type of a scalar, or what a pointer points to."""

    name: str
    element: ir.ElementType
    is_pointer: bool


class Buffer(NamedTuple):
    name: str
    type: ir.BufferType
    location: Location | None


class Carried(NamedTuple):
    """An integer or pointer that a loop hands on, with its value at the loop's trip.

    The value of a pointer is its offset from the argument ``base``.
    """

    name: str
    base: str | None
    value: Term


class Counter(NamedTuple):
    """What ends a loop: at its trip it is ``value``, and then moves by ``step`` in arithmetic of ``bits``."""

    value: Term
    step: Term
    bits: int


@dataclass(frozen=True)
class Loop:
    """The body runs for ``trip`` from 0 up to ``count``, which for a ``while`` may be unknown."""

    kind: Literal["for", "while"]
    trip: terms.Trip
    count: Term
    counters: tuple[Counter, ...]
    carried: tuple[Carried, ...]
    #: The conditions under which the body runs at ``trip``.
    path: tuple[Term, ...]
    #: The loops around its body: the outermost first, and itself last.
    loops: tuple[int, ...]
    location: Location | None

    def rewritten(self, rewrite: Rewrite) -> Loop:
        return replace(
            self,
            count=rewrite(self.count),
            counters=tuple(Counter(rewrite(value), rewrite(step), bits) for value, step, bits in self.counters),
            carried=tuple(Carried(name, base, rewrite(value)) for name, base, value in self.carried),
            path=tuple(map(rewrite, self.path)),
        )


@dataclass(frozen=True)
class Access:
    """A global load, store, atomic or copy. An element of ``shape`` touches memory where ``path`` and ``mask`` hold."""

    kind: AccessKind
    base: str
    #: From ``base``, in units of ``offset_bytes``: in elements, unless the pointer was cast to another size.
    offset: Term
    offset_bytes: int
    element_bytes: int
    #: For a copy, its box too.
    mask: Term
    path: tuple[Term, ...]
    #: The loops around it, outermost first, as indices of ``graph.loops``.
    loops: tuple[int, ...]
    #: The buffers that the other side of a copy may be.
    buffers: tuple[Buffer, ...]
    #: How the lowering to Linalg moves it: ``pattern.kind``, ``pattern.reason`` and ``pattern.strides``.
    pattern: pointers.Access = field(repr=False)

    @property
    def location(self) -> Location | None:
        return self.pattern.op.location

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pattern.pointers.shape

    @property
    def reads(self) -> bool:
        return ir.ops.pointers_read(self.pattern.op) is not None

    @property
    def writes(self) -> bool:
        return ir.ops.pointers_written(self.pattern.op) is not None

    @property
    def is_data_dependent(self) -> bool:
        """Whether its addresses depend on what is unknown before the launch, as a gather's do."""
        return any(isinstance(part, terms.Data) for part in terms.parts(self.offset))

    def rewritten(self, rewrite: Rewrite) -> Access:
        return replace(self, offset=rewrite(self.offset), mask=rewrite(self.mask), path=tuple(map(rewrite, self.path)))

    def __str__(self) -> str:
        condition = terms.all_of(*self.path, self.mask)
        where = "" if condition == terms.TRUE else f" where {condition}"
        return f"{self.kind} {self.base}[{self.offset}]{where}"


@dataclass(frozen=True)
class Window:
    """A view or slice at run-time offsets, each of which must lie between 0 and its entry of ``limits``."""

    name: str
    offsets: tuple[Term, ...]
    limits: tuple[int, ...]
    path: tuple[Term, ...]
    loops: tuple[int, ...]
    op: ir.Operation = field(repr=False)

    @property
    def kind(self) -> str:
        return self.op.name.removeprefix("tle.")

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the offsets, which pointers into a buffer have for each element."""
        return self.op.operands[1].shape if self.op.name in ir.ops.BUFFER_ACCESSES else ()

    @property
    def location(self) -> Location | None:
        return self.op.location

    def rewritten(self, rewrite: Rewrite) -> Window:
        return replace(self, offsets=tuple(map(rewrite, self.offsets)), path=tuple(map(rewrite, self.path)))


class Obligation(NamedTuple):
    """``term``, taken as an unbounded integer, must fit a signed integer of ``bits``."""

    term: Term
    bits: int
    role: Role
    location: Location | None

    @property
    def holds(self) -> Term:
        low, high = terms.signed_range(self.bits)
        return terms.between(low, self.term, high)


@dataclass(frozen=True)
class AccessGraph:
    """Everything is in program order. The graph tells all only if ``refusals`` is empty."""

    kernel: str
    arguments: tuple[Argument, ...]
    accesses: tuple[Access, ...]
    loops: tuple[Loop, ...]
    buffers: tuple[Buffer, ...]
    windows: tuple[Window, ...]
    refusals: tuple[Refusal, ...]

    def argument(self, name: str) -> Argument:
        return {argument.name: argument for argument in self.arguments}[name]

    def obligations(self, access: Access) -> list[Obligation]:
        """What must hold for the access's terms to mean the same with unbounded integers as on the machine."""
        found = [obligation for loop in access.loops for obligation in counter_obligations(self.loops[loop])]
        found += width_obligations("path", *access.path)
        found += width_obligations("mask", access.mask)
        return [*found, *width_obligations("offset", access.offset)]

    def __str__(self) -> str:
        entries = [(access.location, str(access)) for access in self.accesses]
        entries += [(refusal.location, f"refused, {refusal.message}") for refusal in self.refusals]
        lines = [f"  line {location.line if location else '?'}: {text}" for location, text in entries]
        return "\n".join([f"{self.kernel}({', '.join(argument.name for argument in self.arguments)})", *lines])


def width_obligations(role: Role, *roots: Term) -> Iterator[Obligation]:
    """One for each operation that may wrap, after those of its operands."""
    for part in terms.parts(*roots):
        if isinstance(part, terms.Apply) and part.op in terms.WRAPPING and part.bits != terms.UNBOUNDED:
            yield Obligation(terms.apply(part.op, *part.args), part.bits, role, part.location)


def counter_obligations(loop: Loop) -> list[Obligation]:
    """A counter that wraps as it steps past its bound keeps the loop running."""
    return [
        Obligation(terms.apply("add", counter.value, counter.step), counter.bits, "loop", loop.location)
        for counter in loop.counters
    ]
