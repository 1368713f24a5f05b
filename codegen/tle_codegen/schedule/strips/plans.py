"""Chooses the axis, the ops and the length of the strips that make a tile fit at the least cost."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.shared_axes import AxisAnalysis, SharedAxis
from tle_codegen.errors import Note
from tle_codegen.location import Location
from tle_codegen.schedule.strips.groups import StripGroup, StripPass, summed_operands
from tle_codegen.schedule.strips.hazards import Hazards
from tle_codegen.schedule.strips.tiles import Tiles
from tle_codegen.target import AliasAssumptions

#: Strips are multiples of this many elements where they can be, which suits matrix units and aligned rows.
_ALIGNMENT = 16
# Plans are compared by the bytes that they move, on these guesses.
_TRIPS_PER_LOOP = 8
_BYTES_PER_INSTRUCTION = 1024
_MIN_EFFICIENT_ROW_BYTES = 512


@dataclass
class Plan:
    #: The tile for which the plan was made.
    tile: ir.Value
    location: Location | None
    block: ir.Block
    axis: SharedAxis
    #: The ops that run in strips, and the block's ops and the passes in their new order.
    members: list[ir.Operation]
    steps: list[ir.Operation | StripPass]
    #: The length of a strip along the axis. The last one may be shorter.
    length: int
    #: The axis along which each tile in the strips is cut.
    dims: dict[ir.Value, int]

    @cached_property
    def size(self) -> int:
        return self.axis.size

    @property
    def count(self) -> int:
        return -(-self.size // self.length)

    @property
    def passes(self) -> list[StripPass]:
        return [step for step in self.steps if isinstance(step, StripPass)]

    def shape_of_strip(self, value: ir.Value, length: int = 0) -> tuple[int, ...]:
        cut, length = self.dims.get(value), length or self.length
        return tuple(size * length // self.size if dim == cut else size for dim, size in enumerate(value.shape))


class Planner:
    def __init__(self, function: ir.Function, tiles: Tiles, aliasing: AliasAssumptions) -> None:
        self.function, self.tiles, self.aliasing = function, tiles, aliasing
        self._analysis = cache(lambda block: AxisAnalysis(block.ops[:-1]))
        #: What stood in the way of the last tile, if it got no plan.
        self.obstacles: list[Note] = []

    @cached_property
    def _hazards(self) -> Hazards:
        return Hazards(self.function, self.aliasing)

    def best_plan(self, op: ir.Operation, tile: ir.Value) -> Plan | None:
        """Tries each axis of an op's tile, in each block around the op."""
        self.obstacles = []
        if op not in self._analysis(op.parent).links:
            return None
        plans = [plan for top in (op, *op.ancestors()) for plan in self._plans(op, top, tile)]
        self.obstacles = list(dict.fromkeys(self.obstacles))[:2]
        return min(plans, key=self._cost, default=None)

    def _plans(self, op: ir.Operation, top: ir.Operation, tile: ir.Value) -> Iterator[Plan]:
        assert top.parent
        block, analysis = top.parent, self._analysis(top.parent)
        large = {each for each in analysis.ops if any(self.tiles.share(value) > 1 for value in _values_in(each))}
        # Small tiles either follow the strips too, or stay whole and so need not be computed in every pass.
        narrow = large.union(each for each in analysis.ops if self._is_cheap(each))
        for dim in (dim for dim, size in enumerate(tile.shape) if size > 1):
            axis = _trace(analysis, tile, dim)
            for allowed in (set(analysis.ops), narrow) if axis.size > 1 else ():
                group = StripGroup(axis, top, allowed, self._hazards)
                self.obstacles += group.obstacles
                if top in group.sums or (top in group.members and op in axis.cuts):
                    steps = group.schedule(large)
                    plan = steps and Plan(
                        tile, op.location, block, replace(axis, blockers=[]), group.members, steps, 0, {}
                    )
                    if plan and self._choose_length(plan):
                        yield plan

    def _is_cheap(self, op: ir.Operation) -> bool:
        return op.name in ("tt.load", "tt.trans") or self.tiles.homes.keys().isdisjoint(_values_in(op))

    def _choose_length(self, plan: Plan) -> bool:
        """Takes the longest strips that fit, or that come closest. Returns whether the plan is of any use."""
        for each in plan.passes:
            for op in (inner for member in each.ops for inner in member.walk() if inner in plan.axis.cuts):
                cut = zip(op.operands + op.results, plan.axis.cuts[op])
                plan.dims |= {value: dim for value, dim in cut if dim is not None and value in self.tiles.homes}
            plan.dims |= {value: dim for op in each.sums for value, dim in summed_operands(op)}

        def share(length: int) -> float:
            return max(self.tiles.share(value, plan.shape_of_strip(value, length)) for value in plan.dims)

        if plan.tile not in plan.dims:
            return False
        longest = bisect.bisect(range(1, plan.size), max(share(1), 1), key=share)
        plan.length = _even_length(plan.size, longest)
        crossing, tiles = self._crossing(plan), self.tiles
        if any(tiles.share_if_sliced(value) > 1 and tiles.sliced_in not in tiles.homes[value] for value in crossing):
            return False
        if any(_bytes(value) > tiles.sliced_capacity for each in plan.passes for value in each.joined):
            return False
        freed = (value for value in plan.dims if value not in crossing or tiles.share_if_sliced(value) <= 1)
        shrinks = tiles.share(plan.tile, plan.shape_of_strip(plan.tile)) < tiles.share(plan.tile)
        return shrinks and any(tiles.share(value) > 1 for value in freed)

    def _crossing(self, plan: Plan) -> set[ir.Value]:
        """The tiles that are held whole, for strips to be taken from them or put into them."""
        members, indices = set(plan.members), plan.axis.group.indices
        used = {value for each in plan.passes for op in each.ops + each.sums for value in ir.flow.captured_values(op)}
        cut = (value for value in used - indices if value in plan.dims or value in plan.axis.dims)
        return {value for value in cut if value.op not in members}.union(*(each.joined for each in plan.passes))

    def _cost(self, plan: Plan) -> tuple[float, float, float]:
        crossing = self._crossing(plan)
        held = sum(share for value in crossing if (share := self.tiles.share_if_sliced(value)) > 1)
        weight = _weight(plan.block.terminator)
        work: float = sum(_bytes(value) * weight for value in crossing if value in self.tiles.homes)
        done: set[ir.Operation] = set()
        for each in plan.passes:
            for op in (inner for member in each.ops + each.sums for inner in member.walk()):
                work += self._extra_work(plan, op, op in plan.axis.cuts or op in each.sums, op in done) * _weight(op)
                done.add(op)
        return held, max(self.tiles.share(plan.tile, plan.shape_of_strip(plan.tile)), 1), work

    def _extra_work(self, plan: Plan, op: ir.Operation, is_cut: bool, is_repeated: bool) -> float:
        tiles = [value for value in op.operands + op.results if value in self.tiles.homes]
        if not tiles or op.name in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS:
            return 0
        whole = sum(_bytes(value) for value in tiles if value not in plan.dims or not is_cut)
        work: float = whole * (plan.count - 1) + (sum(map(_bytes, tiles)) if is_repeated else whole)
        for value in tiles if ir.ops.pointers_touched(op) else ():
            row_bytes = plan.shape_of_strip(value)[-1] * value.element.bytes
            if plan.dims.get(value) == len(value.shape) - 1 and row_bytes < _MIN_EFFICIENT_ROW_BYTES:
                work += _bytes(value) * (_MIN_EFFICIENT_ROW_BYTES / row_bytes - 1)
        return work + plan.count * _BYTES_PER_INSTRUCTION


