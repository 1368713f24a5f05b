"""The operators' meaning in plain PyTorch, in float64. Slow, and meant for checking."""

from __future__ import annotations

import torch


def attend(
    query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float, sinks: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """One token's ``[heads, d]`` over the given rows: the output, the largest logit and the log-sum-exp."""
    logits = query.double() @ keys.double().T * scale
    lse = logits.logsumexp(-1)
    out = logits.softmax(-1) @ values.double()
    if sinks is not None and len(keys):
        out *= torch.sigmoid(lse - sinks.double())[:, None]
    return out, logits.amax(-1) if len(keys) else lse, lse


def sparse_mla(
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    results = []
    for number, (query, row) in enumerate(zip(q, indices[:, 0])):
        row = row if topk_length is None else row[: max(int(topk_length[number]), 0)]
        keys = kv[row[(row >= 0) & (row < len(kv))].long(), 0]
        results.append(attend(query, keys, keys[:, :d_v], sm_scale, attn_sink))
    out, max_logits, lse = map(torch.stack, zip(*results))
    return out, max_logits, lse.masked_fill(lse.isneginf(), float("inf"))


def _within(columns: int, starts: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    positions = torch.arange(columns, device=starts.device)
    return (positions >= starts[:, None]) & (positions < ends[:, None])


def mqa_logits(
    q: torch.Tensor,
    k: torch.Tensor,
    k_scale: torch.Tensor | None,
    weights: torch.Tensor,
    starts: torch.Tensor,
    ends: torch.Tensor,
) -> torch.Tensor:
    keys = k.double() if k_scale is None else k.double() * k_scale[:, None]
    scores = ((q.double() @ keys.T).relu() * weights[..., None]).sum(1)
    return scores.masked_fill(~_within(len(k), starts, ends), -torch.inf)


def topk_indices(scores: torch.Tensor, k: int, starts: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    indices = torch.full((len(scores), k), -1, dtype=torch.int32, device=scores.device)
    for out, row, inside in zip(indices, scores, _within(scores.shape[1], starts, ends)):
        order = row[inside].nan_to_num(torch.inf, torch.inf, -torch.inf).argsort(descending=True, stable=True)[:k]
        out[: len(order)] = inside.nonzero()[order, 0].sort().values
    return indices
