"""Barriers between programs as counters in global memory, where the buffers that they share can lie too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers.sources import TENSORS, WORKSPACE
from tle_codegen.errors import LaunchError
from tle_codegen.location import Location
from tle_codegen.passes.indexing import index_accesses
from tle_codegen.target import Grid

_LINE_BYTES = 64
#: What a program that ends adds to its barrier's counter. The bits below count arrivals.
_ENDED = 1 << 48


class Mesh(NamedTuple):
    """How the programs of a kernel work together."""

    #: The programs of a cluster, or 0 if the barriers are over the whole grid.
    cluster_size: int
    location: Location | None
    #: Where each buffer that programs share starts in a program's part of the workspace, and where the last ends.
    starts: tuple[int, ...]

    @classmethod
    def of(cls, function: ir.Function) -> Mesh | None:
        barrier = _first_barrier(function)
        if barrier is None:
            return None
        sizes = (math.prod(buffer.shape) * buffer.element.bytes for buffer in barrier.operands)
        starts = accumulate((-(-size // _LINE_BYTES) * _LINE_BYTES for size in sizes), initial=_LINE_BYTES)
        return cls(barrier.attrs.get("size", 0), barrier.location, tuple(starts))

    def programs(self, grid: Grid, resident: int) -> Grid:
        """A launch's grid counts clusters. ``resident`` is how many programs can run at once."""
        if not self.cluster_size and math.prod(grid) > resident:
            raise self.too_many(grid, f"only {resident} run at once")
        return grid[0] * (self.cluster_size or 1), grid[1], grid[2]

    def too_many(self, grid: Grid, why: str) -> LaunchError:
        return LaunchError(
            f"this barrier needs a cooperative grid of {math.prod(grid)} programs, but {why}", self.location
        )

    def workspace_bytes(self, grid: Grid) -> int:
        """They must be zero at the start."""
        return self.starts[-1] * (math.prod(grid) * self.cluster_size or 1)


def _first_barrier(function: ir.Function) -> ir.Operation | None:
    return next((op for op in function.walk() if op.name in ir.ops.MESH_BARRIERS), None)


