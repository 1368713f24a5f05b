"""Plain kernels of the kinds that the scheduler divides between the cube and the vector cores."""

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from ascend.test_dots import tile


@triton.jit
def _attend(q, k, v, rows, state, first, end, n, N: tl.constexpr, D: tl.constexpr, MASKED: tl.constexpr):
    peak, total, sums = state
    keys = tl.make_block_ptr(k, (D, n), (1, D), (0, first), (D, N), (0, 1))
    values = v + first * D + tile(N, D)
    for start in range(first, end, N):
        positions = start + tl.arange(0, N)
        scores = tl.dot(q, tl.load(keys, boundary_check=(1,), padding_option="zero"))
        if MASKED:
            scores = tl.where(rows[:, None] >= positions[None, :], scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        block = tl.load(values, mask=positions[:, None] < n, other=0.0)
        sums = tl.dot(weights.to(tl.float16), block, sums * decay[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        keys, values = tl.advance(keys, (0, N)), values + N * D
    return peak, total, sums


@triton.jit
def attention(q, k, v, out, n, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, LOOPS: tl.constexpr):
    """With two loops, only the second has the causal mask. The first program's first loop has no trips."""
    first, head = tl.program_id(0) * M, tl.program_id(1) * n * D
    rows, cells = first + tl.arange(0, M), head + first * D + tile(M, D)
    query = (tl.load(q + cells, mask=rows[:, None] < n, other=0.0) * 0.125).to(tl.float16)
    state = tl.full([M], float("-inf"), tl.float32), tl.zeros([M], tl.float32), tl.zeros([M, D], tl.float32)
    if LOOPS == 2:
        state = _attend(query, k + head, v + head, rows, state, 0, first, n, N, D, False)
    _, total, sums = _attend(query, k + head, v + head, rows, state, first * (LOOPS - 1), first + M, n, N, D, True)
    tl.store(out + cells, sums / total[:, None], mask=rows[:, None] < n)


@triton.jit
def gathered(table, other, indices, weights, out, steps, ROWS: tl.constexpr):
    """A sum that stays on the cube. The rows of ``other`` may lie right after those of ``table``."""
    total = tl.full([ROWS, 32], 1, tl.float32)
    for step in range(steps):
        index = tl.load(indices + (tl.program_id(0) * steps + step) * ROWS + tl.arange(0, ROWS))[:, None]
        wide = tl.load(table + index * 48 + tl.arange(0, 32)[None, :], mask=index >= 0, other=2.0)
        narrow = tl.load(other + index * 48 + tl.arange(0, 16)[None, :], mask=index >= 0, other=2.0)
        total += tl.dot(wide, tl.load(weights + step * 1536 + tile(32, 32)))
        total = tl.dot(narrow, tl.load(weights + step * 1536 + 1024 + tile(16, 32)), total)
    tl.store(out + tl.program_id(0) * ROWS * 32 + tile(ROWS, 32), total)


@triton.jit
def dequantised(a, b, out, steps):
    """A sum that fills L0C."""
    total = tl.zeros([128, 256], tl.float32)
    for step in range(tl.program_id(0) * steps):
        right = tl.load(b + step * 8192 + tile(32, 256)).to(tl.float16) * 2
        total = tl.dot(tl.load(a + step * 4096 + tile(128, 32)), right, total)
    tl.store(out + tl.program_id(0) * 32768 + tile(128, 256), total)


@triton.jit
def recurrent(q, k, v, out, steps):
    """Linear attention, whose state goes from the cube to the vector cores and back."""
    state = tl.zeros([32, 32], tl.float32)
    for step in range(steps):
        cells = step * 1024 + tile(32, 32)
        tl.store(out + cells, tl.dot(tl.load(q + cells), state.to(tl.float16)))
        state = tl.dot(tl.trans(tl.load(k + cells)), tl.load(v + cells)) - state


@triton.jit
def gradients(q, k, shifts, dq, dk, steps):
    """Transposed scores, two products of them, and atomic updates."""
    own = tl.program_id(0) * 1024 + tile(32, 32)
    keys, total = tl.load(k + own), tl.zeros([32, 32], tl.float32)
    for step in range(steps):
        queries = tl.load(q + step * 1536 + tile(48, 32))
        shift = tl.load(shifts + step * 48 + tl.arange(0, 48))
        scores = tl.minimum(tl.dot(keys, tl.trans(queries)) - shift[None, :], 8).to(tl.float16)
        total += tl.dot(scores, queries)
        tl.atomic_add(dq + step * 1536 + tile(48, 32), tl.dot(tl.trans(scores), keys))
    tl.store(dk + own, total)


@triton.jit
def logits(q, k, weights, out, n, STAGES: tl.constexpr):
    """The sum is over the rows of the product, so the vector cores share its columns."""
    queries, factors = tl.load(q + tile(32, 32)), tl.load(weights + tl.arange(0, 32))
    for start in dsa.pipeline(0, n, 128, num_stages=STAGES):
        keys = start + tl.arange(0, 128)
        block = tl.load(k + start * 32 + tile(128, 32), mask=keys[:, None] < n, other=0.0)
        scores = tl.maximum(tl.dot(queries, tl.trans(block)), 0) * factors[:, None]
        tl.store(out + keys, tl.sum(scores, 0), mask=keys < n)


@triton.jit
def chosen_blocks(a, b, flags, out, steps):
    """A dot in a branch, a branch without one, a tile that lags behind another, and a count."""
    left, right, count = tl.zeros([32, 32], tl.float32), tl.full([32, 32], 1, tl.float32), 0
    for step in range(steps):
        before = left
        if tl.load(flags + step) > 0:
            left += tl.dot(tl.load(a + step * 1024 + tile(32, 32)), tl.load(b + count * 1024 + tile(32, 32)))
            count += 1
        if step % 3 == 0:
            right = right * 2 + before
    tl.store(out + tile(32, 32), left - 2 * right + count)


@triton.jit
def sliding(a, b, out, steps):
    """Each trip overwrites half of what the one before it stored."""
    for step in range(steps):
        product = tl.dot(tl.load(a + step * 1024 + tile(32, 32)), tl.load(b + tile(32, 32)))
        tl.store(out + step * 512 + tile(32, 32), product + 1)


@triton.jit
def update(a, b, out):
    pointers = out + tl.program_id(0) * 4096 + tile(64, 64)
    tl.store(pointers, tl.dot(tl.load(a + tile(64, 64)), tl.load(b + tile(64, 64))) - 2 * tl.load(pointers))


@triton.jit
def epilogue(a, b, bias, out, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = (tl.program_id(0) + tl.program_id(2) * tl.num_programs(0)) * M + tl.arange(0, M)[:, None]
    columns = tl.arange(0, N)[None, :]
    product = tl.dot(tl.load(a + rows * K + tl.arange(0, K)[None, :], mask=rows < n), tl.load(b + tile(K, N)))
    shifted = tl.where(columns < rows, product, -1.0) + tl.load(bias + columns, mask=columns < n, other=0.0)
    tl.store(out + rows * N + columns, shifted, mask=rows < n)
