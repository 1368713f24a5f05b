"""The pass manager: runs a target's list of passes, and verifies, saves and times what each makes."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tle_codegen import ir
from tle_codegen.errors import InternalError, Note, fall_back
from tle_codegen.location import Location
from tle_codegen.target import AliasAssumptions

#: Whether the IR is verified after every pass. The tests turn this on, and so does a dump.
verify_each_pass = False


@dataclass(kw_only=True)
class Context:
    """What the passes of one attempt to compile share. A target adds its own fields in a subclass."""

    #: The launch's options.
    options: dict[str, Any] = field(default_factory=dict)
    aliasing: AliasAssumptions = field(default_factory=AliasAssumptions)
    remarks: list[Note] = field(default_factory=list)

    def fall_back(self, cause: str, location: Location | None) -> None:
        """Reports a slower form, and keeps its cause among the remarks."""
        self.remarks += [] if Note(cause, location) in self.remarks else [Note(cause, location)]
        fall_back(cause, location)


@dataclass(frozen=True)
class Pass:
    """One step of a lowering. ``run(function, context)`` returns a new function, or ``None`` if it only looks.

    The last passes of a list may make text instead, or anything else, and the next one is then given that.
    """

    name: str
    run: Callable[[Any, Any], Any]
    #: The level that the function must have reached, and the one that it has reached afterwards.
    needs: ir.Level = ir.Level.KERNEL
    makes: ir.Level = ir.Level.KERNEL
    #: The ops of which none is left afterwards.
    removes: Collection[str] = ()
    #: Is given what ``run`` would be. A pass that is skipped makes no level.
    when: Callable[[Any, Any], object] = lambda function, context: True

    @classmethod
    def of(cls, run: Callable[[Any], Any], **details: Any) -> Pass:
        """A pass that needs no context, under its function's name."""
        return cls(run.__name__, lambda function, context: run(function), **details)

    @classmethod
    def using_context(cls, run: Callable[[Any, Any], Any], **details: Any) -> Pass:
        return cls(run.__name__, run, **details)

    def only_if(self, when: Callable[[Any, Any], object]) -> Pass:
        return replace(self, when=when)


def run_passes(
    passes: Sequence[Pass], function: ir.Function, context: Context, level: ir.Level = ir.Level.KERNEL
) -> Any:
    """What the last pass makes. ``level`` is that of ``function``. For a retry, call this again with a new context."""
    dump = _dump.get()
    current: Any = function
    if dump:
        dump.save("input", function, 0)
    for step in passes:
        if not step.when(current, context):
            continue
        if level < step.needs:
            raise InternalError(f"{step.name} needs the level {step.needs.name}, not {level.name}", function.location)
        start, made, outcome = time.perf_counter(), None, " failed"
        try:
            made, outcome = step.run(current, context), ""
        finally:
            if dump:
                dump.save(step.name, made, time.perf_counter() - start, outcome)
        current, level = current if made is None else made, max(level, step.makes)
        if (verify_each_pass or dump) and isinstance(current, ir.Function):
            _verify(current, step, level)
    return current


def _verify(function: ir.Function, step: Pass, level: ir.Level) -> None:
    try:
        ir.verify(function, level)
    except InternalError as error:
        raise InternalError(f"after the pass {step.name}: {error.message}", error.location) from None
    if left := next((op for op in function.walk() if op.name in step.removes), None):
        raise InternalError(f"the pass {step.name} has left a {left.name}", left.location)


class _Dump:
    """A folder with a numbered file for each pass that ran, and their times in ``times.txt``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.times: list[str] = []
        for stale in folder.glob("[0-9][0-9][0-9]-*"):
            stale.unlink()

    def save(self, name: str, made: object, seconds: float, outcome: str = "") -> None:
        name = f"{len(self.times):03}-{name}"
        self.times.append(f"{name:40} {seconds * 1000:9.1f} ms{outcome}\n")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "times.txt").write_text("".join(self.times))
        if isinstance(made, ir.Function):
            (self.folder / f"{name}.tle").write_text(ir.print_function(made), encoding="utf-8")
        elif isinstance(made, str):
            (self.folder / f"{name}.txt").write_text(made, encoding="utf-8")


_dump: ContextVar[_Dump | None] = ContextVar("dump", default=None)


@contextmanager
def dumping_passes(folder: Path | None) -> Iterator[None]:
    """Meanwhile, if there is a folder, what every pass makes is saved there."""
    token = _dump.set(_Dump(folder) if folder else None)
    try:
        yield
    finally:
        _dump.reset(token)
