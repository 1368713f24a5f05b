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
        out = out * torch.sigmoid(lse - sinks.double())[:, None]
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
    sinks = [None] * kv.shape[1] if attn_sink is None else attn_sink.chunk(kv.shape[1])
    for number, (token, rows) in enumerate(zip(q, indices)):
        groups = []
        for head, (query, row) in enumerate(zip(token.chunk(len(rows)), rows)):
            row = row if topk_length is None else row[: max(int(topk_length[number]), 0)]
            keys = kv[row[(row >= 0) & (row < len(kv))].long(), head]
            groups.append(attend(query, keys, keys[:, :d_v], sm_scale, sinks[head]))
        results.append([torch.cat(parts) for parts in zip(*groups)])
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


def indexer_loss(
    index_q: torch.Tensor,
    index_k: torch.Tensor,
    weights: torch.Tensor,
    q: torch.Tensor,
    kv: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
) -> torch.Tensor:
    losses = []
    for number, row in enumerate(indices[:, 0]):
        row = row[(row >= 0) & (row < len(kv))].long()
        target = (q[number].double() @ kv[row, 0].double().T * sm_scale).softmax(-1).mean(0).detach()
        scores = weights[number].double() @ (index_q[number].double() @ index_k[row].double().T).relu()
        losses.append((target * ((target + 1e-10).log() - (scores.softmax(0) + 1e-10).log())).sum())
    return torch.stack(losses).mean()
