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
    #: Of the copies after the first, unless they follow it directly.
    later_addresses: tuple[int, ...] = ()

    @property
    def addresses(self) -> tuple[int, ...]:
        """Of each copy, if the target gives any."""
        if self.address is None:
            return ()
        adjacent = (self.address + copy * self.bytes for copy in range(1, self.copies))
        return (self.address, *(self.later_addresses or adjacent))
