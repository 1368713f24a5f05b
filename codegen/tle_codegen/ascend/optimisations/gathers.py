"""Gathers rows with fewer copies, since starting a copy costs more than moving a row of a thousand bytes.

Two rows whose addresses ascend are one copy, with their distance as its stride. Gathers of the same rows share a tile,
and where a row of one ends at the start of the other's, as the parts of a split key do, they are one copy too.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.context import AscendContext
from tle_codegen.linalg.accesses import AccessLowering

#: A copy holds the gap between its rows in 32 bits.
_MAX_DISTANCE = 2**31


class _Row(NamedTuple):
    pointer: ir.Value
    address: ir.Value
    is_on: ir.Value
    #: Whether each part of the row starts where the one before it ends.
    is_joined: ir.Value


def lower_batched_accesses(function: ir.Function, context: AscendContext) -> ir.Function:
    """Lowers the accesses of a scheduled kernel, which writes nothing that it gathers."""
    return _Gathers(function, context).run(function)


def _is_row_gather(access: Access) -> bool:
    """Whether a load takes whole, aligned rows, or for each a constant."""
    op, shape = access.op, access.pointers.shape
    return (
        op.name == "tt.load"
        and access.base is not None
        and (len(shape), list(access.looped), access.strides[-1:]) == (2, [0], (1,))
        and op.result.element.bits in (8, 16, 32)
        and not (shape[0] % 2 or shape[1] * op.result.element.bytes % BLOCK_BYTES)
        and all(1 not in condition.bounds for condition in access.conditions)
        and all(ir.constant_of(other) is not None for other in op.operands[2:])
    )


def _widths(group: list[Access]) -> list[int]:
    return [access.pointers.shape[1] for access in group]


def _padding(load: ir.Operation) -> float:
    other = ir.constant_of(load.named.other) if load.named.other else None
    return 0 if other is None else other


class _Gathers(AccessLowering):
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__(function, context.profile)
        position = {op: number for number, op in enumerate(function.walk())}
        groups: dict[object, list[Access]] = {}
        #: The gathers that are made together, where the last of them stands.
        self.groups: dict[ir.Operation, list[Access]] = {}
        for access in filter(_is_row_gather, self.analysis.accesses()):
            op, terms = access.op, tuple(condition.value for condition in access.conditions)
            key = op.parent, op.result.shape[0], op.result.element, terms, repr(_padding(op))
            users = [user for earlier in groups.get(key, ()) for user in self.used.get(earlier.op.result, ())]
            if key not in groups or any(position[user] < position[op] for user in users):
                groups[key] = []
            groups[key].append(access)
            self.groups[op] = groups[key]

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if not (group := self.groups.get(op)):
            return super().rewrite(op)
        if op is group[-1].op:
            self._gather(group)
        return [self[op.result]]

    def _gather(self, group: list[Access]) -> None:
        """Parts that lie apart are gathered into tiles of their own, as a load would pad the columns to its left."""
        zero, (tile, is_joined) = self.constant(0), self._tile(group)
        corners = [[zero, self.constant(start)] for start in accumulate([0, *_widths(group)])]

        def with_other_parts() -> list[ir.Value]:
            whole = tile
            for access, corner in zip(group[1:], corners[1:]):
                operands = [whole, self._tile([access])[0], *corner]
                whole = self.value("tle.insert_slice", operands, whole.type, strides=(1, 1))
            return [whole]

        if group[1:]:
            (tile,) = self.if_(is_joined, lambda: [tile], with_other_parts)
        for access, corner in zip(group, corners):
            result = access.op.result
            self.bind([result], [self.extract_slice(tile, corner, result.shape) if group[1:] else tile])

    def _tile(self, group: list[Access]) -> tuple[ir.Value, ir.Value]:
        first = group[0].op
        tile = self.scratch(first.result, (first.result.shape[0], sum(_widths(group))))
        if group[0].conditions:
            self.fill(tile, self.constant(_padding(first), tile.element))
        is_joined = self._sweep(group, tile)
        return self.freeze(tile, first.result.element), is_joined

    def _sweep(self, group: list[Access], tile: ir.Value) -> ir.Value:
        """Copies the first part of each row, and the others where they follow it. Returns whether they all did.

        One op makes all the copies, as the vendor compiler would put a barrier between two.
        """
        zero, one, two = map(self.constant, range(3))
        size, widths = tile.element.bytes, _widths(group)

        def pair(number: ir.Value, all_joined: ir.Value) -> list[ir.Value]:
            upper, lower = (self._row(group, self.binary("addi", number, step)) for step in (0, 1))
            is_joined = self.binary("andi", upper.is_joined, lower.is_joined)
            columns = self.select(is_joined, self.constant(sum(widths)), self.constant(widths[0]))
            distance = self.binary("subi", lower.address, upper.address)
            in_reach = self.compare("ult", self.binary("subi", distance, sum(widths) * size), _MAX_DISTANCE)
            together = self.binary("andi", in_reach, self.binary("andi", upper.is_on, lower.is_on))
            stride = self.binary("shrsi", distance, size.bit_length() - 1)
            strides = [self.select(together, stride, self.constant(sum(widths), ir.I64)), self.constant(1, ir.I64)]
            rows = self.select(together, two, one)

            def copy(step: ir.Value) -> None:
                pointer = self.select(self.compare("eq", step, 0), upper.pointer, lower.pointer)
                operands = [pointer, tile, self.binary("addi", number, step), zero, rows, columns, *strides]
                self.op("memory.read_box", operands, **group[0].op.attrs).hints = dict(group[0].op.hints)

            end = self.select(self.binary("andi", lower.is_on, self.binary("xori", together, 1)), two, one)
            self.for_(self.select(upper.is_on, zero, one), end, one, [], copy).attrs["element_loop"] = "read"
            return [self.binary("andi", all_joined, is_joined)]

        loop = self.for_(zero, self.constant(tile.shape[0]), two, [self.constant(True, ir.I1)], pair)
        loop.attrs["element_loop"] = "read"
        return loop.result

    def _row(self, group: list[Access], number: ir.Value) -> _Row:
        elements, true = self._elements(), self.constant(True, ir.I1)
        index = [number, elements.zero]
        pointers = [elements.element_at(access.pointers, index) for access in group]
        address, *others = (self.value("tt.ptr_to_int", [pointer], ir.I64) for pointer in pointers)
        ends = accumulate(access.pointers.shape[1] * access.op.result.element.bytes for access in group)
        joints = [self.compare("eq", other, self.binary("addi", address, end)) for other, end in zip(others, ends)]
        terms = [elements.element_at(term.value, elements.index_in(term, index)) for term in group[0].conditions]
        return _Row(pointers[0], address, self.all_of(terms) or true, self.all_of(joints) or true)
