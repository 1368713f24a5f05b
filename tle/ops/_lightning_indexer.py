"""Selection with the contract of ``torch_npu.npu_lightning_indexer``."""

from __future__ import annotations

import torch

from tle.ops._arguments import (
    FLOATS,
    UNLIMITED,
    require,
    require_choice,
    require_count,
    require_indexer_size,
    require_sequences,
)
from tle.ops._registration import register
from tle.ops._score import Indexer, scores_in_chunks
from tle.ops._topk import select_into


def lightning_indexer(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    *,
    actual_seq_lengths_query: torch.Tensor | None = None,
    actual_seq_lengths_key: torch.Tensor | None = None,
    block_table: torch.Tensor | None = None,
    layout_query: str = "BSND",
    layout_key: str = "BSND",
    sparse_count: int = 2048,
    sparse_mode: int = 3,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    return_value: bool = False,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Selects for each query token the positions of its own sequence with the largest :func:`mqa_logits`.

    Args:
        query: ``[B, S1, N1, D]`` or, with ``layout_query="TND"``, ``[T1, N1, D]``; bfloat16 or float16.
        key: ``[B, S2, 1, D]``, ``[T2, 1, D]`` or, with ``layout_key="PA_BSND"``, ``[blocks, block_size, 1, D]``.
        weights: ``[B, S1, N1]`` or ``[T1, N1]``; float32, or the dtype of ``query``.
        actual_seq_lengths_query: ``[B]``, int32: running totals for TND, which needs them, else plain lengths.
        actual_seq_lengths_key: The same for the keys. TND and paged keys need them.
        block_table: ``[B, pages]``, int32, for paged keys.
        layout_query: ``"BSND"`` or ``"TND"``.
        layout_key: ``"PA_BSND"``, or the same as ``layout_query``.
        sparse_count: How many positions to select.
        sparse_mode: 0 for all keys; 3 hides position ``j > Lk - Lq + i`` from token ``i``.
        pre_tokens: Only the default is supported.
        next_tokens: Only the default is supported.
        return_value: Whether to return the scores; otherwise they are empty.

    Returns:
        ``sparse_indices``, ``[B, S1, 1, sparse_count]`` or ``[T1, 1, sparse_count]`` in int32, by descending score and
        then -1; and their scores in the dtype of ``query``, with ``-inf`` for a -1.
    """
    require_choice("layout_query", layout_query, ("BSND", "TND"))
    require_choice("layout_key", layout_key, (layout_query, "PA_BSND"))
    require_choice("sparse_mode", sparse_mode, (0, 3))
    require_choice("pre_tokens", pre_tokens, (UNLIMITED,))
    require_choice("next_tokens", next_tokens, (UNLIMITED,))
    require_count("sparse_count", sparse_count)
    is_packed, is_paged = layout_query == "TND", layout_key == "PA_BSND"

    require("query", query, ("T1", "N1", "D") if is_packed else ("B", "S1", "N1", "D"), FLOATS, None)
    require_indexer_size("query", *query.shape[-2:])
    rows = ("blocks", "block_size") if is_paged else ("T2",) if is_packed else (query.shape[0], "S2")
    require("key", key, (*rows, 1, query.shape[-1]), [query.dtype], query.device)
    require("weights", weights, query.shape[:-1], [query.dtype, torch.float32], query.device)
    sequences = actual_seq_lengths_query, actual_seq_lengths_key, block_table
    require_sequences(query, *sequences, is_paged, "key")
    indices, values = torch.ops.tle.lightning_indexer(query, key, weights, *sequences, sparse_count, sparse_mode == 3)
    return indices, values if return_value else query.new_empty(0)


def _spans(totals: torch.Tensor, sequences: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The starts and the lengths of some packed sequences."""
    starts = torch.nn.functional.pad(totals, (1, 0))[sequences]
    return starts, totals[sequences] - starts


def _indexer(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    query_lengths: torch.Tensor | None,
    key_lengths: torch.Tensor | None,
    block_table: torch.Tensor | None,
    causal: bool,
) -> Indexer:
    positions, key = torch.arange(query.shape[-3], dtype=torch.int32, device=query.device), key[..., 0, :]

    def visible(positions: torch.Tensor, queries: torch.Tensor | int, keys: torch.Tensor) -> torch.Tensor:
        return torch.where(positions < queries, keys - queries + positions + 1 if causal else keys, 0)

    if query.dim() == 4:
        keys = positions.new_full((len(query),), key.shape[1]) if key_lengths is None else key_lengths
        queries = query.shape[1] if query_lengths is None else query_lengths[:, None]
        return Indexer(query, weights, key, None, None, visible(positions, queries, keys[:, None]), block_table)
    assert query_lengths is not None and key_lengths is not None
    sequences = torch.searchsorted(query_lengths[:-1].contiguous(), positions, right=True)
    first_query, queries = _spans(query_lengths, sequences)
    if block_table is not None:  # Each token becomes a batch, with its sequence's pages.
        ends = visible(positions - first_query, queries, key_lengths[sequences])
        return Indexer(query[:, None], weights[:, None], key, None, None, ends[:, None], block_table[sequences])
    starts, keys = _spans(key_lengths, sequences)
    starts = starts.clamp_min(0)
    ends = starts + visible(positions - first_query, queries, keys)
    return Indexer(query[None], weights[None], key[None], None, starts[None], ends[None])


def _run(
    query: torch.Tensor,
    key: torch.Tensor,
    weights: torch.Tensor,
    query_lengths: torch.Tensor | None,
    key_lengths: torch.Tensor | None,
    block_table: torch.Tensor | None,
    count: int,
    causal: bool,
) -> tuple[torch.Tensor, torch.Tensor]:
    indices, values = _shapes(query, count)
    indexer = _indexer(query, key, weights, query_lengths, key_lengths, block_table, causal)
    if not (indexer.capacity and count):
        return indices.fill_(-1), values.fill_(-torch.inf)
    for rows, scores, starts, ends in scores_in_chunks(indexer):
        columns = select_into(indices.view(-1, count)[rows], scores, starts, ends)
        found = scores.gather(1, columns.clamp(0, indexer.capacity - 1).long()).masked_fill_(columns < 0, -torch.inf)
        found, order = found.sort(dim=1, descending=True, stable=True)
        positions = columns if starts is None else (columns - starts[:, None]).clamp_min(-1)
        columns.copy_(positions.gather(1, order))
        values.view(-1, count)[rows] = found
    return indices, values


def _shapes(query: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    values = query.new_empty((*query.shape[:-2], 1, count))
    return torch.empty_like(values, dtype=torch.int32), values


register("lightning_indexer", _run, lambda query, *rest: _shapes(query, rest[-2]))
