"""Sparse attention over paged caches, with the contract of FlashMLA's decode."""

from __future__ import annotations

import torch
import triton.language as tl

from tle.ops._arguments import BYTES, contiguous, require
from tle.ops._attend import Source, attend, empty_results, view
from tle.ops._devices import describe
from tle.ops._kernels.addressing import Selector
from tle.ops._kernels.softmax import Results
from tle.ops._kv_cache import FORMATS, quantised_keys
from tle.ops._registration import register

_VALUE_WIDTH = 512
_TOKEN_BYTES = {layout.width: layout.token_bytes for layout in FORMATS.values()}


def sparse_mla_decode(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    attn_sink: torch.Tensor | None = None,
    topk_length: torch.Tensor | None = None,
    extra_k_cache: torch.Tensor | None = None,
    extra_indices: torch.Tensor | None = None,
    extra_topk_length: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Attends from each query to the slots of a paged cache that its ``indices`` name. ``backward()`` raises.

    Args:
        q: ``[B, S, H, 576 or 512]``, bfloat16.
        k_cache: ``[pages, page_size, 1, ...]``: bfloat16 rows as wide as ``q``, or the bytes of :func:`quantize_kv`,
            which are ``"v3.2"`` for 576 columns and ``"v4"`` for 512. The values are the first 512 columns.
        indices: ``[B, S, topk]``, int32: ``page * page_size + row``. An entry outside the cache is ignored.
        sm_scale: The factor on the scores.
        attn_sink: ``[H]``, float32. It scales ``out`` by ``e^lse / (e^lse + e^sink)``.
        topk_length: ``[B]``, int32. Later entries of a row are ignored.
        extra_k_cache: A second cache, with its own page size, whose keys join the same softmax.
        extra_indices: ``[B, S, extra_topk]``, int32, for that cache.
        extra_topk_length: ``[B]``, int32, for those indices.

    Returns:
        ``out``, ``[B, S, H, 512]``, and ``lse``, ``[B, H, S]`` in float32. A query with no keys gives 0 and ``+inf``.
    """
    require("q", q, ("B", "S", "H", "D"), [torch.bfloat16], None)
    if q.shape[-1] not in (512, 576):
        raise ValueError(f"`q` must have 576 or 512 columns, not {q.shape[-1]}")
    _require_cache("", q, k_cache, indices, topk_length)
    extra = extra_k_cache, extra_indices, extra_topk_length
    if any(tensor is not None for tensor in extra):
        _require_cache("extra_", q, *extra)
    if attn_sink is not None:
        require("attn_sink", attn_sink, q.shape[2:3], [torch.float32], q.device)
    arguments = q, k_cache, indices, float(sm_scale), attn_sink, topk_length, *extra
    outputs: tuple[torch.Tensor, torch.Tensor] = torch.ops.tle.sparse_mla_decode(*arguments)
    return outputs


def _require_cache(prefix: str, q: torch.Tensor, cache: object, indices: object, lengths: object) -> None:
    width = _TOKEN_BYTES[int(q.shape[-1])] if getattr(cache, "dtype", None) in BYTES else q.shape[-1]
    require(f"{prefix}k_cache", cache, ("pages", "page_size", 1, width), (torch.bfloat16, *BYTES), q.device)
    require(f"{prefix}indices", indices, (*q.shape[:2], "topk"), [torch.int32], q.device)
    if lengths is not None:
        require(f"{prefix}topk_length", lengths, q.shape[:1], [torch.int32], q.device)


def _source(
    name: str, cache: torch.Tensor, indices: torch.Tensor, lengths: torch.Tensor | None, has_rope: bool
) -> Source:
    pages, page_size = cache.shape[:2]
    selector = Selector(
        indices=view(indices),
        entries=indices.shape[-1],
        entry_counts=None if lengths is None else lengths[:, None].expand(indices.shape[:2]).contiguous(),
        tokens=indices.shape[1],
        capacity=pages * page_size,
        PAGE_SIZE=tl.constexpr(max(page_size, 1)),
    )
    if cache.dtype in BYTES:
        keys = quantised_keys(name, cache, describe(cache.device))
        return Source(selector, keys, keys.quantisation.rope if has_rope else None)
    rows = cache[:, :, 0]
    return Source(selector, view(rows[..., :_VALUE_WIDTH]), view(rows[..., _VALUE_WIDTH:]) if has_rope else None)


def _run(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    indices: torch.Tensor,
    sm_scale: float,
    attn_sink: torch.Tensor | None,
    topk_length: torch.Tensor | None,
    extra_k_cache: torch.Tensor | None,
    extra_indices: torch.Tensor | None,
    extra_topk_length: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    (out, peaks, lse), has_rope = empty_results(q, _VALUE_WIDTH), q.shape[-1] > _VALUE_WIDTH
    sources = [_source("k_cache", k_cache, indices, topk_length, has_rope)]
    if extra_k_cache is not None and extra_indices is not None:
        sources.append(_source("extra_k_cache", extra_k_cache, extra_indices, extra_topk_length, has_rope))
    results = Results(out, peaks, lse, contiguous(attn_sink), tl.constexpr(True))
    attend(q[..., :_VALUE_WIDTH], q[..., _VALUE_WIDTH:] if has_rope else None, sources, results, sm_scale)
    return out, lse.mT


def _shapes(q: torch.Tensor, *others: object) -> tuple[torch.Tensor, torch.Tensor]:
    out, _, lse = empty_results(q, _VALUE_WIDTH)
    return out, lse.mT


register("sparse_mla_decode", _run, _shapes)
