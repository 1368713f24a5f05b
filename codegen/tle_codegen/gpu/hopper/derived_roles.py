"""Derives a producer and consumers from a kernel that has plain ``dsa.pipeline`` loops and no roles."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache, partial

from tle_codegen import ir
from tle_codegen.errors import Note
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import DESCRIBED
from tle_codegen.gpu.hopper.arena import spare_bytes
from tle_codegen.gpu.hopper.bulk_loads import BulkLoads
from tle_codegen.gpu.hopper.consumers import GROUP_WARPS, form_consumers
from tle_codegen.gpu.hopper.conversions import loaded_registers, spread_conversions
from tle_codegen.gpu.hopper.layouts import WARP
from tle_codegen.gpu.hopper.register_budget import (
    GRAIN,
    LIGHT_REGISTERS,
    MAX_REGISTERS,
    TMA_REGISTERS,
    needed_registers,
    registers_of_roles,
)
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.schedule.assignment import PRODUCER, assign_roles
from tle_codegen.schedule.channels import Channel, Unschedulable
from tle_codegen.schedule.overlap import overlap_iterations
from tle_codegen.schedule.persistence import persist, why_not_persistent
from tle_codegen.schedule.producer import multiplying_loops

#: With so many registers more than it needs, a role seldom spills: a consumer, and a producer that computes addresses.
_CONSUMER_SLACK, _PRODUCER_SLACK = 40, 32


def derive_roles(function: ir.Function, context: GpuContext) -> ir.Function | None:
    loops = multiplying_loops(function)
    if not loops or function.contains("tle.concurrent"):
        return None
    try:
        if context.options.get("schedule") is False or context.without_roles:
            raise Unschedulable(context.without_roles or "the launch has `schedule=False`", loops[0])
        if barrier := next((op for op in function.walk() if op.name in ir.ops.MESH_BARRIERS), None):
            raise Unschedulable("the kernel waits for other programs", barrier)
        return _derive(function, loops, context)
    except Unschedulable as obstacle:
        context.remarks.append(Note(f"no roles are derived, because {obstacle.reason}", obstacle.op.location))
        return None


def _derive(function: ir.Function, loops: Sequence[ir.Operation], context: GpuContext) -> ir.Function:
    obstacle = why_not_persistent(function, loops)
    function, warps = form_consumers(function, context)
    function, channels = _fit_rings(function if obstacle else persist(function), warps, context)

    groups = (len(_roles_of(function).regions) - 1) * warps // GROUP_WARPS
    producing = _producer_registers(function, context)
    limit = min((registers_of_roles(context, groups + 1) - producing) // groups, MAX_REGISTERS)
    function = overlap_iterations(function, lambda loop: needed_registers(loop.walk(), warps * WARP) <= limit)
    function = simplify(function)
    _share_registers(_roles_of(function), producing, context)

    _report_dropped_stages(channels, context)
    context.has_roles, context.derives_roles, context.main_warps = True, True, warps
    context.is_persistent = obstacle is None
    context.remarks += _describe(_roles_of(function), obstacle, loops[0])
    return function


def _roles_of(function: ir.Function) -> ir.Operation:
    return next(op for op in function.body.ops if op.name == "tle.concurrent")


def _stages(channel: Channel) -> int:
    loops = [message.loop for message in channel.messages if message.writer == PRODUCER and message.loop]
    return max((loop.attrs.get("pipeline") or 1 for loop in loops), default=1)


def _fit_rings(function: ir.Function, warps: int, context: GpuContext) -> tuple[ir.Function, list[Channel]]:
    """Each ring gets its loop's stages, or as many as fit. The rings for vectors go before a stage does."""
    loops, partition_for = multiplying_loops(function), cache(partial(assign_roles, function, context.aliasing))
    limits = range(max(loop.attrs["pipeline"] for loop in loops), 1, -1)
    for limit, offers_vectors in itertools.product(limits, (True, False)):
        partition = partition_for(offers_vectors)
        consumers = ["consumer"] if len(partition.runs) == 2 else ["leader", "follower"]
        threads = [ir.Thread("producer", size=GROUP_WARPS), *(ir.Thread(name, size=warps) for name in consumers)]
        for channel in partition.channels:
            channel.capacity = min(_stages(channel), limit)
        divided = partition.emit(threads, lambda channel: {"shared": True, "stages": channel.capacity})
        if spare_bytes(divided := _convert_in_registers(divided), context) >= 0:
            return divided, partition.channels
    raise Unschedulable("shared memory does not hold two stages of the loop's buffers", loops[0])


