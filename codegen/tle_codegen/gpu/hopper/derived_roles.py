"""Derives a producer and consumers from a kernel that has plain ``dsa.pipeline`` loops and no roles."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.errors import Note
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import DESCRIBED
from tle_codegen.gpu.hopper.arena import spare_bytes
from tle_codegen.gpu.hopper.dots import DotSelector, select_dots_for
from tle_codegen.gpu.hopper.layouts import TILE_ROWS, WARP, WARPGROUP, Tiling, threads_at
from tle_codegen.gpu.hopper.register_budget import GRAIN, consumer_registers, live_registers
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.passes import resolve_buffers, simplify
from tle_codegen.passes.slices import push_slices
from tle_codegen.schedule.channels import Channel, Unschedulable
from tle_codegen.schedule.halves import HALF_OF, SECOND_HALF, halve
from tle_codegen.schedule.overlap import overlap_iterations
from tle_codegen.schedule.partial_reads import read_in_part
from tle_codegen.schedule.partition import Partition
from tle_codegen.schedule.persistence import persist, why_not_persistent
from tle_codegen.schedule.producer import DOTS, is_repeatable, is_staged, producer_writes

_PRODUCER, _LEADER, _FOLLOWER = range(3)
_GROUP_WARPS = WARPGROUP // WARP
#: With fewer multiplications for each element that it reads, a loop waits for memory whoever issues the copies.
_MIN_INTENSITY = 60
#: The narrowest half of an accumulator that is worth a role.
_MIN_HALF = 128
#: A role needs about this many registers besides its tensors, and a producer that converts data about this many in all.
_SPARE_REGISTERS, _CONVERTING_REGISTERS, _FOLLOWER_REGISTERS = 32, 112, 184


def derive_roles(function: ir.Function, context: GpuContext) -> ir.Function | None:
    loops = _loops_in(function)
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


def _loops_in(function: ir.Function) -> list[ir.Operation]:
    return [op for op in function.walk() if is_staged(op) and _dots_in(op)]


def _dots_in(op: ir.Operation) -> list[ir.Operation]:
    return [inner for inner in op.walk() if inner.name in DOTS]


def _derive(function: ir.Function, loops: Sequence[ir.Operation], context: GpuContext) -> ir.Function:
    _require_intensity(loops)
    obstacle = why_not_persistent(function, loops)
    function, warps = _divide_dots(function, loops, context)
    _require_whole_multiprocessor(function, context)
    function = function if obstacle else persist(function)
    partition = _assign(function, context)
    threads = _threads(partition, warps)
    scheduled = _fit(partition, threads, context)

    def has_room(op: ir.Operation) -> bool:
        return live_registers(op.walk(), warps * WARP) + _SPARE_REGISTERS <= consumer_registers(context, max(warps, 8))

    context.has_roles, context.derives_roles, context.main_warps = True, True, warps
    context.is_persistent = obstacle is None
    context.remarks += _describe(scheduled, obstacle, loops[0])
    return simplify(overlap_iterations(scheduled, has_room))


def _require_intensity(loops: Sequence[ir.Operation]) -> None:
    def intensity(loop: ir.Operation) -> float:
        products = sum(math.prod(dot.result.shape) * dot.operands[0].shape[-1] for dot in _dots_in(loop))
        reads = filter(None, map(ir.ops.pointers_read, loop.walk()))
        return products / max(sum(math.prod(pointers.shape) for pointers in reads), 1)

    if (most := max(map(intensity, loops))) < _MIN_INTENSITY:
        raise Unschedulable(f"the loop is bound by memory: it multiplies each element only {most:.0f} times", loops[0])


def _require_whole_multiprocessor(function: ir.Function, context: GpuContext) -> None:
    """Two small programs on one multiprocessor overlap each other's work, and do that better than roles."""
    memories, threads, loops = context.architecture.memories, 2 * WARPGROUP, _loops_in(function)
    registers = live_registers((op for loop in loops for op in loop.walk()), threads) + _SPARE_REGISTERS + GRAIN
    filled = [{ir.root_of(op.operands[1]) for op in loop.walk() if op.name == "tle.copy"} for loop in loops]
    rings = (
        (loop.attrs["pipeline"] - 1) * sum(Storage.of(root).bytes for root in roots if ir.is_buffer(root))
        for loop, roots in zip(loops, filled)
    )
    shared = memories["shared"] - spare_bytes(function, context) + max(rings)
    if 2 * shared <= memories["shared"] and 2 * registers * 4 * threads <= memories["registers"]:
        raise Unschedulable("several programs fit on a multiprocessor, and overlap each other's work", loops[0])


