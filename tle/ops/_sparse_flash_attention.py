"""Sparse attention with the contract of ``torch_npu.npu_sparse_flash_attention``."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl

from tle.ops._arguments import (
    FLOATS,
    MAX_ROPE_WIDTH,
    MAX_WIDTH,
    UNLIMITED,
    contiguous,
    count_kv_heads,
    require,
    require_choice,
    require_sequences,
)
from tle.ops._attend import Source, attend, empty_results, view, view_by_kv_head
from tle.ops._differentiate import Upstream, differentiate
from tle.ops._kernels.addressing import Selector
from tle.ops._kernels.softmax import Results
from tle.ops._registration import define, or_zeros, register, with_gradients

Outputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def sparse_flash_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    sparse_indices: torch.Tensor,
    scale_value: float,
    *,
    block_table: torch.Tensor | None = None,
    actual_seq_lengths_query: torch.Tensor | None = None,
    actual_seq_lengths_kv: torch.Tensor | None = None,
    query_rope: torch.Tensor | None = None,
    key_rope: torch.Tensor | None = None,
    sparse_block_size: int = 1,
    layout_query: str = "BSND",
    layout_kv: str = "BSND",
    sparse_mode: int = 3,
    pre_tokens: int = UNLIMITED,
    next_tokens: int = UNLIMITED,
    attention_mode: int = 0,
    return_softmax_lse: bool = False,
    sinks: torch.Tensor | None = None,
) -> Outputs:
    """Attends from each query token to the positions of its own sequence that ``sparse_indices`` select.

    ``out`` and ``softmax_sum`` are differentiable in the queries, keys, values and sinks. ``softmax_max`` counts as a
    constant, so ``softmax_max + softmax_sum.log()`` has the gradient of the log-sum-exp.

    Args:
        query: ``[B, S1, N1, D]`` or, with ``layout_query="TND"``, ``[T1, N1, D]``; bfloat16 or float16; D up to 512.
        key: ``[B, S2, N2, D]``, ``[T2, N2, D]`` or, with ``layout_kv="PA_BSND"``, ``[blocks, block_size, N2, D]``.
            Each KV head serves ``N1 / N2`` adjacent heads.
        value: Like ``key``. Passing the same tensor for both is fastest: its rows are then gathered once.
        sparse_indices: ``[B, S1, N2, topk]`` or ``[T1, N2, topk]``, int32. Negative entries are ignored.
        scale_value: The factor on ``query @ key + query_rope @ key_rope``.
        block_table: ``[B, pages]``, int32, for paged keys.
        actual_seq_lengths_query: ``[B]``, int32: running totals for TND, which needs them, else plain lengths.
        actual_seq_lengths_kv: The same for the keys. TND and paged keys need them.
        query_rope: Like ``query``, with up to 64 columns, already rotated.
        key_rope: Like ``key``, with as many columns.
        sparse_block_size: Entry ``b`` selects this many positions from ``b * sparse_block_size`` on.
        layout_query: ``"BSND"`` or ``"TND"``.
        layout_kv: ``"PA_BSND"``, or the same as ``layout_query``.
        sparse_mode: 0 for the selection alone; 3 also hides position ``j > Lkv - Lq + i`` from token ``i``.
        pre_tokens: Only the default is supported.
        next_tokens: Only the default is supported.
        attention_mode: 0 or 2, which mean the same here.
        return_softmax_lse: Whether to return the statistics; otherwise they are empty.
        sinks: ``[N1]``, float32: one more logit in each head's denominator.

    Returns:
        ``out``, shaped like ``query``; then ``softmax_max`` and ``softmax_sum``, ``[B, N2, S1, N1 / N2]`` or
        ``[N2, T1, N1 / N2]`` in float32, without the sinks. A token with no keys gives 0, ``-inf`` and 0.
    """
    require_choice("layout_query", layout_query, ("BSND", "TND"))
    require_choice("layout_kv", layout_kv, (layout_query, "PA_BSND"))
    require_choice("sparse_mode", sparse_mode, (0, 3))
    require_choice("attention_mode", attention_mode, (0, 2))
    require_choice("sparse_block_size", sparse_block_size, (1, 2, 4, 8, 16, 32, 64, 128))
    require_choice("pre_tokens", pre_tokens, (UNLIMITED,))
    require_choice("next_tokens", next_tokens, (UNLIMITED,))
    is_packed, is_paged = layout_query == "TND", layout_kv == "PA_BSND"

    require("query", query, ("T1", "N1", "D") if is_packed else ("B", "S1", "N1", "D"), FLOATS, None)
    device, width = query.device, query.shape[-1]
    rows = ("blocks", "block_size") if is_paged else ("T2",) if is_packed else (query.shape[0], "S2")
    kv_heads = count_kv_heads(key, query.shape[-2])
    require("key", key, (*rows, kv_heads, width), [query.dtype], device)
    require("value", value, key.shape, [query.dtype], device)
    require("sparse_indices", sparse_indices, (*query.shape[:-2], kv_heads, "topk"), [torch.int32], device)
    if not 0 < width <= MAX_WIDTH:
        raise ValueError(f"`query` can have at most {MAX_WIDTH} columns, not {width}")
    if query_rope is not None or key_rope is not None:
        query_rope = require("query_rope", query_rope, (*query.shape[:-1], "Dr"), [query.dtype], device)
        require("key_rope", key_rope, (*key.shape[:-1], query_rope.shape[-1]), [query.dtype], device)
        if not 0 < query_rope.shape[-1] <= MAX_ROPE_WIDTH:
            raise ValueError(f"`query_rope` can have at most {MAX_ROPE_WIDTH} columns, not {query_rope.shape[-1]}")

    require_sequences(query, actual_seq_lengths_query, actual_seq_lengths_kv, block_table, is_paged, "kv")
    if sinks is not None:
        require("sinks", sinks, (query.shape[-2],), [torch.float32], device)

    tensors = block_table, actual_seq_lengths_query, actual_seq_lengths_kv, query_rope, key_rope, sinks
    settings = float(scale_value), sparse_block_size, sparse_mode == 3
    values = None if value is key else value
    out, peaks, totals = torch.ops.tle.sparse_flash_attention(query, key, values, sparse_indices, *tensors, *settings)
    if not return_softmax_lse:
        return out, peaks.new_empty(0), totals.new_empty(0)
    peaks, totals = (part.unflatten(-1, (kv_heads, -1)).transpose(-2, -3).contiguous() for part in (peaks, totals))
    return out, peaks, totals


def _batched(tensor: torch.Tensor | None) -> Any:
    """Packed sequences as one batch."""
    return tensor[None] if tensor is not None and tensor.dim() == 3 else tensor


def _source(
    key: torch.Tensor,
    value: torch.Tensor | None,
    key_rope: torch.Tensor | None,
    indices: torch.Tensor,
    block_table: torch.Tensor | None,
    query_lengths: torch.Tensor | None,
    key_lengths: torch.Tensor | None,
    block_size: int,
    causal: bool,
) -> Source:
    pages, page_size, kv_heads, _ = _batched(key).shape
    selector = Selector(
        indices=view_by_kv_head(_batched(indices)),
        entries=indices.shape[-1],
        tokens=indices.shape[-3],
        capacity=page_size,
        batches=None if query_lengths is None else len(query_lengths),
        query_lengths=contiguous(query_lengths),
        key_lengths=contiguous(key_lengths),
        KEYS_PER_ENTRY=tl.constexpr(block_size),
        PACKED_QUERIES=tl.constexpr(indices.dim() == 3),
        PACKED_KEYS=tl.constexpr(key.dim() == 3),
        CAUSAL=tl.constexpr(causal),
    )
    if block_table is not None:
        paging = {"page_table": view(block_table), "pages": pages, "PAGE_SIZE": tl.constexpr(max(page_size, 1))}
        selector = selector._replace(**paging, capacity=block_table.shape[1] * page_size)
    keys, rope, values = (view_by_kv_head(_batched(tensor)) for tensor in (key, key_rope, value))
    return Source(selector, keys, rope, values, kv_heads)


def _run(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor | None,
    indices: torch.Tensor,
    block_table: torch.Tensor | None,
    query_lengths: torch.Tensor | None,
    key_lengths: torch.Tensor | None,
    query_rope: torch.Tensor | None,
    key_rope: torch.Tensor | None,
    sinks: torch.Tensor | None,
    scale: float,
    block_size: int,
    causal: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    if value is not None and (value.data_ptr(), value.stride()) == (key.data_ptr(), key.stride()):
        value = None
    outputs = empty_results(query, query.shape[-1])
    source = _source(key, value, key_rope, indices, block_table, query_lengths, key_lengths, block_size, causal)
    results = Results(*outputs, contiguous(sinks), tl.constexpr(False))
    attend(_batched(query), _batched(query_rope), [source], results, scale)
    return outputs


def _gradients(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor | None,
    indices: torch.Tensor,
    block_table: torch.Tensor | None,
    query_lengths: torch.Tensor | None,
    key_lengths: torch.Tensor | None,
    query_rope: torch.Tensor | None,
    key_rope: torch.Tensor | None,
    sinks: torch.Tensor | None,
    out: torch.Tensor,
    lse: torch.Tensor,
    d_out: torch.Tensor,
    d_lse: torch.Tensor,
    scale: float,
    block_size: int,
    causal: bool,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    source = _source(key, value, key_rope, indices, block_table, query_lengths, key_lengths, block_size, causal)
    upstream = Upstream(out, lse, d_out, d_lse)
    d_queries, d_keys, d_sinks = differentiate(_batched(query), _batched(query_rope), source, sinks, scale, upstream)
    return d_queries if query.dim() == 4 else d_queries[0], d_keys if key.dim() == 4 else d_keys[0], d_sinks


def _widths(query: torch.Tensor, key: Any, value: Any, *others: Any) -> list[int]:
    """The columns of a key, of its rope and of a separate value, from the operator's arguments."""
    return [0 if tensor is None else tensor.shape[-1] for tensor in (key, others[5], value)]


