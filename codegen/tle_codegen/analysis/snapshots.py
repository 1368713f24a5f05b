"""Where a buffer still holds what ``to_tensor`` saw, so that it can be read later or in part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tle_codegen import ir
from tle_codegen.analysis.footprints import Counts
from tle_codegen.ir.ops import is_shared, role_of

SIGNALS = ("tle.pipe_commit", "tle.pipe_release")


class Snapshots:
    def __init__(self, function: ir.Function) -> None:
        self._writers: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
        for op in function.walk():
            for buffer in ir.ops.buffers_written(op):
                self._writers[ir.root_of(buffer)].add(role_of(op))

    def others_write(self, root: ir.Value, op: ir.Operation) -> bool:
        """Whether a role that runs beside ``op`` writes the buffer."""
        role = role_of(op)
        return role is not None and bool(self._writers[root] - {role, None})

    def buffer_behind(self, tensor: ir.Value, user: ir.Operation) -> ir.Value | None:
        """The shared buffer that a tensor was read from, if it is unchanged whenever ``user`` runs."""
        read = tensor.defined_by("tle.to_tensor")
        return read.operands[0] if read and is_shared(read.operands[0]) and self.still_holds(read, user) else None

    def still_holds(self, read: ir.Operation, user: ir.Operation) -> bool:
        """Whether the buffer of a ``tle.to_tensor`` is unchanged whenever a user of its result runs."""
        footprint = Counts().footprint(read.operands[0])
        for op in _between(read, user):
            if op.name in SIGNALS and self.others_write(footprint.root, op):
                return False
            if any(footprint.overlaps(Counts().footprint(written)) for written in ir.ops.buffers_written(op)):
                return False
        return True


def _between(first: ir.Operation, last: ir.Operation) -> Iterator[ir.Operation]:
    """The ops that may run after ``first`` and before ``last``, which uses its result."""
    for inner in (last, *last.ancestors()):
        block = inner.parent
        assert block
        if inner is not last and inner.name != "scf.if":
            yield from inner.walk()
        start = block.ops.index(first) + 1 if block is first.parent else 0
        for op in block.ops[start : block.ops.index(inner)]:
            yield from op.walk()
        if block is first.parent:
            return
