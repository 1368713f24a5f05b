"""A rough guess of how fast tiles multiply on a GPU. It only orders the candidates, which are then timed."""

from __future__ import annotations

import math

from tle.tuning.space import Sizes, TileSpace

#: The float32 results that the registers of 8 warps hold beside the rest of a kernel.
_MAX_RESULTS = 128 * 256
#: The tensor cores are half busy if each element that is loaded is multiplied so many times.
_HALF_REUSE = 16
#: The bytes along the depth that a step should take: one row of a swizzled tile.
_DEPTH_BYTES = 128


def results_of(space: TileSpace, sizes: Sizes) -> float:
    """Dots of one shape, such as those of two loops, are taken to use the same registers and buffers."""
    return sum(dot.rows.at(sizes) * dot.columns.at(sizes) for dot in set(space.dots))


def stage_bytes(space: TileSpace, sizes: Sizes) -> float:
    """The operands of one step. In a chain of dots, the left operands stay in place or come from the dot before."""
    dots = set(space.dots)
    return sum((dot.rows.at(sizes) * (len(dots) == 1) + dot.columns.at(sizes)) * dot.depth.at(sizes) for dot in dots)


def promise(space: TileSpace, sizes: Sizes, processors: int) -> float:
    """The share of the tensor cores' peak, from the reuse of operands and from how evenly programs fill the chip."""
    shapes = [[axis.at(sizes) for axis in dot] for dot in set(space.dots)]
    reuse = sum(map(math.prod, shapes)) / sum((rows + columns) * depth for rows, columns, depth in shapes)
    programs = max(space.programs(sizes), 1)
    share = programs / (math.ceil(programs / processors) * processors) * reuse / (reuse + _HALF_REUSE)
    for rows, columns, depth in shapes:
        octaves = math.log2(depth / _DEPTH_BYTES)
        share *= 0.97**octaves if octaves > 0 else 0.9**-octaves
        share *= 0.99 if rows > columns else 1  # One instruction is wider than it is tall.
    return share * min(_MAX_RESULTS / results_of(space, sizes), 1) ** 2
