"""Finding the handler of a target, and offering it each hinted op."""

from __future__ import annotations

import difflib
import importlib.util
import linecache
import pkgutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from tle_codegen import ir
from tle_codegen.errors import warn
from tle_codegen.hints.view import HintedOp, public_name
from tle_codegen.location import Location


class Hint(NamedTuple):
    """One hint as its author wrote it."""

    name: str
    value: Any
    location: Location | None


class BaseHintHandler:
    """Gives hints their effect on one kind of target."""

    #: For each hint that this handler knows, the names of the ops that it can stand on. Empty means any op.
    hints: ClassVar[Mapping[str, Collection[str]]] = {}

    def apply(self, op: HintedOp, name: str, value: Any) -> None:
        """Called for each such op under the hint. By default, leaves it in ``op.hints`` for the target's lowering."""
        op.hints[name] = value


class HintManager:
    """Dispatches the hints of one kernel. A handler is imported when a kernel first has a hint for it to see."""

    _registered: ClassVar[dict[str, list[str | type[BaseHintHandler]]]] = {
        "cpu": ["tle_codegen.hints.handlers:CommonHints"],
        "cuda": ["tle_codegen.hints.handlers:NvidiaHints"],
        "hip": ["tle_codegen.hints.handlers:AmdHints"],
        "npu": ["tle_codegen.hints.handlers:AscendHints"],
    }

    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._placed: set[tuple[str, Location | None]] = set()

    @classmethod
    def register(cls, backend: str, handler: str | type[BaseHintHandler]) -> None:
        """Adds a handler for ``"cpu"``, ``"cuda"``, ``"hip"`` or ``"npu"``, before the kernels that need it compile.

        ``handler`` is a class, or ``"module:Class"`` to import it on first use. For a hint that several
        handlers know, the one registered last decides.
        """
        if backend not in cls._registered:
            raise ValueError(f"unknown backend {backend!r}; expected one of {', '.join(cls._registered)}")
        if not (":" in handler if isinstance(handler, str) else issubclass(handler, BaseHintHandler)):
            raise TypeError(f"a handler is a subclass of BaseHintHandler or a string 'module:Class', not {handler!r}")
        cls._registered[backend].append(handler)

    @classmethod
    def fingerprint(cls) -> str:
        """The source of third parties' handlers, which shapes compiled kernels as ours does."""
        return repr({backend: list(map(_source_of, handlers[1:])) for backend, handlers in cls._registered.items()})

    @cached_property
    def _handlers(self) -> dict[str, BaseHintHandler]:
        handlers = [_load(handler)() for handler in self._registered[self._backend]]
        return {name: handler for handler in handlers for name in handler.hints}

    @cached_property
    def _all_hints(self) -> dict[str, Collection[str]]:
        """Every target's hints: a portable kernel may carry them all."""
        handlers = [_load(handler) for handlers in self._registered.values() for handler in handlers]
        return {name: ops for handler in handlers for name, ops in handler.hints.items()}

    def _places(self, name: str) -> Collection[str] | None:
        return self._handlers[name].hints[name] if name in self._handlers else self._all_hints.get(name)

    def advise(self, op: ir.Operation, hints: Sequence[Hint]) -> None:
        """Offers an op the hints around it, outermost first. The innermost one of each name wins."""
        values = {}
        for name, value, location in hints:
            places = self._places(name)
            if places is not None and (not places or public_name(op.name) in places):
                self._placed.add((name, location))
                values[name] = value
        for name, value in values.items():
            if name in self._handlers:
                self._handlers[name].apply(HintedOp(op), name, value)

    def warn_of_unused(self, hints: Iterable[Hint]) -> None:
        for name, _, location in hints:
            places = self._places(name)
            if places is None:
                nearest = difflib.get_close_matches(name, self._all_hints, n=1)
                warn(f"unknown hint {name!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""), location)
            elif (name, location) not in self._placed:
                kinds = " or ".join(f"a {place.partition('.')[2]}" for place in places) or "an operation"
                warn(f"the hint {name!r} has no effect here: it applies to {kinds}", location)


def _source_of(handler: str | type[BaseHintHandler]) -> object:
    """The file that defines a handler, without importing it. A class may have no file, so its code counts too."""
    if isinstance(handler, str):
        name = handler.partition(":")[0]
        if name in sys.modules:
            return handler, linecache.getlines(getattr(sys.modules[name], "__file__", ""))
        return handler, linecache.getlines(getattr(importlib.util.find_spec(name), "origin", ""))
    code = handler.apply.__code__
    return handler.__qualname__, handler.hints, code.co_code, code.co_consts, linecache.getlines(code.co_filename)


def _load(handler: str | type[BaseHintHandler]) -> type[BaseHintHandler]:
    loaded: type[BaseHintHandler] = pkgutil.resolve_name(handler) if isinstance(handler, str) else handler
    return loaded
