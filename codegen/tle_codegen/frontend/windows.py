"""Block pointers and tensor descriptors: two ways of naming a box in a strided tensor.

Both become tensors of pointers with masks, so they mean the same on every Triton version and every target.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat.language import Composite, builtin, unwrap
from tle_codegen.frontend.semantic import Semantic


def _integers(semantic: Semantic, what: str, values: Any, rank: int, dtype: tl.dtype) -> tuple[tl.tensor, ...]:
    values = unwrap(values)
    scalars = [semantic.to_tensor(value) for value in (values if isinstance(values, tuple) else (values,))]
    if len(scalars) != rank or not all(scalar.dtype.is_int() and not scalar.type.is_block() for scalar in scalars):
        raise TypeError(f"`{what}` must hold {rank} integer scalars, not [{', '.join(str(s.type) for s in scalars)}]")
    return tuple(semantic.cast(scalar, dtype) for scalar in scalars)


def _sizes(block_shape: Any) -> tuple[int, ...]:
    sizes = unwrap(block_shape)
    return unwrap(tl.block_type(tl.int32, list(sizes) if isinstance(sizes, tuple) else [sizes]).shape)


def _check_base(base: Any) -> None:
    if not (isinstance(base, tl.tensor) and base.type.is_ptr()):
        raise TypeError(f"`base` must be a scalar pointer, not {getattr(base, 'type', base)}")


def _locate(
    semantic: Semantic, window: BlockPointer | Descriptor, indices: Sequence[ir.Value], checked: Sequence[int]
) -> tuple[tl.tensor, tl.tensor | None]:
    """The pointers at one vector of indices for each axis, and the mask of those within the checked axes' sizes."""
    builder = semantic.builder
    shape = [index.shape[0] for index in indices]
    pointers, masks = builder.splat(window.base.handle, shape), []
    for axis, index in enumerate(indices):
        steps = builder.binary("muli", index, builder.splat(window.strides[axis].handle, index.shape))
        pointers = builder.value("tt.addptr", [pointers, builder.along(steps, axis, shape)], pointers.type)
        if axis in checked:
            size = builder.splat(builder.int_cast(window.shape[axis].handle, ir.I64), index.shape)
            inside = builder.binary("andi", builder.compare("sge", index, 0), builder.compare("slt", index, size))
            masks.append(builder.along(inside, axis, shape))
    located = tl.tensor(pointers, tl.block_type(window.base.type, shape))
    if not masks:
        return located, None
    mask = reduce(lambda left, right: builder.binary("andi", left, right), masks)
    return located, tl.tensor(mask, tl.block_type(tl.int1, shape))


def _runs(builder: ir.Builder, starts: Sequence[tl.tensor], sizes: Sequence[int]) -> list[ir.Value]:
    """``start + arange(size)`` for each axis, in 64 bits."""
    return [
        builder.binary("addi", builder.splat(start.handle, [size]), builder.int_cast(builder.arange(0, size), ir.I64))
        for start, size in zip(starts, sizes)
    ]


def _fitting(semantic: Semantic, value: Any, pointers: tl.tensor) -> tl.tensor:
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
        return _locate(semantic, self, _runs(semantic.builder, self.offsets, self.block_shape), checked)

    @builtin
    def advance(self, offsets: Any, _semantic: Any = None) -> BlockPointer:
        steps = _integers(_semantic, "offsets", offsets, len(self.shape), tl.int64)
        return replace(self, offsets=tuple(_semantic.add(at, step, False) for at, step in zip(self.offsets, steps)))

    @builtin
    def load(self, boundary_check: Any = (), padding_option: Any = "", _semantic: Any = None, **flags: Any) -> Any:
        pointers, mask = self.locate(_semantic, boundary_check)
        padding = float("nan") if _pads_with_nan(padding_option, self.base) else 0
        return tl.load(pointers, mask, None if mask is None else padding, **flags, _semantic=_semantic)

    @builtin
    def store(self, value: Any, boundary_check: Any = (), _semantic: Any = None, **flags: Any) -> Any:
        pointers, mask = self.locate(_semantic, boundary_check)
        return tl.store(pointers, _fitting(_semantic, value, pointers), mask, **flags, _semantic=_semantic)


def _pads_with_nan(padding_option: Any, base: tl.tensor) -> bool:
    option = unwrap(padding_option)
    if option not in ("", "zero", "nan", None):
        raise ValueError(f"`padding_option` must be 'zero' or 'nan', not {option!r}")
    if option == "nan" and not base.type.element_ty.is_floating():
        raise ValueError("padding with 'nan' needs floating-point elements")
    return bool(option == "nan")


