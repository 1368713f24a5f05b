"""Steps of sparse attention as plain TLE kernels, each followed by its twin in plain Triton."""

import triton
import triton.language as tl
from gpu_kernels import copied
from gpu_peers import soften

from tle import dsa

WIDTH, VALUES, ROPE, HEADS = map(tl.constexpr, (576, 512, 64, 64))
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _span(first: tl.constexpr, size: tl.constexpr):
    return first + tl.arange(0, size)[None, :]


@triton.jit
def _store_scores(out_ptr, products, weights, key_scales, first_token, keys, count):
    """``products`` has a row for each key, so the sum over a token's heads stays within a few threads."""
    TOKENS: tl.constexpr = products.shape[1] // HEADS
    scores = tl.sum((tl.maximum(products, 0.0) * weights[None, :]).reshape(keys.shape[0], TOKENS, HEADS), 2)
    tl.store(out_ptr + (first_token + _span(0, TOKENS)) * count + keys[:, None], scores * key_scales[:, None])


@triton.jit
def scores(q_ptr, k_ptr, scales, weights_ptr, out_ptr, count, TOKENS: tl.constexpr, KEYS: tl.constexpr):
    """The indexer's scores, from 8-bit floats with heads of size 128."""
    first = tl.program_id(0) * TOKENS
    heads = first * HEADS + tl.arange(0, TOKENS * HEADS)
    q, weights = copied(q_ptr + heads[:, None] * 128 + _span(0, 128)), tl.load(weights_ptr + heads)
    for start in dsa.pipeline(0, count, KEYS, num_stages=3):
        keys = start + tl.arange(0, KEYS)
        k, key_scales = copied(k_ptr + keys[:, None] * 128 + _span(0, 128)), copied(scales + keys)
        products = tl.dot(dsa.to_tensor(k), tl.trans(dsa.to_tensor(q)))
        _store_scores(out_ptr, products, weights, dsa.to_tensor(key_scales), first, keys, count)


@triton.jit
def scores_peer(queries, k, scales, weights_ptr, out_ptr, count, TOKENS: tl.constexpr, KEYS: tl.constexpr):
    """``queries`` and ``k`` are tensor descriptors."""
    first = tl.program_id(0) * TOKENS
    q, weights = queries.load([first * HEADS, 0]), tl.load(weights_ptr + first * HEADS + tl.arange(0, TOKENS * HEADS))
    for start in tl.range(0, count, KEYS, num_stages=3):
        keys = start + tl.arange(0, KEYS)
        _store_scores(out_ptr, tl.dot(k.load([start, 0]), q.T), weights, tl.load(scales + keys), first, keys, count)


@triton.jit
def _load_tokens(cache, rows):
    """The values and the rope of tokens in the format ``"v3.2"``. A negative row gives zeros."""
    tokens, is_valid = cache + rows.to(tl.int64)[:, None] * 656, rows[:, None] >= 0
    packed = tl.load(tokens.to(tl.pointer_type(tl.float8e4nv)) + _span(0, VALUES), is_valid, 0.0)
    scales = tl.load((tokens + VALUES).to(tl.pointer_type(tl.float32)) + _span(0, 4), is_valid, 0.0)
    values = packed.to(tl.float32).reshape(rows.shape[0], 4, 128) * scales[:, :, None]
    rope = tl.load((tokens + VALUES + 16).to(tl.pointer_type(tl.bfloat16)) + _span(0, ROPE), is_valid, 0.0)
    return values.reshape(packed.shape).to(tl.bfloat16), rope


@triton.jit
def _empty_softmax():
    return tl.zeros([HEADS, VALUES], tl.float32), tl.full([HEADS], -1e30, tl.float32), tl.zeros([HEADS], tl.float32)


