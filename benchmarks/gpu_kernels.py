"""The plain TLE kernels that the GPU benchmarks run. None has a role, a pipe or a layout in its source."""

import triton
import triton.language as tl
from gpu_peers import grouped_blocks, soften

from tle import dsa


@triton.jit
def matmul(
    a_ptr, b_ptr, c_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """The sizes are multiples of the blocks."""
    block_m, block_n = grouped_blocks(M // BLOCK_M, N // BLOCK_N)
    rows = (block_m * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (block_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    a = dsa.alloc([BLOCK_M, BLOCK_K], a_ptr.dtype.element_ty, dsa.L1)
    b = dsa.alloc([BLOCK_K, BLOCK_N], b_ptr.dtype.element_ty, dsa.L1)
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in dsa.pipeline(0, K, BLOCK_K, num_stages=STAGES):
        depths = start + tl.arange(0, BLOCK_K)
        dsa.copy(a_ptr + rows * K + depths[None, :], a)
        dsa.copy(b_ptr + depths[:, None] * N + columns, b)
        total = tl.dot(dsa.to_tensor(a), dsa.to_tensor(b), total)
    tl.store(c_ptr + rows * N + columns, total)


@triton.jit
def copied(pointers, mask=None):
    """A tile that goes through a buffer of its own."""
    buffer = dsa.alloc(pointers.shape, pointers.dtype.element_ty, dsa.SHARED)
    dsa.copy(pointers, buffer, mask=mask, other=None if mask is None else 0.0)
    return buffer


@triton.jit
def scaled_matmul(a_ptr, b_ptr, a_scales, b_scales, c_ptr, M, N, K, BLOCK_M: tl.constexpr, STAGES: tl.constexpr):
    """8-bit floats, with a scale for each 128 of a row of ``a`` [M, K], and for each 128 x 128 of ``b`` [N, K]."""
    block_m, block_n = grouped_blocks(M // BLOCK_M, N // 128)
    rows, columns = block_m * BLOCK_M + tl.arange(0, BLOCK_M), block_n * 128 + tl.arange(0, 128)
    total = tl.zeros([BLOCK_M, 128], tl.float32)
    for step in dsa.pipeline(0, K // 128, num_stages=STAGES):
        depths = step * 128 + tl.arange(0, 128)[None, :]
        a, b = copied(a_ptr + rows[:, None] * K + depths), copied(b_ptr + columns[:, None] * K + depths)
        factors = tl.load(a_scales + step * M + rows) * tl.load(b_scales + block_n * (K // 128) + step)
        total += tl.dot(dsa.to_tensor(a), tl.trans(dsa.to_tensor(b))) * factors[:, None]
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], total)


@triton.jit
def experts_matmul(
    x_ptr, weights, out_ptr, routes, owners, N, K,
    CHOSEN: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """Each block of ``routes`` has one expert, its owner. A route is ``token * CHOSEN + choice``, or -1."""
    block_m, block_n = tl.program_id(1), tl.program_id(0)
    rows, columns = (
        tl.load(routes + block_m * BLOCK_M + tl.arange(0, BLOCK_M)),
        block_n * BLOCK_N + tl.arange(0, BLOCK_N),
    )
    weights += tl.load(owners + block_m).to(tl.int64) * N * K
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for start in dsa.pipeline(0, K, BLOCK_K, num_stages=STAGES):
        depths = start + tl.arange(0, BLOCK_K)[None, :]
        x = copied(x_ptr + rows[:, None] // CHOSEN * K + depths, rows[:, None] >= 0)
        w = copied(weights + columns[:, None] * K + depths)
        total = tl.dot(dsa.to_tensor(x), tl.trans(dsa.to_tensor(w)), total)
    tl.store(out_ptr + rows[:, None] * N + columns[None, :], total, rows[:, None] >= 0)


@triton.jit
def causal_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, length, scale, BLOCK: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr
):
    """For contiguous ``[heads, length, WIDTH]``. ``scale`` is positive, with log2(e). Long blocks start first."""
    head, first = tl.program_id(1).to(tl.int64) * length * WIDTH, length - (tl.program_id(0) + 1) * BLOCK
    offsets = tl.arange(0, BLOCK)
    tile = head + offsets[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    q = copied(q_ptr + first * WIDTH + tile)
    out, peak, total = (
        tl.zeros([BLOCK, WIDTH], tl.float32),
        tl.full([BLOCK], -1e30, tl.float32),
        tl.zeros([BLOCK], tl.float32),
    )
    for start in dsa.pipeline(0, first + BLOCK, BLOCK, num_stages=STAGES):
        k, v = copied(k_ptr + start * WIDTH + tile), copied(v_ptr + start * WIDTH + tile)
        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(k)))
        if start == first:
            scores = tl.where(offsets[None, :] <= offsets[:, None], scores, float("-inf"))
        weights, decay, peak, total = soften(scores, peak, total, scale)
        out = tl.dot(weights.to(q.dtype), dsa.to_tensor(v), out * decay[:, None])
    tl.store(out_ptr + first * WIDTH + tile, out * (1 / total)[:, None])


@triton.jit
def paged_decode(q_ptr, k_ptr, v_ptr, table, out_ptr, pages, scale, PAGE: tl.constexpr, STAGES: tl.constexpr):
    """One program takes 16 heads of size 128 that share their keys, and a row of ``table`` lists its full pages."""
    columns = tl.arange(0, 128)[None, :]
    heads = (tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]) * 128 + columns
    q = tl.load(q_ptr + heads)
    out, peak, total = tl.zeros([16, 128], tl.float32), tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32)
    for page in dsa.pipeline(0, pages, num_stages=STAGES):
        tile = (tl.load(table + tl.program_id(0) * pages + page) * PAGE + tl.arange(0, PAGE)[:, None]) * 128 + columns
        k, v = copied(k_ptr + tile), copied(v_ptr + tile)
        weights, decay, peak, total = soften(tl.dot(q, tl.trans(dsa.to_tensor(k))), peak, total, scale)
        out = tl.dot(weights.to(q.dtype), dsa.to_tensor(v), out * decay[:, None])
    tl.store(out_ptr + heads, out * (1 / total)[:, None])
