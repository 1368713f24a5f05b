"""Most buffers become tensors, which the vendor compiler places itself.

It follows what flows through tensors, but hardly what flows through memory: a buffer that is written twice, in parts,
or for another core is miscompiled, and a load from global memory overwrites the lanes next to its own. As a tensor,
each write is a value of its own, and each load has fresh storage.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers import PointerAnalysis
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.slices import push_slices

#: The hint that sets how many copies of a load's storage there are.
MULTI_BUFFER = "hivm.multi_buffer"


def place_buffers(function: ir.Function) -> ir.Function:
    """Runs after ``resolve_buffers``."""
    function = _Staging().run(function)
    kept = _moved_by_rows(function)
    function = simplify(buffers_to_values(function, keep=kept.__contains__))
    function = simplify(push_slices(function, repeatable=lambda load: False))
    return simplify(_StaleLanes(function).run(function))


class _Staging(ir.Rewriter):
    """Gives each load of a pipelined loop its number of stages, and each copy the hints of its buffer."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        new = self.clone(op)
        if op.name in ("tt.load", "tle.copy") and ir.ops.pointers_read(op):
            loop = next((outer for outer in op.ancestors() if outer.name in ("scf.for", "scf.while")), None)
            stages = {MULTI_BUFFER: loop.attrs["pipeline"]} if loop and loop.attrs.get("pipeline") else {}
            allocs = [ir.root_of(buffer).op for buffer in ir.ops.buffers_written(op)]
            new.hints = (
                stages | {name: hint for alloc in allocs if alloc for name, hint in alloc.hints.items()} | op.hints
            )
        return new.results


def _moved_by_rows(function: ir.Function) -> set[ir.Operation]:
    """The UB buffers that are filled or emptied in place, a few whole rows at a time."""
    analysis = PointerAnalysis(function)
    uses: dict[ir.Value, list[tuple[ir.Operation, ir.Value]]] = defaultdict(list)
    for op in function.walk():
        for buffer in filter(ir.is_buffer, op.operands if op.name != "tle.subview" else ()):
            uses[ir.root_of(buffer)].append((op, buffer))

    def is_plain(op: ir.Operation, buffer: ir.Value) -> bool:
        if op.name != "tle.copy":
            return op.name in ("tle.to_tensor", "tle.write") and buffer is ir.root_of(buffer)
        access = analysis.access(op)
        whole_rows = access is not None and access.strides[-1] == 1 and not access.looped and not access.conditions
        return whole_rows and _has_whole_rows(buffer) and _is_unbounded(op) and MULTI_BUFFER not in op.hints

    return {
        root.op
        for root, found in uses.items()
        if root.op
        and isinstance(root.type, ir.BufferType)
        and root.type.space is ir.Space.UB
        and any(buffer is not root for _, buffer in found)
        and all(is_plain(*use) for use in found)
    }


def _has_whole_rows(buffer: ir.Value) -> bool:
    root, view = ir.root_of(buffer), buffer.defined_by("tle.subview")
    aligned = root.shape[-1] * root.element.bytes % BLOCK_BYTES == 0
    return aligned and buffer.shape[-1] == root.shape[-1] and (view is None or set(view.attrs["strides"]) == {1})


def _is_unbounded(copy: ir.Operation) -> bool:
    parts = ir.Copy.of(copy)
    return all(ir.constant_of(extent) == size for extent, size in zip(parts.extents, parts.src.shape))


def _terms(mask: ir.Value) -> Iterator[ir.Value]:
    both = mask.defined_by("arith.andi")
    yield from (term for operand in both.operands for term in _terms(operand)) if both else [mask]


class _StaleLanes(ir.Rewriter):
    """A bounded copy keeps the buffer's old tail. That takes a select, unless nothing ever looks at the tail."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.users = function.users()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "arith.select":
            _, new, old = op.operands
            if new is old or (new.defined_by("tt.load") and self._is_unseen_outside_mask(op)):
                return [self[new]]
        return super().rewrite(op)

    def _is_unseen_outside_mask(self, merge: ir.Operation) -> bool:
        terms = set(_terms(merge.operands[0]))

        def is_masked(user: ir.Operation, value: ir.Value) -> bool:
            if user.name == "tt.store" and len(user.operands) == 3:
                pointers, _, mask = user.operands
                return value not in (pointers, mask) and terms <= set(_terms(mask))
            if user is merge:
                return value not in user.operands[:2]
            return False

        seen, pending = {merge.result}, [merge.result]
        while pending:
            value = pending.pop()
            for user in self.users.get(value, ()):
                if is_masked(user, value):
                    continue
                holder = user.parent.parent if user.name == "scf.yield" and user.parent else user
                if user.name in ir.ops.ELEMENTWISE:
                    reached = user.results
                elif holder and holder.name == "scf.for":
                    reached = [destination for source, destination in ir.ops.region_edges(holder) if source is value]
                else:
                    return False
                pending += set(reached) - seen
                seen.update(reached)
        return True
