"""What a kernel holds in registers: whether that fits, and over how many warps it is spread."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.errors import CapacityError
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.movement import padded
from tle_codegen.target import BufferReport

_ELEMENTS_PER_THREAD = 128
_MIN_WARPS, _MAX_WARPS = 4, 16
#: More would leave a thread too few registers for the widest matrix instruction.
_MAX_WARPS_FOR_DOTS = 8
#: An accumulator may spill. Past this many register files, the assembler would work on it for many minutes.
_MAX_SPILLED = 4


def survey_registers(function: ir.Function, context: GpuContext) -> None:
    """Reports the buffers that are about to become values, and refuses what is far too large for that."""
    for op in function.walk():
        if op.name == "tle.alloc":
            context.buffers.append(_place_in_registers(op, context))
        elif op.name in ("tt.dot", "tt.dot_scaled"):
            _check_accumulator(op, context)


def _check_accumulator(dot: ir.Operation, context: GpuContext) -> None:
    shape, limit = [padded(size) for size in dot.result.shape], context.architecture.memories["registers"]
    required = math.prod(shape) * dot.result.element.bytes
    if required > _MAX_SPILLED * limit:
        raise CapacityError(
            f"the result of this dot takes {required:,} bytes as {shape}, and {context.architecture} has "
            f"{limit:,} bytes of registers; use smaller tiles",
            dot.location,
            space="registers",
            required=required,
            limit=limit,
        )


def _place_in_registers(alloc: ir.Operation, context: GpuContext) -> BufferReport:
    buffer, limit = alloc.result, context.architecture.memories["registers"]
    assert isinstance(buffer.type, ir.BufferType)
    name, space = buffer.name or "a buffer", buffer.type.space
    if buffer.type.bytes > limit:
        raise CapacityError(
            f"{name} holds {buffer.type.bytes:,} bytes, which fits neither the registers ({limit:,} bytes) "
            f"nor the shared memory ({context.architecture.memories['shared']:,} bytes) of {context.architecture}",
            alloc.location,
            space=space.name,
            required=buffer.type.bytes,
            limit=limit,
        )
    if space in (ir.Space.UB, ir.Space.L0C):
        reason = f"{space.name} buffers are held as values"
    else:
        reason = f"{context.architecture} has no shared-memory path, so Triton stages the operands of dots itself"
    reason = context.declined.get(alloc.location, reason)
    shape = tuple(map(padded, buffer.shape))
    if shape != buffer.shape:
        reason += f"; padded to {list(shape)}"
    return BufferReport(name, alloc.location, space.name, buffer.type.bytes, "registers", reason)


def choose_warps(function: ir.Function, context: GpuContext) -> None:
    """Tiles sized for an NPU are often too large for Triton's default of four warps."""
    if any(op.attrs.get("warp_specialize") for op in function.walk()):
        return  # Triton adds warps for its roles.
    holders = ("tt.load", "tt.store", "tt.dot", "tle.insert_slice", *LOOPS)
    tiles = (value for op in function.walk() if op.name in holders for value in op.operands)
    elements = max((math.prod(map(padded, tile.shape)) for tile in tiles), default=1)
    most = _MAX_WARPS_FOR_DOTS if function.contains("tt.dot") else _MAX_WARPS
    context.chosen_warps = min(
        max(elements // (_ELEMENTS_PER_THREAD * context.architecture.warp_size), _MIN_WARPS), most
    )
