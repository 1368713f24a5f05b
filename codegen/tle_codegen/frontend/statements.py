"""How the language defines statements of its own: ``for x in ...`` and ``with ...``."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tle_codegen.compat.language import Global

MAX_STAGES = 16


class Visitor(Protocol):
    """What a statement may ask of the code generator."""

    def advised(self, hints: Mapping[str, Any]) -> AbstractContextManager[None]: ...
    def region_of(self, name: str, **attrs: Any) -> AbstractContextManager[None]: ...
    def visit_compound_statement(self, statements: list[ast.stmt]) -> None: ...


class LoopIterator(Global):
    """A ``tl.range`` whose loop gets more attributes, and perhaps hints."""

    def __init__(self, bounds: Sequence[Any], attrs: dict[str, Any], hints: dict[str, Any] | None = None) -> None:
        self.bounds = bounds
        self.attrs = {name: value for name, value in attrs.items() if value is not None}
        self.hints = hints or {}

    def __iter__(self) -> Iterator[Any]:
        raise RuntimeError(f"`{type(self).__name__}` works only in a kernel that TLE compiles")


class BlockStatement(Global, ABC):
    """Something that stands after ``with``."""

    @abstractmethod
    def emit(self, generator: Visitor, body: Sequence[ast.stmt]) -> None:
        """Visits the body, and emits whatever goes around it."""

    def __enter__(self) -> None:
        raise RuntimeError(f"`{type(self).__name__}` works only in a kernel that TLE compiles")

    def __exit__(self, *exception: object) -> None:
        return None