def split_peer(builder: ir.Builder, offsets: ir.Value, own_rank: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The rank and the offsets that those of a remote access stand for."""
    code = builder.binary("shrsi", builder.binary("addi", offsets, ir.ops.PEER_UNIT // 2), ir.ops.PEER_SHIFT)
    is_own = builder.compare("eq", code, 0)
    rank = builder.select(is_own, builder.splat(own_rank, offsets.shape), builder.binary("subi", code, 1))
    return rank, builder.binary("subi", offsets, builder.binary("muli", code, ir.ops.PEER_UNIT))


def meshes_to_workspace(function: ir.Function, finds_deadlocks: bool = False) -> ir.Function:
    """The function gets one more argument, the address of the workspace.

    With ``finds_deadlocks``, a barrier fails if a program that it waits for has ended.
    """
    barrier = _first_barrier(function)
    assert barrier
    if barrier.operands:
        function = index_accesses(function, ir.ops.is_remote)
    return _Lowering(function, finds_deadlocks).run(function)


class _Lowering(ir.Rewriter):
    def __init__(self, function: ir.Function, finds_deadlocks: bool) -> None:
        super().__init__()
        self.finds_deadlocks = finds_deadlocks
        mesh, barrier = Mesh.of(function), _first_barrier(function)
        assert mesh and barrier
        self.mesh, self.starts = mesh, dict(zip(barrier.operands, mesh.starts))

    def run(self, function: ir.Function) -> ir.Function:
        with self.inside(ir.Block([*(arg.type for arg in function.args), ir.I64])) as body:
            self.location = function.location
            self.bind(function.args, body.args[:-1])
            ir.inherit(function.args, body.args)
            ids, sizes = (
                [self.value(name, [], ir.I32, axis=axis) for axis in range(3)]
                for name in ("tt.get_program_id", "tt.get_num_programs")
            )
            self.members, self.first = reduce(partial(self.binary, "muli"), sizes), body.args[-1]
            if size := self.mesh.cluster_size:
                self.members, self.rank = self.constant(size), self.binary("remsi", ids[0], size)
                row = self.binary("addi", self.binary("muli", ids[2], sizes[1]), ids[1])
                number = self.binary("addi", self.binary("muli", row, sizes[0]), self.binary("subi", ids[0], self.rank))
                distance = self.binary("muli", self.int_cast(number, ir.I64), self.mesh.starts[-1])
                self.first = self.binary("addi", self.first, distance)
            self.rewrite_ops(function.body.ops)
        return ir.Function(function.name, body, function.location)

    def _pointer(self, start: int, element: ir.ElementType) -> ir.Value:
        address = self.binary("addi", self.first, start)
        return self.value("tt.int_to_ptr", [address], ir.PointerType(element), **{TENSORS: (WORKSPACE,)})

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ir.ops.MESH_BARRIERS:
            self._barrier()
            return []
        if op.name == "tt.return" and self.finds_deadlocks:
            self._count(_ENDED, "release")
        if op.name in ir.ops.BUFFER_ACCESSES and ir.root_of(op.operands[0]) in self.starts:
            return self._access(op)
        return super().rewrite(op)

    def _count(self, amount: int, sem: str) -> ir.Value:
        operands = [self._pointer(0, ir.I64), self.constant(amount, ir.I64), self.constant(1, ir.I1)]
        return self.value("tt.atomic_rmw", operands, ir.I64, kind="add", sem=sem, scope="gpu")

    def _barrier(self) -> None:
        """The counter only grows. A program waits until it has reached the next multiple of the members."""
        members, arrivals = self.int_cast(self.members, ir.I64), self._arrivals(self._count(1, "acq_rel"))
        goal = self.binary("muli", self.binary("addi", self.binary("divsi", arrivals, members), 1), members)
        with self.inside(ir.Block()) as test:
            count = self._count(0, "acquire")
            self.op("scf.condition", [self.compare("slt", count, goal), *[count] * self.finds_deadlocks])
        types = [ir.I64] * self.finds_deadlocks
        for count in self.op("scf.while", [], types, [test, self.region(types, lambda *_: None)]).results:
            message = "a program has ended without reaching this barrier"
            self.op("tt.assert", [self.compare("sge", self._arrivals(count), goal)], message=message, kind="deadlock")
        self.op("tt.barrier")

    def _arrivals(self, count: ir.Value) -> ir.Value:
        return self.binary("andi", count, _ENDED - 1) if self.finds_deadlocks else count

    def _access(self, op: ir.Operation) -> Sequence[ir.Value]:
        buffer, element = op.operands[0], ir.ops.accessed_type(op)
        offsets, mask, *values = self.mapped(op.operands[1:])
        root, view, rank = ir.root_of(buffer), buffer.defined_by("tle.subview"), self.splat(self.rank, offsets.shape)
        if op.attrs.get("remote"):
            rank, offsets = split_peer(self, offsets, self.rank)
        start = self.constant(0)
        for size, index in zip(root.shape, self.mapped(view.operands[1:]) if view else ()):
            start = self.binary("addi", self.binary("muli", start, size), index)
        start = self.binary("divsi", self.binary("muli", start, root.element.bytes), element.bytes)
        offsets = self.binary("addi", offsets, self.splat(start, offsets.shape))
        count = math.prod(root.shape) * root.element.bytes // element.bytes
        for value, limit in ((offsets, count), (rank, self.mesh.cluster_size)):
            mask = self.binary("andi", mask, self.compare("ult", value, limit))
        offsets = self.binary("addi", offsets, self.binary("muli", rank, self.mesh.starts[-1] // element.bytes))
        base = self.splat(self._pointer(self.starts[root], element), offsets.shape)
        pointers, types = self.value("tt.addptr", [base, offsets], base.type), [result.type for result in op.results]
        if op.name != "tle.buffer_atomic":
            return self.op(op.name.replace("tle.buffer_", "tt."), [pointers, *values, mask], types).results
        attrs = {"sem": op.attrs["sem"], "scope": "gpu"}
        if op.attrs["kind"] != "cas":
            return self.op("tt.atomic_rmw", [pointers, *values, mask], types, kind=op.attrs["kind"], **attrs).results
        # A swap has no mask. The elements that are off get spare bytes after the counter.
        pointers = self.select(mask, pointers, self.splat(self._pointer(8, element), offsets.shape))
        return self.op("tt.atomic_cas", [pointers, *reversed(values)], types, **attrs).results
