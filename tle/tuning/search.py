"""Which candidates to try, when there are too many to try all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tle.tuning.tiles import TileSpace
from tle_codegen.target import Target

Point = dict[str, Any]

#: The launch options that are worth tuning on each back end, and the value to start from.
_GPU_OPTIONS = {"num_warps": ((1, 2, 4, 8, 16, 32), 4), "num_stages": ((1, 2, 3, 4, 5), 3)}
#: With more warps, a thread has too few registers for one wide matrix instruction.
_WARPS_FOR_DOTS = ((1, 2, 4, 8), 4)
_OPTIONS: Mapping[str, Mapping[str, tuple[tuple[Any, ...], Any]]] = {
    "cuda": _GPU_OPTIONS,
    "hip": {"num_warps": ((1, 2, 4, 8, 16), 4), "num_stages": ((1, 2, 3), 2)},
    "npu": {"multibuffer": ((False, True), True)},
}
#: The bytes of the largest tile, for each start of the search.
_STARTS = (2 << 10, 16 << 10, 64 << 10)
#: For a target without limits. A tile this large has left the caches.
_LARGEST_BYTES = 4 << 20
#: 32 threads of 255 registers. Beyond that a tile spills, and takes very long to compile.
_WARP_BYTES = 32 << 10
_MAX_CANDIDATES = 96


def _distinct(points: Iterable[Point]) -> list[Point]:
    return list({tuple(point.items()): point for point in points}.values())


class Search:
    """Starts from a few balanced tiles, and tries the neighbours of the best candidates until none is better."""

    def __init__(self, space: TileSpace, target: Target, given: Mapping[str, Any]) -> None:
        """``given`` are the launch's keywords, which are not tuned."""
        self._space = space
        self._capacity = max(target.capacities.values(), default=_LARGEST_BYTES)
        self._options = {
            name: option
            for name, option in _OPTIONS.get(target.backend, {}).items()
            if name not in given and (name != "num_stages" or space.has_loop)
        }
        if space.has_dot and "num_warps" in self._options:
            self._options["num_warps"] = _WARPS_FOR_DOTS
        self._values: dict[str, Sequence[Any]] = {
            **space.sizes,
            **{name: values for name, (values, _) in self._options.items()},
        }
        self._smallest = space.largest_tile({name: sizes[0] for name, sizes in space.sizes.items()})
        self._tried = self.starts()

    def starts(self) -> list[Point]:
        return _distinct(map(self._start, _STARTS))

    def next_points(self, leaders: Sequence[Point]) -> list[Point]:
        """What to try after the starts: the untried neighbours of the first of ``leaders`` that has any."""
        # A configuration of the author's may lie outside the derived ones.
        inside = [point for point in leaders if all(point.get(name) in values for name, values in self._values.items())]
        groups = [
            filter(self._fits, self._neighbours({name: point[name] for name in self._values})) for point in inside
        ]
        for group in groups if leaders else [iter([self._start(self._smallest)])]:
            if fresh := [point for point in _distinct(group) if point not in self._tried]:
                fresh = fresh[: _MAX_CANDIDATES - len(self._tried)]
                self._tried += fresh
                return fresh
        return []

    def _fits(self, point: Point) -> bool:
        """What cannot be made smaller is left to the compiler to judge."""
        size = self._space.largest_tile(point)
        warps = point.get("num_warps", 0)
        spills = 0 < warps < self._values.get("num_warps", [0])[-1] and size > warps * _WARP_BYTES
        return self._space.allows(point) and size <= max(self._capacity, self._smallest) and not spills

    def _start(self, size: float) -> Point:
        shaping = {name for footprint in self._space.footprints for name in footprint.names}

        def distance(point: Point) -> float:
            powers = [math.log2(point[name]) for name in shaping] or [0]
            off_centre = sum(
                abs(sizes.index(point[name]) - len(sizes) // 2)
                for name, sizes in self._space.sizes.items()
                if name not in shaping
            )
            return (
                2 * abs(math.log2(self._space.largest_tile(point) / size)) + max(powers) - min(powers) + off_centre / 2
            )

        points = (dict(zip(self._space.sizes, sizes)) for sizes in itertools.product(*self._space.sizes.values()))
        start = min(filter(self._space.allows, points), key=distance)
        start |= {name: first for name, (_, first) in self._options.items()}
        while "num_warps" in start and not self._fits(start) and (wider := self._moved(start, {"num_warps": 1})):
            start = wider
        return start

    def _neighbours(self, point: Point) -> Iterator[Point]:
        tiles = [name for name in self._space.sizes if any(name in each.names for each in self._space.footprints)]
        moves = [{name: step} for name in self._values for step in (1, -1)]
        # Steps that keep the size of a tile, or each warp's share of it, cross ridges that single steps cannot.
        moves += [{grown: 1, shrunk: -1} for grown, shrunk in itertools.permutations(tiles, 2)]
        moves += [{name: step, "num_warps": step} for name in tiles for step in (1, -1) if "num_warps" in point]
        return filter(None, (self._moved(point, move) for move in moves))

    def _moved(self, point: Point, steps: Mapping[str, int]) -> Point | None:
        indices = {name: self._values[name].index(point[name]) + step for name, step in steps.items()}
        if all(0 <= index < len(self._values[name]) for name, index in indices.items()):
            return point | {name: self._values[name][index] for name, index in indices.items()}
        return None
