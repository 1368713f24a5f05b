"""The kernels whose time the Ascend benchmark estimates: two plain ones, and sparse attention staged by hand."""

import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def matmul(a, b, out, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(1) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in dsa.pipeline(0, k, BLOCK_K, num_stages=2):
        depth = start + tl.arange(0, BLOCK_K)
        lhs = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), other=0.0)
        rhs = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(lhs, rhs, total)
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), (rows < m) & (columns < n))


@triton.jit
def causal_attention(q, k, v, out, length, scale, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, DIM: tl.constexpr):
    """The length is a multiple of both blocks."""
    first = tl.program_id(0) * BLOCK_M
    rows, head = first + tl.arange(0, BLOCK_M), tl.program_id(1) * length * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + head + rows[:, None] * DIM)
    peak = tl.full((BLOCK_M,), float("-inf"), tl.float32)
    normaliser = tl.zeros((BLOCK_M,), tl.float32)
    total = tl.zeros((BLOCK_M, DIM), tl.float32)
    for start in dsa.pipeline(0, first + BLOCK_M, BLOCK_N, num_stages=2):
        keys = start + tl.arange(0, BLOCK_N)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + keys[:, None] * DIM))) * scale
        scores = tl.where(keys[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        normaliser = normaliser * decay + tl.sum(weights, 1)
        values = tl.load(v + head + keys[:, None] * DIM)
        total = total * decay[:, None] + tl.dot(weights.to(values.dtype), values)
        peak = new_peak
    tl.store(out + head + rows[:, None] * DIM, (total / normaliser[:, None]).to(out.dtype.element_ty))


HEADS, KEY_WIDTH, VALUE_WIDTH = tl.constexpr(128), tl.constexpr(576), tl.constexpr(512)
#: How many queries' gathered keys, and how many queries' scores and weights, each program's workspace holds.
KEY_SLOTS, SCORE_SLOTS = tl.constexpr(4), tl.constexpr(3)
GATHERED, SCORED, WEIGHED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def tile(base, first_row, ROWS: tl.constexpr, COLUMNS: tl.constexpr, PITCH: tl.constexpr):
    return base + (first_row + tl.arange(0, ROWS)[:, None]) * PITCH + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def _gather(kv, chosen, keys, TOPK: tl.constexpr):
    half = dsa.sub_vec_id() * (TOPK // 2)
    for first in range(half, half + TOPK // 2, 16):
        index = tl.load(chosen + first + tl.arange(0, 16))[:, None]
        rows = tl.load(kv + index * KEY_WIDTH + tl.arange(0, KEY_WIDTH)[None, :], index >= 0, other=0.0)
        tl.store(tile(keys, first, 16, KEY_WIDTH, KEY_WIDTH), rows)


@triton.jit
def _score(query, keys, scores, TOPK: tl.constexpr):
    heads = tl.load(tile(query, 0, HEADS, KEY_WIDTH, KEY_WIDTH))
    for first in dsa.pipeline(0, TOPK, 64, num_stages=2):
        some = tl.load(tile(keys, first, 64, KEY_WIDTH, KEY_WIDTH))
        tl.store(tile(scores + first, 0, HEADS, 64, TOPK), tl.dot(heads, tl.trans(some)))


@triton.jit
def _weigh(chosen, scores, weights, scale, TOPK: tl.constexpr):
    bias = tl.where(tl.load(chosen + tl.arange(0, TOPK)) >= 0, 0.0, float("-inf"))
    half = dsa.sub_vec_id() * (HEADS // 2)
    for head in range(half, half + HEADS // 2, 2):
        logits = tl.load(tile(scores, head, 2, TOPK, TOPK)) * scale + bias[None, :]
        powers = tl.exp(logits - tl.max(logits, 1)[:, None])
        normalised = powers * (1 / tl.sum(powers, 1))[:, None]
        tl.store(tile(weights, head, 2, TOPK, TOPK), normalised.to(weights.dtype.element_ty))


@triton.jit
def _combine(weights, keys, out, TOPK: tl.constexpr):
    for column in range(0, VALUE_WIDTH, 256):
        total = tl.zeros((HEADS, 256), tl.float32)
        for first in dsa.pipeline(0, TOPK, 128, num_stages=2):
            some = tl.load(tile(weights + first, 0, HEADS, 128, TOPK))
            total = tl.dot(some, tl.load(tile(keys + column, first, 128, 256, KEY_WIDTH)), total)
        tl.store(tile(out + column, 0, HEADS, 256, VALUE_WIDTH), total.to(out.dtype.element_ty))


@triton.jit
def _slot(ring, step, SLOTS: tl.constexpr, SIZE: tl.constexpr):
    return ring + (tl.program_id(0) * SLOTS + step % SLOTS) * SIZE


@triton.jit
def staged_sparse_attention(q, kv, indices, out, keys, scores, weights, queries, scale, TOPK: tl.constexpr):
    """One program for each cube core, with 128 heads. The vector cores gather a query's keys while the cube works on
    the query before it. ``TOPK`` is a multiple of 128, and all of a query's scores pass the workspace at once.
    """
    program, stride = tl.program_id(0), tl.num_programs(0)
    steps = tl.cdiv(queries - program, stride)
    KEYS: tl.constexpr = TOPK * KEY_WIDTH
    SCORES: tl.constexpr = HEADS * TOPK
    with tle.scope(core_mode="vector"):
        for step in range(steps + 1):
            if step < steps:
                _gather(kv, indices + (program + step * stride) * TOPK, _slot(keys, step, KEY_SLOTS, KEYS), TOPK)
                dsa.sync_block_set("vector", "cube", GATHERED)
            if step > 0:
                dsa.sync_block_wait("cube", "vector", SCORED)
                chosen = indices + (program + (step - 1) * stride) * TOPK
                scored = _slot(scores, step - 1, SCORE_SLOTS, SCORES)
                _weigh(chosen, scored, _slot(weights, step - 1, SCORE_SLOTS, SCORES), scale, TOPK)
                dsa.sync_block_set("vector", "cube", WEIGHED)
    with tle.scope(core_mode="cube"):
        for turn in range(steps + 1):
            if turn < steps:
                dsa.sync_block_wait("vector", "cube", GATHERED)
                query = q + (program + turn * stride) * HEADS * KEY_WIDTH
                _score(query, _slot(keys, turn, KEY_SLOTS, KEYS), _slot(scores, turn, SCORE_SLOTS, SCORES), TOPK)
                dsa.sync_block_set("cube", "vector", SCORED)
            if turn > 0:
                dsa.sync_block_wait("vector", "cube", WEIGHED)
                result = out + (program + (turn - 1) * stride) * HEADS * VALUE_WIDTH
                weighed = _slot(weights, turn - 1, SCORE_SLOTS, SCORES)
                _combine(weighed, _slot(keys, turn - 1, KEY_SLOTS, KEYS), result, TOPK)
