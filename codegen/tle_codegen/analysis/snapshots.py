"""Where a buffer still holds what ``to_tensor`` saw, so that it can be read later or in part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tle_codegen import ir
from tle_codegen.analysis.footprints import Counts, Extent
from tle_codegen.ir.ops import is_shared, role_of

SIGNALS = ("tle.pipe_commit", "tle.pipe_release")


class Snapshots:
    def __init__(self, function: ir.Function) -> None:
        self._writers: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
        self._writes: dict[ir.Value, list[tuple[ir.Operation, ir.Value]]] = defaultdict(list)
        for op in function.walk():
            for buffer in ir.ops.buffers_written(op):
                self._writes[ir.root_of(buffer)].append((op, buffer))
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
            if op.name in SIGNALS and self.others_write(footprint.root, op) and self._may_give_away(op, read):
                return False
            if any(footprint.overlaps(Counts().footprint(written)) for written in ir.ops.buffers_written(op)):
                return False
        return True

    def _may_give_away(self, signal: ir.Operation, read: ir.Operation) -> bool:
        """A slot stays as it is until its own pipe is released, if other roles write it only while they hold it."""
        (buffer,), role = read.operands, role_of(read)
        footprint, guards = Counts().footprint(buffer), _pipes_held(read, buffer, "tle.pipe_wait")
        for write, view in self._writes[footprint.root]:
            # Other iterations write other slots, so only the axes after the slot's, where constant, tell writes apart.
            sides = zip(footprint.extents[1:], Counts().footprint(view).extents[1:])
            is_apart = any(one.base is other.base is None and not one.overlaps(other) for one, other in sides)
            if role_of(write) not in (role, None) and not is_apart:
                guards &= _pipes_held(write, view, "tle.pipe_acquire")
        return not guards or signal.operands[0] in guards


def _pipes_held(access: ir.Operation, view: ir.Value, taken_by: str) -> set[ir.Value]:
    """The pipes whose last op before an access takes the slot that the view lies in."""
    held: set[ir.Value] = set()
    seen: set[ir.Value] = set()
    for inner in (access, *access.ancestors()):
        assert inner.parent
        earlier = reversed(inner.parent.ops[: inner.parent.ops.index(inner)])
        for op in (*[inner] * (inner is not access and inner.name != "scf.if"), *earlier):
            if op.name == taken_by and (pipe := op.operands[0]) not in seen and pipe.op:
                capacity = pipe.op.attrs["capacity"]
                slot = Extent.slot(Counts().of(op.operands[1]), capacity)
                if capacity == 1 or Counts().footprint(view).extents[0] == slot:
                    held.add(pipe)
            seen |= {use.operands[0] for use in op.walk() if use.name in ir.ops.PIPE_OPS}
    return held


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
