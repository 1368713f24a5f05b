"""What the passes of one compilation share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tle_codegen.errors import Note
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.location import Location
from tle_codegen.target import AliasAssumptions, BufferReport


@dataclass
class Plan:
    """Passes read the architecture and the options, and record their decisions here."""

    architecture: Architecture
    #: The launch's options, which go to Triton. A pass may set or override any.
    options: dict[str, Any]
    buffers: list[BufferReport] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)
    #: Why the tuned path left a buffer to the general one, by the location of its allocation.
    declined: dict[Location | None, str] = field(default_factory=dict)
    aliasing: AliasAssumptions = field(default_factory=AliasAssumptions)
    #: Whether the tuned path may be taken, and whether it was.
    may_tune: bool = True
    is_tuned: bool = False
    #: The shared memory that it holds its buffers and barriers in.
    arena_bytes: int = 0

    @property
    def threads(self) -> int:
        return int(self.options.get("num_warps") or 4) * self.architecture.warp_size
