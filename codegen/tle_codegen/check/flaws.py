"""Lanes whose value means nothing, and where each came from.

A sound value is a plain array. Any other is :class:`Flawed`, and has a mark for each lane: 0, or the number of a
:class:`Flaw`. Marks from ``UNDEFINED`` up may reach no store, address or branch. Lower ones are on integers that
wrapped around, which is harmless until they are added to a pointer.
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


class Flawed(NamedTuple):
    data: Array
    marks: Array


#: An ``Array`` or a ``Flawed`` one.
Lanes: TypeAlias = Any


class Flaw(NamedTuple):
    kind: CheckKind
    cause: str
    op: ir.Operation


class FlawTable:
    """Numbers the flaws of one launch."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._numbers: dict[Flaw, int] = {}

    def __getitem__(self, mark: int) -> Flaw:
        return list(self._numbers)[mark % UNDEFINED - 1]

    def undefined(self, op: ir.Operation, cause: str) -> np.int32:
        return self._mark(Flaw("undefined-value", cause, op)) | UNDEFINED if self._enabled else SOUND

    def wrapped(self, op: ir.Operation) -> np.int32:
        return self._mark(Flaw("overflow", f"this does not fit {op.result.element}; compute it in tl.int64", op))

    def _mark(self, flaw: Flaw) -> np.int32:
        return np.int32(self._numbers.setdefault(flaw, len(self._numbers) + 1))


def data_of(value: Lanes) -> Array:
    return value.data if type(value) is Flawed else value


def marks_of(value: Lanes) -> Array:
    return value.marks if type(value) is Flawed else np.zeros(value.shape, np.int32)


def undefined_marks_of(value: Lanes) -> Array:
    """The marks, without those of integers that merely wrapped."""
    marks = marks_of(value)
    return marks * (marks >= UNDEFINED)


def any_flawed(values: Iterable[Lanes]) -> bool:
    return Flawed in map(type, values)


def worst(marks: Iterable[Array]) -> Array:
    return reduce(np.maximum, marks)


def marked(value: Lanes, marks: Array) -> Lanes:
    """The value with these marks added to its own."""
    if not marks.any():
        return value
    return Flawed(data_of(value), np.maximum(marks_of(value), marks))
