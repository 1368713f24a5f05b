"""A thread, as the models of memory, events and warps see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.check.findings import Findings
from tle_codegen.check.ordering import Clock
from tle_codegen.check.poison import FlawTable
from tle_codegen.errors import CheckError, CheckKind, Note


class Iteration(NamedTuple):
    """An iteration of a loop in which some accesses are promised to be independent. ``run`` names this run of it."""

    run: object
    number: int
    is_parallel: bool


@dataclass(eq=False)
class Actor:
    label: str
    clock: Clock
    flaws: FlawTable
    findings: Findings
    diagnoses: bool
    #: If only events order the cores of its program, as in a kernel with no scopes, the clock of each core.
    core_clocks: dict[str, Clock] | None
    #: Where the thread is in each of the plan's independent loops around it.
    iterations: tuple[Iteration, ...] = ()

    def error(self, kind: CheckKind, op: ir.Operation, message: str, *notes: Note) -> CheckError:
        return CheckError(kind, f"{message}, in {self.label}", op.location, notes)

    def report(self, kind: CheckKind, op: ir.Operation, message: str, *notes: Note) -> None:
        """For a finding after which the thread can go on, if that was asked for."""
        self.findings.report(self.error(kind, op, message, *notes))
