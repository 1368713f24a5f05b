"""Tensor descriptors, which stay ops of TLE IR until a target expands them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat.language import Composite, builtin, flatten
from tle_codegen.frontend.block_pointers import block_sizes, fitting, integers, pads_with_nan, pointers_at
from tle_codegen.frontend.semantic import Semantic
from tle_codegen.passes.descriptors import index_ranges


def _reduction(atomic: Callable[..., Any]) -> Any:
    def method(self: Descriptor, offsets: Any, value: Any, _semantic: Any = None) -> None:
        self.access(_semantic, "reduce", self.corner(_semantic, offsets), partial(atomic, sem="relaxed"), value)

    return builtin(method)


@dataclass(frozen=True, eq=False)
class Descriptor(Composite, tl.tensor_descriptor):
    base: tl.tensor
    pads_with_nan: tl.tensor
    shape: tuple[tl.tensor, ...]
    strides: tuple[tl.tensor, ...]
    handle: ir.Value

    @property
    def dtype(self) -> tl.dtype:
        return self.base.type.element_ty

    @property
    def block_type(self) -> tl.block_type:
        return tl.block_type(self.dtype, list(self.handle.shape))

    @property
    def block_shape(self) -> Any:
        return self.block_type.shape

    def corner(self, semantic: Semantic, offsets: Any) -> list[ir.Value]:
        return flatten(integers(semantic, "offsets", offsets, len(self.shape), tl.int64))

    def rows(self, semantic: Semantic, rows: tl.tensor, column: Any) -> list[ir.Value]:
        if len(self.shape) != 2 or self.handle.shape[0] != 1 or len(getattr(rows, "shape", ())) != 1:
            raise ValueError("gather and scatter need a descriptor whose block is one row, and a 1-D tensor of rows")
        return flatten([semantic.cast(rows, tl.int64), *integers(semantic, "column", column, 1, tl.int64)])

    def access(self, semantic: Semantic, verb: str, place: Sequence[ir.Value], stock: Any, *values: Any) -> Any:
        """Calls Triton's builtin on the pointers, for its checks and casts, and makes a descriptor op of its access.

        What Triton does through pointers of another type, such as the maximum of floats, has no such op and stays.
        """
        builder, rows = semantic.builder, [value for value in place if value.shape]
        indices = rows + index_ranges(builder, place[len(rows) :], self.handle.shape[len(rows) :])
        pointers, mask = pointers_at(builder, self, indices, range(len(indices)))
        arguments = [*(fitting(semantic, value, pointers) for value in values), mask]
        if not values:
            nan = self.dtype.is_floating() and tl.where(self.pads_with_nan, float("nan"), 0.0, _semantic=semantic)
            arguments.append(nan if isinstance(nan, tl.tensor) else 0)
        result = stock(pointers, *arguments, _semantic=semantic)
        op = next(op for op in reversed(builder.block.ops) if pointers.handle in op.operands)
        if op.name != "tt.bitcast" and not self.dtype.is_ptr():
            op.name, op.operands = f"tle.descriptor_{verb}", [self.handle, *op.operands[1 : 1 + len(values)], *place]
            op.results = [] if values else op.results
        return result

    @builtin
    def load(self, offsets: Any, _semantic: Any = None) -> tl.tensor:
        return self.access(_semantic, "load", self.corner(_semantic, offsets), tl.load)

    @builtin
    def store(self, offsets: Any, value: Any, _semantic: Any = None) -> None:
        self.access(_semantic, "store", self.corner(_semantic, offsets), tl.store, value)

    @builtin
    def gather(self, rows: tl.tensor, column: Any, _semantic: Any = None) -> tl.tensor:
        return self.access(_semantic, "gather", self.rows(_semantic, rows, column), tl.load)

    @builtin
    def scatter(self, value: Any, rows: tl.tensor, column: Any, _semantic: Any = None) -> None:
        self.access(_semantic, "scatter", self.rows(_semantic, rows, column), tl.store, value)

    atomic_add = _reduction(tl.atomic_add)
    atomic_min = _reduction(tl.atomic_min)
    atomic_max = _reduction(tl.atomic_max)
    atomic_and = _reduction(tl.atomic_and)
    atomic_or = _reduction(tl.atomic_or)
    atomic_xor = _reduction(tl.atomic_xor)


def describe(builder: ir.Builder, block: tuple[int, ...], parts: Sequence[tl.tensor]) -> Descriptor:
    """``parts`` are the base, whether the padding is NaN, the sizes and the strides."""
    base, nan, *layout = parts
    type = ir.DescriptorType(block, ir.pointee_of(base.handle.type))
    handle = builder.value("tle.make_descriptor", flatten(parts), type)
    return Descriptor(base, nan, tuple(layout[: len(block)]), tuple(layout[len(block) :]), handle)


@builtin
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: Any = "zero", _semantic: Any = None
) -> Descriptor:
    block = block_sizes(base, block_shape)
    nan = _semantic.to_tensor(pads_with_nan(padding_option, base))
    sizes = integers(_semantic, "shape", shape, len(block), tl.int32)
    strides = integers(_semantic, "strides", strides, len(block), tl.int64)
    return describe(_semantic.builder, block, [base, nan, *sizes, *strides])
