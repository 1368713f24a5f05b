"""Whether the writes that fill a buffer leave nothing of its earlier contents to be seen."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import are_loop_invariant
from tle_codegen.analysis.footprints import Counts, window_of_view


def is_refill(root: ir.Value, writes: Sequence[ir.Operation], all_writes: Collection[ir.Operation]) -> bool:
    """If so, ``writes`` may as well go to fresh storage. ``all_writes`` are all of the function's to the buffer."""
    if any(len(ir.ops.buffers_written(op)) != 1 for op in writes):
        return False
    are_only = all(op in writes for op in all_writes)
    return _fill_whole(root, writes) or (are_only and all(_writes_fixed_elements(op, root) for op in writes))


def _limits(write: ir.Operation) -> list[ir.Value]:
    """The extents and the mask that keep a write from some elements of its view."""
    named = vars(write.named)
    return [*named.get("extents", ()), *([named["mask"]] if named.get("mask") and not named.get("other") else [])]


def _fill_whole(root: ir.Value, writes: Sequence[ir.Operation]) -> bool:
    views = [ir.ops.buffers_written(op)[0] for op in writes if _covers_its_view(op) and not _limits(op)]
    are_fixed = all(isinstance(span.offset, int) for view in views for span in window_of_view(view))
    are_apart = not any(one.overlaps(other) for one, other in itertools.combinations(map(Counts().footprint, views), 2))
    return are_fixed and are_apart and sum(math.prod(view.shape) for view in views) == math.prod(root.shape)


def _covers_its_view(write: ir.Operation) -> bool:
    return write.name in ("tle.copy", "tle.async_copy", "tle.bulk_load", "tle.write", *ir.ops.BUFFER_ARITHMETIC)


def _writes_fixed_elements(write: ir.Operation, root: ir.Value) -> bool:
    """Whether a write goes to the same elements in every iteration. The rest of the buffer then stays undefined."""
    assert root.op
    loops = {outer for outer in write.ancestors() if outer.name in ("scf.for", "scf.while")} - set(root.op.ancestors())
    window = window_of_view(ir.ops.buffers_written(write)[0])
    place = [*(span.offset for span in window if isinstance(span.offset, ir.Value)), *_limits(write)]
    return _covers_its_view(write) and all(are_loop_invariant(place, loop) for loop in loops)
