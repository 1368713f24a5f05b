"""The pointers and masks of an access, recomputed by each thread for the few elements that it needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers.elements import ElementBuilder, Index
from tle_codegen.gpu.hopper.layouts import Layout, Position
from tle_codegen.gpu.hopper.ptx_builder import PtxBuilder


def _is_widened(value: ir.Value) -> bool:
    while broadcast := value.defined_by("tt.splat", "tt.broadcast", "tt.expand_dims"):
        value = broadcast.operands[0]
    cast = value.defined_by("arith.extsi")
    return cast is not None and (cast.operands[0].element, value.element) == (ir.I32, ir.I64)


class Sampler(ElementBuilder):
    """What cannot be recomputed, such as loaded indices, is unpacked along the same axes as the access."""

    builder: PtxBuilder

    def __init__(self, builder: PtxBuilder, layout: Layout) -> None:
        super().__init__(builder, builder.__getitem__)
        self.layout = layout
        self.origin = builder.origin(layout)
        #: Whether every element that was asked for could be had.
        self.is_complete = True
        self._coordinates: dict[tuple[int, int], ir.Value] = {}
        self._meanings: dict[ir.Value, tuple[int, int]] = {}
        self._unpacked: dict[tuple[ir.Value, Layout], list[ir.Value]] = {}

    def index(self, offset: Position) -> list[ir.Value]:
        """The index of the register at this offset."""
        for axis, distance in enumerate(offset):
            if (axis, distance) not in self._coordinates:
                coordinate = self._coordinates[axis, distance] = self.builder.binary(
                    "addi", self.origin[axis].value, distance
                )
                self._meanings[coordinate] = axis, distance
        return [self._coordinates[place] for place in enumerate(offset)]

    def at(self, tensor: ir.Value, offset: Position) -> ir.Value:
        return self.element_at(tensor, self.index(offset))

    def element_at(self, value: ir.Value, index: Index, *depth: int) -> ir.Value:
        """LLVM would hoist the widening of a stride out of the loop, and then multiply all 64 bits."""
        product = value.defined_by("arith.muli") if value.shape else None
        if product and all(map(_is_widened, product.operands)):
            factors = [
                self.builder.int_cast(self.element_at(factor, index, *depth), ir.I32) for factor in product.operands
            ]
            return self.builder.ptx("mul.wide.s32 $0, $1, $2;", factors, [ir.I64], pure=True)[0]
        return super().element_at(value, index, *depth)

    def opaque_element(self, value: ir.Value, index: Index) -> ir.Value:
        meanings = [self._meanings.get(entry) if size > 1 else None for entry, size in zip(index, value.shape)]
        layout = self.layout.along([meaning and meaning[0] for meaning in meanings])
        if any(not size <= wide < 2 * size for size, wide in zip(value.shape, layout.shape)):
            self.is_complete = False
            return self.builder.poison(value.element)
        if (value, layout) not in self._unpacked:
            self._unpacked[value, layout] = self.builder.unpack(self.mapped(value), layout)
        register = self._unpacked[value, layout][
            layout.offsets.index(tuple(meaning[1] if meaning else 0 for meaning in meanings))
        ]
        return (
            register
            if register.type == value.element
            else self.builder.value("tt.int_to_ptr", [register], value.element)
        )


def can_sample(tensors: Iterable[ir.Value | None], shape: Sequence[int], threads: int) -> bool:
    sampler = Sampler(PtxBuilder(threads), Layout.rows(shape, threads, 1, 1))
    for tensor in filter(None, tensors):
        sampler.at(tensor, (0,) * len(shape))
    return sampler.is_complete
