"""Lets other cores run during a ``while`` loop, and finds a loop that only waits for them."""

from __future__ import annotations

from typing import Any

from tle_codegen.mlir_text import Op, Value

from .machine import Core, Wait
from .memory import Memref

_TURN = Wait("its turn", lambda: True)
_ITERATIONS_PER_TURN = 16


class Polling:
    """A loop that comes back to the same variables and memories repeats itself until another core changes something."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._was_polling = core.is_polling
        self._iterations = 0
        self._variables: list[Any] | None = None
        self._state: object = None

    def iterated(self, *variables: Any) -> Wait | None:
        """What the core waits for after an iteration that ended with these ``influential`` values."""
        core, launch = self._core, self._core.block.launch
        previous, self._variables = self._variables, [*map(_comparable, variables)]
        core.is_polling = self._variables == previous
        self._iterations += 1
        if self._iterations % _ITERATIONS_PER_TURN:
            return None
        earlier, seen = self._state, launch.changes
        self._state = (seen, self._variables, core.block.contents()) if core.is_polling else None
        if self._state and self._state == earlier:
            return Wait("a change in the memory that its loop polls", lambda: launch.changes != seen)
        return _TURN

    def end(self) -> None:
        self._core.is_polling = self._was_polling


def _comparable(value: Any) -> Any:
    return (id(value.buffer.memory), value.address, value.sizes, value.strides) if isinstance(value, Memref) else value


def influential(loop: Op) -> list[Value]:
    """The carried values that affect what a ``while`` loop does. A count of its trips is none."""
    before, after = (region.blocks[0] for region in loop.regions)
    condition, *forwarded = before.ops[-1].operands
    handed = dict(zip([*before.arguments, *after.arguments], [*after.ops[-1].operands, *forwarded]))
    pending = [condition]
    for op in (inner for block in (before, after) for outer in block.ops[:-1] for inner in outer.walk()):
        pending += () if op.name.startswith("arith.") else op.operands
    needed: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in needed:
            needed.add(value)
            pending += [handed[value]] if value in handed else value.op.operands if value.op else []
    return [argument for argument in before.arguments if argument in needed]
