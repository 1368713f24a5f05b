"""Sequential code for scopes that the chip cannot run side by side as they are written."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tle_codegen import ir
from tle_codegen.errors import CompileError, Note, warn
from tle_codegen.passes import form_threads, interleave_threads, simplify

_ADVICE = (
    "Give the cube scope only loads, `tl.dot` and stores, and the vector scope all else; "
    "or leave the scopes out, and the compiler divides the work"
)


def in_turns(function: ir.Function, reason: Note) -> ir.Function:
    """``reason`` says why the scopes cannot be given to the cores."""
    threads = simplify(_OneAfterAnother().run(form_threads(function)))
    # The vendor compiler cannot divide the loop that schedules threads between the cube and the vector cores.
    if threads.contains("tle.concurrent") and threads.contains("tt.dot", "tt.dot_scaled"):
        raise CompileError(
            f"Ascend cannot run these scopes side by side: {reason.message}", reason.location, [Note(_ADVICE)]
        )
    if function.contains("tle.scope"):
        warn(f"on Ascend the scopes of this kernel take turns, and do not overlap: {reason.message}", reason.location)
    return interleave_threads(threads)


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
