"""The general path, which is right for every kernel: buffers become values, and odd sizes are padded."""

from __future__ import annotations

import math

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, accesses_in
from tle_codegen.errors import CapacityError
from tle_codegen.gpu.combiners import flatten_combiners
from tle_codegen.gpu.dots import split_dots
from tle_codegen.gpu.fills import fill_after_loads
from tle_codegen.gpu.loops import rotate_whiles, transposing_loops_to_whiles
from tle_codegen.gpu.movement import padded
from tle_codegen.gpu.ordering import order_accesses
from tle_codegen.gpu.padding import pad
from tle_codegen.gpu.plan import Plan
from tle_codegen.gpu.stores import StoreSplitter
from tle_codegen.ir import ops
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.slices import Repeatable
from tle_codegen.target import BufferReport

_LANES_PER_THREAD = 128
_FEWEST_WARPS, _MOST_WARPS = 4, 16
#: More would leave a thread too few registers for the widest matrix instruction.
_MOST_WARPS_FOR_DOTS = 8
#: An accumulator may spill. Past this many register files, the assembler would work on it for many minutes.
_MAX_SPILLED = 4


def lower_general(function: ir.Function, plan: Plan) -> ir.Function:
    for op in function.walk():
        if op.name == "tle.alloc":
            plan.buffers.append(_place_in_registers(op, plan))
        elif op.name in ("tt.dot", "tt.dot_scaled"):
            _check_accumulator(op, plan)
    function = simplify(split_dots(buffers_to_values(function)))
    function = simplify(StoreSplitter(_repeatable_loads(function, plan)).run(function))
    if not plan.options.get("num_warps"):
        plan.options["num_warps"] = _warps_for(function, plan)
    function = flatten_combiners(pad(transposing_loops_to_whiles(order_accesses(function, plan))))
    return simplify(rotate_whiles(fill_after_loads(function)))


def _check_accumulator(dot: ir.Operation, plan: Plan) -> None:
    shape, limit = [padded(size) for size in dot.result.shape], plan.architecture.register_bytes
    required = math.prod(shape) * dot.result.element.bytes
    if required > _MAX_SPILLED * limit:
        raise CapacityError(
            f"the result of this dot takes {required:,} bytes as {shape}, and {plan.architecture} has {limit:,} bytes "
            "of registers; use smaller tiles",
            dot.location,
            space="registers",
            required=required,
            limit=limit,
        )


def _place_in_registers(alloc: ir.Operation, plan: Plan) -> BufferReport:
    buffer, limit = alloc.result, plan.architecture.register_bytes
    assert isinstance(buffer.type, ir.BufferType)
    name, space = buffer.name or "a buffer", buffer.type.space
    if buffer.type.bytes > limit:
        raise CapacityError(
            f"{name} holds {buffer.type.bytes:,} bytes, which fits neither the registers ({limit:,} bytes) "
            f"nor the shared memory ({plan.architecture.shared_bytes:,} bytes) of {plan.architecture}",
            alloc.location,
            space=space.name,
            required=buffer.type.bytes,
            limit=limit,
        )
    if space in (ir.Space.UB, ir.Space.L0C):
        reason = f"{space.name} buffers are held as values"
    else:
        reason = f"{plan.architecture} has no tuned path, so Triton stages the operands of dots itself"
    reason = plan.declined.get(alloc.location, reason)
    shape = tuple(map(padded, buffer.shape))
    if shape != buffer.shape:
        reason += f"; padded to {list(shape)}"
    return BufferReport(name, alloc.location, space.name, buffer.type.bytes, "registers", reason)


def _repeatable_loads(function: ir.Function, plan: Plan) -> Repeatable:
    """A load may be repeated if the kernel writes nothing to its tensor, and has no way to talk to other programs."""
    aliasing = AliasAnalysis(function, plan.aliasing)
    writes = [access for access in accesses_in(function) if ops.pointers_written(access)]
    is_alone = not function.contains(*ops.ATOMICS, "tt.barrier", "tt.elementwise_inline_asm")
    return lambda load: is_alone and not any(aliasing.may_share_tensor(load, write) for write in writes)


def _warps_for(function: ir.Function, plan: Plan) -> int:
    """Tiles sized for an NPU are often too large for Triton's default of four warps."""
    holders = ("tt.load", "tt.store", "tt.dot", "tle.insert_slice", *LOOPS)
    tiles = (value for op in function.walk() if op.name in holders for value in op.operands)
    lanes = max((math.prod(map(padded, tile.shape)) for tile in tiles), default=1)
    most = _MOST_WARPS_FOR_DOTS if function.contains("tt.dot") else _MOST_WARPS
    return min(max(lanes // (_LANES_PER_THREAD * plan.architecture.warp_size), _FEWEST_WARPS), most)
