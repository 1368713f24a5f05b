"""Completes a kernel that runs in clusters."""

from __future__ import annotations

from collections.abc import Iterable

from tle_codegen import ir
from tle_codegen.errors import CompileError


def open_cluster(function: ir.Function, size: int) -> ir.Function:
    """The buffers that other programs reach must be there for as long as any of those runs.

    So they are allocated first, and the kernel starts and ends with a barrier. Each barrier counts as using them.
    """
    users = [op for op in function.walk() if op.name in ir.ops.MESH_BARRIERS or op.attrs.get("remote")]
    for op in users:
        if op.name in ir.ops.MESH_BARRIERS and ir.Thread.around(op):
            raise CompileError("this waits for whole programs, so it cannot stand in a scope", op.location)
        if size and op.name == "tle.grid_barrier":
            raise CompileError("a kernel that runs in clusters cannot wait for the whole grid", op.location)
        if not size and op.name != "tle.grid_barrier":
            raise CompileError("this needs a cluster, and the kernel names no mesh with `block_cluster`", op.location)
    handed_on = {ir.root_of(source) for op in function.walk() for source, _ in ir.flow.region_edges(op)}
    allocs: dict[ir.Operation, None] = {}
    for access in (op for op in users if op.attrs.get("remote")):
        root = ir.root_of(access.operands[0])
        alloc = root.defined_by("tle.alloc")
        if alloc is None or (alloc.parent is not function.body and root in handed_on):
            raise CompileError("a remote buffer must be a fixed one, not one chosen at run time", access.location)
        allocs[alloc] = None
    return _Opener(function, list(allocs), size).run(function) if size else function


class _Opener(ir.Rewriter):
    def __init__(self, function: ir.Function, allocs: list[ir.Operation], size: int) -> None:
        super().__init__()
        self.function, self.allocs, self.size = function, allocs, size

    def _barrier(self) -> None:
        self.op("tle.cluster_barrier", self.mapped(alloc.result for alloc in self.allocs), size=self.size)

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        if ops is self.function.body.ops:
            super().rewrite_ops(self.allocs)
            for alloc in self.block.ops:
                alloc.attrs["addressed"] = "cluster"
            self.location = self.function.location
            self._barrier()
        for op in ops:
            self.location = op.location or self.function.location
            if op.name == "tle.cluster_barrier" or (op is self.function.body.terminator and self.allocs):
                self.op("tt.barrier")
                self._barrier()
            if op.name != "tle.cluster_barrier" and op not in self.allocs:
                super().rewrite_ops([op])
