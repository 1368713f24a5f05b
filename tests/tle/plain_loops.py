"""Kernels with no roles in their source, whose tiles are large enough for Hopper's scheduler to derive some."""

import triton
import triton.language as tl

from tensor_cores import tile
from tle import dsa


@triton.jit
def product(a, b, scales, c, M, depth, BM: tl.constexpr, BN: tl.constexpr, STAGES: tl.constexpr):
    """A grid of three axes: blocks of rows, blocks of columns, and matrices. With ``scales``, each step has its own."""
    rows, columns = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    N, inner = tl.num_programs(1) * BN, tl.arange(0, 32)
    total = tl.zeros([BM, BN], tl.float32)
    for start in dsa.pipeline(0, depth, 32, num_stages=STAGES):
        left, right = dsa.alloc([BM, 32], tl.float16, dsa.L1), dsa.alloc([32, BN], tl.float16, dsa.L1)
        pointers = tile(a + tl.program_id(2) * M * depth, rows, start + inner, depth)
        dsa.copy(pointers, left, mask=rows[:, None] < M, other=0.0)  # copies
        dsa.copy(tile(b, start + inner, columns, tl.multiple_of(N, 16)), right)
        if scales is None:
            total += tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))  # multiplies
        else:
            total += tl.dot(dsa.to_tensor(left), dsa.to_tensor(right)) * tl.load(scales + start // 32)
    tl.store(tile(c + tl.program_id(2) * M * N, rows, columns, N), total, rows[:, None] < M)


@triton.jit
def _soften(state, scores, values):
    out, peak, total = state
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    return tl.dot(weights.to(tl.float16), values, out * decay[:, None]), new_peak, total * decay + tl.sum(weights, 1)


@triton.jit
def _empty_state(ROWS: tl.constexpr, WIDTH: tl.constexpr):
    return tl.zeros([ROWS, WIDTH], tl.float32), tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)


@triton.jit
def _sweep(state, query, k, v, rows, first, end, MASKED: tl.constexpr):
    for start in dsa.pipeline(first, end, 64, num_stages=2):
        keys, values = dsa.alloc([64, 128], tl.float16, dsa.L1), dsa.alloc([64, 128], tl.float16, dsa.L1)
        positions = start + tl.arange(0, 64)
        dsa.copy(tile(k, positions, tl.arange(0, 128), 128), keys)
        dsa.copy(tile(v, positions, tl.arange(0, 128), 128), values)
        scores = tl.dot(query, tl.trans(dsa.to_tensor(keys)))
        if MASKED:
            scores = tl.where(positions[None, :] <= rows[:, None], scores, float("-inf"))
        state = _soften(state, scores, dsa.to_tensor(values))
    return state


@triton.jit
def causal(q, k, v, out):
    """The first program's first loop makes no trip."""
    first = tl.program_id(0) * 128
    rows, buffer = first + tl.arange(0, 128), dsa.alloc([128, 128], tl.float16, dsa.L1)
    dsa.copy(tile(q, rows, tl.arange(0, 128), 128), buffer)
    state = _sweep(_empty_state(128, 128), dsa.to_tensor(buffer), k, v, rows, 0, first, False)
    state = _sweep(state, dsa.to_tensor(buffer), k, v, rows, first, first + 128, True)
    tl.store(tile(out, rows, tl.arange(0, 128), 128), state[0] / state[2][:, None])


@triton.jit
def gathered(q, table, scales, indices, out, totals, count, NORMALISES: tl.constexpr = False):
    """64 x 512 sums. With ``scales``, the table holds bytes, and each 128 of a row have a scale."""
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 512)
    query, keys = dsa.alloc([64, 512], tl.float16, dsa.L1), dsa.alloc([32, 512], tl.float16, dsa.L1)
    dsa.copy(tile(q, rows, columns, 512), query)
    state = _empty_state(64, 512)
    for start in dsa.pipeline(0, count, 32, num_stages=2):
        chosen = tl.load(indices + tl.program_id(0) * count + start + tl.arange(0, 32))
        if scales is None:
            dsa.copy(tile(table, chosen, columns, 512), keys, mask=chosen[:, None] >= 0, other=0.0)
        else:
            raw = tl.load(tile(table, chosen, columns, 512), chosen[:, None] >= 0, other=0.0).to(tl.float32)
            factors = tl.load(tile(scales, chosen, tl.arange(0, 4), 4), chosen[:, None] >= 0, other=0.0)
            dsa.to_buffer(
                (raw.reshape(32, 4, 128) * factors[:, :, None]).reshape(32, 512).to(tl.float16), bind_buffer=keys
            )
        scores = tl.dot(dsa.to_tensor(query), tl.trans(dsa.to_tensor(keys)))
        state = _soften(state, tl.where(chosen[None, :] >= 0, scores, float("-inf")), dsa.to_tensor(keys))
    result = state[0] / state[2][:, None]
    if NORMALISES:
        result /= tl.max(result, 1)[:, None]  # needs whole rows
    tl.store(tile(out, rows, columns, 512), tl.where(tl.max(state[2], 0) > 0, result, 0.0))
    tl.store(totals + rows, state[2] * tl.exp2(state[1]))


@triton.jit
def recurrence(x, weights, steps):
    """Each iteration multiplies what the one before has stored."""
    rows, total = tl.arange(0, 128), tl.zeros([128, 128], tl.float32)
    left, right = dsa.alloc([128, 32], tl.float16, dsa.L1), dsa.alloc([32, 128], tl.float16, dsa.L1)
    for step in dsa.pipeline(0, steps, num_stages=8):
        dsa.copy(tile(x + step * 128 * 128, rows, tl.arange(0, 32), 128), left)  # stale
        dsa.copy(tile(weights, tl.arange(0, 32), tl.arange(0, 128), 128), right)
        total += tl.dot(dsa.to_tensor(left), dsa.to_tensor(right))
        tl.store(tile(x + (step + 1) * 128 * 128, rows, tl.arange(0, 128), 128), total)


@triton.jit
def unbuffered(a, b, c, depth, BN: tl.constexpr, STEP: tl.constexpr = 1):
    """No buffer is in the source. ``b`` has the depth along its rows, of which every ``STEP``-th element is used."""
    rows, columns, inner = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, BN), tl.arange(0, 64)
    total = tl.zeros([128, BN], tl.float32)
    for start in dsa.pipeline(0, depth, 64, num_stages=3):
        left = tl.load(tile(a, rows, start + inner, depth))
        if b.dtype.element_ty == tl.float16:
            right = tl.load(b + (columns[None, :] * depth + start + inner[:, None]) * STEP)
        else:
            right = tl.trans(tl.load(tile(b, columns, start + inner, depth)).to(tl.float16))
        total = tl.dot(left, right, total)
    tl.store(tile(c, rows, columns, BN), total)
