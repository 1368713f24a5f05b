"""Launching the backward pass of sparse attention."""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv

from tle.ops._attend import Source, are_aligned, view
from tle.ops._devices import Device, describe, fitted
from tle.ops._kernels.addressing import Work
from tle.ops._kernels.backward import Statistics, attention_gradients, row_products
from tle.ops._kernels.row_sums import RowSums
from tle.ops._row_sums import sum_rows
from tle_codegen.machine import Feature

_PRODUCT_ROWS = 8


class Upstream(NamedTuple):
    """The forward pass's results, and their gradients. An infinite ``lse`` marks a head with no keys."""

    out: torch.Tensor
    lse: torch.Tensor
    d_out: torch.Tensor
    d_lse: torch.Tensor


def dot_rows(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """``(left * right).sum(-1)`` in float32, with no temporaries."""
    products = left.new_empty(left.shape[:-1], dtype=torch.float32)
    if count := products.numel():
        arguments = left.contiguous(), right.contiguous(), products, count, left.shape[-1], _PRODUCT_ROWS
        row_products[(cdiv(count, _PRODUCT_ROWS),)](*arguments)
    return products


def _tiles(device: Device, heads: int, slots: int, width: int, has_values: bool, is_regular: bool) -> dict[str, int]:
    """``is_regular`` rows are aligned, and hold a multiple of 64 elements of 16 bits."""
    if device.tile_memory is None:
        block_h, block_n, chunk = fitted(heads, 128), 128, width
    elif device.cuts_tiles and is_regular:
        block_h, block_n, chunk = fitted(heads, 128), fitted(slots, 256), width
    elif device.machine.has(Feature.ASYNC_DOT) and is_regular:
        # Such a dot needs 64 rows, which the keys are too few for.
        stages = 1 if has_values and width > 256 else 2
        return dict(BLOCK_H=64, BLOCK_N=32, CHUNK=64, KEYS_LAST=True, STAGES=stages, num_warps=8)
    else:
        block_h, block_n, chunk = 16, 16, 128 if device.is_gpu else width
    return dict(BLOCK_H=block_h, BLOCK_N=block_n, CHUNK=chunk, KEYS_LAST=False, STAGES=1, **device.options(warps=4))


def differentiate(
    query: torch.Tensor,
    query_rope: torch.Tensor | None,
    source: Source,
    sinks: torch.Tensor | None,
    scale: float,
    upstream: Upstream,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The gradients of the queries, of the source's ``[page, row, KV head, column]`` and of the sinks.

    The rope's columns follow those of a query or a key. Then come those of a separate value.
    """
    lse = upstream.lse.contiguous()
    batches, tokens, heads, width = query.shape
    rope_width, has_values = 0 if query_rope is None else query_rope.shape[-1], source.values is not None
    d_out = upstream.d_out.contiguous()
    products, is_empty = dot_rows(upstream.out, d_out), lse.isinf()
    margins = torch.full_like(lse, torch.inf) if sinks is None else (lse - sinks).masked_fill_(is_empty, torch.inf)
    d_sinks = -((-margins).sigmoid_() * products.masked_fill_(is_empty, 0)).flatten(0, -2).sum(0)
    gates = margins.sigmoid_()
    statistics = Statistics(lse, gates, products.mul_(gates).sub_(upstream.d_lse))

    inputs = view(query), view(query_rope), source.keys, source.key_rope, source.values, view(d_out.view(query.shape))
    is_regular = are_aligned(inputs) and query.itemsize == 2 and not (width % 64 or rope_width % 64)
    group = heads // source.kv_heads
    tiles = _tiles(describe(query.device), group, source.slots, width, has_values, is_regular)
    count = batches * tokens * source.kv_heads * cdiv(group, tiles["BLOCK_H"])
    work = Work(
        source.selector, tl.constexpr(heads), batches * tokens, source.slots, None, tl.constexpr(source.kv_heads)
    )
    pages, page_size = source.keys.data.shape[:2]
    d_queries = query.new_empty((batches, tokens, heads, width + rope_width))

    def launch(first: int, programs: int, sums: RowSums) -> None:
        sizes = work, first, page_size, scale, width, rope_width
        attention_gradients[(programs,)](*inputs, statistics, d_queries, sums, *sizes, **tiles)

    shape = pages, page_size, source.kv_heads, width + rope_width + width * has_values
    sums = sum_rows(launch, query, count, source.slots, pages * page_size * source.kv_heads, shape[-1])
    return d_queries, sums.view(shape).to(query.dtype), d_sinks
