"""Operators written in TLE. They run on the device of their tensors, also under ``torch.compile``."""

from tle.ops._sparse_flash_attention import sparse_flash_attention
from tle.ops._sparse_mla import sparse_mla

__all__ = ["sparse_flash_attention", "sparse_mla"]
