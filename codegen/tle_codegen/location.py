"""Places in kernel source."""

from __future__ import annotations

import linecache
import unicodedata
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Location:
    """A position in a source file, and the call through which it was reached.

    ``line`` counts from 1 and ``column`` from 0, in bytes of UTF-8 as in Python's syntax trees.
    """

    file: str
    line: int
    column: int = 0
    function: str = ""
    caller: Location | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def called_from(self, call: Location | None) -> Location:
        """This position, with ``call`` added at the outer end of its call chain."""
        if call is None:
            return self
        return replace(self, caller=self.caller.called_from(call) if self.caller else call)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def excerpt(self) -> str:
        """The source line with a caret, followed by the calls that led to it."""
        lines = [f"{self}: in {self.function}" if self.function else str(self)]
        if code := self.source.lstrip():
            before = self.source.encode()[: self.column].decode(errors="ignore").lstrip()
            width = sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in before)
            lines += [f"    {code}", f"    {' ' * width}^"]
        call = self.caller
        while call:
            lines += [f"  called from {call}: in {call.function}", f"    {call.source.lstrip()}"]
            call = call.caller
        return "\n".join(lines)
