"""Cuts tiles that are too large for a memory into strips, which a loop computes one after another."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.errors import Note
from tle_codegen.passes import simplify
from tle_codegen.schedule.strips.invariants import hoist_reductions
from tle_codegen.schedule.strips.loops import apply_plan
from tle_codegen.schedule.strips.plans import Plan, Planner
from tle_codegen.schedule.strips.reloads import reload_at_uses
from tle_codegen.schedule.strips.tiles import Tiles
from tle_codegen.target import AliasAssumptions

__all__ = ["Fitted", "Tiles", "cut_to_fit"]

_MAX_CUTS = 128


class Fitted(NamedTuple):
    function: ir.Function
    #: What was cut.
    remarks: list[Note]
    #: Why the largest tile that is still too large could not be cut.
    obstacles: list[Note]


def cut_to_fit(function: ir.Function, measure: Callable[[ir.Function], Tiles], aliasing: AliasAssumptions) -> Fitted:
    """Cuts the largest tile with all that shares its axis, and so on until no tile that is too large can be cut."""
    function = hoist_reductions(function)
    remarks: list[Note] = []
    failed: dict[object, list[Note]] = {}
    cuts_before_failures = 0
    while len(remarks) < _MAX_CUTS:
        planner = Planner(function, measure(function), aliasing)
        for op, tile in planner.tiles.oversized(function):
            if (key := (op.name, op.location, tile.type)) in failed:
                continue
            if plan := planner.best_plan(op, tile):
                remarks.append(_remark(plan, planner.tiles))
                function = simplify(apply_plan(function, plan))
                break
            if reloaded := reload_at_uses(function, op, aliasing):
                function = simplify(reloaded)
                break
            failed[key] = planner.obstacles
        else:
            if not failed or cuts_before_failures == len(remarks):
                break
            failed, cuts_before_failures = {}, len(remarks)  # The later cuts may have cleared the way.
    return Fitted(function, list(dict.fromkeys(remarks)), next(filter(None, failed.values()), []))


def _remark(plan: Plan, tiles: Tiles) -> Note:
    tile = plan.tile
    whole, part = ("x".join(map(str, shape)) for shape in (tile.shape, plan.shape_of_strip(tile)))
    subject = f"`{tile.name}`, a {whole} tile," if tile.name else f"this {whole} tile"
    passes = f", in {len(plan.passes)} passes" if len(plan.passes) > 1 else ""
    message = f"to fit {tiles.fullest_memory(tile)}, {subject} is computed as {plan.count} strips of {part}{passes}"
    return Note(f"{message}, and so is all that shares that axis", plan.location)
