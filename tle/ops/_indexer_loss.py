"""The loss that trains the indexer to predict attention."""

from __future__ import annotations

from typing import Any

import torch
import triton.language as tl
from triton import cdiv

from tle.ops._arguments import FLOATS, MAX_ROPE_WIDTH, MAX_WIDTH, require, require_indexer_size
from tle.ops._attend import are_aligned, view
from tle.ops._devices import describe, fitted
from tle.ops._kernels.addressing import View, Work
from tle.ops._kernels.loss import indexer_gradients, selected_scores
from tle.ops._kernels.row_sums import RowSums
from tle.ops._registration import define, or_zeros, register, with_gradients
from tle.ops._row_sums import Tasks, sum_rows
from tle.ops._sparse_mla import flat_source, split_rope
from tle_codegen.machine import Feature

#: Inside each logarithm, as in Megatron Core.
_EPSILON = 1e-10


def indexer_loss(
    index_q: torch.Tensor,
    index_k: torch.Tensor,
    weights: torch.Tensor,
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    lse: torch.Tensor,
    sm_scale: float,
) -> torch.Tensor:
    """The mean over queries of the KL divergence of the indexer's prediction from attention, on the selected keys.

    The target is attention's probabilities, summed over the heads and normalised. The prediction is the softmax of
    :func:`mqa_logits`. Each logarithm has 1e-10 added to its argument. Only the first three arguments get gradients.

    Args:
        index_q: ``[S, index heads, D]``, bfloat16 or float16. There are at most 128 heads, and D is at most 256.
        index_k: ``[N, D]``, of the same dtype.
        weights: ``[S, index heads]``, float32, bfloat16 or float16.
        q: ``[S, heads, d_qk]``, as given to :func:`sparse_mla`.
        kv: ``[N, 1, d_qk]``, likewise.
        indices: ``[S, 1, topk]`` or ``[S, topk]``, int32. An entry outside ``[0, N)`` is ignored.
        lse: ``[S, heads]``, as :func:`sparse_mla` returned it for these indices.
        sm_scale: The factor on attention's scores.

    Returns:
        A float32 scalar. A query with no valid index adds 0, and counts in the mean.
    """
    require("index_q", index_q, ("S", "index heads", "D"), FLOATS, None)
    (queries, index_heads, width), device = index_q.shape, index_q.device
    require_indexer_size("index_q", index_heads, width)
    require("index_k", index_k, ("N", width), [index_q.dtype], device)
    require("weights", weights, (queries, index_heads), (torch.float32, *FLOATS), device)
    require("q", q, (queries, "heads", "d_qk"), FLOATS, device)
    if not 0 < q.shape[-1] <= MAX_WIDTH + MAX_ROPE_WIDTH:
        raise ValueError(f"`q` must have 1 to {MAX_WIDTH + MAX_ROPE_WIDTH} columns, not {q.shape[-1]}")
    require("kv", kv, (index_k.shape[0], 1, q.shape[-1]), [q.dtype], device)
    head = () if isinstance(indices, torch.Tensor) and indices.dim() == 2 else (1,)
    require("indices", indices, (queries, *head, "topk"), [torch.int32], device)
    require("lse", lse, q.shape[:2], [torch.float32], device)
    attention = q.detach(), kv.detach(), indices if head else indices[:, None], lse.detach(), float(sm_scale)
    losses: torch.Tensor = torch.ops.tle.indexer_loss(index_q, index_k, weights.float(), *attention)[0]
    return losses.sum() / max(queries, 1)


def _tiles(q: torch.Tensor, slots: int, inputs: tuple[View | None, ...]) -> dict[str, int]:
    device, (_, heads, width) = describe(q.device), q.shape
    is_regular = are_aligned(inputs) and width % 64 == 0
    if device.tile_memory is None:
        return dict(BLOCK_H=fitted(heads, 128), BLOCK_N=128, STAGES=1)
    if device.cuts_tiles and is_regular:
        return dict(BLOCK_H=fitted(heads, 128), BLOCK_N=fitted(slots, 256), STAGES=1)
    if device.machine.has(Feature.ASYNC_DOT) and is_regular:
        return dict(BLOCK_H=64, BLOCK_N=64, STAGES=2, num_warps=4 if width <= 128 else 8)
    return dict(BLOCK_H=16, BLOCK_N=32, STAGES=1, **device.options(warps=4))


