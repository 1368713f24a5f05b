"""Checks on the operators' arguments."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

FLOATS = (torch.bfloat16, torch.float16)
MAX_WIDTH, MAX_ROPE_WIDTH = 512, 64


def require(
    name: str, tensor: object, shape: Sequence[int | str], dtypes: Sequence[torch.dtype], device: torch.device | None
) -> torch.Tensor:
    """Refuses another shape, dtype or device, and a dual tensor. A name in ``shape`` stands for any size."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"`{name}` must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"`{name}` must have dtype {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.dim() != len(shape) or any(
        not isinstance(want, str) and size != want for size, want in zip(tensor.shape, shape)
    ):
        raise ValueError(f"`{name}` must have shape [{', '.join(map(str, shape))}], not {list(tensor.shape)}")
    if device is not None and tensor.device != device:
        raise ValueError(f"`{name}` must be on {device}, as the queries are, not on {tensor.device}")
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(f"`{name}` has a tangent, but this operator has no forward-mode derivative")
    return tensor


def contiguous(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """For the short vectors of lengths and sinks, which kernels index without a stride."""
    return None if tensor is None else tensor.contiguous()
