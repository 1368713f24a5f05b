"""Sparse attention with FlashMLA's contract."""

from __future__ import annotations

import torch
import triton.language as tl

from tle.ops._arguments import FLOATS, MAX_ROPE_WIDTH, MAX_WIDTH, contiguous, require
from tle.ops._attend import attend, empty_results, view
from tle.ops._kernels.addressing import Selector
from tle.ops._kernels.softmax import Results
from tle.ops._registration import register

Outputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def sparse_mla(
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
) -> Outputs:
    """Attends from each query to the rows of ``kv`` that its ``indices`` name. ``backward()`` raises.

    Args:
        q: ``[s_q, heads, d_qk]``, bfloat16 or float16. ``d_qk`` is usually 576 or 512.
        kv: ``[s_kv, 1, d_qk]``. The values are the first ``d_v`` columns.
        indices: ``[s_q, 1, topk]``, int32. An entry outside ``[0, s_kv)`` is ignored, anywhere in a row.
        sm_scale: The factor on the scores.
        d_v: At most 512, and at most 64 less than ``d_qk``.
        attn_sink: ``[heads]``, float32. It scales ``out`` by ``e^lse / (e^lse + e^sink)``.
        topk_length: ``[s_q]``, int32. Later entries of a row are ignored.

    Returns:
        ``out``, ``[s_q, heads, d_v]``; then ``max_logits`` and ``lse``, both ``[s_q, heads]`` in float32, with
        natural logarithms. A query with no valid index gives 0, ``-inf`` and ``+inf``.
    """
    require("q", q, ("s_q", "heads", "d_qk"), FLOATS, None)
    queries, heads, width = q.shape
    require("kv", kv, ("s_kv", 1, width), [q.dtype], q.device)
    require("indices", indices, (queries, 1, "topk"), [torch.int32], q.device)
    if not (0 < d_v <= MAX_WIDTH and 0 <= width - d_v <= MAX_ROPE_WIDTH):
        limits = f"at most {MAX_WIDTH}, and `q` at most {MAX_ROPE_WIDTH} columns wider"
        raise ValueError(f"`d_v` must be {limits}; got d_v={d_v} and d_qk={width}")
    if attn_sink is not None:
        require("attn_sink", attn_sink, (heads,), [torch.float32], q.device)
    if topk_length is not None:
        require("topk_length", topk_length, (queries,), [torch.int32], q.device)
    outputs: Outputs = torch.ops.tle.sparse_mla(q, kv, indices, float(sm_scale), d_v, attn_sink, topk_length)
    return outputs


def _run(
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    d_v: int,
    attn_sink: torch.Tensor | None,
    topk_length: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    outputs = empty_results(q, d_v)
    selector = Selector(
        indices=view(indices.transpose(0, 1)),
        entries=indices.shape[-1],
        entry_counts=contiguous(topk_length),
        tokens=q.shape[0],
        capacity=kv.shape[0],
    )
    query, key, has_rope = q[None], kv.transpose(0, 1), q.shape[-1] > d_v
    query_rope, key_rope = (query[..., d_v:], key[..., d_v:]) if has_rope else (None, None)
    results = Results(*outputs, contiguous(attn_sink), tl.constexpr(True))
    attend(query[..., :d_v], query_rope, key[..., :d_v], key_rope, None, selector, results, sm_scale)
    return outputs


def _shapes(q: torch.Tensor, kv: torch.Tensor, indices: torch.Tensor, sm_scale: float, d_v: int, *_: object) -> Outputs:
    return empty_results(q, d_v)


register("sparse_mla", _run, _shapes)
