"""The sizes among which a tuning chooses, and the tiles and dots that follow from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

Sizes = Mapping[str, int]


class Footprint(NamedTuple):
    """The bytes of one tile, or the length of an axis: ``scale`` times the product of the sizes of ``names``."""

    scale: float
    names: tuple[str, ...]

    def at(self, sizes: Sizes) -> float:
        return self.scale * math.prod(sizes[name] for name in self.names)


class Dot(NamedTuple):
    rows: Footprint
    columns: Footprint
    #: In bytes.
    depth: Footprint


@dataclass
class TileSpace:
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    footprints: list[Footprint] = field(default_factory=list)
    #: Pairs of a tile that a loop steps by and the tile that it steps through.
    nested: list[tuple[str, str]] = field(default_factory=list)
    #: Whether the sizes are right only while ``pinned_arguments`` and, with ``pins_grid``, the grid stay as they are.
    is_constrained: bool = False
    pinned_arguments: set[str] = field(default_factory=set)
    pins_grid: bool = False
    #: The constexprs that count the stages of a loop or the slots of a pipe.
    stages: list[str] = field(default_factory=list)
    #: Whether an innermost loop may take its stages from the launch.
    has_loop: bool = False
    dots: list[Dot] = field(default_factory=list)
    #: How many programs a launch has with some sizes.
    programs: Callable[[Sizes], int] = lambda sizes: 1

    def largest_tile(self, sizes: Sizes) -> float:
        return max((footprint.at(sizes) for footprint in self.footprints), default=1)

    def allows(self, sizes: Sizes) -> bool:
        return all(sizes[inner] <= sizes[outer] for inner, outer in self.nested)
