"""Barriers between the programs of a cluster, or of the whole grid."""

from __future__ import annotations

import math
from typing import Any

from tle_codegen import ir
from tle_codegen.check.interpreter import Task, Thread
from tle_codegen.check.meanings import meaning
from tle_codegen.check.ops.synchronization import meet


def cluster_of(thread: Thread) -> dict[int, dict[ir.Value, Any]]:
    """The buffers that each program of this thread's cluster shares, by its rank. They are filled in at a barrier."""
    x, y, z = thread.program.id
    return thread.launch.clusters.setdefault((x // thread.plan.cluster_size, y, z), {})


@meaning("tle.cluster_barrier")
def cluster_barrier(thread: Thread, op: ir.Operation, *buffers: Any) -> Task:
    (x, y, z), size = thread.program.id, op.attrs["size"]
    cluster_of(thread)[x % size] = dict(zip(op.operands, buffers))
    thread.warps.join(op)
    if not op.attrs.get("only_fences"):
        yield from meet(thread, op, (x // size, y, z), size, "at this barrier, which not all of its cluster reach")


@meaning("tle.grid_barrier")
def grid_barrier(thread: Thread, op: ir.Operation) -> Task:
    thread.warps.join(op)
    yield from meet(thread, op, op.name, math.prod(thread.launch.grid), "at this barrier, which not all programs reach")
