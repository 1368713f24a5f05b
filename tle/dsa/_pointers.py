"""Pointers into buffers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import as_buffer
from tle_codegen.compat.language import Composite, as_kernel_value
from tle_codegen.frontend.semantic import Semantic


@dataclass(frozen=True, eq=False)
class PointedBuffer(Composite):
    """Storage that is no view of a buffer, and so is reached only through pointers: an alias, or a remote buffer."""

    _first: tl.tensor
    _sizes: tuple[int, ...]
    _strides: tuple[int, ...]

    @classmethod
    def of(cls, semantic: Semantic, name: str, value: Any) -> PointedBuffer:
        if isinstance(value, PointedBuffer):
            return value
        sizes = cls.sizes_of(name, value)
        return cls(local_ptr(value, (0,) * len(sizes), _semantic=semantic), sizes, value._strides)

    @classmethod
    def dense(cls, first: tl.tensor, sizes: tuple[int, ...]) -> PointedBuffer:
        return cls(first, sizes, tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))))

    @staticmethod
    def sizes_of(name: str, value: Any) -> tuple[int, ...]:
        return value._sizes if isinstance(value, PointedBuffer) else as_buffer(name, value).handle.shape

    def __str__(self) -> str:
        return f"an alias or a remote buffer of {self.dtype} and shape {list(self._sizes)}"

    @property
    def dtype(self) -> tl.dtype:
        return self._first.dtype.element_ty

    @property
    def shape(self) -> Any:
        return as_kernel_value(self._sizes)

    def flat(self) -> PointedBuffer:
        rows = zip(self._sizes, self._strides, self.dense(self._first, self._sizes)._strides)
        if any(size > 1 and stride != dense for size, stride, dense in rows):
            raise ValueError("this view has gaps, so it cannot be given another shape or dtype")
        return self.dense(self._first, (math.prod(self._sizes),))

    def pointers(self, semantic: Semantic, indices: list[tl.tensor]) -> tl.tensor:
        steps = (semantic.mul(index, stride, False) for index, stride in zip(indices, self._strides))
        return reduce(lambda total, step: semantic.add(total, step, False), steps, self._first)

    @builtin
    def slot(self, stage: Any, _semantic: Any = None) -> PointedBuffer:
        (index,) = check.offsets(_semantic, "stage", stage, self._sizes[:1], [1], [1])
        first = self.pointers(_semantic, [tl.tensor(index, tl.int32)])
        return PointedBuffer(first, check.entries("the slot's shape", self._sizes[1:], None), self._strides[1:])


def index_tensors(semantic: Semantic, indices: Any, sizes: tuple[int, ...]) -> list[tl.tensor]:
    """An index of 32 or 64 bits for each axis, all of one shape. ``None`` stands for every element."""
    if indices is None:
        ranges = (
            semantic.builder.along(semantic.builder.arange(0, size), axis, sizes) for axis, size in enumerate(sizes)
        )
        return [tl.tensor(handle, tl.block_type(tl.int32, list(sizes))) for handle in ranges]
    tensors = []
    for index in check.entries("indices", indices, len(sizes)):
        tensor = semantic.to_tensor(index) if isinstance(index, int) else index
        if not (isinstance(tensor, tl.tensor) and tensor.dtype.is_int()):
            raise TypeError(f"`indices` must hold integers or tensors of them, not {describe(index)}")
        tensors.append(semantic.cast(tensor, tl.int64 if tensor.dtype.int_bitwidth > 32 else tl.int32))
    model = reduce(lambda left, right: semantic.broadcast_impl_value(left, right)[0], tensors)
    return [semantic.broadcast_impl_value(tensor, model)[0] for tensor in tensors]


@builtin
def local_ptr(buffer: Any, indices: Any = None, _semantic: Any = None) -> tl.tensor:
    """Pointers into a buffer, for ``tl.load``, ``tl.store`` and the atomics.

    Adding to them moves through the buffer's allocation in row-major order, as ``buffer.strides`` says. An access
    must stay inside the buffer or view.

    Args:
        buffer: A buffer or a view.
        indices: One integer or tensor for each dimension, which are broadcast together. By default, every element.
    """
    tensors = index_tensors(_semantic, indices, PointedBuffer.sizes_of("buffer", buffer))
    if isinstance(buffer, PointedBuffer):
        return buffer.pointers(_semantic, tensors)
    shape, pointer = tensors[0].handle.shape, tl.pointer_type(buffer.dtype)
    type = tl.block_type(pointer, list(shape)) if shape else pointer
    operands = [buffer.handle, *(tensor.handle for tensor in tensors)]
    return tl.tensor(_semantic.builder.value("tle.local_ptr", operands, type.to_ir(_semantic.builder)), type)
