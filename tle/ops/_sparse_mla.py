"""Sparse attention with FlashMLA's contract."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl

from tle.ops._arguments import FLOATS, MAX_ROPE_WIDTH, MAX_WIDTH, contiguous, count_kv_heads, require
from tle.ops._attend import Source, attend, empty_results, view_by_kv_head
from tle.ops._differentiate import Upstream, differentiate
from tle.ops._kernels.addressing import Selector
from tle.ops._kernels.softmax import Results
from tle.ops._registration import define, or_zeros, register, with_gradients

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
    """Attends from each query to the rows of ``kv`` that its ``indices`` name.

    ``out`` and ``lse`` are differentiable in ``q``, ``kv`` and ``attn_sink``.

    Args:
        q: ``[s_q, heads, d_qk]``, bfloat16 or float16. ``d_qk`` is usually 576 or 512.
        kv: ``[s_kv, h_kv, d_qk]``. The values are the first ``d_v`` columns. Each KV head serves ``heads / h_kv``
            adjacent heads.
        indices: ``[s_q, h_kv, topk]``, int32. An entry outside ``[0, s_kv)`` is ignored, anywhere in a row.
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
    require("kv", kv, ("s_kv", count_kv_heads(kv, heads), width), [q.dtype], q.device)
    require("indices", indices, (queries, kv.shape[1], "topk"), [torch.int32], q.device)
    if not (0 < d_v <= MAX_WIDTH and 0 <= width - d_v <= MAX_ROPE_WIDTH):
        limits = f"at most {MAX_WIDTH}, and `q` at most {MAX_ROPE_WIDTH} columns wider"
        raise ValueError(f"`d_v` must be {limits}; got d_v={d_v} and d_qk={width}")
    if attn_sink is not None:
        require("attn_sink", attn_sink, (heads,), [torch.float32], q.device)
    if topk_length is not None:
        require("topk_length", topk_length, (queries,), [torch.int32], q.device)
    outputs: Outputs = torch.ops.tle.sparse_mla(q, kv, indices, float(sm_scale), d_v, attn_sink, topk_length)
    return outputs


def split_rope(tensor: torch.Tensor, d_v: int) -> tuple[torch.Tensor, torch.Tensor | None]:
    """One batch of rows without their rope, and the rope if they have any."""
    return tensor[None, ..., :d_v], tensor[None, ..., d_v:] if tensor.shape[-1] > d_v else None


def flat_source(kv: torch.Tensor, indices: torch.Tensor, d_v: int, topk_length: torch.Tensor | None = None) -> Source:
    selector = Selector(
        indices=view_by_kv_head(indices[None]),
        entries=indices.shape[-1],
        entry_counts=contiguous(topk_length),
        tokens=indices.shape[0],
        capacity=kv.shape[0],
    )
    keys, rope = split_rope(kv, d_v)
    return Source(selector, view_by_kv_head(keys), view_by_kv_head(rope), kv_heads=kv.shape[1])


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
    results = Results(*outputs, contiguous(attn_sink), tl.constexpr(True))
    attend(*split_rope(q, d_v), [flat_source(kv, indices, d_v, topk_length)], results, sm_scale)
    return outputs


def _shapes(q: torch.Tensor, kv: torch.Tensor, indices: torch.Tensor, sm_scale: float, d_v: int, *_: object) -> Outputs:
    return empty_results(q, d_v)


def _gradients(
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    attn_sink: torch.Tensor | None,
    topk_length: torch.Tensor | None,
    out: torch.Tensor,
    lse: torch.Tensor,
    d_out: torch.Tensor,
    d_lse: torch.Tensor,
    sm_scale: float,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    source, upstream = flat_source(kv, indices, out.shape[-1], topk_length), Upstream(out, lse, d_out, d_lse)
    d_q, d_kv, d_sink = differentiate(*split_rope(q, out.shape[-1]), source, attn_sink, sm_scale, upstream)
    return d_q[0], d_kv[0], d_sink


def _gradient_shapes(q: torch.Tensor, kv: torch.Tensor, *_: object) -> Outputs:
    return q.new_empty(q.shape), kv.new_empty(kv.shape), q.new_empty(q.shape[1], dtype=torch.float32)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Outputs) -> None:
    q, kv, indices, ctx.scale, _, attn_sink, topk_length = inputs
    ctx.save_for_backward(q, kv, indices, attn_sink, topk_length, output[0], output[2])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, d_out: torch.Tensor, _: torch.Tensor, d_lse: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    *inputs, out, lse = ctx.saved_tensors
    upstream = out, lse, or_zeros(d_out, out), or_zeros(d_lse, lse)
    d_q, d_kv, d_sink = torch.ops.tle.sparse_mla_backward(*inputs, *upstream, ctx.scale)
    return d_q, d_kv, None, None, None, d_sink if ctx.needs_input_grad[5] else None, None


define("sparse_mla", _run, _shapes)
register("sparse_mla_backward", _gradients, _gradient_shapes)
with_gradients("sparse_mla", _keep, _backward)
