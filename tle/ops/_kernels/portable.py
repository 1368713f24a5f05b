"""Sparse attention for every target: gather a block of key rows into an on-chip buffer, and attend to it."""

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.ops._kernels.addressing import (
    FLOOR,
    find_keys,
    key_pointers,
    normalizer,
    query_pointers,
    select,
    store_statistics,
)


@triton.jit
def _on_chip(pointers, live):
    buffer = dsa.alloc(pointers.shape, pointers.dtype.element_ty, dsa.L1)
    dsa.copy(pointers, buffer, mask=live[:, None], other=0.0)
    return buffer


@triton.jit
def sparse_attention(
    queries,
    query_rope,
    keys,
    key_rope,
    values,
    selector,
    results,
    scale,
    slots_per_split,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    """One program takes ``BLOCK_H`` heads of one query, and one split of its keys. ``scale`` includes log2(e)."""
    HEAD_BLOCKS: tl.constexpr = (HEADS + BLOCK_H - 1) // BLOCK_H
    query, split = tl.program_id(0) // HEAD_BLOCKS, tl.program_id(1)
    heads = tl.program_id(0) % HEAD_BLOCKS * BLOCK_H + tl.arange(0, BLOCK_H)
    live = heads < HEADS
    selection = select(selector, query)

    q = _on_chip(query_pointers(queries, selection, heads, WIDTH), live)
    if ROPE_WIDTH:
        q_rope = _on_chip(query_pointers(query_rope, selection, heads, ROPE_WIDTH), live)

    peak = tl.full([BLOCK_H], FLOOR, tl.float32)
    total = tl.zeros([BLOCK_H], tl.float32)
    out = tl.zeros([BLOCK_H, WIDTH], tl.float32)
    first = split * slots_per_split
    end = tl.minimum(first + slots_per_split, selection.slot_count)
    for start in dsa.pipeline(first, end, BLOCK_N, num_stages=STAGES):
        page, row, valid = find_keys(selector, selection, start + tl.arange(0, BLOCK_N))
        k = _on_chip(key_pointers(keys, page, row, WIDTH), valid)
        if ROPE_WIDTH:
            k_rope = _on_chip(key_pointers(key_rope, page, row, ROPE_WIDTH), valid)
        v = k if values is None else _on_chip(key_pointers(values, page, row, WIDTH), valid)

        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        if ROPE_WIDTH:
            scores = tl.dot(dsa.to_tensor(q_rope), tl.trans(dsa.to_tensor(k_rope)), scores)
        scores = tl.where(valid[None, :], scores * scale, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        out = tl.dot(weights.to(k.dtype), dsa.to_tensor(v), out * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)

    rows = (split * (tl.num_programs(0) // HEAD_BLOCKS) + query).to(tl.int64) * HEADS + heads
    out *= normalizer(results, heads, live, peak, total)[:, None]
    tl.store(results.out + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], out, mask=live[:, None])
    store_statistics(results, rows, live, peak, total)
