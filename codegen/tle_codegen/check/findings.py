"""What a launch has found, where the checker is asked to go on."""

from __future__ import annotations

from tle_codegen.errors import CheckError, CheckKind, Note
from tle_codegen.location import Location


class Findings:
    """Keeps the first finding of each kind at each place in the kernel."""

    def __init__(self, goes_on: bool) -> None:
        self._goes_on = goes_on
        self._found: dict[tuple[CheckKind, Location | None], CheckError] = {}

    def report(self, error: CheckError) -> None:
        if not self._goes_on:
            raise error
        self._found.setdefault((error.kind, error.location), error)

    def raise_all(self) -> None:
        """The error is the first finding, with the others as notes."""
        if not self._found:
            return
        first, *others = self._found.values()
        for number, error in enumerate(others, 2):
            heading = Note(f"finding {number} of {len(self._found)}: {error.message}", error.location)
            first.notes += (heading, *error.notes)
        raise first
