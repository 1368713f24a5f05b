"""Operators written in TLE. They run on the device of their tensors, also under ``torch.compile``."""

from tle.ops._indexer_loss import indexer_loss
from tle.ops._kv_cache import dequantize_kv, quantize_kv, store_kv
from tle.ops._lightning_indexer import lightning_indexer
from tle.ops._merge_attention import merge_attention
from tle.ops._mqa_logits import mqa_logits, paged_mqa_logits, select_keys
from tle.ops._sparse_flash_attention import sparse_flash_attention
from tle.ops._sparse_mla import sparse_mla
from tle.ops._sparse_mla_decode import sparse_mla_decode
from tle.ops._topk import topk_indices

__all__ = [
    "dequantize_kv", "indexer_loss", "lightning_indexer", "merge_attention", "mqa_logits", "paged_mqa_logits",
    "quantize_kv", "select_keys", "sparse_flash_attention", "sparse_mla", "sparse_mla_decode", "store_kv",
    "topk_indices",
]  # fmt: skip
