"""How an op is declared. ``vocabulary.py`` declares the shared ops, and each package its private ones."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from tle_codegen.errors import InternalError

#: An operation knows its declaration, so its class is defined after this module.
Operation: TypeAlias = Any


class Level(enum.IntEnum):
    """How far a function has been lowered."""

    #: As the front end leaves it.
    KERNEL = 0
    #: Scopes have become threads.
    THREADS = 1
    #: Each buffer is a view of one known allocation.
    RESOLVED = 2
    #: Copies and dots may be asynchronous.
    SCHEDULED = 3
    #: A target's own ops may stand for the shared ones.
    LOWERED = 4


class Rule(NamedTuple):
    """A condition on an op's types, and what the verifier says of an op that breaks it."""

    complaint: str
    holds: Callable[[Operation], bool]


@dataclass
class Declaration:
    """All that the verifier and the analyses know of an op. An op that says nothing of its effects is never removed."""

    #: In order. ``mask?`` is optional, and ``offsets*`` is a list.
    operands: Sequence[str]
    #: Whether each attribute is required.
    attrs: Mapping[str, bool]
    #: How many there are; ``None`` for any number.
    results: int | None = 1
    regions: int | None = 0
    #: The first level at which the op may appear.
    level: Level = Level.KERNEL
    #: The operands through which it reads or writes: buffers, or pointers into global memory.
    reads: str = ""
    writes: str = ""
    #: It touches just the elements that its one tensor of pointers addresses. Any other op may reach all around them.
    pointwise: bool = False
    #: If it only starts those accesses, the queue in which they run on.
    queue: str = ""
    #: The results depend on the operands alone, and nothing else happens. The attribute ``pure`` can deny this.
    pure: bool = False
    #: It may be removed if its results are unused, unless it has the attribute ``volatile``.
    discardable: bool = False
    #: It waits for other threads, programs or queues, or signals to them.
    synchronises: bool = False
    #: It runs code that we cannot see, which may touch more than ``reads`` and ``writes`` say.
    opaque: bool = False
    terminator: bool = False
    rules: Sequence[Rule] = ()
    #: How many values some optional operands or lists have, where their order does not decide that.
    counts: Callable[[Operation], Mapping[str, int]] | None = None
    #: The attributes by which a target's passes signal to each other.
    signals: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.required_operands = sum(operand[-1] not in "?*" for operand in self.operands)
        leading = itertools.takewhile(lambda operand: operand[-1] not in "?*", self.operands)
        #: The positions that are the same in every op, by which the analyses find an operand quickly.
        self.positions = {operand: position for position, operand in enumerate(leading)}
        assert {*self.reads.split(), *self.writes.split()} <= {operand.rstrip("?*") for operand in self.operands}

    def name_operands(self, op: Operation) -> SimpleNamespace | None:
        """The op's operands by name, or ``None`` if it has too few or too many."""
        spare = len(op.operands) - self.required_operands
        counts = self.counts(op) if self.counts and spare >= 0 else {}
        spare -= sum(counts.values())
        if spare < 0:
            return None
        named: dict[str, Any] = {}
        values = iter(op.operands)
        for operand in self.operands:
            name, kind = operand[:-1], operand[-1]
            if kind not in "?*":
                named[operand] = next(values)
                continue
            count = counts.get(name, spare if kind == "*" else min(spare, 1))
            spare -= 0 if name in counts else count
            named[name] = [next(values) for _ in range(count)] if kind == "*" else next(values) if count else None
        return None if spare else SimpleNamespace(**named)


class _Declarations(dict[str, Declaration]):
    def __missing__(self, name: str) -> Declaration:
        raise InternalError(f"invalid IR: the op {name} is not declared")


DECLARATIONS = _Declarations()


def declare(names: str, operands: str = "", attrs: str = "", **details: Any) -> frozenset[str]:
    """Declares ops of one form, such as ``"arith.addi subi"``, and returns their full names.

    ``attrs`` lists the attributes, with ``?`` after an optional one. ``details`` are fields of :class:`Declaration`.
    """
    dialect, _, short_names = names.partition(".")
    declared = frozenset(f"{dialect}.{name}" for name in short_names.split())
    assert declared.isdisjoint(DECLARATIONS), f"one of {names} is declared twice"
    required = {attr.rstrip("?"): not attr.endswith("?") for attr in attrs.split()}
    DECLARATIONS.update({name: Declaration(operands.split(), required, **details) for name in declared})
    return declared


def declare_signals(names: Iterable[str], attrs: str) -> None:
    """Declares optional attributes that a target's passes put on ops which are declared elsewhere."""
    for name in names:
        DECLARATIONS[name].signals.update(attrs.split())
