"""Finds the kernel's ops, variables and buffers behind the locations in the vendor compiler's output."""

from __future__ import annotations

from collections import defaultdict

from tle_codegen import ir, mlir_text
from tle_codegen.location import Location


class SourceMap:
    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self._ops: dict[tuple[str | None, int, int], list[ir.Operation]] = defaultdict(list)
        for op in function.walk():
            if op.location:
                self._ops[op.location.file, op.location.line, op.location.column].append(op)

    def ops_at(self, place: mlir_text.Location | None) -> list[ir.Operation]:
        return self._ops.get((place.file, place.line, place.column), []) if place else []

    def location(self, place: mlir_text.Location | None) -> Location | None:
        """The place with its function and call chain; the kernel's first line if no op is there."""
        ops = self.ops_at(place)
        return ops[0].location if ops else self.function.location
