"""What stops a simulation. The target turns these into errors at the kernel's line."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen.errors import CheckKind
from tle_codegen.mlir_text import Op


class Stop(Exception):
    """``op`` is filled in by the innermost block that the exception leaves. ``notes`` name other ops involved."""

    def __init__(self, message: str, notes: Sequence[tuple[str, Op | None]] = ()) -> None:
        super().__init__(message)
        self.notes = list(notes)
        self.op: Op | None = None


class Unknown(Stop):
    """The IR holds an op, a type or a routine whose meaning the simulator does not know."""


class AssertionFailed(Stop):
    """A ``tl.device_assert`` failed."""


class Fault(Stop):
    """The program would go wrong on the chip."""

    def __init__(self, kind: CheckKind, message: str, notes: Sequence[tuple[str, Op | None]] = ()) -> None:
        super().__init__(message, notes)
        self.kind = kind


def require(condition: object, expectation: str) -> None:
    """States a precondition of a library routine. On the chip, breaking one gives wrong numbers and no error."""
    if not condition:
        raise Fault("undefined-value", f"the vendor's device library needs {expectation}")
