"""Whether two accesses to global memory, by one program, may touch the same address.

Different arguments are taken to be disjoint, and each pair for which that mattered is recorded. The runtime checks
those pairs at every launch, and compiles the kernel again for the arguments that do overlap.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis import terms
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.graph import Access, AccessGraph
from tle_codegen.analysis.pointers.sources import pointer_sources, tensors_of
from tle_codegen.ir import ops
from tle_codegen.target import AliasAssumptions

#: The coefficient of each product of terms. The empty product holds the constant.
_Polynomial = dict[tuple[terms.Term, ...], int]
_MAX_PRODUCTS = 32
LOOPS = ("scf.for", "scf.while")


def is_write(op: ir.Operation) -> bool:
    return ops.pointers_written(op) is not None


def accesses_in(op: ir.Operation | ir.Block | ir.Function) -> list[ir.Operation]:
    return list(filter(ops.pointers_touched, op.walk()))


def writes_in(op: ir.Operation | ir.Block | ir.Function) -> list[ir.Operation]:
    return list(filter(is_write, op.walk()))


class _Footprint(NamedTuple):
    """The bytes from ``start + low`` up to ``start + high``. ``start`` is the same for every element."""

    start: _Polynomial
    low: int
    high: int


class AliasAnalysis:
    """Compares the tensors of accesses before and after lowering, and their addresses before it only."""

    def __init__(self, function: ir.Function, assumptions: AliasAssumptions) -> None:
        self._function = function
        self._assumptions = assumptions
        self._sources = pointer_sources(function)

    def may_overlap(self, earlier: ir.Operation, later: ir.Operation, across: ir.Operation | None = None) -> bool:
        """With ``across``, the accesses are made in different iterations of that loop."""
        if across and (across.attrs.get("parallel") or all(op.hints.get("inter_no_alias") for op in (earlier, later))):
            return False
        return self.may_share_tensor(earlier, later) and not self._are_apart(earlier, later, across)

    def may_share_tensor(self, first: ir.Operation, second: ir.Operation) -> bool:
        left, right = self.tensors(first), self.tensors(second)
        if not left or not right or left & right:
            return True
        pairs = {(min(one, other), max(one, other)) for one in left for other in right if min(one, other) >= 0}
        if not pairs.isdisjoint(self._assumptions.overlapping):
            return True
        self._assumptions.disjoint |= pairs
        return False

    def may_share_with_any(self, access: ir.Operation, others: Iterable[ir.Operation]) -> bool:
        return any(self.may_share_tensor(access, other) for other in others)

    def tensors(self, access: ir.Operation) -> frozenset[int]:
        """The tensors that an access goes through, as :func:`tensors_of` numbers them."""
        sources = (source for pointers in ops.pointers_touched(access) for source in self._sources[pointers])
        return tensors_of(sources, self._function)

    @cached_property
    def _graph(self) -> AccessGraph:
        return build_access_graph(self._function)

    @cached_property
    def _described(self) -> dict[ir.Operation, Access]:
        counts = Counter(access.pattern.op for access in self._graph.accesses)
        return {access.pattern.op: access for access in self._graph.accesses if counts[access.pattern.op] == 1}

    def _are_apart(self, earlier: ir.Operation, later: ir.Operation, across: ir.Operation | None) -> bool:
        first, second = self._described.get(earlier), self._described.get(later)
        if not first or not second or first.base != second.base:
            return False
        shared = [one for one, other in zip(first.loops, second.loops) if one == other]
        if across:
            depth = 1 + sum(outer.name in LOOPS for outer in across.ancestors())
            if len(shared) < depth:
                return False
            shared = shared[:depth]
        before, after = self._footprint(first, shared), self._footprint(second, shared)
        if not before or not after or before.start != after.start:
            return False
        step = _least_step(before.start, terms.Trip(shared[-1])) if across else 0
        if step is None:
            return False
        is_above = step >= 0 and after.low + step >= before.high
        return is_above or (step <= 0 and after.high + step <= before.low)

    def distance(self, one: ir.Operation, other: ir.Operation) -> int | None:
        """How many elements each element of ``other`` lies after that of ``one``, if that is a constant."""
        first, second = self._described.get(one), self._described.get(other)
        if not first or not second or (first.base, first.offset_bytes) != (second.base, second.offset_bytes):
            return None
        before, after = _expand(first.offset), _expand(second.offset)
        count, rest = divmod((after.pop((), 0) - before.pop((), 0)) * first.offset_bytes, first.element_bytes)
        return count if before == after and not rest else None

    def are_apart_along(self, axis: int, one: ir.Operation, other: ir.Operation, block: ir.Block) -> bool:
        """Whether, in one run of a block, elements of two accesses overlap only if they have one index on an axis."""
        first, second = self._described.get(one), self._described.get(other)
        if not first or not second or first.base != second.base:
            return False
        loops = list(first.loops[: sum(outer.name in LOOPS for outer in block.terminator.ancestors())])
        before, after = self._footprint(first, loops, axis), self._footprint(second, loops, axis)
        if not before or not after or before.start != after.start:
            return False
        step = _least_step(before.start, terms.Lane(axis))
        return step is not None and max(before.high, after.high) - min(before.low, after.low) <= abs(step)

    def _footprint(self, access: Access, fixed_loops: list[int], fixed_axis: int | None = None) -> _Footprint | None:
        """Over the elements and the iterations of all axes and loops that are not fixed."""
        sizes = enumerate(access.pattern.pointers.shape)
        ranges: dict[terms.Term, int | None] = {terms.Lane(axis): size for axis, size in sizes if axis != fixed_axis}
        for loop in access.loops[len(fixed_loops) :]:
            trips = self._graph.loops[loop].count
            ranges[terms.Trip(loop)] = trips.value if isinstance(trips, terms.Const) else None
        start = {product: factor * access.offset_bytes for product, factor in _expand(access.offset).items()}
        low = start.pop((), 0)
        high = low + access.element_bytes
        for product in list(start):
            if len(product) == 1 and (count := ranges.get(product[0])):
                reach = start.pop(product) * (count - 1)
                low, high = low + min(reach, 0), high + max(reach, 0)
            elif any(part in ranges for part in terms.parts(*product)):
                return None
        return _Footprint(start, low, high)


def _least_step(start: _Polynomial, trip: terms.Trip | terms.Lane) -> int | None:
    """How far the start moves, at least, from one iteration or element to the next."""
    moving = [product for product in start if trip in terms.parts(*product)]
    if not moving:
        return 0
    factors = [factor for factor in moving[0] if not isinstance(factor, terms.NumPrograms)]
    return start[moving[0]] if len(moving) == 1 and factors == [trip] else None


def _expand(root: terms.Term) -> _Polynomial:
    """Takes offsets not to wrap around, as they would then leave their tensor."""

    def combine(term: terms.Term, args: list[_Polynomial]) -> _Polynomial:
        products: list[tuple[tuple[terms.Term, ...], int]] = [((term,), 1)]
        if isinstance(term, terms.Const):
            products = [((), term.value)]
        elif isinstance(term, terms.Apply) and (term.bits == terms.UNBOUNDED or term.bits >= 32):
            if term.op == "trunc":
                return args[0]
            if term.op in ("add", "sub"):
                sign = 1 if term.op == "add" else -1
                products = [*args[0].items(), *((product, sign * factor) for product, factor in args[1].items())]
            elif term.op == "mul":
                products = [(left + right, a * b) for left, a in args[0].items() for right, b in args[1].items()]
        total: Counter[tuple[terms.Term, ...]] = Counter()
        for product, factor in products if len(products) <= _MAX_PRODUCTS else [((term,), 1)]:
            total[tuple(sorted(product, key=hash))] += factor
        return {product: factor for product, factor in total.items() if factor}

    return terms.fold(root, combine)
