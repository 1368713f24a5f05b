"""Keeps the buffers that a kernel takes pointers into in shared memory, on every GPU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.origins import Origin
from tle_codegen.errors import CapacityError
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.hopper.arena import Arena
from tle_codegen.gpu.hopper.emitter import ARENA_MARK, Emitter
from tle_codegen.gpu.hopper.placement import report_buffers
from tle_codegen.gpu.hopper.ptx_builder import Integer
from tle_codegen.gpu.ttir import UNIT
from tle_codegen.ir.ops import is_addressed, is_shared
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import expand_buffer_ops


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


def index_shared_accesses(function: ir.Function) -> ir.Function:
    """Every use of a shared buffer becomes a load or a store at offsets, which is all that some GPUs have.

    Before::

        tt.func @f(%v: tensor<4xf32>) {
          %b = tle.alloc {shared = True} : !tle.buffer<4xf32, UB>
          tle.write %v, %b
          tt.return
        }

    After::

        tt.func @f(%v: tensor<4xf32>) {
          %b = tle.alloc {shared = True} : !tle.buffer<4xf32, UB>
          %offsets = tt.make_range {start = 0, end = 4} : tensor<4xi32>
          %true = arith.constant {value = 1} : i1
          %on = tt.splat %true : tensor<4xi1>
          tle.buffer_store %b, %offsets, %on, %v
          tt.return
        }
    """
    return simplify(_Indexer().run(expand_buffer_ops(function, lambda op: any(map(is_shared, op.operands)))))


class _Indexer(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tle.to_tensor", "tle.write") or not is_shared(buffer := op.named.buffer):
            return super().rewrite(op)
        terms = [
            self.along(self.binary("muli", self.arange(0, size), distance), axis, buffer.shape)
            for axis, (size, distance) in enumerate(zip(buffer.shape, Origin.of(buffer).distances))
        ]
        offsets = reduce(partial(self.binary, "addi"), terms)
        place = [self[buffer], offsets, self.constant(1, ir.shaped(buffer.shape, ir.I1))]
        if op.results:
            return [self.value("tle.buffer_load", place, op.result.type)]
        return self.op("tle.buffer_store", [*place, self[op.named.tensor]]).results


def emit_accesses(function: ir.Function, context: GpuContext) -> ir.Function:
    for loop in (
        op for op in function.walk() if max(op.attrs.get("pipeline") or 0, op.attrs.get("num_stages") or 0) > 1
    ):
        if access := next((op for op in loop.walk() if op.name in ir.ops.BUFFER_ACCESSES), None):
            context.fall_back("this loop is not pipelined, as it uses a buffer with pointers into it", access.location)
    arena = Arena.of(function)
    context.buffers += report_buffers(function, arena)
    context.arena_bytes = arena.bytes
    emitter = (_AmdEmitter if context.architecture.stock.backend == "hip" else Emitter)(
        function, arena, context.threads
    )
    emitter.warp_size = context.architecture.warp_size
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