@triton.jit
def decode(q_ptr, cache, indices, out_ptr, topk, scale, KEYS: tl.constexpr):
    """Two programs share a query of 128 heads. ``scale`` is positive, with log2(e)."""
    heads = tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]
    q, q_rope = copied(q_ptr + heads * WIDTH + _span(0, VALUES)), copied(q_ptr + heads * WIDTH + _span(VALUES, ROPE))
    out, peak, total = _empty_softmax()
    for start in dsa.pipeline(0, topk, KEYS, num_stages=2):
        rows = tl.load(indices + tl.program_id(0) // 2 * topk + start + tl.arange(0, KEYS))
        values, rope = _load_tokens(cache, rows)
        k_rope = dsa.to_buffer(rope, dsa.SHARED)  # This becomes a copy, which runs during the conversion.
        k = dsa.to_buffer(values, dsa.SHARED)
        products = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        products = tl.dot(dsa.to_tensor(q_rope), tl.trans(dsa.to_tensor(k_rope)), products)
        weights, decay, peak, total = soften(tl.where(rows[None, :] >= 0, products, float("-inf")), peak, total, scale)
        out = tl.dot(weights.to(tl.bfloat16), dsa.to_tensor(k), out * decay[:, None])
    tl.store(out_ptr + heads * VALUES + _span(0, VALUES), out * (1 / total)[:, None])


@triton.jit
def decode_peer(q_ptr, cache, indices, out_ptr, topk, scale, KEYS: tl.constexpr):
    heads = tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]
    q, q_rope = tl.load(q_ptr + heads * WIDTH + _span(0, VALUES)), tl.load(q_ptr + heads * WIDTH + _span(VALUES, ROPE))
    out, peak, total = _empty_softmax()
    for start in range(0, topk, KEYS):
        rows = tl.load(indices + tl.program_id(0) // 2 * topk + start + tl.arange(0, KEYS))
        k, k_rope = _load_tokens(cache, rows)
        products = tl.dot(q_rope, k_rope.T, tl.dot(q, k.T))
        weights, decay, peak, total = soften(tl.where(rows[None, :] >= 0, products, float("-inf")), peak, total, scale)
        out = tl.dot(weights.to(tl.bfloat16), k, out * decay[:, None])
    tl.store(out_ptr + heads * VALUES + _span(0, VALUES), out * (1 / total)[:, None])


@triton.jit
def _softmax_gradient(products, d_weights, rows, lse, delta, scale):
    """The weights, and the gradient of the products. ``delta`` is the weighted mean of ``d_weights``."""
    weights = tl.where(rows[None, :] >= 0, tl.exp2(products * (scale * LOG2_E) - lse[:, None] * LOG2_E), 0.0)
    return weights.to(tl.bfloat16), (weights * (d_weights - delta[:, None]) * scale).to(tl.bfloat16)


@triton.jit
def _add_columns(d_kv, rows, first: tl.constexpr, transposed):
    pointers = d_kv + rows[:, None] * WIDTH + _span(first, transposed.shape[0])
    tl.atomic_add(pointers, tl.trans(transposed), rows[:, None] >= 0, sem="relaxed")


@triton.jit
def _columns(buffer, first: tl.constexpr, size: tl.constexpr):
    return dsa.to_tensor(dsa.subview(buffer, [0, first], [buffer.shape[0], size]))


@triton.jit
def backward(
    q_ptr,
    kv_ptr,
    d_out_ptr,
    indices,
    lse_ptr,
    delta_ptr,
    d_q,
    d_kv,
    topk,
    scale,
    KEYS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """One program takes a query of 64 heads. It adds to the keys' gradient ``CHUNK`` columns at a time."""
    heads = tl.program_id(0) * HEADS + tl.arange(0, HEADS)
    q = copied(q_ptr + heads[:, None] * WIDTH + _span(0, WIDTH))
    d_out = copied(d_out_ptr + heads[:, None] * VALUES + _span(0, VALUES))
    lse, delta = tl.load(lse_ptr + heads), tl.load(delta_ptr + heads)
    total, total_rope = tl.zeros([HEADS, VALUES], tl.float32), tl.zeros([HEADS, ROPE], tl.float32)
    for start in dsa.pipeline(0, topk, KEYS, num_stages=2):
        rows = tl.load(indices + tl.program_id(0) * topk + start + tl.arange(0, KEYS))
        k = copied(kv_ptr + rows[:, None] * WIDTH + _span(0, WIDTH), rows[:, None] >= 0)
        products = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        d_weights = tl.dot(dsa.to_tensor(d_out), tl.trans(_columns(k, 0, VALUES)))
        weights, d_products = _softmax_gradient(products, d_weights, rows, lse, delta, scale)
        weights, d_products = dsa.to_buffer(weights, dsa.SHARED), dsa.to_buffer(d_products, dsa.SHARED)
        total = tl.dot(dsa.to_tensor(d_products), _columns(k, 0, VALUES), total)
        total_rope = tl.dot(dsa.to_tensor(d_products), _columns(k, VALUES, ROPE), total_rope)
        for first in tl.static_range(0, VALUES, CHUNK):
            part = tl.dot(tl.trans(_columns(q, first, CHUNK)), dsa.to_tensor(d_products))
            part = tl.dot(tl.trans(_columns(d_out, first, CHUNK)), dsa.to_tensor(weights), part)
            _add_columns(d_kv, rows, first, part)
        _add_columns(d_kv, rows, VALUES, tl.dot(tl.trans(_columns(q, VALUES, ROPE)), dsa.to_tensor(d_products)))
    tl.store(d_q + heads[:, None] * WIDTH + _span(0, VALUES), total)
    tl.store(d_q + heads[:, None] * WIDTH + _span(VALUES, ROPE), total_rope)


@triton.jit
def _load_chunks(starts, CHUNK: tl.constexpr, mask=None):
    """Triton cannot slice a tensor, so the values of some rows are held as a tuple."""
    chunks = ()
    for first in tl.static_range(0, VALUES, CHUNK):
        chunks += (tl.load(starts + _span(first, CHUNK), mask, None if mask is None else 0.0),)
    return chunks


@triton.jit
def backward_peer(
    q_ptr,
    kv_ptr,
    d_out_ptr,
    indices,
    lse_ptr,
    delta_ptr,
    d_q,
    d_kv,
    topk,
    scale,
    KEYS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    heads = tl.program_id(0) * HEADS + tl.arange(0, HEADS)
    queries = q_ptr + heads[:, None] * WIDTH
    q, q_rope = _load_chunks(queries, CHUNK), tl.load(queries + _span(VALUES, ROPE))
    d_out = _load_chunks(d_out_ptr + heads[:, None] * VALUES, CHUNK)
    lse, delta = tl.load(lse_ptr + heads), tl.load(delta_ptr + heads)
    totals, total_rope = (), tl.zeros([HEADS, ROPE], tl.float32)
    for _ in tl.static_range(len(q)):
        totals += (tl.zeros([CHUNK, HEADS], tl.float32),)
    for start in range(0, topk, KEYS):
        rows = tl.load(indices + tl.program_id(0) * topk + start + tl.arange(0, KEYS))
        keys, is_valid = kv_ptr + rows[:, None] * WIDTH, rows[:, None] >= 0
        k, k_rope = _load_chunks(keys, CHUNK, is_valid), tl.load(keys + _span(VALUES, ROPE), is_valid, 0.0)
        products, d_weights = tl.dot(q_rope, k_rope.T), tl.zeros([HEADS, KEYS], tl.float32)
        for at in tl.static_range(len(q)):
            products, d_weights = tl.dot(q[at], k[at].T, products), tl.dot(d_out[at], k[at].T, d_weights)
        weights, d_products = _softmax_gradient(products, d_weights, rows, lse, delta, scale)
        sums = ()
        for at in tl.static_range(len(q)):
            sums += (tl.dot(k[at].T, d_products.T, totals[at]),)
        totals, total_rope = sums, tl.dot(d_products, k_rope, total_rope)
        for at in tl.static_range(len(q)):
            _add_columns(d_kv, rows, at * CHUNK, tl.dot(d_out[at].T, weights, tl.dot(q[at].T, d_products)))
        _add_columns(d_kv, rows, VALUES, tl.dot(q_rope.T, d_products))
    for at in tl.static_range(len(q)):
        tl.store(d_q + heads[:, None] * WIDTH + _span(at * CHUNK, CHUNK), totals[at].T)
    tl.store(d_q + heads[:, None] * WIDTH + _span(VALUES, ROPE), total_rope)
