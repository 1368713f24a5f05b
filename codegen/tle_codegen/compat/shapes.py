"""Tensor sizes that are no powers of two."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from triton.language import core

MAX_ELEMENTS: int = core.TRITON_MAX_TENSOR_NUMEL
_any_sizes = ContextVar("any_sizes", default=False)
_validate_stock_shape = core.validate_block_shape


def validate_shape(shape: Sequence[int]) -> int:
    if not _any_sizes.get():
        return int(_validate_stock_shape(shape))
    if not all(isinstance(size, int) and size > 0 for size in shape):
        raise ValueError(f"a tensor's sizes must be positive compile-time integers, not {list(map(str, shape))}")
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"numel ({math.prod(shape)}) exceeds triton maximum tensor numel ({MAX_ELEMENTS})")
    return math.prod(shape)


@contextmanager
def any_tensor_sizes() -> Iterator[None]:
    """Lifts Triton's rule that sizes are powers of two, for this thread alone."""
    token = _any_sizes.set(True)
    try:
        yield
    finally:
        _any_sizes.reset(token)
