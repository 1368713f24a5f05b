"""Sequential code for scopes that the chip cannot run side by side as they are written."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tle_codegen import ir
from tle_codegen.ascend.context import AscendContext
from tle_codegen.passes.threads.scheduler import may_poll


def serialize_threads(function: ir.Function) -> ir.Function:
    """Runs each thread to its end before the next one starts, where none waits for a later one."""
    return _OneAfterAnother().run(function)


def choose_single_core(function: ir.Function, context: AscendContext) -> None:
    """The threads that are left need a scheduling loop, which the vendor compiler cannot divide between the cores."""
    dot = next((op for op in function.walk() if op.name in ("tt.dot", "tt.dot_scaled")), None)
    if dot and function.contains("tle.concurrent"):
        context.on_single_core = context.spills_operands = True
        context.fall_back("the scopes are serialised on one vector core, which waits for the cube here", dot.location)


class _OneAfterAnother(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        order = _order(op) if op.name == "tle.concurrent" else None
        if order is None:
            return super().rewrite(op)
        results = {region: self.inline(region) for region in order}
        return [value for region in op.regions for value in results[region]]


def _order(threads: ir.Operation) -> list[ir.Block] | None:
    if may_poll(threads) or any(op.name in ir.ops.PIPE_OPS for op in threads.walk()):
        return None
    sets, waits = (
        {region: {op.attrs["channel"] for op in region.walk() if op.name == name} for region in threads.regions}
        for name in ("tle.event_set", "tle.event_wait")
    )
    earlier = {
        region: [other for other in threads.regions if sets[other] & waits[region]] for region in threads.regions
    }
    try:
        return list(TopologicalSorter(earlier).static_order())
    except CycleError:
        return None
