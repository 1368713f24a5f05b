"""The errors and warnings that reach kernel authors."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources

from tle_codegen.location import Location
from tle_codegen.reports import BufferReport

CheckKind = Literal["out-of-bounds", "undefined-value", "race", "deadlock", "overflow"]


class Note(NamedTuple):
    """A remark about a place in a kernel."""

    message: str
    location: Location | None = None

    def __str__(self) -> str:
        return f"{self.location.file}:{self.location.line}: {self.message}" if self.location else self.message


class KernelError(Exception):
    """A fault at a line of a kernel. ``notes`` name the other lines involved."""

    def __init__(self, message: str, location: Location | None = None, notes: Sequence[Note] = ()) -> None:
        Exception.__init__(self, message)  # Triton's bases below have constructors of their own
        self.message = self.error_message = message
        self.location = location
        self.notes = tuple(notes)

    @property
    def file(self) -> str | None:
        return self.location.file if self.location else None

    @property
    def line(self) -> int | None:
        return self.location.line if self.location else None

    def __str__(self) -> str:
        parts = [self.message, self.location.excerpt() if self.location else ""]
        for message, location in self.notes:
            parts += [f"note: {message}", location.excerpt() if location else ""]
        return "\n".join(filter(None, parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self), self.message), self.__dict__


class CompileError(KernelError, CompilationError):
    """The kernel is invalid, or the target cannot compile it."""


class InternalError(CompileError):
    """TLE has broken a rule of its own. That is never a reason to fall back."""


class ToolchainError(CompileError):
    """Triton's compiler or the vendor's has failed on what TLE gave it."""


class StaticAssertError(CompileError, CompileTimeAssertionFailure):
    """A ``tl.static_assert`` failed. Triton's autotuner skips such a configuration."""


class CapacityError(CompileError, OutOfResources):
    """The kernel needs more on-chip memory than the target has. Triton's autotuner skips such a configuration."""

    def __init__(
        self,
        message: str,
        location: Location | None = None,
        notes: Sequence[Note] = (),
        *,
        space: str,
        required: int,
        limit: int,
        buffers: Sequence[BufferReport] = (),
    ) -> None:
        super().__init__(message, location, notes)
        self.space = self.name = space
        self.required = required
        self.limit = limit
        self.buffers = tuple(buffers)


class CheckError(KernelError):
    """A running kernel did something that has no defined meaning."""

    def __init__(
        self, kind: CheckKind, message: str, location: Location | None = None, notes: Sequence[Note] = ()
    ) -> None:
        super().__init__(f"{kind}: {message}", location, notes)
        self.kind = kind


class LaunchError(KernelError, RuntimeError):
    """A launch was refused, or a ``tl.device_assert`` failed."""


class SetupError(RuntimeError):
    """Something that TLE needs is missing or of the wrong version. The message gives the fix."""


class KernelWarning(UserWarning):
    """Something in a kernel that is legal, but probably not what its author meant."""


class FallbackWarning(KernelWarning):
    """A target has compiled a kernel in a slower form than its author asked for."""


class Fallback(Note):
    """The cause of a :class:`FallbackWarning`."""


_collected: ContextVar[list[Note] | None] = ContextVar("collected_warnings", default=None)


def warn(message: str, location: Location | None) -> None:
    """Issues a :class:`KernelWarning` at a kernel's line."""
    issue([Note(message, location)])


def fall_back(cause: str, location: Location | None) -> None:
    """Says that the kernel gets a slower form, and why: a warning, or under ``TLE_STRICT=1`` a :class:`CompileError`.

    While a kernel compiles this only takes a note. The error comes once compiling is over, beyond every retry.
    """
    issue([Fallback(cause, location)])


def is_strict() -> bool:
    return os.environ.get("TLE_STRICT", "0") not in ("", "0")


def refuse(fallback: Fallback, target: str) -> None:
    """The tests replace this, to let through the fallbacks that they expect on a target."""
    raise CompileError(f"{fallback.message} (TLE_STRICT makes this fallback an error)", fallback.location)


def issue(notes: Iterable[Note], target: str = "") -> None:
    """Issues warnings and fallbacks, or hands them to whoever is collecting them."""
    collected = _collected.get()
    for note in notes:
        if collected is not None:
            collected += [] if note in collected else [note]
            continue
        if isinstance(note, Fallback) and is_strict():
            refuse(note, target)
        file, line = (note.location.file, note.location.line) if note.location else ("<kernel>", 0)
        warnings.warn_explicit(
            note.message, FallbackWarning if isinstance(note, Fallback) else KernelWarning, file, line
        )


def is_collecting() -> bool:
    return _collected.get() is not None


@contextmanager
def suppress_refusals(*kinds: type[Exception]) -> Iterator[list[Exception]]:
    """Like ``contextlib.suppress``, but lets an :class:`InternalError` through, and lists what it has caught."""
    caught: list[Exception] = []
    try:
        yield caught
    except InternalError:
        raise
    except kinds as error:
        caught.append(error)


@contextmanager
def attempt(target: str = "") -> Iterator[list[Note]]:
    """Holds warnings and fallbacks back until the block ends. If it raises, they no longer apply, and are dropped."""
    with collect_warnings() as notes:
        yield notes
    issue(notes, target)


@contextmanager
def collect_warnings() -> Iterator[list[Note]]:
    """Holds warnings back, so that they can be stored with a compiled kernel and issued whenever it is loaded."""
    collected: list[Note] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
