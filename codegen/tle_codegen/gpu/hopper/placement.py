"""Which buffers live in shared memory, and where."""

from __future__ import annotations

import math
from collections import defaultdict

from tle_codegen import ir
from tle_codegen.errors import Note, fall_back
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.arena import Arena, shared_buffers, shortage
from tle_codegen.gpu.hopper.dots import DotSelector, Product
from tle_codegen.gpu.hopper.layouts import WARPGROUP
from tle_codegen.gpu.hopper.storage import Storage
from tle_codegen.gpu.movement import padded
from tle_codegen.ir.ops import is_addressed, is_shared, role_of
from tle_codegen.schedule.producer import is_staged
from tle_codegen.target import BufferReport

OPERAND_SPACES = (ir.Space.L1, ir.Space.L0A, ir.Space.L0B)
_ACCUMULATOR_REGISTERS = 128


def buffers_between_roles(function: ir.Function) -> set[ir.Value]:
    """Those that more than one role uses, where the code outside all roles counts as one."""
    roles: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
    for op in function.walk():
        for buffer in filter(ir.is_buffer, op.operands if op.name != "tle.subview" else ()):
            roles[ir.root_of(buffer)].add(role_of(op))
    return {root for root, users in roles.items() if len(users) > 1}


def claim_buffers(function: ir.Function, context: GpuContext) -> ir.Function:
    """Marks the operands of dots, and the buffers that registers would serve badly or not at all."""
    context.unclaimed, function = function, ir.Rewriter().run(function)
    views = (op for op in function.walk() if op.name == "tle.subview")
    indexed = {view.operands[0] for view in views if None in map(ir.constant_of, view.operands[1:])}
    wanted = indexed | buffers_between_roles(function)
    for op in function.walk():
        if op.name == "tle.alloc":
            assert isinstance(op.result.type, ir.BufferType)
            if op.result.type.space in OPERAND_SPACES or op.result in wanted:
                op.attrs["shared"] = True
    if context.obstacle:
        _decline(dict.fromkeys(shared_buffers(function), context.obstacle), context)
    context.uses_shared_memory = _needs_shared_memory(function)
    if context.uses_shared_memory:
        context.chosen_warps = 4 if function.contains("tle.concurrent") else _warps_for(function)
    return function


def _needs_shared_memory(function: ir.Function) -> bool:
    return function.contains("tle.concurrent") or bool(shared_buffers(function))


def _warps_for(function: ir.Function) -> int:
    tensors = (value for op in function.walk() if op.name in ("tt.dot", "tle.write") for value in op.operands[-1:])
    elements = max((math.prod(map(padded, tensor.shape)) for tensor in tensors), default=1)
    return 8 if elements > WARPGROUP * _ACCUMULATOR_REGISTERS else 4


def decline_before_roles(function: ir.Function, context: GpuContext) -> ir.Function:
    """A dot that is too narrow for several warpgroups keeps its buffers, as a derived role may have only one."""
    return decline_buffers(function, context, may_get_roles=True)


def decline_buffers(function: ir.Function, context: GpuContext, may_get_roles: bool = False) -> ir.Function:
    """Takes the mark off buffers that only Triton's own dots read, since Triton stages those better by itself.

    If that leaves nothing in shared memory, the function is put back as it was before any buffer was claimed.
    """
    function = ir.Rewriter().run(function)
    selector, in_place = DotSelector(function, context.threads), buffers_between_roles(function)
    reasons: dict[ir.Value, str] = {}
    for dot in (op for op in function.walk() if op.name == "tt.dot"):
        product = selector.select(dot, dot)
        if may_get_roles and isinstance(product, str) and any(map(is_staged, dot.ancestors())):
            alone = DotSelector(function, WARPGROUP).select(dot, dot)
            product = alone if isinstance(alone, Product) else product
        if isinstance(product, Product):
            in_place |= {ir.root_of(operand.buffer) for operand in product[1:] if operand}
        else:
            reasons |= {root: product for operand in dot.operands[:2] if (root := _buffer_under(operand))}
    declined = {root: reason for root, reason in reasons.items() if root not in in_place and is_shared(root)}
    _decline({root: declined[root] for root in shared_buffers(function) if root in declined}, context)
    if (required := Arena.planned(function, context).bytes) > context.architecture.memories["shared"]:
        buffers, between_roles = shared_buffers(function), buffers_between_roles(function)
        sizes = ((root.name or "a buffer", Storage.of(root).bytes, root.op.location) for root in buffers if root.op)
        notes = [Note(f"{name} holds {size:,} bytes", location) for name, size, location in sizes]
        context.shortage = shortage(function, context, required, notes)
        reason = f"the kernel's buffers need {required:,} bytes of shared memory"
        _decline({root: reason for root in buffers if root not in between_roles}, context)
    if _needs_shared_memory(function):
        return function
    assert context.unclaimed
    context.uses_shared_memory, context.chosen_warps = False, None
    return context.unclaimed


def _decline(reasons: dict[ir.Value, str], context: GpuContext) -> None:
    for root, reason in reasons.items():
        assert root.op
        del root.op.attrs["shared"]
        if is_addressed(root):  # It goes back there, whichever path the kernel takes.
            continue
        context.declined[root.op.location] = reason
        name = f"`{root.name}`" if root.name else "this buffer"
        fall_back(f"{name} is held in registers, and not in shared memory: {reason}", root.op.location)


def _buffer_under(tensor: ir.Value) -> ir.Value | None:
    while op := tensor.defined_by("tt.trans", "tle.to_tensor"):
        tensor = op.operands[0]
    return ir.root_of(tensor) if ir.is_buffer(tensor) else None


def report_buffers(function: ir.Function, arena: Arena) -> list[BufferReport]:
    uses: dict[ir.Value, dict[str, None]] = defaultdict(dict)
    words = {
        "tle.async_copy": "filled by cp.async",
        **dict.fromkeys(["tle.bulk_load", "tle.bulk_fill"], "filled by TMA"),
        "tle.bulk_store": "stored by TMA",
        "tle.async_dot": "read in place by wgmma",
        "tle.pipe": "a pipe's field",
        **dict.fromkeys(ir.ops.BUFFER_ACCESSES, "accessed through pointers"),
    }
    for op in function.walk():
        for buffer in filter(is_shared, op.operands if op.name in words else ()):
            uses[ir.root_of(buffer)][words[op.name]] = None
    reports = []
    for buffer in shared_buffers(function):
        assert buffer.op and isinstance(buffer.type, ir.BufferType)
        name, stages = buffer.name or "a buffer", buffer.op.attrs.get("stages", 1)
        reason = ", ".join(uses[buffer]) or "read and written through registers"
        size, address = buffer.type.bytes // stages, arena.addresses[buffer]
        reports.append(
            BufferReport(name, buffer.op.location, buffer.type.space.name, size, "shared", reason, stages, address)
        )
    return reports
