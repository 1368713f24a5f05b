"""Which allocations a buffer may be a view of. Once buffers are resolved there is one, which ``ir.root_of`` gives."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from tle_codegen import ir


class Origin(NamedTuple):
    """An allocation that a buffer may be a view of, and the strides that it then has."""

    alloc: ir.Operation
    strides: tuple[int, ...]

    @classmethod
    def of(cls, resolved: ir.Value) -> Origin:
        alloc, view = ir.root_of(resolved).op, resolved.defined_by("tle.subview")
        assert alloc
        return cls(alloc, view_strides(view) if view else (1,) * len(resolved.shape))

    @property
    def distances(self) -> tuple[int, ...]:
        """How many elements of the allocation lie between two neighbours along each axis."""
        shape = self.alloc.result.shape
        axes = range(len(shape) - len(self.strides), len(shape))
        return tuple(stride * math.prod(shape[axis + 1 :]) for axis, stride in zip(axes, self.strides))


def view_strides(view: ir.Operation) -> tuple[int, ...]:
    """A stride along a dimension of size 1 means nothing, and must not grow without end in a loop."""
    return tuple(stride if size > 1 else 1 for stride, size in zip(view.attrs["strides"], view.result.shape))


def buffer_origins(function: ir.Function) -> dict[ir.Value, dict[Origin, None]]:
    origins: dict[ir.Value, dict[Origin, None]] = defaultdict(dict)
    total = -1
    while total != (total := sum(map(len, origins.values()))):
        for op in function.walk():
            if op.name == "tle.alloc":
                origins[op.result][Origin(op, (1,) * len(op.result.shape))] = None
            elif op.name == "tle.subview":
                steps = view_strides(op)
                for alloc, strides in list(origins[op.operands[0]]):
                    scaled = tuple(old * step for old, step in zip(strides[-len(steps) :], steps))
                    origins[op.result][Origin(alloc, scaled)] = None
            for source, destination in ir.flow.region_edges(op):
                if ir.is_buffer(source):
                    origins[destination] |= origins[source]
    return origins