def _descriptor_atomic(atomic: Callable[..., Any]) -> Any:
    def method(self: Descriptor, offsets: Any, value: Any, _semantic: Any = None) -> None:
        pointers, mask = self.block(_semantic, offsets)
        atomic(pointers, _fitting(_semantic, value, pointers), mask, sem="relaxed", _semantic=_semantic)

    return builtin(method)


@dataclass(frozen=True, eq=False)
class Descriptor(Composite, tl.tensor_descriptor):
    base: tl.tensor
    pads_with_nan: tl.tensor
    shape: tuple[tl.tensor, ...]
    strides: tuple[tl.tensor, ...]
    sizes: tuple[int, ...]

    @property
    def dtype(self) -> tl.dtype:
        return self.base.type.element_ty

    @property
    def block_type(self) -> tl.block_type:
        return tl.block_type(self.dtype, list(self.sizes))

    @property
    def block_shape(self) -> Any:
        return self.block_type.shape

    def block(self, semantic: Semantic, offsets: Any) -> tuple[tl.tensor, tl.tensor | None]:
        starts = _integers(semantic, "offsets", offsets, len(self.sizes), tl.int64)
        return _locate(semantic, self, _runs(semantic.builder, starts, self.sizes), range(len(self.sizes)))

    def rows(self, semantic: Semantic, rows: tl.tensor, column: Any) -> tuple[tl.tensor, tl.tensor | None]:
        if len(self.sizes) != 2 or self.sizes[0] != 1 or len(rows.shape) != 1:
            raise ValueError("gather and scatter need a descriptor whose block is one row, and a 1-D tensor of rows")
        columns = _runs(semantic.builder, _integers(semantic, "column", column, 1, tl.int64), self.sizes[1:])
        return _locate(semantic, self, [semantic.cast(rows, tl.int64).handle, *columns], (0, 1))

    def _read(self, semantic: Semantic, pointers: tl.tensor, mask: tl.tensor | None) -> tl.tensor:
        padding = 0
        if self.dtype.is_floating():
            padding = tl.where(self.pads_with_nan, float("nan"), 0.0, _semantic=semantic)
        return tl.load(pointers, mask, padding, _semantic=semantic)

    @builtin
    def load(self, offsets: Any, _semantic: Any = None) -> tl.tensor:
        return self._read(_semantic, *self.block(_semantic, offsets))

    @builtin
    def store(self, offsets: Any, value: Any, _semantic: Any = None) -> None:
        pointers, mask = self.block(_semantic, offsets)
        tl.store(pointers, _fitting(_semantic, value, pointers), mask, _semantic=_semantic)

    @builtin
    def gather(self, rows: tl.tensor, column: Any, _semantic: Any = None) -> tl.tensor:
        return self._read(_semantic, *self.rows(_semantic, rows, column))

    @builtin
    def scatter(self, value: Any, rows: tl.tensor, column: Any, _semantic: Any = None) -> None:
        pointers, mask = self.rows(_semantic, rows, column)
        tl.store(pointers, _fitting(_semantic, value, pointers), mask, _semantic=_semantic)

    atomic_add = _descriptor_atomic(tl.atomic_add)
    atomic_min = _descriptor_atomic(tl.atomic_min)
    atomic_max = _descriptor_atomic(tl.atomic_max)
    atomic_and = _descriptor_atomic(tl.atomic_and)
    atomic_or = _descriptor_atomic(tl.atomic_or)
    atomic_xor = _descriptor_atomic(tl.atomic_xor)


@builtin
def make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> BlockPointer:
    _check_base(base)
    sizes, order = _sizes(block_shape), unwrap(order)
    if sorted(order if isinstance(order, tuple) else [order]) != list(range(len(sizes))):
        raise ValueError(f"`order` must be a permutation of the block's {len(sizes)} axes, not {order}")
    named = {"shape": shape, "strides": strides, "offsets": offsets}
    parts = {name: _integers(_semantic, name, values, len(sizes), tl.int64) for name, values in named.items()}
    return BlockPointer(base, **parts, block_shape=sizes)


@builtin
def advance(base: Any, offsets: Any, _semantic: Any = None) -> Any:
    if not isinstance(base, BlockPointer):
        raise TypeError(f"tl.advance needs a block pointer, not {getattr(base, 'type', base)}")
    return base.advance(offsets, _semantic=_semantic)


@builtin
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: Any = "zero", _semantic: Any = None
) -> Descriptor:
    _check_base(base)
    sizes = _sizes(block_shape)
    return Descriptor(
        base,
        _semantic.to_tensor(_pads_with_nan(padding_option, base)),
        _integers(_semantic, "shape", shape, len(sizes), tl.int32),
        _integers(_semantic, "strides", strides, len(sizes), tl.int64),
        sizes,
    )
