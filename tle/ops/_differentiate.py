"""Launching the backward pass of sparse attention."""

from __future__ import annotations

from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv

from tle.ops._attend import Source, are_aligned, view
from tle.ops._devices import Device, describe, fitted, floor_power_of_2
from tle.ops._kernels.addressing import View, Work
from tle.ops._kernels.backward import Statistics, key_gradients, query_gradients, row_products
from tle.ops._kernels.row_sums import RowSums
from tle.ops._kernels.specialised import BLOCK
from tle.ops._kernels.specialised_backward import in_order, specialised_gradients
from tle.ops._row_sums import Tasks, sum_rows, uses_atomics
from tle_codegen.machine import Feature

_PRODUCT_ROWS = 8
#: The most keys of a block. Rows of weights are padded to a multiple of it, so that no access to them has a tail.
_MAX_BLOCK_N = 256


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


def _query_tiles(device: Device, heads: int, slots: int, has_values: bool, is_regular: bool) -> dict[str, int]:
    """``is_regular`` rows are aligned, and hold a multiple of 64 elements of 16 bits."""
    if device.tile_memory is None:
        return dict(BLOCK_H=fitted(heads, 128), BLOCK_N=fitted(slots, _MAX_BLOCK_N), STAGES=1)
    if device.cuts_tiles and is_regular:
        return dict(BLOCK_H=fitted(heads, 128), BLOCK_N=fitted(slots, _MAX_BLOCK_N), STAGES=1)
    if device.machine.has(Feature.ASYNC_DOT) and is_regular:
        return dict(BLOCK_H=64, BLOCK_N=32 if has_values else 64, STAGES=1, num_warps=8)
    return dict(BLOCK_H=16, BLOCK_N=16, STAGES=1, **device.options(warps=4))


def _key_tiles(device: Device, heads: int, slots: int, width: int, is_regular: bool) -> dict[str, int]:
    if device.tile_memory is None or (device.cuts_tiles and is_regular):
        block_h, block_n, columns, stages = 128, fitted(slots, _MAX_BLOCK_N), width, 1
    elif device.machine.has(Feature.ASYNC_DOT) and is_regular:
        block_h, block_n, columns, stages = 128, 64, 128 if width % 128 == 0 else 64, 2
    else:
        block_h, block_n, columns, stages = (
            floor_power_of_2(device.tile_memory // (768 if is_regular else 2048)),
            32,
            64,
            1,
        )
    chunk = max(size for size in range(1, columns + 1) if width % size == 0)
    sizes = dict(BLOCK_H=fitted(heads, block_h), BLOCK_N=block_n, CHUNK=chunk, STAGES=stages)
    return sizes | device.options(warps=8 if chunk > 64 else 4)


def _statistics(upstream: Upstream, sinks: torch.Tensor | None) -> tuple[Statistics, torch.Tensor]:
    """With the gradients of the sinks."""
    lse = upstream.lse.contiguous()
    is_empty = lse.isinf()
    products = dot_rows(upstream.out, upstream.d_out).masked_fill_(is_empty, 0)
    if sinks is None:
        return Statistics(lse, None, products.sub_(upstream.d_lse)), lse.new_zeros(lse.shape[-1])
    margins = (lse - sinks).masked_fill_(is_empty, torch.inf)
    d_sinks = -((-margins).sigmoid_() * products).flatten(0, -2).sum(0)
    gates = margins.sigmoid_()
    return Statistics(lse, gates, products.mul_(gates).sub_(upstream.d_lse)), d_sinks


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
    batches, tokens, heads, width = query.shape
    rope_width, has_values = 0 if query_rope is None else query_rope.shape[-1], source.values is not None
    d_out = upstream.d_out.contiguous()
    statistics, d_sinks = _statistics(upstream._replace(d_out=d_out), sinks)

    inputs = view(query), view(query_rope), source.keys, source.key_rope, source.values, view(d_out.view(query.shape))
    is_regular = are_aligned(inputs) and query.itemsize == 2 and not (width % 64 or rope_width % 64)
    device, group = describe(query.device), heads // source.kv_heads
    work = Work(
        source.selector, tl.constexpr(heads), batches * tokens, source.slots, None, tl.constexpr(source.kv_heads)
    )
    (pages, page_size), slots = source.keys.data.shape[:2], cdiv(source.slots, _MAX_BLOCK_N) * _MAX_BLOCK_N
    d_queries = query.new_empty((batches, tokens, heads, width + rope_width))
    shape = pages, page_size, source.kv_heads, width + rope_width + width * has_values
    has_one_pass = device.machine.has(Feature.ASYNC_DOT) and is_regular and not (has_values or width % 128)
    if has_one_pass and uses_atomics(device):
        sums, tiles = query.new_zeros(shape, dtype=torch.float32), source.kv_heads * cdiv(group, BLOCK.value)
        arguments = inputs[-1], statistics, d_queries, sums, work, page_size, scale, width, rope_width
        specialised_gradients[(work.queries * tiles,)](*inputs[:4], *arguments)
        return d_queries, in_order(sums, query.dtype), d_sinks

    query_tiles = _query_tiles(device, group, source.slots, has_values, is_regular)
    key_tiles = {size: _key_tiles(device, group, source.slots, size, is_regular) for size in {width, rope_width} - {0}}

    def tiles_per_query(tiles: dict[str, int]) -> int:
        return source.kv_heads * cdiv(group, tiles["BLOCK_H"])

    def launch(first: int, count: int, sums: RowSums) -> None:
        weights, d_scores = (View(query.new_empty((count * heads, slots)), (slots, 1)) for _ in range(2))
        arguments = statistics, d_queries, weights, d_scores, work, first, scale, width, rope_width
        query_gradients[(count * tiles_per_query(query_tiles),)](*inputs, *arguments, **query_tiles)

        def add(offset: int, size: int, *terms: View | None) -> None:
            grid = (count * tiles_per_query(key_tiles[size]) * size // key_tiles[size]["CHUNK"],)
            key_gradients[grid](*terms, sums, work, first, page_size, offset, size, **key_tiles[size])

        of_values = weights, inputs[-1]
        add(0, width, d_scores, inputs[0], *((None, None) if has_values else of_values))
        if rope_width:
            add(width, rope_width, d_scores, inputs[1], None, None)
        if has_values:
            add(width + rope_width, width, *of_values, None, None)

    tasks = Tasks(batches * tokens, tiles_per_query(key_tiles[width]), source.slots, 2 * heads * slots * query.itemsize)
    sums = sum_rows(launch, query, tasks, pages * page_size * source.kv_heads, shape[-1])
    return d_queries, sums.view(shape).to(query.dtype), d_sinks
