"""Finds a routine from its name, which spells out its variant, rank and types."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from ..faults import Unknown
from ..machine import Activity, Core
from ..memory import Memref, poisoned

Routine = Callable[..., Activity | None]
_R = TypeVar("_R", bound=Routine)

#: A C type in a routine's name.
TYPE = r"(?:bool|half|float|bfloat16_t|u?int(?:8|16|32|64)_t)"

_SOURCES = {"source", "value", "lhs", "rhs", "a", "b", "condition", "indices", "even", "odd"}
_poison = lru_cache(64)(poisoned)
_ROUTINES: list[tuple[re.Pattern[str], str, Routine]] = []


def one_of(names: Iterable[str]) -> str:
    return "|".join(names)


def routine(pattern: str, pipe: str = "V") -> Callable[[_R], _R]:
    """Registers a function of the core and the call's operands. The pattern's named groups become keywords."""

    def register(function: _R) -> _R:
        _ROUTINES.append((re.compile(pattern), pipe, function))
        return function

    return register


def find_routine(name: str) -> tuple[str, Routine]:
    """The pipe that a routine runs on, and the routine."""
    for pattern, pipe, function in _ROUTINES:
        if match := pattern.fullmatch(name):
            return pipe, partial(function, **match.groupdict())
    raise Unknown(f"the library routine {name}")


def source_count(name: str) -> int:
    """How many of a routine's first operands it only reads, as the names of its parameters say."""
    _, *parameters = inspect.signature(find_routine(name)[1]).parameters
    return sum(1 for _ in takewhile(_SOURCES.__contains__, parameters))


def value_of(core: Core, operand: Any, like: Memref) -> Any:
    """An operand that may be a vector or a scalar. A scalar gets the element type of ``like``."""
    if isinstance(operand, Memref):
        return core.read(operand)
    return like.element.rounded(operand)


def finish(core: Core, results: Sequence[tuple[Memref, Any]], scratch: Iterable[Any] = ()) -> None:
    """Writes results. Scratch buffers are poisoned first, so that a plan that overlays one on live data shows."""
    for buffer in scratch:
        if isinstance(buffer, Memref) and 0 not in buffer.sizes:
            results = [(view, np.array(values)) for view, values in results]
            whole = buffer.as_bytes()
            core.write(whole, _poison(*whole.sizes))
    for view, values in results:
        core.write(view, values)
