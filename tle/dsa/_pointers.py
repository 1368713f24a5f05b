"""Pointers into buffers."""

from __future__ import annotations

from functools import reduce
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer, as_buffer
from tle_codegen.frontend.semantic import Semantic


def index_tensors(semantic: Semantic, indices: Any, sizes: tuple[int, ...]) -> list[tl.tensor]:
    """An ``int32`` index for each axis, all of one shape. ``None`` stands for every element."""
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
        tensors.append(semantic.cast(tensor, tl.int32))
    model = reduce(lambda left, right: semantic.broadcast_impl_value(left, right)[0], tensors)
    return [semantic.broadcast_impl_value(tensor, model)[0] for tensor in tensors]


@builtin
def local_ptr(buffer: Buffer, indices: Any = None, _semantic: Any = None) -> tl.tensor:
    """Pointers into a buffer, for ``tl.load``, ``tl.store`` and the atomics.

    Adding to them moves through the buffer's allocation in row-major order, as ``buffer.strides`` says. An access
    must stay inside the buffer or view.

    Args:
        buffer: A buffer or a view.
        indices: One integer or tensor for each dimension, which are broadcast together. By default, every element.
    """
    tensors = index_tensors(_semantic, indices, as_buffer("buffer", buffer).handle.shape)
    shape, pointer = tensors[0].handle.shape, tl.pointer_type(buffer.dtype)
    type = tl.block_type(pointer, list(shape)) if shape else pointer
    operands = [buffer.handle, *(tensor.handle for tensor in tensors)]
    return tl.tensor(_semantic.builder.value("tle.local_ptr", operands, type.to_ir(_semantic.builder)), type)