def _divide_dots(function: ir.Function, loops: Sequence[ir.Operation], context: GpuContext) -> tuple[ir.Function, int]:
    """Shares the dots between at least two warpgroups, and gives the warps of each consumer.

    Warpgroups that each have rows of their own need nothing from each other, so one consumer holds them all.
    """
    dots, given = [dot for loop in loops for dot in _dots_in(loop)], context.options.get("num_warps")
    largest = max(dots, key=lambda dot: math.prod(dot.result.shape))
    if len(largest.result.shape) != 2 or any(dot.name != "tt.dot" for dot in dots):
        raise Unschedulable("this dot cannot be wgmma", largest)
    rows, columns = largest.result.shape
    by_rows = [
        warps
        for warps in ([given] if given else [8, 16])
        if warps in (8, 16) and all(_has_own_rows(dot, warps * WARP) for dot in dots)
    ]
    for warps in by_rows:
        selected = _select_dots(function, warps)
        needed = live_registers(selected.walk(), warps * WARP) + _SPARE_REGISTERS
        if needed <= consumer_registers(context, warps):
            return selected, warps
    if by_rows:
        raise Unschedulable(f"a consumer would need about {needed} registers for each thread", largest)
    is_wide = columns > 2 * _MIN_HALF or (given == 8 and columns == 2 * _MIN_HALF)
    if rows != TILE_ROWS or not is_wide or given not in (None, 4, 8):
        reason = f"`num_warps` is {given}, and " if given and given != 8 else ""
        raise Unschedulable(f"{reason}a result of {rows} x {columns} is not shared between several warpgroups", largest)
    halved = read_in_part(simplify(push_slices(resolve_buffers(halve(function, largest.result, 1)))))
    return _select_dots(halved, _GROUP_WARPS), _GROUP_WARPS


def _has_own_rows(dot: ir.Operation, threads: int) -> bool:
    return dot.result.shape[0] >= TILE_ROWS and Tiling.of(dot.result.shape[0], threads).column_groups == 1


def _select_dots(function: ir.Function, warps: int) -> ir.Function:
    """The dots then name their buffers, so the partition sees for how long each is read."""
    selector = DotSelector(function, warps * WARP)
    for dot in (dot for op in function.walk() if is_staged(op) for dot in _dots_in(op)):
        if isinstance(reason := selector.select(dot, dot), str):
            raise Unschedulable(reason, dot)
    return simplify(select_dots_for(function, warps * WARP))


def _assign(function: ir.Function, context: GpuContext) -> Partition:
    dependences = DependenceAnalysis(function, context.aliasing)
    pins = dict.fromkeys(producer_writes(function, dependences), _PRODUCER)
    if not any(is_staged(outer) for op in pins for outer in op.ancestors()):
        raise Unschedulable("the loop copies nothing into buffers", next(filter(is_staged, function.walk())))
    for op in function.walk():
        if op.name in DOTS:
            pins[op] = _FOLLOWER if op.hints.pop(SECOND_HALF, False) else _LEADER
        elif op.name not in ir.ops.CONTROL_FLOW and not ir.ops.has_effects(op) and not is_repeatable(op, dependences):
            pins[op] = _LEADER
    count = max(pins.values()) + 1
    partition = Partition(function, count, pins, default=_LEADER)
    if count > _FOLLOWER:
        # The leader would make a reduction anyway, and to send its result is cheaper than to make it again.
        repeated = partition.runs[_FOLLOWER] & partition.runs[_LEADER] - partition.runs[_PRODUCER]
        reductions = {op: _LEADER for op in repeated if op.name in ("tt.reduce", "tt.scan")}
        partition = Partition(function, count, pins | reductions, default=_LEADER)
        _require_one_writer(partition, dependences)
    return partition


def _require_one_writer(partition: Partition, dependences: DependenceAnalysis) -> None:
    """Nothing orders the consumers' accesses to global memory, so they may share only the halves of one store."""
    first, second = (
        [op for op in partition.runs[role] if ir.ops.pointers_touched(op)] for role in (_LEADER, _FOLLOWER)
    )
    for one, other in ((one, other) for one in first for other in second):
        is_write = ir.ops.pointers_written(one) or ir.ops.pointers_written(other)
        if is_write and not _are_apart_halves(one, other) and dependences.may_share_tensor(one, other):
            raise Unschedulable("two consumers would touch the memory that this does", other)


