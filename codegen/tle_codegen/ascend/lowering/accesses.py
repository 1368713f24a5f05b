"""Keeps transfers to the shapes that DMA moves well: ascending, and contiguous along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access, PointerAnalysis
from tle_codegen.analysis.units import Home, home_of
from tle_codegen.ascend.chips import BLOCK_BYTES, KIB, Chip
from tle_codegen.ascend.lowering.buffers import MULTI_BUFFER
from tle_codegen.ascend.lowering.reductions import gather
from tle_codegen.linalg import LaneRewriter
from tle_codegen.linalg.lanewise import Index
from tle_codegen.machine import Feature
from tle_codegen.passes import simplify
from tle_codegen.passes.slices import push_slices

BOX_OPS = ("memory.read_box", "memory.write_box", "memory.update_box")
#: The most UB that the lanes of one strided access may take, at a block each.
_MOST_SPREAD_BYTES = 64 * KIB


def orient_accesses(function: ir.Function) -> ir.Function:
    """Loads a repeated row once, and moves a column-major tile as its transpose."""
    function = simplify(push_slices(_Repeats(function).run(function)))
    function = _Flattened(function).run(function)
    return _Transposes(function).run(function)


def spread_strided_accesses(function: ir.Function) -> ir.Function:
    """Without this, the scalar unit makes them."""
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
    """DMA moves strided lanes to or from a block of UB each.

    The vendor compiler would lay out every tensor around the access in that way. Here one temporary is.
    """

    def rewrite_access(self, access: Access) -> Sequence[ir.Value] | None:
        op, shape, stride = access.op, access.pointers.shape, access.strides[-1]
        size = ir.pointee_of(access.pointers.type).bytes
        if len(shape) - 1 not in access.box_axes or (isinstance(stride, int) and stride <= 1):
            return None
        if math.prod(shape) * BLOCK_BYTES * op.hints.get(MULTI_BUFFER, 1) > _MOST_SPREAD_BYTES or size not in (2, 4):
            return None
        lanes = BLOCK_BYTES // size
        spread = (*shape, lanes)
        pointers, *rest = (
            self.broadcast(self.expand_dims(part, len(shape)), spread) for part in self.mapped(op.operands)
        )
        within = self.arange(0, lanes)
        pointers = self.value("tt.addptr", [pointers, self.along(within, len(shape), spread)], pointers.type)
        is_first = self.along(self.compare("slt", within, 1), len(shape), spread)
        position = 0 if op.name == "tt.load" else 1
        rest[position : position + 1] = [self.binary("andi", rest[position], is_first) if access.mask else is_first]
        blocks = self.reshaped_clone(op, [pointers, *rest])
        if not blocks:
            return []
        firsts = self.along(self.binary("muli", self.arange(0, shape[-1]), lanes), len(shape) - 1, shape)
        return [gather(self, self.reshape(blocks[0], (*shape[:-1], shape[-1] * lanes)), firsts)]


def fit_boxes(function: ir.Function, chip: Chip) -> ir.Function:
    """Runs on lowered IR."""
    return _Boxes(chip).run(function)


class _Boxes(LaneRewriter):
    def __init__(self, chip: Chip) -> None:
        super().__init__()
        self.chip = chip

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        if op.name == "memory.store":
            # The scalar unit writes back whole cache lines, and would undo what other cores stored beside it.
            base, offset, value = operands
            move_element(self, "memory.write_box", base, offset, value)
            return []
        if op.name in BOX_OPS and not _suits_dma(op, self.chip):
            self._by_lanes(op, operands)
            return []
        return super().rewrite(op)

    def _by_lanes(self, op: ir.Operation, operands: list[ir.Value]) -> None:
        base, offset, local, *box = operands
        rank = len(local.shape)
        starts, sizes, strides = box[:rank], box[rank:-rank], box[-rank:]

        def lane(steps: Index) -> None:
            index, address = [self.binary("addi", *pair) for pair in zip(starts, steps)], offset
            for step, stride in zip(steps, strides):
                address = self.binary("addi", address, self.binary("muli", self.int_cast(step, ir.I64), stride))
            if op.name == "memory.read_box":
                self.set(local, index, self.value("memory.load", [base, address], local.element))
            else:
                value = self.get(local, index) if ir.is_buffer(local) else self.element(local, index)
                move_element(self, op.name, base, address, value, **op.attrs)

        role = "read" if op.name == "memory.read_box" else "write"
        self.loops(role, [self.constant(0)] * rank, dict(enumerate(sizes)), lane)


def move_element(
    builder: ir.Builder, name: str, base: ir.Value, offset: ir.Value, value: ir.Value, **attrs: object
) -> None:
    box = [builder.constant(0), builder.constant(1), builder.constant(1, ir.I64)]
    builder.op(name, [base, offset, builder.splat(value, [1]), *box], **attrs)


def _suits_dma(op: ir.Operation, chip: Chip) -> bool:
    box = op.named
    local, starts, strides = box.local, box.starts, box.strides
    if any(
        size > 1 and (stride := ir.constant_of(step)) is not None and stride <= 0
        for size, step in zip(local.shape, strides)
    ):
        return False
    if local.shape[-1] > 1 and ir.constant_of(strides[-1]) != 1 and not chip.has(Feature.STRIDED_COPY):
        return False
    if op.name != "memory.update_box":
        # A load pads the lanes to the left of its own, so it cannot fill one column of many.
        is_column = local.shape[-1] > 1 and ir.constant_of(box.sizes[-1]) == 1
        return not (is_column and op.name == "memory.read_box" and ir.constant_of(starts[-1]) is None)
    # An atomic update from an address inside a block is skipped without a word.
    aligned_rows = local.shape[-1] * local.element.bytes % BLOCK_BYTES == 0
    outer_starts = aligned_rows or all(ir.constant_of(start) == 0 for start in starts)
    return outer_starts and ir.constant_of(starts[-1]) == 0 and ir.constant_of(strides[-1]) == 1
