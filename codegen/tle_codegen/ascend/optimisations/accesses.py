"""Gives transfers the shapes that DMA moves well: ascending, and contiguous along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access, PointerAnalysis
from tle_codegen.analysis.units import Home, home_of
from tle_codegen.ascend.chips import BLOCK_BYTES, KIB
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER
from tle_codegen.ascend.lowering.reductions import gather

#: The most UB that the elements of one strided access may take, at a block each.
_MAX_PADDED_BYTES = 64 * KIB


def load_repeats_once(function: ir.Function) -> ir.Function:
    """Loads a row that a tile repeats only once, and broadcasts it."""
    return _Repeats(function).run(function)


def unflatten_stores(function: ir.Function) -> ir.Function:
    return _Flattened(function).run(function)


def transpose_column_major(function: ir.Function) -> ir.Function:
    """Moves a column-major tile as its transpose."""
    return _Transposes(function).run(function)


def pad_strided_accesses(function: ir.Function) -> ir.Function:
    """Has DMA make the strided accesses that would otherwise fall to the scalar unit."""
    return _Strides(function).run(function)


class _AccessRewriter(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.analysis = PointerAnalysis(function)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        access = self.analysis.access(op) if op.name in ("tt.load", "tt.store") else None
        results = self.rewrite_access(access) if access and access.pointers.shape else None
        return super().rewrite(op) if results is None else results

    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        raise NotImplementedError

    def reshaped_clone(self, op: ir.Operation, operands: Sequence[ir.Value]) -> list[ir.Value]:
        results = self.clone(op, operands).results
        for result in results:
            result.type, result.facts = ir.TensorType(operands[0].shape, result.element), {}
        return results


class _Repeats(_AccessRewriter):
    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        op, shape = access.op, access.pointers.shape
        varying = [self.analysis.strides[operand] for operand in op.operands]
        sizes = [1 if all(strides[axis] == 0 for strides in varying) else size for axis, size in enumerate(shape)]
        if op.name != "tt.load" or tuple(sizes) == shape:
            return None
        origin = [self.constant(0)] * len(shape)
        (row,) = self.reshaped_clone(op, [self.extract_slice(part, origin, sizes) for part in self.mapped(op.operands)])
        return [self.broadcast(row, shape)]


class _Flattened(_AccessRewriter):
    """A matrix that is flattened only to be stored is stored as a matrix, which the cube core can do."""

    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        op = access.op
        if op.name != "tt.store" or access.mask or access.strides != (1,):
            return None
        cast = op.operands[1].defined_by("arith.truncf")
        flatten = (cast.operands[0] if cast else op.operands[1]).defined_by("tt.reshape")
        if (
            flatten is None
            or len(shape := flatten.operands[0].shape) != 2
            or home_of(flatten.operands[0]) is Home.VECTOR
        ):
            return None
        matrix = self[flatten.operands[0]]
        if cast:
            matrix = self.value(cast.name, [matrix], ir.TensorType(shape, cast.result.element), **cast.attrs)
        return self.clone(op, [self.reshape(self[access.pointers], shape), matrix]).results


class _Transposes(_AccessRewriter):
    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        shape, strides = access.pointers.shape, access.strides
        last = len(shape) - 1
        if last - 1 not in access.box_axes or shape[-1] == 1:
            return None
        if strides[-2] != 1 or (strides[-1] == 1 and last not in access.looped):
            return None
        order = (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)
        operands = [self.trans(operand, order) for operand in self.mapped(access.op.operands)]
        return [self.trans(result, order) for result in self.reshaped_clone(access.op, operands)]


class _Strides(_AccessRewriter):
    """DMA moves strided elements to or from a block of UB each.

    The vendor compiler would lay out every tensor around the access in that way. Here one temporary is.
    """

    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        op, shape, stride = access.op, access.pointers.shape, access.strides[-1]
        size = ir.pointee_of(access.pointers.type).bytes
        if len(shape) - 1 not in access.box_axes or (isinstance(stride, int) and stride <= 1):
            return None
        if math.prod(shape) * BLOCK_BYTES * op.hints.get(MULTI_BUFFER, 1) > _MAX_PADDED_BYTES or size not in (2, 4):
            return None
        per_block = BLOCK_BYTES // size
        padded = (*shape, per_block)
        pointers, *rest = (
            self.broadcast(self.expand_dims(part, len(shape)), padded) for part in self.mapped(op.operands)
        )
        within = self.arange(0, per_block)
        pointers = self.value("tt.addptr", [pointers, self.along(within, len(shape), padded)], pointers.type)
        is_first = self.along(self.compare("slt", within, 1), len(shape), padded)
        position = 0 if op.name == "tt.load" else 1
        rest[position : position + 1] = [self.binary("andi", rest[position], is_first) if access.mask else is_first]
        blocks = self.reshaped_clone(op, [pointers, *rest])
        if not blocks:
            return []
        firsts = self.along(self.binary("muli", self.arange(0, shape[-1]), per_block), len(shape) - 1, shape)
        return [gather(self, self.reshape(blocks[0], (*shape[:-1], shape[-1] * per_block)), firsts)]
