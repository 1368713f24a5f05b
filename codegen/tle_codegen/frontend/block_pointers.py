"""Block pointers. They become tensors of pointers with masks at once, on every Triton version and every target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat.language import Composite, builtin, flatten, unwrap
from tle_codegen.frontend.semantic import Semantic
from tle_codegen.passes.descriptors import index_ranges, locate


def integers(semantic: Semantic, what: str, values: Any, rank: int, dtype: tl.dtype) -> tuple[tl.tensor, ...]:
    values = unwrap(values)
    scalars = [semantic.to_tensor(value) for value in (values if isinstance(values, tuple) else (values,))]
    if len(scalars) != rank or not all(scalar.dtype.is_int() and not scalar.type.is_block() for scalar in scalars):
        raise TypeError(f"`{what}` must hold {rank} integer scalars, not [{', '.join(str(s.type) for s in scalars)}]")
    return tuple(semantic.cast(scalar, dtype) for scalar in scalars)


def block_sizes(base: Any, block_shape: Any) -> tuple[int, ...]:
    if not (isinstance(base, tl.tensor) and base.type.is_ptr()):
        raise TypeError(f"`base` must be a scalar pointer, not {getattr(base, 'type', base)}")
    sizes = unwrap(block_shape)
    return unwrap(tl.block_type(tl.int32, list(sizes) if isinstance(sizes, tuple) else [sizes]).shape)


def pointers_at(
    builder: ir.Builder, tensor: Any, indices: Sequence[ir.Value], checked: Sequence[int]
) -> tuple[tl.tensor, tl.tensor | None]:
    """The pointers and the mask at some indices of ``tensor``, which has a ``base``, a ``shape`` and ``strides``."""
    sizes = [size.handle if axis in checked else None for axis, size in enumerate(tensor.shape)]
    pointers, mask = locate(builder, tensor.base.handle, sizes, flatten(tensor.strides), indices)
    shape = list(pointers.shape)
    located = tl.tensor(pointers, tl.block_type(tensor.base.type, shape))
    return located, mask and tl.tensor(mask, tl.block_type(tl.int1, shape))


def fitting(semantic: Semantic, value: Any, pointers: tl.tensor) -> tl.tensor:
    tensor = semantic.to_tensor(value)
    if tensor.type.is_block() and unwrap(tensor.shape) != unwrap(pointers.shape):
        raise ValueError(f"the block has shape {unwrap(pointers.shape)}, but the value has {unwrap(tensor.shape)}")
    return tensor


@dataclass(frozen=True, eq=False)
class BlockPointer(Composite):
    base: tl.tensor
    shape: tuple[tl.tensor, ...]
    strides: tuple[tl.tensor, ...]
    offsets: tuple[tl.tensor, ...]
    block_shape: tuple[int, ...]

    @property
    def dtype(self) -> tl.dtype:
        """Kernels ask for ``pointer.dtype.element_ty`` or ``pointer.type.element_ty``."""
        return self.base.type

    @property
    def type(self) -> Any:
        type = super().type
        type.element_ty = self.base.type.element_ty
        return type

    def locate(self, semantic: Semantic, boundary_check: Any = ()) -> tuple[tl.tensor, tl.tensor | None]:
        checked = unwrap(boundary_check)
        checked = checked if isinstance(checked, tuple) else () if checked is None else (checked,)
        if not all(isinstance(axis, int) and 0 <= axis < len(self.shape) for axis in checked):
            raise ValueError(f"`boundary_check` must name axes of this {len(self.shape)}-D block, not {checked}")
        indices = index_ranges(semantic.builder, flatten(self.offsets), self.block_shape)
        return pointers_at(semantic.builder, self, indices, checked)

    @builtin
    def advance(self, offsets: Any, _semantic: Any = None) -> BlockPointer:
        steps = integers(_semantic, "offsets", offsets, len(self.shape), tl.int64)
        return replace(self, offsets=tuple(_semantic.add(at, step, False) for at, step in zip(self.offsets, steps)))

    @builtin
    def load(self, boundary_check: Any = (), padding_option: Any = "", _semantic: Any = None, **flags: Any) -> Any:
        pointers, mask = self.locate(_semantic, boundary_check)
        padding = float("nan") if pads_with_nan(padding_option, self.base) else 0
        return tl.load(pointers, mask, None if mask is None else padding, **flags, _semantic=_semantic)

    @builtin
    def store(self, value: Any, boundary_check: Any = (), _semantic: Any = None, **flags: Any) -> Any:
        pointers, mask = self.locate(_semantic, boundary_check)
        return tl.store(pointers, fitting(_semantic, value, pointers), mask, **flags, _semantic=_semantic)


def pads_with_nan(padding_option: Any, base: tl.tensor) -> bool:
    option = unwrap(padding_option)
    if option not in ("", "zero", "nan", None):
        raise ValueError(f"`padding_option` must be 'zero' or 'nan', not {option!r}")
    if option == "nan" and not base.type.element_ty.is_floating():
        raise ValueError("padding with 'nan' needs floating-point elements")
    return bool(option == "nan")


@builtin
def make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> BlockPointer:
    sizes, order = block_sizes(base, block_shape), unwrap(order)
    if sorted(order if isinstance(order, tuple) else [order]) != list(range(len(sizes))):
        raise ValueError(f"`order` must be a permutation of the block's {len(sizes)} axes, not {order}")
    named = {"shape": shape, "strides": strides, "offsets": offsets}
    parts = {name: integers(_semantic, name, values, len(sizes), tl.int64) for name, values in named.items()}
    return BlockPointer(base, **parts, block_shape=sizes)


@builtin
def advance(base: Any, offsets: Any, _semantic: Any = None) -> Any:
    if not isinstance(base, BlockPointer):
        raise TypeError(f"tl.advance needs a block pointer, not {getattr(base, 'type', base)}")
    return base.advance(offsets, _semantic=_semantic)
