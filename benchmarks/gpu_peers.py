"""The plain Triton kernels that the GPU benchmarks compare with. Each is run in its best configuration."""

import triton
import triton.language as tl

#: BLOCK_M, BLOCK_N, BLOCK_K, warps and stages.
MATMUL_CONFIGS = [
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (256, 128, 64, 8, 4),
    (128, 128, 64, 4, 3),
    (128, 128, 128, 8, 3),
]
#: BLOCK_M, BLOCK_N, warps and stages.
ATTENTION_CONFIGS = [
    (128, 128, 8, 2),
    (128, 128, 8, 3),
    (128, 64, 8, 3),
    (128, 64, 8, 4),
    (128, 64, 4, 2),
    (64, 64, 4, 2),
    (64, 64, 4, 3),
    (64, 128, 4, 1),
]


@triton.jit
def grouped_blocks(down, across):
    """This program's block. Programs that run together share rows and columns, which the cache then holds."""
    return tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, down, across, 8)


@triton.jit
def soften(scores, peak, total, scale):
    """One step of an online softmax: the weights, the factor for earlier sums, and the new peak and total."""
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights, decay = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
    return weights, decay, new_peak, total * decay + tl.sum(weights, 1)


@triton.jit
def _load_block(source, row, column, stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    if isinstance(source, tl.tensor_descriptor):
        return source.load([row, column])
    else:
        start = source + row.to(tl.int64) * stride + column
        return tl.load(start + tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def matmul(a, b, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """The inputs are pointers or tensor descriptors."""
    block_m, block_n = grouped_blocks(M // BLOCK_M, N // BLOCK_N)
    row, column = block_m * BLOCK_M, block_n * BLOCK_N
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        left = _load_block(a, row, start, K, BLOCK_M, BLOCK_K)
        total = tl.dot(left, _load_block(b, start, column, N, BLOCK_K, BLOCK_N), total)
    tl.store(c_ptr + (row + tl.arange(0, BLOCK_M))[:, None] * N + (column + tl.arange(0, BLOCK_N))[None, :], total)


@triton.jit
def scaled_matmul(a, b, a_scales, b_scales, c_ptr, M, N, K, BLOCK_M: tl.constexpr):
    """``a`` and ``b`` are tensor descriptors."""
    block_m, block_n = grouped_blocks(M // BLOCK_M, N // 128)
    rows, columns = block_m * BLOCK_M + tl.arange(0, BLOCK_M), block_n * 128 + tl.arange(0, 128)
    total = tl.zeros([BLOCK_M, 128], tl.float32)
    for step in range(K // 128):
        left, right = a.load([block_m * BLOCK_M, step * 128]), b.load([block_n * 128, step * 128])
        factors = tl.load(a_scales + step * M + rows) * tl.load(b_scales + block_n * (K // 128) + step)
        total += tl.dot(left, tl.trans(right)) * factors[:, None]
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], total)


@triton.jit
def experts_matmul(
    x_ptr, weights, out_ptr, routes, owners, N, K,
    CHOSEN: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """``weights`` is a tensor descriptor."""
    block_m, block_n = tl.program_id(1), tl.program_id(0)
    rows, columns = (
        tl.load(routes + block_m * BLOCK_M + tl.arange(0, BLOCK_M)),
        block_n * BLOCK_N + tl.arange(0, BLOCK_N),
    )
    first = tl.load(owners + block_m) * N + block_n * BLOCK_N
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in range(0, K, BLOCK_K):
        pointers = x_ptr + rows[:, None] // CHOSEN * K + start + tl.arange(0, BLOCK_K)[None, :]
        total = tl.dot(tl.load(pointers, rows[:, None] >= 0, 0.0), tl.trans(weights.load([first, start])), total)
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], total, rows[:, None] >= 0)


@triton.jit
def paged_decode(q_ptr, k, v, table, out_ptr, pages, scale, PAGE: tl.constexpr):
    """``k`` and ``v`` are pointers or tensor descriptors."""
    heads = (tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]) * 128 + tl.arange(0, 128)[None, :]
    q = tl.load(q_ptr + heads)
    out, peak, total = tl.zeros([16, 128], tl.float32), tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32)
    for page in range(pages):
        first = tl.load(table + tl.program_id(0) * pages + page) * PAGE
        weights, decay, peak, total = soften(tl.dot(q, tl.trans(_load_rows(k, first, PAGE, 128))), peak, total, scale)
        out = tl.dot(weights.to(q.dtype), _load_rows(v, first, PAGE, 128), out * decay[:, None])
    tl.store(out_ptr + heads, out * (1 / total)[:, None])


@triton.jit
def _load_rows(source, first, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    return _load_block(source, first, 0, WIDTH, ROWS, WIDTH)


@triton.jit
def _attend(state, q, keys, values, head, rows, first, end, scale, BLOCK_N: tl.constexpr, MASKED: tl.constexpr):
    out, peak, total = state
    for start in range(first, end, BLOCK_N):
        scores = tl.dot(q, tl.trans(_load_rows(keys, head + start, BLOCK_N, q.shape[1])))
        if MASKED:
            scores = tl.where(start + tl.arange(0, BLOCK_N)[None, :] <= rows[:, None], scores, float("-inf"))
        weights, decay, peak, total = soften(scores, peak, total, scale)
        out = tl.dot(weights.to(q.dtype), _load_rows(values, head + start, BLOCK_N, q.shape[1]), out * decay[:, None])
    return out, peak, total


@triton.jit
def causal_attention(
    queries, keys, values, out_ptr, length, scale, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, WIDTH: tl.constexpr
):
    """The inputs are pointers or tensor descriptors. The longest blocks start first."""
    head, first = tl.program_id(1) * length, length - (tl.program_id(0) + 1) * BLOCK_M
    rows, q = first + tl.arange(0, BLOCK_M), _load_rows(queries, head + first, BLOCK_M, WIDTH)
    state = (
        tl.zeros([BLOCK_M, WIDTH], tl.float32),
        tl.full([BLOCK_M], -1e30, tl.float32),
        tl.zeros([BLOCK_M], tl.float32),
    )
    diagonal = first // BLOCK_N * BLOCK_N
    state = _attend(state, q, keys, values, head, rows, 0, diagonal, scale, BLOCK_N, False)
    out, _, total = _attend(state, q, keys, values, head, rows, diagonal, first + BLOCK_M, scale, BLOCK_N, True)
    pointers = out_ptr + (head + rows[:, None]).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(pointers, out * (1 / total)[:, None])