def _convert_in_registers(function: ir.Function) -> ir.Function:
    """What the producer copies only to convert it stays out of shared memory, unless it is indexed or TMA's."""
    role = _roles_of(function).regions[PRODUCER]
    views = (op for op in role.walk() if op.name == "tle.subview")
    indexed = {view.operands[0] for view in views if None in map(ir.constant_of, view.operands[1:])}
    indexed |= {ir.root_of(op.operands[1]) for op in role.walk() if op.name == "tle.copy" and op.hints.get(DESCRIBED)}
    if private := {op for op in role.walk() if op.name == "tle.alloc" and op.result not in indexed}:
        function = simplify(buffers_to_values(function, keep=lambda alloc: alloc not in private))
    return spread_conversions(function, _roles_of(function).regions[PRODUCER])


def _report_dropped_stages(channels: Sequence[Channel], context: GpuContext) -> None:
    for channel in channels:
        if channel.capacity < _stages(channel) and (loop := channel.messages[0].loop):
            message = f"shared memory holds only {channel.capacity} of the loop's {_stages(channel)} stages"
            context.fall_back(message, loop.location)


def _producer_registers(function: ir.Function, context: GpuContext) -> int:
    role, loads = _roles_of(function).regions[PRODUCER], BulkLoads(function, context)
    if all(loads.accepts(op) for op in role.walk() if ir.ops.buffers_written(op)):
        return TMA_REGISTERS
    return max(-(-(loaded_registers(role) + _PRODUCER_SLACK) // GRAIN) * GRAIN, LIGHT_REGISTERS)


def _share_registers(roles: ir.Operation, producing: int, context: GpuContext) -> None:
    """Each role gets what it needs. The rest goes to the consumers, to the producer, and then to them again."""
    threads = ir.Thread.all_of(roles)
    sizes = [thread.size or 0 for thread in threads]
    counts = [
        producing,
        *(needed_registers(role.walk(), size * WARP) for role, size in zip(roles.regions[1:], sizes[1:])),
    ]
    groups, needed = [size // GROUP_WARPS for size in sizes], list(counts)
    spare = registers_of_roles(context, sum(groups)) - sum(count * group for count, group in zip(counts, groups))
    if spare < 0 or max(counts) > MAX_REGISTERS:
        wording = ", ".join(f"{count} for the {thread.name}" for count, thread in zip(counts, threads))
        raise Unschedulable(f"the roles would need too many registers for each thread: about {wording}", roles)
    consumers = range(1, len(counts))
    rounds = [(consumers, _CONSUMER_SLACK), ([PRODUCER], min(_PRODUCER_SLACK, producing))]
    for takers, slack in (*rounds, (consumers, MAX_REGISTERS)):
        for role in [*takers] * (slack // GRAIN):
            if spare >= GRAIN * groups[role] and counts[role] < min(needed[role] + slack, MAX_REGISTERS):
                counts[role], spare = counts[role] + GRAIN, spare - GRAIN * groups[role]
    roles.attrs["registers"] = tuple(counts)


def _describe(roles: ir.Operation, obstacle: str | None, loop: ir.Operation) -> list[Note]:
    """Which lines each role runs, leaving out the arithmetic on indices that they all repeat."""
    notes = []
    for thread, role in zip(ir.Thread.all_of(roles), roles.regions):
        lines = sorted({line for op in role.walk() if _is_work(op) and (line := _line_in_kernel(op))})
        size = f"{thread.size} warps with {thread.registers} registers a thread"
        message = f"the derived role `{thread.name}` has {size}, and runs lines {', '.join(map(str, lines))}"
        notes.append(Note(message, loop.location))
    grid = f"not persistent, because {obstacle}" if obstacle else "persistent, with one program for each multiprocessor"
    return [*notes, Note(f"the grid is {grid}", loop.location)]


def _is_work(op: ir.Operation) -> bool:
    if op.name in ir.ops.CONTROL_FLOW | ir.ops.PIPE_OPS | ir.ops.SHAPING | {"tle.subview"}:
        return False
    return ir.ops.has_effects(op) or any(value.shape and value.element.is_float for value in op.results)


def _line_in_kernel(op: ir.Operation) -> int | None:
    location = op.location
    while location and location.caller:
        location = location.caller
    return location.line if location else None
