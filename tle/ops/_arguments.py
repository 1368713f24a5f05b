"""Checks on the operators' arguments."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

FLOATS = (torch.bfloat16, torch.float16)
BYTES = (torch.uint8, torch.int8, torch.float8_e4m3fn)
MAX_WIDTH, MAX_ROPE_WIDTH = 512, 64
MAX_INDEXER_HEADS, MAX_INDEXER_WIDTH = 128, 256
#: torch_npu's default for the size of a window.
UNLIMITED = 2**63 - 1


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
        raise ValueError(f"`{name}` must be on {device}, as the other tensors are, not on {tensor.device}")
    if hasattr(tensor, "placements"):  # Importing DTensor takes seconds, so its rules wait for the first one.
        import tle.ops._sharding  # noqa: F401
    if forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(f"`{name}` has a tangent, but this operator has no forward-mode derivative")
    return tensor


def count_kv_heads(keys: object, heads: int) -> int:
    """The next to last size of ``keys`` if it divides the number of heads, and else 1, for ``require`` to insist on."""
    count = keys.shape[-2] if isinstance(keys, torch.Tensor) and keys.dim() > 1 else 1
    return count if count > 0 and heads % count == 0 else 1


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, choices))}, not {value!r}")


def require_count(name: str, value: object) -> None:
    if not isinstance(value, (int, torch.SymInt)):
        raise TypeError(f"`{name}` must be an int, not {type(value).__name__}")
    if value < 0:
        raise ValueError(f"`{name}` must not be negative, but is {value}")


def require_indexer_size(name: str, heads: int, width: int) -> None:
    if not (0 < heads <= MAX_INDEXER_HEADS and 0 < width <= MAX_INDEXER_WIDTH):
        limits = f"1 to {MAX_INDEXER_HEADS} heads of 1 to {MAX_INDEXER_WIDTH} columns"
        raise ValueError(f"`{name}` must have {limits}, not {heads} of {width}")


def require_sequences(
    query: torch.Tensor, query_lengths: object, key_lengths: object, block_table: object, is_paged: bool, keys: str
) -> None:
    """torch_npu's lengths and page table. ``keys`` ends the names of the arguments about keys."""
    batches, device, is_packed = query.shape[0], query.device, query.dim() == 3
    if is_packed or query_lengths is not None:
        shape = ("B" if is_packed else batches,)
        batches = require("actual_seq_lengths_query", query_lengths, shape, [torch.int32], device).shape[0]
        if batches == 0 and query.shape[0] > 0:
            raise ValueError("`actual_seq_lengths_query` must name at least one sequence")
    if is_packed or is_paged or key_lengths is not None:
        require(f"actual_seq_lengths_{keys}", key_lengths, (batches,), [torch.int32], device)
    if is_paged:
        require("block_table", block_table, (batches, "pages"), [torch.int32], device)
    elif block_table is not None:
        raise ValueError(f"`block_table` is for layout_{keys}='PA_BSND'")


def contiguous(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """For the short vectors of lengths and sinks, which kernels index without a stride."""
    return None if tensor is None else tensor.contiguous()
