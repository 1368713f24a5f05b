"""How an op is given its meaning, and the two common ways in which flaws pass through an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tle_codegen import ir
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.plan import MEANINGS as MEANINGS
from tle_codegen.check.poison import Elements, any_flawed, data_of, marked, marks_of, undefined_marks_of, worst

_Function = TypeVar("_Function", bound=Callable[..., Any])


def meaning(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        MEANINGS.update(dict.fromkeys(names, function))
        return function

    return register


def elementwise(name: str) -> Callable[[_Function], _Function]:
    """Wraps a meaning written for sound values: an element of the result is undefined where an operand's is."""

    def register(function: _Function) -> _Function:
        @meaning(name)
        def run(thread: Thread, op: ir.Operation, *operands: Elements) -> Elements:
            if not any_flawed(operands):
                return function(thread, op, *operands)
            inherited = marks_of if op in thread.plan.offset_arithmetic else undefined_marks_of
            return marked(function(thread, op, *map(data_of, operands)), worst(map(inherited, operands)))

        return function

    return register


def move(function: Callable[..., Any], *values: Elements) -> Elements:
    """Applies a function that only moves elements. Their marks move with them."""
    if not any_flawed(values):
        return function(*values)
    return marked(function(*map(data_of, values)), function(*map(marks_of, values)))


def moving(name: str) -> Callable[[_Function], _Function]:
    """For a meaning that gets the op and arrays, and only moves elements."""

    def register(function: _Function) -> _Function:
        @meaning(name)
        def run(thread: Thread, op: ir.Operation, *operands: Elements) -> Elements:
            if not any_flawed(operands):
                return function(op, *operands)
            return move(lambda *arrays: function(op, *arrays), *operands)

        return function

    return register
