"""Sequential code for scopes that the chip cannot run side by side as they are written."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tle_codegen import ir
from tle_codegen.passes import form_threads, interleave_threads, resolve_buffers, simplify
from tle_codegen.target import AliasAssumptions


def serialize_threads(function: ir.Function, aliasing: AliasAssumptions) -> tuple[ir.Function, bool]:
    """Also says whether it took a loop that schedules the threads."""
    threads = simplify(_OneAfterAnother().run(form_threads(function, aliasing)))
    return resolve_buffers(interleave_threads(threads)), threads.contains("tle.concurrent")


class _OneAfterAnother(ir.Rewriter):
    """Runs threads to their ends in turn, where none waits for a later one."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        order = _order(op) if op.name == "tle.concurrent" else None
        if order is None:
            return super().rewrite(op)
        results = {region: self.inline(region) for region in order}
        return [value for region in op.regions for value in results[region]]


def _order(threads: ir.Operation) -> list[ir.Block] | None:
    if any(op.name in ir.ops.PIPE_OPS | ir.ops.ATOMICS or op.attrs.get("volatile") for op in threads.walk()):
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
