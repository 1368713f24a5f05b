"""The gradients of sparse attention. A program keeps those of its queries, and adds those of each block of keys."""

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
    gates: Any  # the sink's factor on the output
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
def _over_heads(factors, rows, FIRST: tl.constexpr, COUNT: tl.constexpr, KEYS_LAST: tl.constexpr, total=None):
    """``factors.T @ rows``, for some columns of the rows. ``KEYS_LAST`` gives its transpose."""
    part = dsa.to_tensor(dsa.subview(rows, (0, FIRST), (rows.shape[0], COUNT)))
    if KEYS_LAST:
        return tl.dot(tl.trans(part), dsa.to_tensor(factors), total)
    else:
        return tl.dot(tl.trans(dsa.to_tensor(factors)), part, total)


@triton.jit
def _add_products(sums, starts, valid, terms, OFFSET: tl.constexpr, CHUNK: tl.constexpr, KEYS_LAST: tl.constexpr):
    """Adds ``factors.T @ rows`` for one or two such ``terms`` to the columns from ``OFFSET`` on."""
    WIDTH: tl.constexpr = terms[0][1].shape[1]
    for first in tl.static_range(0, WIDTH, CHUNK):
        part = _over_heads(terms[0][0], terms[0][1], first, min(CHUNK, WIDTH - first), KEYS_LAST)
        if len(terms) > 1:
            part = _over_heads(terms[1][0], terms[1][1], first, min(CHUNK, WIDTH - first), KEYS_LAST, part)
        row_sums.add(sums, starts, valid, tl.trans(part) if KEYS_LAST else part, OFFSET + first)


@triton.jit(do_not_specialize=["first_tile"])
def attention_gradients(
    queries,
    query_rope,
    keys,
    key_rope,
    values,
    d_out,
    statistics,
    d_queries,
    sums,
    work,
    first_tile,
    page_size,
    scale,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    CHUNK: tl.constexpr,
    KEYS_LAST: tl.constexpr,
    STAGES: tl.constexpr,
):
    """A row of ``sums`` holds the gradients of a key, of its rope, and of its value if that is separate."""
    tile = addressing.tile_at(work, first_tile + tl.program_id(0), BLOCK_H)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q, d_o = dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1), dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, q)
    addressing.copy_queries(d_out, tile, d_o)
    if ROPE_WIDTH:
        q_rope = dsa.alloc([BLOCK_H, ROPE_WIDTH], dtype, dsa.L1)
        addressing.copy_queries(query_rope, tile, q_rope)
        d_q_rope = tl.zeros([BLOCK_H, ROPE_WIDTH], tl.float32)
    lse = tl.load(statistics.lse + tile.rows, tile.live, other=0.0)[:, None] * LOG2E
    gate = tl.load(statistics.gates + tile.rows, tile.live, other=0.0)[:, None]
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
        d_weights = tl.dot(dsa.to_tensor(d_o), tl.trans(dsa.to_tensor(v)))
        weights = tl.exp2(scores * (scale * LOG2E) - lse)
        d_scores = tl.where(block.valid[None, :], weights * (gate * d_weights - delta) * scale, 0.0)
        p, d_s = dsa.to_buffer((weights * gate).to(dtype), dsa.L1), dsa.to_buffer(d_scores.to(dtype), dsa.L1)

        d_q = tl.dot(dsa.to_tensor(d_s), dsa.to_tensor(k), d_q)
        rows = (block.page.to(tl.int64) * page_size + block.row) * work.kv_heads + block.kv_head
        starts = row_sums.locate(sums, rows, block.valid, start)
        if ROPE_WIDTH:
            d_q_rope = tl.dot(dsa.to_tensor(d_s), dsa.to_tensor(k_rope), d_q_rope)
            _add_products(sums, starts, block.valid, ((d_s, q_rope),), WIDTH, CHUNK, KEYS_LAST)
        if values is None:
            _add_products(sums, starts, block.valid, ((d_s, q), (p, d_o)), 0, CHUNK, KEYS_LAST)
        else:
            _add_products(sums, starts, block.valid, ((d_s, q),), 0, CHUNK, KEYS_LAST)
            _add_products(sums, starts, block.valid, ((p, d_o),), WIDTH + ROPE_WIDTH, CHUNK, KEYS_LAST)

    if ROPE_WIDTH:
        whole = dsa.insert_slice(
            tl.zeros([BLOCK_H, WIDTH + ROPE_WIDTH], dtype), d_q.to(dtype), (0, 0), d_q.shape, (1, 1)
        )
        d_q = dsa.insert_slice(whole, d_q_rope.to(dtype), (0, WIDTH), d_q_rope.shape, (1, 1))
    offsets = tile.rows[:, None] * (WIDTH + ROPE_WIDTH) + tl.arange(0, WIDTH + ROPE_WIDTH)[None, :]
    tl.store(d_queries + offsets, d_q, tile.live[:, None])
