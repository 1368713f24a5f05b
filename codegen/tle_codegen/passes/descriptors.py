"""Expands tensor descriptors into tensors of pointers with masks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.passes.one_to_n_rewriter import OneToNRewriter
from tle_codegen.passes.simplify import simplify


def expand_descriptors(function: ir.Function) -> ir.Function:
    """Loops and branches then carry a descriptor's base, padding, sizes and strides."""
    return simplify(DescriptorExpander().run(function)) if has_descriptors(function) else function


def has_descriptors(function: ir.Function) -> bool:
    return any(isinstance(value.type, ir.DescriptorType) for op in function.walk() for value in op.results)


def index_ranges(builder: ir.Builder, starts: Iterable[ir.Value], sizes: Iterable[int]) -> list[ir.Value]:
    """``start + arange(size)`` for each axis, in 64 bits."""
    return [
        builder.binary("addi", builder.splat(start, [size]), builder.int_cast(builder.arange(0, size), ir.I64))
        for start, size in zip(starts, sizes)
    ]


def locate(
    builder: ir.Builder,
    base: ir.Value,
    sizes: Sequence[ir.Value | None],
    strides: Sequence[ir.Value],
    indices: Sequence[ir.Value],
) -> tuple[ir.Value, ir.Value | None]:
    """The pointers at one vector of indices for each axis, and the mask of those within the sizes that are given."""
    shape = [index.shape[0] for index in indices]
    pointers, masks = builder.splat(base, shape), []
    for axis, (size, stride, index) in enumerate(zip(sizes, strides, indices)):
        steps = builder.binary("muli", index, builder.splat(stride, index.shape))
        pointers = builder.value("tt.addptr", [pointers, builder.along(steps, axis, shape)], pointers.type)
        if size:
            limit = builder.splat(builder.int_cast(size, ir.I64), index.shape)
            inside = builder.binary("andi", builder.compare("sge", index, 0), builder.compare("slt", index, limit))
            masks.append(builder.along(inside, axis, shape))
    return pointers, reduce(partial(builder.binary, "andi"), masks) if masks else None


class DescriptorExpander(OneToNRewriter):
    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        return old.type.parts if isinstance(old.type, ir.DescriptorType) else None

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            if op.name in ir.ops.CONTROL_FLOW or op.name in ir.ops.TERMINATORS:
                self.rewrite_control_flow(op)
            elif op.name in ir.ops.DESCRIPTOR_ACCESSES:
                self.access(op)
            elif op.name == "tle.make_descriptor":
                self.parts[op.result] = self.describe(op)
            elif op.name == "ub.poison" and (types := self.part_types(op.result)):
                self.parts[op.result] = list(map(self.poison, types))
            else:
                self.bind(op.results, self.rewrite(op))

    def describe(self, op: ir.Operation) -> list[ir.Value]:
        return self.mapped(op.operands)

    def access(self, op: ir.Operation) -> None:
        named, block = op.named, op.named.descriptor.shape
        base, pads_with_nan, *layout = self.parts[named.descriptor]
        if hasattr(named, "rows"):
            indices = [self[named.rows], *index_ranges(self, [self[named.column]], block[1:])]
        else:
            indices = index_ranges(self, self.mapped(named.offsets), block)
        pointers, mask = locate(self, base, layout[: len(block)], layout[len(block) :], indices)
        assert mask is not None
        data = ir.shaped(pointers.shape, ir.pointee_of(base.type))
        if op.results:
            new = self.op("tt.load", [pointers, mask, self.padding(pads_with_nan, data)], [data], **op.attrs)
        elif op.name == "tle.descriptor_reduce":
            new = self.op("tt.atomic_rmw", [pointers, self[named.value], mask], [data], **op.attrs)
        else:
            new = self.op("tt.store", [pointers, self[named.value], mask], **op.attrs)
        new.hints = dict(op.hints)
        ir.inherit(op.results, new.results)
        self.mapping.update(zip(op.results, new.results))

    def padding(self, pads_with_nan: ir.Value, type: ir.Type) -> ir.Value:
        element = ir.element_of(type)
        if not element.is_float:
            return self.constant(0, type)
        number = self.select(pads_with_nan, self.constant(math.nan, ir.F32), self.constant(0, ir.F32))
        padding = self.splat(number, ir.shape_of(type))
        if element.bits == 8:
            return self.value("tt.fp_to_fp", [padding], type, rounding="rtne")
        cast = "arith.truncf" if element.bits < 32 else "arith.extf"
        return padding if element == ir.F32 else self.value(cast, [padding], type)
