"""The table of lowerings."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tle_codegen.linalg.emitter import Lowering

LOWERINGS: dict[str, Lowering] = {}
_Function = TypeVar("_Function", bound=Lowering)


def lowers(*names: str) -> Callable[[_Function], _Function]:
    def register(lowering: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register
