"""Accesses through pointers into a buffer become functions of its contents, so that it can become a tensor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.origins import Origin
from tle_codegen.errors import Note
from tle_codegen.linalg.expansions.buffer_accesses import kind_of
from tle_codegen.passes.threads.fusion import Unsuited


def access_contents(function: ir.Function) -> ir.Function:
    """Before::

        tt.func @f(%i: i32, %on: i1, %v: f32) {
          %b = tle.alloc : !tle.buffer<8xf32, UB>
          tle.buffer_store %b, %i, %on, %v
          tt.return
        }

    After::

        tt.func @f(%i: i32, %on: i1, %v: f32) {
          %b = tle.alloc : !tle.buffer<8xf32, UB>
          %old = tle.to_tensor %b : tensor<8xf32>
          %new = memory.scatter %old, %i, %on, %v {kind = 'xchg', distances = (1,)} : tensor<8xf32>
          tle.write %new, %b
          tt.return
        }
    """
    writers = defaultdict(set)
    for op in function.walk():
        for buffer in ir.ops.buffers_written(op):
            writers[ir.root_of(buffer)].add(ir.ops.role_of(op))
    for op in function.walk():
        if (
            op.name in ("tle.buffer_store", "tle.buffer_atomic")
            and len(writers[ir.root_of(op.operands[0])] - {None}) > 1
        ):
            raise Unsuited(Note("both cores write this buffer, which one does through pointers", op.location))
    return _Rewriter(function).run(function)


class _Rewriter(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ir.ops.BUFFER_ACCESSES:
            return super().rewrite(op)
        buffer, *place = self.mapped(op.operands)
        contents, distances = self.to_tensor(buffer), Origin.of(buffer).distances
        if op.name == "tle.buffer_load":
            return [self.value("memory.gather", [contents, *place], op.result.type, distances=distances)]
        types = [contents.type, *(result.type for result in op.results if result in self.users)]
        new, *old = self.op("memory.scatter", [contents, *place], types, kind=kind_of(op), distances=distances).results
        self.op("tle.write", [new, buffer])
        return old or op.results