def _gradient_shapes(query: torch.Tensor, key: torch.Tensor, *others: Any) -> Outputs:
    widths, d_sinks = _widths(query, key, *others), query.new_empty(query.shape[-2], dtype=torch.float32)
    return query.new_empty((*query.shape[:-1], sum(widths[:2]))), key.new_empty((*key.shape[:-1], sum(widths))), d_sinks


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    ctx.save_for_backward(*inputs[:-3], *output)
    ctx.settings = inputs[-3:]
    ctx.mark_non_differentiable(output[1])


def _backward(
    ctx: Any, d_out: torch.Tensor, _: torch.Tensor, d_totals: torch.Tensor
) -> tuple[torch.Tensor | None, ...]:
    *inputs, out, peaks, totals = ctx.saved_tensors
    upstream = out, peaks + totals.log(), or_zeros(d_out, out), or_zeros(d_totals, totals) * totals
    d_queries, d_keys, d_sinks = torch.ops.tle.sparse_flash_attention_backward(*inputs, *upstream, *ctx.settings)
    widths = _widths(*inputs)
    (d_query, d_query_rope), (d_key, d_key_rope, d_value) = d_queries.split(widths[:2], -1), d_keys.split(widths, -1)
    gradients = d_query, d_key, d_value, None, None, None, None, d_query_rope, d_key_rope, d_sinks
    return tuple(gradients[number] if needed else None for number, needed in enumerate(ctx.needs_input_grad))


define("sparse_flash_attention", _run, lambda query, *_: empty_results(query, query.shape[-1]))
register("sparse_flash_attention_backward", _gradients, _gradient_shapes)
with_gradients("sparse_flash_attention", _keep, _backward)
