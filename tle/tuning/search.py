"""Which candidates to try, when there are too many to try all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tle.tuning.promise import promise, results_of, stage_bytes
from tle.tuning.space import TileSpace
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
#: Each step of a cube core has a fixed cost, so small tiles never win there.
_CUBE_STARTS = (64 << 10, 256 << 10)
#: For a target without limits. A tile this large has left the caches.
_LARGEST_BYTES = 4 << 20
#: 32 threads of 255 registers. Beyond that a tile spills, and takes very long to compile.
_WARP_BYTES = 32 << 10
_MAX_CANDIDATES = 96
#: The candidates that a guided search tries at a time.
_GUIDED_ROUND = 4
_RESULTS_FOR_8_WARPS = 128 * 128
#: The counts of stages where the launch has no such option.
_FEW_STAGES = ((1, 2, 3), 2)


def _distinct(points: Iterable[Point]) -> list[Point]:
    return list({tuple(point.items()): point for point in points}.values())


class Search:
    """Starts from a few balanced or promising tiles, and tries the neighbours of the best candidates."""

    def __init__(self, space: TileSpace, target: Target, given: Mapping[str, Any], processors: int = 128) -> None:
        """``given`` are the launch's keywords, which are not tuned. A GPU has so many ``processors``."""
        self._space, self._processors = space, processors
        self._capacity = max(target.capacities.values(), default=_LARGEST_BYTES)
        self._shared_bytes = target.capacities.get("shared", 0)
        #: Whether a guess of their speed picks a few of the candidates.
        self._is_guided = bool(space.dots and self._shared_bytes)
        uses_cube = bool(space.dots) and target.backend == "npu"
        #: Whether candidates take so long to compile that the search ends with the first round that gains little.
        self.stops_early = self._is_guided or uses_cube
        # The scheduler chooses the copies of a kernel with dots, whatever `multibuffer` says.
        options = {} if uses_cube else _OPTIONS.get(target.backend, {})
        self._options = {
            name: option
            for name, option in options.items()
            if name not in given and (name != "num_stages" or space.has_loop)
        }
        self._options |= dict.fromkeys(space.stages, options.get("num_stages", _FEW_STAGES))
        self._stages = [name for name in ("num_stages", *space.stages) if name in self._options]
        if space.dots and "num_warps" in self._options:
            self._options["num_warps"] = _WARPS_FOR_DOTS
        self._values: dict[str, Sequence[Any]] = {
            **space.sizes,
            **{name: values for name, (values, _) in self._options.items()},
        }
        self._smallest = space.largest_tile({name: sizes[0] for name, sizes in space.sizes.items()})
        self._starts = self._promising() if self._is_guided else []
        self._starts = self._starts or _distinct(map(self._start, _CUBE_STARTS if uses_cube else _STARTS))
        self._tried = list(self._starts)

    def starts(self) -> list[Point]:
        return list(self._starts)

    def next_points(self, leaders: Sequence[Point]) -> list[Point]:
        """What to try after the starts: the untried neighbours of the first of ``leaders`` that has any."""
        # A configuration of the author's may lie outside the derived ones.
        inside = [point for point in leaders if all(point.get(name) in values for name, values in self._values.items())]
        groups = [
            filter(self._fits, self._neighbours({name: point[name] for name in self._values})) for point in inside
        ]
        for group in groups if leaders else [iter([self._start(self._smallest)])]:
            if fresh := [point for point in _distinct(group) if point not in self._tried]:
                if self._is_guided:
                    fresh = sorted(fresh, key=self._promise, reverse=True)[:_GUIDED_ROUND]
                fresh = fresh[: _MAX_CANDIDATES - len(self._tried)]
                self._tried += fresh
                return fresh
        return []

    def _promising(self) -> list[Point]:
        """The best guess for each shape of the dots' results, with warps and stages to suit it."""
        best: dict[Hashable, Point] = {}
        points = sorted(filter(self._space.allows, self._tiles()), key=self._off_centre)
        for point in sorted(map(self._equipped, points), key=self._promise, reverse=True):
            if self._fits(point):
                best.setdefault(tuple((dot.rows.at(point), dot.columns.at(point)) for dot in self._space.dots), point)
        return list(best.values())[:_GUIDED_ROUND]

    def _equipped(self, sizes: Point) -> Point:
        point = sizes | {name: first for name, (_, first) in self._options.items()}
        if "num_warps" in point and results_of(self._space, sizes) >= _RESULTS_FOR_8_WARPS:
            point["num_warps"] = 8
        room = int(self._shared_bytes // stage_bytes(self._space, sizes))
        return point | {name: max(min(room, point[name] + 1), 1) for name in self._stages}

    def _promise(self, point: Point) -> float:
        """Stages that do not fit or that overlap nothing, and warps with too many results, count against a point."""
        stages = max((point[name] for name in self._stages), default=2)
        fits = stages * stage_bytes(self._space, point) <= self._shared_bytes and stages > 1
        fits &= results_of(self._space, point) <= point.get("num_warps", 8) * _RESULTS_FOR_8_WARPS / 4
        return promise(self._space, point, self._processors) * (1 if fits else 0.5) * (0.9 if stages == 2 else 1)

    def _tiles(self) -> Iterator[Point]:
        return (dict(zip(self._space.sizes, sizes)) for sizes in itertools.product(*self._space.sizes.values()))

    def _off_centre(self, point: Point) -> int:
        """How far the sizes that shape no tile are from the middle of their ranges."""
        shaping = {name for footprint in self._space.footprints for name in footprint.names}
        free = ((name, sizes) for name, sizes in self._space.sizes.items() if name not in shaping)
        return sum(abs(sizes.index(point[name]) - len(sizes) // 2) for name, sizes in free)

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
            spread = max(powers) - min(powers)
            return 2 * abs(math.log2(self._space.largest_tile(point) / size)) + spread + self._off_centre(point) / 2

        start = min(filter(self._space.allows, self._tiles()), key=distance)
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
