"""Keeps the buffers that a kernel takes pointers into in shared memory, on every GPU."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.errors import CapacityError
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.arena import Arena
from tle_codegen.gpu.hopper.emitter import ARENA_MARK, Emitter
from tle_codegen.gpu.hopper.placement import report_buffers
from tle_codegen.gpu.hopper.ptx_builder import Integer
from tle_codegen.gpu.ttir import UNIT
from tle_codegen.ir.ops import is_addressed
from tle_codegen.machine import Feature


def addressed_buffers(function: ir.Function) -> list[ir.Value]:
    return [op.result for op in function.walk() if op.name == "tle.alloc" and is_addressed(op.result)]


def share_addressed(function: ir.Function, context: GpuContext) -> ir.Function:
    function = ir.Rewriter().run(function)
    limit = context.architecture.memories["shared"]
    for buffer in addressed_buffers(function):
        assert buffer.op and isinstance(buffer.type, ir.BufferType)
        buffer.op.attrs["shared"] = True
        if buffer.type.bytes > limit:
            message = f"a buffer with pointers into it lives in shared memory, of which {context.architecture} has"
            raise CapacityError(
                f"{message} {limit:,} bytes, and this one holds {buffer.type.bytes:,}",
                buffer.op.location,
                space="shared",
                required=buffer.type.bytes,
                limit=limit,
            )
    return function


def report_unpipelined(function: ir.Function, context: GpuContext) -> None:
    """Triton may not pipeline a loop that uses such a buffer. One whose copies we have pipelined asks for no more."""
    for loop in (op for op in function.walk() if op.name == "scf.for"):
        access = next((op for op in loop.walk() if op.name in ir.ops.BUFFER_ACCESSES), None)
        if access and not context.derives_roles and _stages_asked(loop, context) > 1:
            context.fall_back("this loop is not pipelined, as it uses a buffer with pointers into it", access.location)


def _stages_asked(loop: ir.Operation, context: GpuContext) -> int:
    """The launch's ``num_stages`` is for the loops that multiply what they load."""
    if own := loop.attrs.get("pipeline") or loop.attrs.get("num_stages"):
        return int(own)
    body = loop.regions[0].ops
    operands = [operand for op in body if op.name in ("tt.dot", "tt.dot_scaled") for operand in op.operands[:2]]
    inputs = backward_slice(operands, lambda value: value.op in body)
    multiplies_loads = any(value.defined_by("tt.load") in body for value in inputs)
    return int(context.options.get("num_stages") or 1) if multiplies_loads else 1


def emit_accesses(function: ir.Function, context: GpuContext) -> ir.Function:
    arena = Arena.of(function)
    context.buffers += report_buffers(function, arena)
    context.arena_bytes = arena.bytes
    kind = _AmdEmitter if context.architecture.stock.backend == "hip" else Emitter
    emitter = kind(function, arena, context.threads)
    emitter.warp_size = context.architecture.warp_size
    emitter.has_warp_sums = context.architecture.has(Feature.WARP_SUMS)
    return emitter.run(function)


class _AmdEmitter(Emitter):
    """Has AMD's words for the little that is not LLVM's."""

    program_scope = "workgroup"

    def thread(self) -> Integer:
        return self.integer(self.value("rocdl.workitem.id.x", [], ir.I32))

    def hidden(self, number: Integer) -> Integer:
        attrs = {"asm": "", "constraints": "=v,0", "pure": True, "pack": 1}
        return self.integer(self.value("tt.elementwise_inline_asm", [number.value], ir.I32, **attrs))

    def mark_arena(self) -> None:
        self.op("llvm.inline_asm", [self._base.value], asm_string=ARENA_MARK, constraints="v", has_side_effects=UNIT)
