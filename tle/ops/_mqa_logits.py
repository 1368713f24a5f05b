"""The indexer with DeepGEMM's contracts."""

from __future__ import annotations

from typing import Any

import torch

from tle.ops._arguments import BYTES, FLOATS, require, require_count, require_indexer_size
from tle.ops._pages import page_bytes
from tle.ops._registration import define, register
from tle.ops._score import Indexer, score_into, scores_in_chunks
from tle.ops._topk import select_into


def mqa_logits(
    q: torch.Tensor,
    k: torch.Tensor,
    k_scale: torch.Tensor | None,
    weights: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
) -> torch.Tensor:
    """Scores key ``j`` for query ``i`` as ``k_scale[j] * sum(weights[i, h] * relu(q[i, h] @ k[j]) for h in heads)``.

    Args:
        q: ``[S, H, D]``, float8_e4m3fn, bfloat16 or float16. H is at most 128, and D at most 256.
        k: ``[N, D]``, of the same dtype.
        k_scale: ``[N]``, float32, or ``None`` for 16-bit keys.
        weights: ``[S, H]``, float32, bfloat16 or float16.
        starts: ``[S]``, int32: each query's first key.
        ends: ``[S]``, int32: the key after its last. Both bounds are clamped to the keys that exist.

    Returns:
        ``[S, N]``, float32, with ``-inf`` outside the bounds.
    """
    _require_flat(q, k, k_scale, weights, starts, ends)
    logits: torch.Tensor = torch.ops.tle.mqa_logits(q, k, k_scale, weights, starts, ends)
    return logits


def select_keys(
    q: torch.Tensor,
    k: torch.Tensor,
    k_scale: torch.Tensor | None,
    weights: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
    topk: int,
) -> torch.Tensor:
    """Gives ``topk_indices(mqa_logits(...), topk, starts, ends)``, and holds at most 192 MiB of scores at a time.

    Returns:
        ``[S, topk]``, int32: rows of ``k`` in ascending order, and then -1.
    """
    _require_flat(q, k, k_scale, weights, starts, ends)
    require_count("topk", topk)
    indices: torch.Tensor = torch.ops.tle.select_keys(q, k, k_scale, weights, starts, ends, topk)
    return indices


def paged_mqa_logits(
    q: torch.Tensor,
    kv_cache: torch.Tensor,
    weights: torch.Tensor,
    context_lens: torch.Tensor,
    block_table: torch.Tensor,
    max_context_len: int,
) -> torch.Tensor:
    """:func:`mqa_logits` over a paged cache.

    Args:
        q: ``[B, next_n, H, D]``, float8_e4m3fn. D is a multiple of 4.
        kv_cache: ``[pages, page_size, 1, D + 4]`` bytes. A page holds all its e4m3 keys, and then their float32 scales.
        weights: ``[B * next_n, H]``, float32, bfloat16 or float16.
        context_lens: ``[B, next_n]``, int32: how many keys each query sees.
        block_table: ``[B, pages of a sequence]``, int32.
        max_context_len: The number of columns in the result.

    Returns:
        ``[B * next_n, max_context_len]``, float32. It is ``-inf`` past a query's length, and for a page that is not in
        the cache.
    """
    require("q", q, ("B", "next_n", "H", "D"), [torch.float8_e4m3fn], None)
    batches, tokens, heads, width = q.shape
    require_indexer_size("q", heads, width)
    require("kv_cache", kv_cache, ("pages", "page_size", 1, width + 4), BYTES, q.device)
    require("weights", weights, (batches * tokens, heads), (torch.float32, *FLOATS), q.device)
    require("context_lens", context_lens, (batches, tokens), [torch.int32], q.device)
    require("block_table", block_table, (batches, "pages"), [torch.int32], q.device)
    require_count("max_context_len", max_context_len)
    arguments = q, kv_cache, weights, context_lens, block_table, max_context_len
    logits: torch.Tensor = torch.ops.tle.paged_mqa_logits(*arguments)
    return logits


def _require_flat(
    q: torch.Tensor, k: torch.Tensor, k_scale: object, weights: object, starts: object, ends: object
) -> None:
    require("q", q, ("S", "H", "D"), (torch.float8_e4m3fn, *FLOATS), None)
    queries, heads, width = q.shape
    require_indexer_size("q", heads, width)
    require("k", k, ("N", width), [q.dtype], q.device)
    if k_scale is not None or q.dtype == torch.float8_e4m3fn:
        require("k_scale", k_scale, k.shape[:1], [torch.float32], q.device)
    require("weights", weights, (queries, heads), (torch.float32, *FLOATS), q.device)
    require("starts", starts, (queries,), [torch.int32], q.device)
    require("ends", ends, (queries,), [torch.int32], q.device)


def _one_batch(*tensors: Any) -> Indexer:
    return Indexer._make([*(None if tensor is None else tensor[None] for tensor in tensors), None])


def _logits(
    q: torch.Tensor,
    k: torch.Tensor,
    k_scale: torch.Tensor | None,
    weights: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
) -> torch.Tensor:
    return score_into(_logits_shapes(q, k), _one_batch(q, weights, k, k_scale, starts, ends))


def _logits_shapes(q: torch.Tensor, k: torch.Tensor, *_: object) -> torch.Tensor:
    return q.new_empty((q.shape[0], k.shape[0]), dtype=torch.float32)


def _select(
    q: torch.Tensor,
    k: torch.Tensor,
    k_scale: torch.Tensor | None,
    weights: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
    topk: int,
) -> torch.Tensor:
    """Also takes a batch of such problems."""
    indices, tensors = _select_shapes(q, topk), (q, weights, k, k_scale, starts, ends)
    indexer = Indexer(*tensors) if q.dim() == 4 else _one_batch(*tensors)
    for rows, scores, lows, highs in scores_in_chunks(indexer):
        select_into(indices.flatten(0, -2)[rows], scores, lows, highs)
    return indices


def _select_shapes(q: torch.Tensor, topk: int) -> torch.Tensor:
    return q.new_empty((*q.shape[:-2], topk), dtype=torch.int32)


def _paged(
    q: torch.Tensor,
    kv_cache: torch.Tensor,
    weights: torch.Tensor,
    context_lens: torch.Tensor,
    block_table: torch.Tensor,
    max_context_len: int,
) -> torch.Tensor:
    pages, page_size, width = page_bytes("kv_cache", kv_cache), kv_cache.shape[1], q.shape[-1]
    keys = pages[:, : page_size * width].unflatten(1, (page_size, width)).view(torch.float8_e4m3fn)
    scales = pages[:, page_size * width :].view(torch.float32)
    indexer = Indexer(q, weights.unflatten(0, q.shape[:2]), keys, scales, None, context_lens, block_table)
    return score_into(_paged_shapes(q, max_context_len), indexer)


def _paged_shapes(q: torch.Tensor, max_context_len: int) -> torch.Tensor:
    return q.new_empty((q.shape[0] * q.shape[1], max_context_len), dtype=torch.float32)


register("mqa_logits", _logits, _logits_shapes)
register("paged_mqa_logits", _paged, lambda q, *rest: _paged_shapes(q, rest[-1]))
define("select_keys", _select, lambda q, *rest: _select_shapes(q, rest[-1]))
