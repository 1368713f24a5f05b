"""Elements whose value means nothing, and where each came from.

A sound value is a plain array. Any other is :class:`Flawed`, and has a mark for each element: 0, or the number of a
:class:`Flaw`. Marks from ``UNDEFINED`` up may reach no store, address or branch. Lower ones are on integers that
wrapped around, which is harmless until they are added to a pointer. Those between ``UNDEFINED`` and ``UNLOADABLE`` are
on elements that break a promise: a load through one is allowed, and passes the mark on to what it loads.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tle_codegen import ir
from tle_codegen.check.numbers import Array
from tle_codegen.errors import CheckKind

SOUND = np.int32(0)
UNDEFINED = np.int32(1 << 24)
UNLOADABLE = np.int32(1 << 25)


class Flawed(NamedTuple):
    data: Array
    marks: Array


#: An ``Array`` or a ``Flawed`` one.
Elements: TypeAlias = Any


class Flaw(NamedTuple):
    kind: CheckKind
    cause: str
    op: ir.Operation
    #: What an error says of a value that has the flaw.
    effect: str = "is undefined"


class FlawTable:
    """Numbers the flaws of one launch."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._numbers: dict[Flaw, int] = {}

    def __getitem__(self, mark: int) -> Flaw:
        return list(self._numbers)[mark % UNDEFINED - 1]

    def undefined(self, op: ir.Operation, cause: str) -> np.int32:
        return self._mark(Flaw("undefined-value", cause, op)) | UNLOADABLE if self._enabled else SOUND

    def wrapped(self, op: ir.Operation) -> np.int32:
        cause = f"this does not fit {op.result.element}; compute it in tl.int64"
        return self._mark(Flaw("overflow", cause, op, "comes from an offset that wrapped around"))

    def broken_promise(self, op: ir.Operation, call: str) -> np.int32:
        effect = f"depends on the false promise {call}"
        return self._mark(Flaw("undefined-value", "the promise is about this value", op, effect)) | UNDEFINED

    def _mark(self, flaw: Flaw) -> np.int32:
        return np.int32(self._numbers.setdefault(flaw, len(self._numbers) + 1))


def data_of(value: Elements) -> Array:
    return value.data if type(value) is Flawed else value


def marks_of(value: Elements) -> Array:
    return value.marks if type(value) is Flawed else np.zeros(value.shape, np.int32)


def undefined_marks_of(value: Elements) -> Array:
    """The marks, without those of integers that merely wrapped."""
    marks = marks_of(value)
    return marks * (marks >= UNDEFINED)


def without_broken_promises(value: Elements) -> tuple[Elements, Array]:
    """The value without the marks of broken promises, and those marks."""
    if type(value) is not Flawed:
        return value, SOUND
    broken = value.marks * ((value.marks >= UNDEFINED) & (value.marks < UNLOADABLE))
    return marked(value.data, value.marks - broken), broken


def any_flawed(values: Iterable[Elements]) -> bool:
    return Flawed in map(type, values)


def worst(marks: Iterable[Array]) -> Array:
    return reduce(np.maximum, marks)


def marked(value: Elements, marks: Array) -> Elements:
    """The value with these marks added to its own."""
    if not marks.any():
        return value
    return Flawed(data_of(value), np.maximum(marks_of(value), marks))
