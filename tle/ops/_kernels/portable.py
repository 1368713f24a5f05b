"""Sparse attention for every target: gather a block of key rows into an on-chip buffer, and attend to it."""

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.ops._kernels import addressing, softmax


@triton.jit
def sparse_attention(
    queries,
    query_rope,
    keys,
    key_rope,
    values,
    work,
    results,
    scale,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
    SPARES_REGISTERS: tl.constexpr = False,
):
    """One program takes ``BLOCK_H`` heads of one query, and one split of its keys. ``scale`` includes log2(e).

    With ``SPARES_REGISTERS``, each step finds whether it had any key. Otherwise a vector keeps that until the end.
    """
    tile = addressing.tile_of_turn(work, 0, BLOCK_H)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q = dsa.alloc([BLOCK_H, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, q)
    if ROPE_WIDTH:
        q_rope = dsa.alloc([BLOCK_H, ROPE_WIDTH], dtype, dsa.L1)
        addressing.copy_queries(query_rope, tile, q_rope)

    peak, best_bias = softmax.lowest_peak(BLOCK_H), tl.full([1 if SPARES_REGISTERS else BLOCK_N], -1.0, tl.float32)
    base, total = peak, tl.zeros([BLOCK_H], tl.float32)
    out = tl.zeros([BLOCK_H, WIDTH], tl.float32)
    for start in dsa.pipeline(tile.first, tile.end, BLOCK_N, num_stages=STAGES):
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
        bias = tl.where(block.valid, 0.0, float("-inf"))
        scores = scores * scale + bias[None, :]
        best_bias = tl.maximum(best_bias, tl.max(bias[None, :], 1) if SPARES_REGISTERS else bias)

        peak = softmax.update_peak(peak, scores)
        new_base = softmax.update_base(base, peak)
        weights, decay = tl.exp2(scores - new_base[:, None]), tl.exp2(base - new_base)
        out = tl.dot(weights.to(dtype), dsa.to_tensor(v), out * decay[:, None])
        base, total = new_base, total * decay + tl.sum(weights, 1)

    has_keys = tl.full([BLOCK_H], tl.max(best_bias, 0), tl.float32) == 0
    softmax.store_output(results, tile, out, base, total, has_keys, WIDTH)
    softmax.store_statistics(results, tile.rows, tile.live, peak, total * tl.exp2(base - peak), has_keys)
