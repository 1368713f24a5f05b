"""As much of FlagTree's types as kernels use for annotations, and to make a view in a builtin of their own."""

from __future__ import annotations

from typing import Any

import triton.language as tl

from tle.dsa._buffer import Buffer
from tle.dsa._pointers import PointedBuffer
from tle.gpu._barriers import barrier
from tle_codegen import ir

__all__ = ["barrier", "buffered_tensor", "buffered_tensor_type"]


class buffered_tensor_type:
    def __init__(self, dtype: tl.dtype, shape: Any, *placement: Any, alloc_shape: Any = None) -> None:
        self.shape = tuple(shape)

    def to_ir(self, builder: Any) -> tuple[int, ...]:
        """All that the builder's ``create_memdesc_subslice`` needs."""
        return self.shape


class _AnyBuffer(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Buffer | PointedBuffer)

    def __call__(
        cls, handle: ir.Value, dtype: tl.dtype, shape: Any, storage: Any, layout: Any, *_: Any, **__: Any
    ) -> Any:
        """``layout`` is what the type of a buffer gives under that name: its strides."""
        return Buffer(handle, dtype, layout)


class buffered_tensor(metaclass=_AnyBuffer):
    """The class of what :func:`tle.gpu.alloc` returns."""
