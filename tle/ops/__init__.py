"""Operators written in TLE. They run on the device of their tensors, also under ``torch.compile``."""

from tle.ops._lightning_indexer import lightning_indexer
from tle.ops._mqa_logits import mqa_logits, paged_mqa_logits, select_keys
from tle.ops._sparse_flash_attention import sparse_flash_attention
from tle.ops._sparse_mla import sparse_mla
from tle.ops._topk import topk_indices

__all__ = [
    "lightning_indexer", "mqa_logits", "paged_mqa_logits", "select_keys", "sparse_flash_attention", "sparse_mla",
    "topk_indices",
]  # fmt: skip