def _are_apart_halves(one: ir.Operation, other: ir.Operation) -> bool:
    """In a loop, one half might write where the other did an iteration earlier."""
    is_repeated = any(outer.name in LOOPS and not outer.attrs.get("parallel") for outer in one.ancestors())
    return one.hints.get(HALF_OF, one) == other.hints.get(HALF_OF) and not is_repeated


def _threads(partition: Partition, warps: int) -> list[ir.Thread]:
    converts = any(
        op.name == "tle.write" and math.prod(op.operands[0].shape) > 1024 for op in partition.runs[_PRODUCER]
    )
    producer = ir.Thread("producer", None, _GROUP_WARPS, _CONVERTING_REGISTERS if converts else None)
    if len(partition.runs) <= _FOLLOWER:
        return [producer, ir.Thread("consumer", None, warps)]
    registers = _FOLLOWER_REGISTERS if converts else None
    return [producer, ir.Thread("leader", None, warps), ir.Thread("follower", None, warps, registers)]


def _stages(channel: Channel) -> int:
    loops = [message.loop for message in channel.messages if message.writer == _PRODUCER and message.loop]
    return max((loop.attrs.get("pipeline") or 1 for loop in loops), default=1)


def _fit(partition: Partition, threads: Sequence[ir.Thread], context: GpuContext) -> ir.Function:
    """Each ring gets its loop's stages, or as many as fit."""
    wanted = {channel: _stages(channel) for channel in partition.channels}

    def attributes(channel: Channel) -> dict[str, object]:
        return {"shared": True, "stages": channel.capacity}

    for limit in range(max(wanted.values()), 1, -1):
        for channel, stages in wanted.items():
            channel.capacity = min(stages, limit)
        function = _producer_in_registers(partition.emit(threads, attributes))
        if spare_bytes(function, context) >= 0:
            _report_dropped_stages(wanted, context)
            return function
    loop = next(filter(is_staged, partition.function.walk()))
    raise Unschedulable("shared memory does not hold two stages of the loop's buffers", loop)


def _report_dropped_stages(wanted: dict[Channel, int], context: GpuContext) -> None:
    for channel, stages in wanted.items():
        if channel.capacity < stages and (loop := channel.messages[0].loop):
            message = f"shared memory holds only {channel.capacity} of the loop's {stages} stages"
            context.fall_back(message, loop.location)


def _producer_in_registers(function: ir.Function) -> ir.Function:
    """What the producer copies only to convert it needs no shared memory, unless TMA must load it."""
    role = next(op for op in function.body.ops if op.name == "tle.concurrent").regions[_PRODUCER]
    views = (op for op in role.walk() if op.name == "tle.subview")
    indexed = {view.operands[0] for view in views if None in map(ir.constant_of, view.operands[1:])}
    described = {op.named.dst for op in role.walk() if op.name == "tle.copy" and op.hints.get(DESCRIBED)}
    for op in role.walk():
        if op.name == "tle.alloc" and op.result not in indexed | described:
            op.attrs.pop("shared", None)
    return function


def _describe(function: ir.Function, obstacle: str | None, loop: ir.Operation) -> list[Note]:
    """Which lines each role runs, leaving out the arithmetic on indices that they all repeat."""
    concurrent = next(op for op in function.body.ops if op.name == "tle.concurrent")
    notes = []
    for thread, role in zip(ir.Thread.all_of(concurrent), concurrent.regions):
        ops = (op for op in role.walk() if op.name not in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS | ir.ops.PIPE_OPS)
        work = (op for op in ops if ir.ops.has_effects(op) or any(v.shape and v.element.is_float for v in op.results))
        lines = sorted({line for op in work if op.name != "tle.subview" and (line := _line_in_kernel(op))})
        warps = threads_at(role.terminator, WARPGROUP) // WARP
        message = f"the derived role `{thread.name}` has {warps} warps, and runs lines {', '.join(map(str, lines))}"
        notes.append(Note(message, loop.location))
    grid = f"not persistent, because {obstacle}" if obstacle else "persistent, with one program for each multiprocessor"
    return [*notes, Note(f"the grid is {grid}", loop.location)]


def _line_in_kernel(op: ir.Operation) -> int | None:
    location = op.location
    while location and location.caller:
        location = location.caller
    return location.line if location else None
