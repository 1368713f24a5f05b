"""The indexer's loss compares two scores of each selected key, both of them sums over heads."""

import triton
import triton.language as tl

from tle import dsa
from tle.ops._kernels import addressing, row_sums
from tle.ops._kernels.backward import LOG2E
from tle.ops._kernels.scores import relu


@triton.jit
def selected_scores(
    queries,
    query_rope,
    keys,
    key_rope,
    per_head,
    work,
    out,
    scale,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    """With a ``scale``, sums attention's probabilities, and ``per_head`` is the lse. Otherwise it is the indexer's
    weights. ``out`` is ``[tile, slot]``."""
    tile = addressing.tile_at(work, tl.program_id(0), BLOCK_H)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q = dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, q)
    if ROPE_WIDTH:
        q_rope = dsa.alloc([BLOCK_H, ROPE_WIDTH], dtype, dsa.L1)
        addressing.copy_queries(query_rope, tile, q_rope)
    given = tl.load(per_head + tile.rows, tile.live, other=0.0 if scale is None else float("inf"))[None, :]

    for start in dsa.pipeline(0, tile.end, BLOCK_N, num_stages=STAGES):
        block = addressing.find_keys(work.selector, tile, start, BLOCK_N)
        k = dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        addressing.copy_keys(keys, block, k)
        if ROPE_WIDTH:
            k_rope = dsa.alloc([BLOCK_N, ROPE_WIDTH], dtype, dsa.L1)
            addressing.copy_keys(key_rope, block, k_rope)
        scores = tl.dot(dsa.to_tensor(k), tl.trans(dsa.to_tensor(q)))
        if ROPE_WIDTH:
            scores = tl.dot(dsa.to_tensor(k_rope), tl.trans(dsa.to_tensor(q_rope)), scores)
        terms = relu(scores) * given if scale is None else tl.exp2((scores * scale - given) * LOG2E)
        slots = start + tl.arange(0, BLOCK_N)
        tl.store(out + tl.program_id(0).to(tl.int64) * tile.end + slots, tl.sum(terms, 1), slots < tile.end)


@triton.jit(do_not_specialize=["first_tile"])
def indexer_gradients(
    queries,
    keys,
    weights,
    d_scores,
    factors,
    d_queries,
    d_weights,
    sums,
    work,
    first_tile,
    WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    """A query's gradients are its ``d_scores`` times its factor, which comes last to spare float16 an underflow."""
    tile = addressing.tile_at(work, first_tile + tl.program_id(0), BLOCK_H)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q = dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, q)
    w, factor = tl.load(weights + tile.rows, tile.live, other=0.0)[:, None], tl.load(factors + tile.selection.token)

    d_q, d_w = tl.zeros([BLOCK_H, WIDTH], tl.float32), tl.zeros([BLOCK_H, BLOCK_N], tl.float32)
    for start in dsa.pipeline(0, tile.end, BLOCK_N, num_stages=STAGES):
        block, slots = addressing.find_keys(work.selector, tile, start, BLOCK_N), start + tl.arange(0, BLOCK_N)
        k = dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        addressing.copy_keys(keys, block, k)
        slope = tl.load(d_scores + tile.selection.token * tile.end + slots, slots < tile.end, other=0.0)
        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        d_w += tl.where(scores > 0, scores, 0.0) * slope[None, :]
        d_q = tl.dot(tl.where(scores > 0, slope[None, :], 0.0).to(dtype), dsa.to_tensor(k), d_q)
        active = dsa.to_buffer(tl.where(scores > 0, w, 0.0).to(dtype), dsa.L1)
        d_k = tl.dot(tl.trans(dsa.to_tensor(active)), dsa.to_tensor(q)) * (slope * factor)[:, None]
        row_sums.add(sums, d_k, block.row, block.valid, tl.program_id(0), start, 0)

    tl.store(
        d_queries + tile.rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], d_q * (w * factor), tile.live[:, None]
    )
    tl.store(d_weights + tile.rows, tl.sum(d_w, 1) * factor, tile.live)
