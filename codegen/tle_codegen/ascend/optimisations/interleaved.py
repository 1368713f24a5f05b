"""Moves the even and the odd columns of a tile as one contiguous access, which the vector unit splits or joins.

DMA would give each element of either half a transfer, and a block of UB, of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.alias import accesses_in, is_write
from tle_codegen.analysis.dependence import DependenceAnalysis, may_synchronise
from tle_codegen.analysis.pointers import Access, ElementBuilder, PointerAnalysis
from tle_codegen.linalg.boxes import active_box
from tle_codegen.target import AliasAssumptions


def merge_interleaved(function: ir.Function, aliasing: AliasAssumptions) -> ir.Function:
    analysis = PointerAnalysis(function)
    halves = [
        access
        for op in function.walk()
        if op.name in ("tt.load", "tt.store") and (access := analysis.access(op)) and _is_half(access)
    ]
    return _Merger(halves, DependenceAnalysis(function, aliasing)).run(function) if len(halves) > 1 else function


def _is_half(access: Access) -> bool:
    bounds = [bound for condition in access.conditions for bound in condition.bounds.values()]
    return (
        access.strides[-1:] == (2,)
        and not access.looped
        and not access.op.attrs.get("volatile")
        and ir.pointee_of(access.pointers.type).bits in (16, 32)
        and all(bound and bound.rising_relation in ("lt", "le") for bound in bounds)
        and all(ir.constant_of(other) is not None for other in _padding(access.op))
    )


def _padding(op: ir.Operation) -> list[ir.Value]:
    return op.operands[2:] if op.name == "tt.load" else []


class _Merger(ir.Rewriter):
    def __init__(self, halves: list[Access], aliases: DependenceAnalysis) -> None:
        super().__init__()
        self.aliases = aliases
        #: Loads merge at the first of the two, and stores at the second. Each has that access, its even and odd op.
        self.merged: dict[ir.Operation, tuple[Access, ir.Operation, ir.Operation]] = {}
        self.absorbed: set[ir.Operation] = set()
        free = list(halves)
        while free:
            first = free.pop(0)
            if second := next((other for other in free if self._are_a_pair(first, other)), None):
                free.remove(second)
                kept, absorbed = (second, first) if is_write(first.op) else (first, second)
                even, odd = (first, second) if aliases.distance(first.op, second.op) == 1 else (second, first)
                self.merged[kept.op] = kept, even.op, odd.op
                self.absorbed.add(absorbed.op)

    def _are_a_pair(self, first: Access, second: Access) -> bool:
        one, other = first.op, second.op
        if (one.name, one.parent, first.mask, _padding(one), first.pointers.type) != (
            other.name, other.parent, second.mask, _padding(other), second.pointers.type
        ) or self.aliases.distance(one, other) not in (1, -1):  # fmt: skip
            return False
        assert one.parent
        between = one.parent.ops[one.parent.ops.index(one) + 1 : one.parent.ops.index(other)]
        passed = [access for op in between for access in accesses_in(op) if is_write(one) or is_write(access)]
        waits = any(may_synchronise(inner) for op in between for inner in op.walk())
        return not (waits or self.aliases.may_share_with_any(one, passed))

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.absorbed:
            return self.mapped(op.results)
        if op not in self.merged:
            return super().rewrite(op)
        access, even, odd = self.merged[op]
        *rows, half = access.pointers.shape
        shape, pairs = (*rows, 2 * half), (*rows, half, 2)
        column = self.extract_slice(self[access.pointers], [self.constant(0)] * len(shape), (*rows, 1))
        start = 0 if op is even else -1
        starts, offsets = (
            self.broadcast(column, shape),
            self.along(self.arange(start, start + 2 * half), len(rows), shape),
        )
        pointers = self.value("tt.addptr", [starts, offsets], starts.type)
        mask = [self._mask(access, shape)] if access.mask else []
        element = ir.pointee_of(pointers.type)
        if op.name == "tt.store":
            joined = self.value(
                "tt.join", [self[even.operands[1]], self[odd.operands[1]]], ir.TensorType(pairs, element)
            )
            return self.clone(op, [pointers, self.reshape(joined, shape), *mask]).results
        padding = [self.constant(ir.constant_of(other) or 0, ir.TensorType(shape, element)) for other in _padding(op)]
        load = self.op("tt.load", [pointers, *mask, *padding], [ir.TensorType(shape, element)], **op.attrs)
        load.hints = dict(op.hints)
        split = self.op("tt.split", [self.reshape(load.result, pairs)], [op.result.type] * 2)
        self.bind([even.result, odd.result], split.results)
        return self.mapped(op.results)

    def _mask(self, access: Access, shape: Sequence[int]) -> ir.Value:
        """The box of one half, with twice its columns."""
        origin, extents = [self.constant(0)] * len(shape), list(map(self.constant, access.pointers.shape))
        box = active_box(ElementBuilder(self, self.__getitem__), access, origin, extents)
        terms = [self.splat(guard, shape) for guard in box.guards]
        for axis, (size, extent) in enumerate(zip(box.sizes, extents)):
            limit = self.binary("muli", size, 2) if axis == len(shape) - 1 else size
            inside = self.compare("slt", self.arange(0, shape[axis]), self.splat(limit, shape[axis : axis + 1]))
            terms += [self.along(inside, axis, shape)] if size is not extent else []
        return reduce(partial(self.binary, "andi"), terms or [self.constant(True, ir.TensorType(tuple(shape), ir.I1))])
