"""What the passes of one compilation share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tle_codegen.errors import Note
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.target import BufferReport


@dataclass
class Plan:
    """Passes read the architecture and the options, and record their decisions here."""

    architecture: Architecture
    #: The launch's options, which go to Triton. A pass may set or override any.
    options: dict[str, Any]
    module_attributes: dict[str, Any] = field(default_factory=dict)
    buffers: list[BufferReport] = field(default_factory=list)
    remarks: list[Note] = field(default_factory=list)