def _trace(analysis: AxisAnalysis, tile: ir.Value, dim: int) -> SharedAxis:
    """The axis of a tile, continued into the other operand of each product or reduction over it."""
    seeds = [(tile, dim)]
    while True:
        axis = analysis.axis_of(*seeds)
        others = [
            (value, summed_dim)
            for summed in map(summed_operands, analysis.ops)
            if any(axis.dims.get(value) == summed_dim for value, summed_dim in summed)
            for value, summed_dim in summed
            if value not in axis.dims and value not in analysis.indices
        ]
        if not others:
            return axis
        seeds += others


def _even_length(size: int, longest: int) -> int:
    """An aligned length of up to ``longest``, which divides the axis if one over half as long does."""
    unit = min(_ALIGNMENT, 1 << longest.bit_length() - 1)
    lengths = range(longest - longest % unit, longest // 2 - 1, -unit)
    return next((length for length in lengths if length and size % length == 0), lengths[0])


def _values_in(op: ir.Operation) -> list[ir.Value]:
    return [value for inner in op.walk() for value in inner.operands + inner.results]


def _bytes(value: ir.Value) -> int:
    return math.prod(value.shape) * value.element.bytes


def _weight(op: ir.Operation) -> int:
    return int(_TRIPS_PER_LOOP ** sum(outer.name in LOOPS for outer in op.ancestors()))
