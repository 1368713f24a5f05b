"""Decides whether derived roles pay, and how the dots are shared between warpgroups."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.arena import spare_bytes
from tle_codegen.gpu.hopper.dots import DotSelector, select_dots_for
from tle_codegen.gpu.hopper.layouts import TILE_ROWS, WARP, WARPGROUP, Tiling
from tle_codegen.gpu.hopper.register_budget import (
    GRAIN,
    MAX_REGISTERS,
    TMA_REGISTERS,
    needed_registers,
    registers_of_roles,
)
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.passes import simplify
from tle_codegen.schedule.channels import Unschedulable
from tle_codegen.schedule.halves import halve
from tle_codegen.schedule.producer import dots_in, multiplying_loops

GROUP_WARPS = WARPGROUP // WARP
#: With fewer multiplications for each element that it reads, a loop waits for memory whoever issues the copies.
_MIN_INTENSITY = 60
#: One ``wgmma`` is at most this wide, and one warpgroup's registers hold no more.
_MAX_COLUMNS = 256


def form_consumers(function: ir.Function, context: GpuContext) -> tuple[ir.Function, int]:
    """The function with asynchronous dots for at least two warpgroups, and the warps of each consumer."""
    _require_intensity(function)
    function, warps = _divide_dots(function, context)
    _require_whole_multiprocessor(function, context)
    return function, warps


def _require_intensity(function: ir.Function) -> None:
    def intensity(loop: ir.Operation) -> float:
        products = sum(math.prod(dot.result.shape) * dot.operands[0].shape[-1] for dot in dots_in(loop))
        reads = filter(None, map(ir.ops.pointers_read, loop.walk()))
        return products / max(sum(math.prod(pointers.shape) for pointers in reads), 1)

    loops = multiplying_loops(function)
    if (most := max(map(intensity, loops))) < _MIN_INTENSITY:
        raise Unschedulable(f"the loop is bound by memory: it multiplies each element only {most:.0f} times", loops[0])


def _require_whole_multiprocessor(function: ir.Function, context: GpuContext) -> None:
    """Two small programs on one multiprocessor overlap each other's work, and do that better than roles."""

    def further_stages(loop: ir.Operation) -> int:
        filled = {
            ir.root_of(view) for op in loop.walk() if op.name == "tle.copy" for view in ir.ops.buffers_written(op)
        }
        return int(loop.attrs["pipeline"] - 1) * sum(Storage.of(root).bytes for root in filled)

    memories, threads, loops = context.architecture.memories, 2 * WARPGROUP, multiplying_loops(function)
    shared = memories["shared"] - spare_bytes(function, context) + max(map(further_stages, loops))
    registers = (needed_registers(function.walk(), threads) + GRAIN) * 4 * threads
    if 2 * shared <= memories["shared"] and 2 * registers <= memories["registers"]:
        raise Unschedulable("several programs fit on a multiprocessor, and overlap each other's work", loops[0])


def _divide_dots(function: ir.Function, context: GpuContext) -> tuple[ir.Function, int]:
    """Warpgroups that each have rows of their own need nothing from each other, so one consumer holds them all."""
    dots = [dot for loop in multiplying_loops(function) for dot in dots_in(loop)]
    if other := next((dot for dot in dots if dot.name != "tt.dot" or len(dot.result.shape) != 2), None):
        raise Unschedulable("this dot cannot be wgmma", other)
    largest = max(dots, key=lambda dot: math.prod(dot.result.shape))
    (rows, columns), given = largest.result.shape, _asked_warps(function, context)
    if by_rows := [warps for warps in (8, 16) if given in (None, warps) and _have_own_rows(dots, warps)]:
        return _fit_registers(function, largest, by_rows, context)
    is_wide = columns > _MAX_COLUMNS or (given == 8 and columns == _MAX_COLUMNS)
    if rows != TILE_ROWS or not is_wide or given not in (None, 4, 8):
        cause = f"`num_warps` is {given}, and " if given and given != 8 else ""
        raise Unschedulable(f"{cause}a result of {rows} x {columns} is not shared between warpgroups", largest)
    return _select_dots(halve(function, largest.result, 1), GROUP_WARPS), GROUP_WARPS


def _asked_warps(function: ir.Function, context: GpuContext) -> int | None:
    """A ``triton.Config`` asks for 4 warps unless it is told otherwise. That is ignored if so few would spill."""
    given: int | None = context.options.get("num_warps")
    if given != GROUP_WARPS:
        return given
    selected = simplify(select_dots_for(function, WARPGROUP))
    return given if needed_registers(selected.walk(), WARPGROUP) <= MAX_REGISTERS else None


def _fit_registers(
    function: ir.Function, largest: ir.Operation, choices: Sequence[int], context: GpuContext
) -> tuple[ir.Function, int]:
    """If a dot's result does not fit beside the sums, each warpgroup multiplies half of its rows at a time."""
    for warps, turns in itertools.product(choices, (1, 2)):
        groups = warps // GROUP_WARPS
        if turns == 1 or largest.result.shape[0] % (turns * groups * TILE_ROWS) == 0:
            selected = _select_dots(halve(function, largest.result, 0) if turns > 1 else function, warps)
            needed = needed_registers(selected.walk(), warps * WARP)
            if needed * groups + TMA_REGISTERS <= registers_of_roles(context, groups + 1):
                return selected, warps
    raise Unschedulable(f"a consumer would need about {needed} registers for each thread", largest)


def _have_own_rows(dots: Sequence[ir.Operation], warps: int) -> bool:
    heights = (dot.result.shape[0] for dot in dots)
    return all(rows >= TILE_ROWS and Tiling.of(rows, warps * WARP).column_groups == 1 for rows in heights)


def _select_dots(function: ir.Function, warps: int) -> ir.Function:
    """The dots then name their buffers, so the partition sees for how long each is read."""
    selector = DotSelector(function, warps * WARP)
    for dot in (dot for loop in multiplying_loops(function) for dot in dots_in(loop)):
        if isinstance(reason := selector.select(dot, dot), str):
            raise Unschedulable(reason, dot)
    return simplify(select_dots_for(function, warps * WARP))
