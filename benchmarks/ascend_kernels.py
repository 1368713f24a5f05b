"""The kernels of the Ascend benchmark. They are plain Triton, so that both compilers get the same source."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask) + tl.load(y + offsets, mask), mask)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * n + columns
    row = tl.load(x + offsets, columns < n, other=float("-inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, weights / tl.sum(weights, 0), columns < n)


@triton.jit
def matmul(a, b, out, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        lhs = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), other=0.0)
        rhs = tl.load(b + depth[:, None] * n + columns, (depth[:, None] < k) & (columns < n), other=0.0)
        total = tl.dot(lhs, rhs, total)
    tl.store(out + rows * n + columns, total.to(tl.float16), (rows < m) & (columns < n))


@triton.jit
def row_gather(table, indices, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.arange(0, WIDTH)[None, :]
    gathered = tl.load(table + tl.load(indices + rows)[:, None] * WIDTH + columns)
    tl.store(out + rows[:, None] * WIDTH + columns, gathered)


@triton.jit
def attention(q, k, v, out, length, scale, BLOCK: tl.constexpr, DIM: tl.constexpr):
    tile = tl.arange(0, BLOCK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    queries = tl.load(q + tl.program_id(0) * BLOCK * DIM + tile)
    largest = tl.full((BLOCK,), float("-inf"), tl.float32)
    normaliser = tl.zeros((BLOCK,), tl.float32)
    total = tl.zeros((BLOCK, DIM), tl.float32)
    for start in range(0, length, BLOCK):
        scores = tl.dot(queries, tl.trans(tl.load(k + start * DIM + tile))) * scale
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights = tl.exp(scores - new_largest[:, None])
        correction = tl.exp(largest - new_largest)
        normaliser = normaliser * correction + tl.sum(weights, 1)
        total = total * correction[:, None] + tl.dot(weights.to(tl.float16), tl.load(v + start * DIM + tile))
        largest = new_largest
    tl.store(out + tl.program_id(0) * BLOCK * DIM + tile, (total / normaliser[:, None]).to(tl.float16))
