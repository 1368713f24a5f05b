"""Which writes a read of a buffer may see. Runs after ``resolve_buffers``."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.backward_slices import are_loop_invariant
from tle_codegen.analysis.footprints import Counts, window_of_view


def _overlap(one: ir.Value, other: ir.Value) -> bool:
    return Counts().footprint(one).overlaps(Counts().footprint(other))


def _is_fixed(view: ir.Value) -> bool:
    return all(isinstance(span.offset, int) for span in window_of_view(view))


def _target(write: ir.Operation) -> ir.Value:
    return ir.ops.buffers_written(write)[0]


class Writes:
    def __init__(self, function: ir.Function) -> None:
        #: The ops that write each allocation, and those that read it.
        self.of: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        self.reads: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        for op in function.walk():
            for found, buffers in ((self.of, ir.ops.buffers_written(op)), (self.reads, ir.ops.buffers_read(op))):
                for buffer in buffers:
                    found[ir.root_of(buffer)].append(op)
        #: The copies that leave only undefined elements, because every write of their buffer leaves the same ones.
        self.fresh = {write for root, writes in self.of.items() if _are_cut_alike(root, writes) for write in writes}

    @staticmethod
    def is_masked(copy: ir.Operation) -> bool:
        return copy.named.mask is not None and not ir.constant_of(copy.named.mask)

    def is_total(self, write: ir.Operation) -> bool:
        """Whether a write replaces all that its view held."""
        if write.name != "tle.copy":
            return write.name != "tle.write" or write.named.mask is None
        copy = ir.Copy.of(write)
        is_cut = any((ir.constant_of(extent) or 0) < size for extent, size in zip(copy.extents, copy.dst.shape))
        return write in self.fresh or not (is_cut or (self.is_masked(write) and copy.other is None))

    def has_one_source(self, read: ir.Operation) -> bool:
        """Whether a read always sees what one op wrote, or a fixed part of that."""
        view = read.operands[0]
        last = next(self._earlier_writes(read, view), None)
        if last is None or not self._spans(last, view):
            return False
        return self.is_total(last) or self.finds_blank(last)

    def finds_blank(self, write: ir.Operation) -> bool:
        """Whether all that a write's view held before is undefined or zero."""
        before = next(self._earlier_writes(write, _target(write)), None)
        if write in self.fresh or (before and before.name == "tle.alloc"):
            return True
        is_cleared = before and before.name == "tle.write" and ir.constant_of(before.named.tensor) == 0
        return bool(before and is_cleared and self.is_total(before) and self._spans(before, _target(write)))

    @staticmethod
    def _spans(write: ir.Operation, view: ir.Value) -> bool:
        return any(
            written is view or (written is ir.root_of(view) and _is_fixed(view))
            for written in ir.ops.buffers_written(write)
        )

    def _earlier_writes(self, op: ir.Operation, view: ir.Value) -> Iterator[ir.Operation]:
        """The ops around and before ``op`` that hold a write to the view, the latest first, and then its allocation."""
        root = ir.root_of(view)
        writes = [write for write in self.of[root] if _overlap(_target(write), view)]
        holders = {outer for write in writes for outer in (write, *write.ancestors())}
        for inner in (op, *op.ancestors()):
            assert inner.parent
            if inner.name in LOOPS and inner in holders:
                yield inner
            for earlier in reversed(inner.parent.ops[: inner.parent.ops.index(inner)]):
                if earlier in holders or earlier is root.op:
                    yield earlier

    def innermost_home(self, root: ir.Value) -> ir.Block:
        """The block that could allocate a buffer: its own, or a loop's body that fills all of it before any read."""
        assert root.op and root.op.parent
        uses = [*self.of[root], *self.reads[root]]
        for loop in uses[0].ancestors():
            if loop.name != "scf.for" or loop in root.op.ancestors():
                continue
            if all(loop in use.ancestors() for use in uses) and self._overwrites(loop.regions[0].ops, root):
                return loop.regions[0]
        return root.op.parent

    def _overwrites(self, ops: Iterable[ir.Operation], root: ir.Value) -> bool:
        parts: set[ir.Value] = set()
        for op in ops:
            if op.name == "scf.if" and all(self._overwrites(side.ops, root) for side in op.regions):
                return True
            if any(inner in self.reads[root] for inner in op.walk()):
                break
            if op in self.of[root] and self.is_total(op) and _is_fixed(_target(op)):
                parts.add(_target(op))
        is_disjoint = not any(_overlap(*pair) for pair in combinations(parts, 2))
        return root in parts or (is_disjoint and sum(math.prod(part.shape) for part in parts) == math.prod(root.shape))


def _are_cut_alike(root: ir.Value, writes: list[ir.Operation]) -> bool:
    if any(write.name != "tle.copy" or write.named.other for write in writes):
        return False
    assert root.op
    # The slots of a ring are cut alike too, so the axes that a view drops do not count.
    cut, *others = ((window_of_view(_target(op))[-len(_target(op).shape) :], op.operands[2:]) for op in writes)
    place = [*(span.offset for span in cut[0] if isinstance(span.offset, ir.Value)), *cut[1]]
    loops = {outer for write in writes for outer in write.ancestors() if outer.name in LOOPS} - {*root.op.ancestors()}
    return all(other == cut for other in others) and all(are_loop_invariant(place, loop) for loop in loops)
