"""Gives each load of a pipelined loop its number of stages, and each copy the hints of its buffer."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir

#: The hint that sets how many copies of a load's storage there are.
MULTI_BUFFER = "hivm.multi_buffer"


def mark_stages(function: ir.Function) -> ir.Function:
    return _Staging().run(function)


class _Staging(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        new = self.clone(op)
        if op.name in ("tt.load", "tle.copy") and ir.ops.pointers_read(op):
            loop = next((outer for outer in op.ancestors() if outer.name in ("scf.for", "scf.while")), None)
            stages = {MULTI_BUFFER: loop.attrs["pipeline"]} if loop and loop.attrs.get("pipeline") else {}
            allocs = [ir.root_of(buffer).op for buffer in ir.ops.buffers_written(op)]
            new.hints = (
                stages | {name: hint for alloc in allocs if alloc for name, hint in alloc.hints.items()} | op.hints
            )
        return new.results
