"""What a cluster needs on a GPU beside its barriers: fences, and a warning for each copy that it does not share."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import MULTICAST


def note_multicasts(function: ir.Function, context: GpuContext) -> None:
    context.multicasts = [op.location for op in function.walk() if op.hints.get(MULTICAST)]


def report_multicasts(function: ir.Function, context: GpuContext) -> None:
    """Those that are left have become no TMA load."""
    for location in dict.fromkeys(context.multicasts):
        context.fall_back(
            "this is not multicast, because it is no copy that TMA makes into a buffer on Hopper", location
        )


def fence_signals(function: ir.Function) -> ir.Function | None:
    """An atomic that releases or acquires also orders the buffers that other programs reach.

    Neither Triton nor LLVM knows that, as the accesses to those are ours, and other threads make them.
    """
    atomics = [op for op in function.walk() if _reaches_others(op)]
    barrier, used = next(op for op in function.walk() if op.name == "tle.cluster_barrier"), function.users()
    is_observed = any(result in used for op in atomics for result in op.results)
    return _Fencer(barrier, set(atomics)).run(function) if barrier.operands and is_observed else None


def _reaches_others(op: ir.Operation) -> bool:
    return ir.ops.is_atomic(op) and (op.name != "tle.buffer_atomic" or ir.ops.is_remote(op.operands[0]))


class _Fencer(ir.Rewriter):
    def __init__(self, barrier: ir.Operation, atomics: set[ir.Operation]) -> None:
        super().__init__()
        self.barrier, self.atomics = barrier, atomics

    def _fence(self) -> None:
        self.clone(self.barrier).attrs["only_fences"] = True

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        order = op.attrs.get("sem", "acquire") if op in self.atomics else "relaxed"
        if order in ("release", "acq_rel"):
            self.op("tt.barrier")
            self._fence()
        results = super().rewrite(op)
        if order in ("acquire", "acq_rel"):
            self._fence()
            self.op("tt.barrier")
        return results
