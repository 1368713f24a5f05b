"""The plain Triton kernels that the CPU benchmarks run."""

import triton
import triton.language as tl


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask=inside) + tl.load(y_ptr + offsets, mask=inside), inside)


@triton.jit
def softmax(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out_ptr + offsets, weights / tl.sum(weights, 0), mask=inside)


@triton.jit
def add_rms_norm(x_ptr, residual_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x_ptr + offsets, mask=inside, other=0.0) + tl.load(residual_ptr + offsets, mask=inside, other=0.0)
    scale = tl.rsqrt(tl.sum(row * row, 0) / width + eps)
    tl.store(out_ptr + offsets, row * scale * tl.load(weight_ptr + columns, mask=inside), mask=inside)


@triton.jit
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        depths = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * K + depths[None, :], mask=(rows < M) & (depths[None, :] < K), other=0.0)
        b = tl.load(b_ptr + depths[:, None] * N + columns, mask=(depths[:, None] < K) & (columns < N), other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")
    tl.store(c_ptr + rows * N + columns, total, mask=(rows < M) & (columns < N))


@triton.jit
def sparse_attention(
    q_ptr, kv_ptr, index_ptr, out_ptr, scale, keys, topk,
    HEADS: tl.constexpr, D_V: tl.constexpr, D_ROPE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One query per program. The first D_V columns of a key are also its value."""
    query, heads = tl.program_id(0), tl.program_id(0) * HEADS + tl.arange(0, HEADS)[:, None]
    value_columns, rope_columns = tl.arange(0, D_V)[None, :], D_V + tl.arange(0, D_ROPE)[None, :]
    q_value = tl.load(q_ptr + heads * (D_V + D_ROPE) + value_columns)
    q_rope = tl.load(q_ptr + heads * (D_V + D_ROPE) + rope_columns)
    peak, total = tl.full([HEADS], -1e30, tl.float32), tl.zeros([HEADS], tl.float32)
    out = tl.zeros([HEADS, D_V], tl.float32)
    for start in range(0, topk, BLOCK):
        slots = start + tl.arange(0, BLOCK)
        index = tl.load(index_ptr + query * topk + slots, mask=slots < topk, other=-1)
        valid = (index >= 0) & (index < keys)
        rows = kv_ptr + index[:, None] * (D_V + D_ROPE)
        value = tl.load(rows + value_columns, mask=valid[:, None], other=0.0)
        rope = tl.load(rows + rope_columns, mask=valid[:, None], other=0.0)
        scores = tl.dot(q_rope, tl.trans(rope), tl.dot(q_value, tl.trans(value))) * scale
        scores = tl.where(valid[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        out = tl.dot(weights.to(value.dtype), value, out * decay[:, None])
    tl.store(out_ptr + heads * D_V + value_columns, out / total[:, None])


@triton.jit
def long_kernel(x_ptr, out_ptr, STEPS: tl.constexpr, BLOCK: tl.constexpr):
    """Each step loads, reduces, computes and stores, so that STEPS scales every part of the compiler."""
    offsets = tl.arange(0, BLOCK)
    value = tl.zeros([BLOCK], tl.float32)
    for step in tl.static_range(STEPS):
        value += tl.load(x_ptr + step * BLOCK + offsets)
        value = tl.exp(value - tl.max(value, 0))
        tl.store(out_ptr + step * BLOCK + offsets, value)
