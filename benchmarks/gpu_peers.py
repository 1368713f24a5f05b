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
def matmul(a_ptr, b_ptr, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    block_m, block_n = tl.swizzle2d(
        tl.program_id(0) // (N // BLOCK_N), tl.program_id(0) % (N // BLOCK_N), M // BLOCK_M, N // BLOCK_N, 8
    )
    rows = (block_m * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (block_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    depths = tl.arange(0, BLOCK_K)
    a, b = a_ptr + rows * K + depths[None, :], b_ptr + depths[:, None] * N + columns
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for _ in range(0, K, BLOCK_K):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += BLOCK_K
        b += BLOCK_K * N
    tl.store(c_ptr + rows * N + columns, total)


@triton.jit
def _load_rows(source, first, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    if isinstance(source, tl.tensor_descriptor):
        return source.load([first, 0])
    else:
        return tl.load(
            source + first.to(tl.int64) * WIDTH + tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
        )


@triton.jit
def _attend(state, q, keys, values, head, rows, first, end, scale, BLOCK_N: tl.constexpr, MASKED: tl.constexpr):
    out, peak, total = state
    for start in range(first, end, BLOCK_N):
        scores = tl.dot(q, tl.trans(_load_rows(keys, head + start, BLOCK_N, q.shape[1])))
        if MASKED:
            scores = tl.where(start + tl.arange(0, BLOCK_N)[None, :] <= rows[:, None], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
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
