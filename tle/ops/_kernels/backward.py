"""The gradients of sparse attention, in two passes.

The first finds those of the queries, and stores the weights and the gradients of the scores. The second multiplies
those by all the heads of a query at once, so that it adds to each key's gradient as seldom as it can.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tle import dsa
from tle.ops._kernels import addressing, row_sums
from tle.runtime.api import jit

LOG2E = tl.constexpr(1.4426950408889634)


class Statistics(NamedTuple):
    """Contiguous ``[query, head]`` tensors."""

    lse: Any
    gates: Any  # the sink's factor on the output, or None
    deltas: Any  # gate * (out . d_out) - d_lse


@jit
def row_products(left, right, products, count, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    offsets, live = rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], rows < count
    first, second = (
        tl.load(left + offsets, live[:, None], other=0.0),
        tl.load(right + offsets, live[:, None], other=0.0),
    )
    tl.store(products + rows, tl.sum(first.to(tl.float32) * second.to(tl.float32), 1), live)


@triton.jit
def _factors(factors, work, tile, first_query, start, COUNT: tl.constexpr):
    """Pointers into a View of ``[query - first_query, head]`` by ``slot``."""
    rows = tile.rows - first_query.to(tl.int64) * work.heads
    return factors.data + rows[:, None] * factors.strides[0] + (start + tl.arange(0, COUNT))[None, :]


@triton.jit
def _tile(work, first_query, number, BLOCK_H: tl.constexpr):
    BLOCKS: tl.constexpr = (work.heads // work.kv_heads + BLOCK_H - 1) // BLOCK_H
    return addressing.tile_at(work, first_query * (BLOCKS * work.kv_heads) + number, BLOCK_H)


@triton.jit(do_not_specialize=["first_query"])
def query_gradients(
    queries,
    query_rope,
    keys,
    key_rope,
    values,
    d_out,
    statistics,
    d_queries,
    weights,
    d_scores,
    work,
    first_query,
    scale,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    tile = _tile(work, first_query, tl.program_id(0), BLOCK_H)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q, d_o = dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1), dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, q)
    addressing.copy_queries(d_out, tile, d_o)
    if ROPE_WIDTH:
        q_rope = dsa.alloc([BLOCK_H, ROPE_WIDTH], dtype, dsa.L1)
        addressing.copy_queries(query_rope, tile, q_rope)
        d_q_rope = tl.zeros([BLOCK_H, ROPE_WIDTH], tl.float32)
    lse = tl.load(statistics.lse + tile.rows, tile.live, other=0.0)[:, None] * LOG2E
    gate = 1.0 if statistics.gates is None else tl.load(statistics.gates + tile.rows, tile.live, other=0.0)[:, None]
    delta = tl.load(statistics.deltas + tile.rows, tile.live, other=0.0)[:, None]

    d_q = tl.zeros([BLOCK_H, WIDTH], tl.float32)
    for start in dsa.pipeline(0, tile.end, BLOCK_N, num_stages=STAGES):
        block = addressing.find_keys(work.selector, tile, start, BLOCK_N)
        k = dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        addressing.copy_keys(keys, block, k)
        if ROPE_WIDTH:
            k_rope = dsa.alloc([BLOCK_N, ROPE_WIDTH], dtype, dsa.L1)
            addressing.copy_keys(key_rope, block, k_rope)
        v = k if values is None else dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        addressing.copy_keys(values, block, v)

        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        if ROPE_WIDTH:
            scores = tl.dot(dsa.to_tensor(q_rope), tl.trans(dsa.to_tensor(k_rope)), scores)
        d_p = tl.dot(dsa.to_tensor(d_o), tl.trans(dsa.to_tensor(v)))
        p = tl.exp2(scores * (scale * LOG2E) - lse)
        d_s = tl.where(block.valid[None, :], p * (gate * d_p - delta) * scale, 0.0).to(dtype)
        tl.store(_factors(weights, work, tile, first_query, start, BLOCK_N), p * gate, tile.live[:, None])
        tl.store(_factors(d_scores, work, tile, first_query, start, BLOCK_N), d_s, tile.live[:, None])

        shared = dsa.to_buffer(d_s, dsa.L1)
        d_q = tl.dot(dsa.to_tensor(shared), dsa.to_tensor(k), d_q)
        if ROPE_WIDTH:
            d_q_rope = tl.dot(dsa.to_tensor(shared), dsa.to_tensor(k_rope), d_q_rope)

    if ROPE_WIDTH:
        whole = dsa.insert_slice(
            tl.zeros([BLOCK_H, WIDTH + ROPE_WIDTH], dtype), d_q.to(dtype), (0, 0), d_q.shape, (1, 1)
        )
        d_q = dsa.insert_slice(whole, d_q_rope.to(dtype), (0, WIDTH), d_q_rope.shape, (1, 1))
    offsets = tile.rows[:, None] * (WIDTH + ROPE_WIDTH) + tl.arange(0, WIDTH + ROPE_WIDTH)[None, :]
    tl.store(d_queries + offsets, d_q, tile.live[:, None])


@triton.jit
def _columns(rows, tile, first, BLOCK_H: tl.constexpr, CHUNK: tl.constexpr):
    buffer = dsa.alloc([BLOCK_H, CHUNK], rows.data.dtype.element_ty, dsa.L1)
    addressing.copy_queries(
        addressing.View(rows.data + first.to(tl.int64) * rows.strides[3], rows.strides), tile, buffer
    )
    return buffer


@triton.jit
def _copy_factors(pointers, tile):
    buffer = dsa.alloc(pointers.shape, pointers.dtype.element_ty, dsa.L1)
    dsa.copy(pointers, buffer, mask=tile.live[:, None], other=0.0, eviction_policy="evict_first")
    return buffer


@triton.jit(do_not_specialize=["first_query"])
def key_gradients(
    factors,
    rows,
    more_factors,
    more_rows,
    sums,
    work,
    first_query,
    page_size,
    OFFSET: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CHUNK: tl.constexpr,
    STAGES: tl.constexpr,
):
    """Adds ``factors.T @ rows``, and perhaps a second such product, to the columns of ``sums`` from ``OFFSET`` on.

    One program takes ``CHUNK`` columns of a tile.
    """
    number, first = tl.program_id(0) // (WIDTH // CHUNK), tl.program_id(0) % (WIDTH // CHUNK) * CHUNK
    tile = _tile(work, first_query, number, BLOCK_H)
    right = _columns(rows, tile, first, BLOCK_H, CHUNK)
    if more_rows is not None:
        more_right = _columns(more_rows, tile, first, BLOCK_H, CHUNK)

    for start in dsa.pipeline(0, tile.end, BLOCK_N, num_stages=STAGES):
        block = addressing.find_keys(work.selector, tile, start, BLOCK_N)
        left = _copy_factors(_factors(factors, work, tile, first_query, start, BLOCK_N), tile)
        if more_rows is not None:
            more_left = _copy_factors(_factors(more_factors, work, tile, first_query, start, BLOCK_N), tile)
        part = tl.dot(tl.trans(dsa.to_tensor(left)), dsa.to_tensor(right))
        if more_rows is not None:
            part = tl.dot(tl.trans(dsa.to_tensor(more_left)), dsa.to_tensor(more_right), part)
        keys = (block.page.to(tl.int64) * page_size + block.row) * work.kv_heads + block.kv_head
        row_sums.add(sums, part, keys, block.valid, number, start, OFFSET + first)
