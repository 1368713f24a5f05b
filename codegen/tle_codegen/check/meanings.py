"""How an op is given its meaning, and the two common ways in which flaws pass through an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tle_codegen import ir
from tle_codegen.check.flaws import Lanes, any_flawed, data_of, marked, marks_of, undefined_marks_of, worst
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.plan import MEANINGS as MEANINGS

_Function = TypeVar("_Function", bound=Callable[..., Any])


def meaning(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        MEANINGS.update(dict.fromkeys(names, function))
        return function

    return register


def lanewise(name: str) -> Callable[[_Function], _Function]:
    """For a meaning written for sound values: a lane of the result is undefined if that lane of an operand is."""

    def register(function: _Function) -> _Function:
        @meaning(name)
        def run(thread: Thread, op: ir.Operation, *operands: Lanes) -> Lanes:
            if not any_flawed(operands):
                return function(thread, op, *operands)
            inherited = marks_of if op in thread.plan.offset_arithmetic else undefined_marks_of
            return marked(function(thread, op, *map(data_of, operands)), worst(map(inherited, operands)))

        return function

    return register


def move(function: Callable[..., Any], *values: Lanes) -> Lanes:
    """Applies a function that only moves lanes. Their marks move with them."""
    if not any_flawed(values):
        return function(*values)
    return marked(function(*map(data_of, values)), function(*map(marks_of, values)))


def moving(name: str) -> Callable[[_Function], _Function]:
    """For a meaning that gets the op and arrays, and only moves lanes."""

    def register(function: _Function) -> _Function:
        @meaning(name)
        def run(thread: Thread, op: ir.Operation, *operands: Lanes) -> Lanes:
            if not any_flawed(operands):
                return function(op, *operands)
            return move(lambda *arrays: function(op, *arrays), *operands)

        return function

    return register
