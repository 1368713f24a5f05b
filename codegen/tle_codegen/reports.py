"""What a target reports about a kernel's memory."""

from __future__ import annotations

from dataclasses import dataclass

from tle_codegen.location import Location


@dataclass(frozen=True)
class BufferReport:
    """Where a target put a buffer or a temporary, and why."""

    name: str
    location: Location | None
    space: str
    bytes: int
    placement: str
    reason: str = ""
    copies: int = 1
    address: int | None = None