def _sum_over_heads(
    q: torch.Tensor, k: torch.Tensor, indices: torch.Tensor, per_head: torch.Tensor, scale: float | None
) -> torch.Tensor:
    (queries, heads, width), slots = q.shape, indices.shape[-1]
    main = min(width, MAX_WIDTH)
    source = flat_source(k, indices, main)
    inputs = *map(view, split_rope(q, main)), source.keys, source.key_rope
    tiles = _tiles(q, slots, inputs)
    sums = per_head.new_empty((queries, cdiv(heads, tiles["BLOCK_H"]), slots))
    if sums.numel():
        work = Work(source.selector, tl.constexpr(heads), queries, slots, None)
        arguments = *inputs, per_head.contiguous(), work, sums, scale, main, width - main
        selected_scores[(queries * sums.shape[1],)](*arguments, **tiles)
    return sums.sum(1)


def _run(
    index_q: torch.Tensor,
    index_k: torch.Tensor,
    weights: torch.Tensor,
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    lse: torch.Tensor,
    sm_scale: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each query's loss, and its gradient in the indexer's scores."""
    invalid = (indices[:, 0] < 0) | (indices[:, 0] >= len(kv))
    target = _sum_over_heads(q, kv, indices, lse, sm_scale).masked_fill_(invalid, 0)
    target /= target.sum(1, keepdim=True).clamp_min_(torch.finfo(torch.float32).tiny)
    scores = _sum_over_heads(index_q, index_k[:, None], indices, weights, None).masked_fill_(invalid, -torch.inf)
    prediction = scores.softmax(1).masked_fill_(invalid, 0)
    losses = (target * ((target + _EPSILON) / (prediction + _EPSILON)).log_()).sum(1)
    pull = target * prediction / (prediction + _EPSILON)
    return losses, prediction * pull.sum(1, keepdim=True) - pull


def _shapes(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    weights, (queries, _, slots) = arguments[2], arguments[5].shape
    return weights.new_empty(queries), weights.new_empty((queries, slots))


def _gradients(
    index_q: torch.Tensor,
    index_k: torch.Tensor,
    weights: torch.Tensor,
    indices: torch.Tensor,
    d_scores: torch.Tensor,
    d_losses: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    (queries, heads, width), (d_q, d_k, d_weights) = index_q.shape, _gradient_shapes(index_q, index_k, weights)
    source = flat_source(index_k[:, None], indices, width)
    inputs = view(index_q[None]), source.keys
    tiles, work = (
        _tiles(index_q, source.slots, inputs),
        Work(source.selector, tl.constexpr(heads), queries, source.slots, None),
    )
    factors = weights.contiguous(), d_scores.contiguous(), d_losses.contiguous()

    def launch(first: int, programs: int, sums: RowSums) -> None:
        indexer_gradients[(programs,)](*inputs, *factors, d_q, d_weights, sums, work, first, width, **tiles)

    tasks = Tasks(queries * cdiv(heads, tiles["BLOCK_H"]), 1, source.slots)
    sums = sum_rows(launch, index_q, tasks, len(index_k), width)
    return d_q, d_k.copy_(sums), d_weights


def _gradient_shapes(*arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in arguments[:3])


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, torch.Tensor]) -> None:
    ctx.save_for_backward(*inputs[:3], inputs[5], output[1], output[0])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, d_losses: torch.Tensor, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    *inputs, losses = ctx.saved_tensors
    return *torch.ops.tle.indexer_loss_backward(*inputs, or_zeros(d_losses, losses)), *[None] * 5


define("indexer_loss", _run, _shapes)
register("indexer_loss_backward", _gradients, _gradient_shapes)
with_gradients("indexer_loss", _keep, _backward)
