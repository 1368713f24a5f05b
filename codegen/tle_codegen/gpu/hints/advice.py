"""What the passes that apply hints share."""

from __future__ import annotations

from typing import ClassVar

from tle_codegen import ir
from tle_codegen.compat.gpu_worker import Output
from tle_codegen.errors import Note, warn
from tle_codegen.gpu.bridge import Bridge
from tle_codegen.gpu.context import GpuContext
from tle_codegen.location import Location


class Advisor(Bridge):
    """Rewrites a lowered function as its hints ask, and says what became of each."""

    hints: ClassVar[tuple[str, ...]]

    def __init__(self, function: ir.Function, plain: Output, context: GpuContext) -> None:
        super().__init__(context.threads, context.architecture.warp_size)
        self.context = context
        self.changed = False
        self.effects: dict[tuple[str, Location | None], str] = {}
        self.obstacles: dict[tuple[str, Location | None], str] = {}

    def judge(self, output: Output, failure: str | None) -> None:
        """Gives each hint an effect or an obstacle. ``failure`` says why the rewritten function was not used."""
        raise NotImplementedError

    def report(self) -> None:
        for (name, location), effect in self.effects.items():
            self.context.remarks.append(Note(f"the hint {name!r} took effect: {effect}", location))
        for (name, location), obstacle in self.obstacles.items():
            message = f"the hint {name!r} has no effect: {obstacle}"
            self.context.remarks.append(Note(message, location))
            warn(message, location)
