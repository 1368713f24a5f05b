"""Causal attention with roles written by hand, which the GPU benchmark times beside the plain loop."""

import triton
import triton.language as tl

import tle
from tle import dsa

HALVES = tl.constexpr(("top", "bottom"))


@triton.jit
def _tile(turn, blocks):
    """The first row of a head, and a block of its queries. Long and short blocks alternate, to even out the work."""
    pair = tl.program_id(0) + turn // 2 * tl.num_programs(0)
    short = pair % (blocks // 2)
    return pair // (blocks // 2) * blocks, tl.where(turn % 2 == 0, blocks - 1 - short, short)


@triton.jit
def _send(pipe, step, pointer, block):
    slot = pipe.writer().acquire(step).rows
    rows, columns = tl.arange(0, slot.shape[0]), tl.arange(0, slot.shape[1])
    dsa.copy(
        pointer + block.to(tl.int64) * rows.numel * columns.numel + rows[:, None] * columns.numel + columns[None, :],
        slot,
    )
    pipe.writer().commit(step)


@triton.jit
def _produce(pipes, q_ptr, k_ptr, v_ptr, turns, blocks):
    queries, keys, values = pipes
    step = 0
    for turn in range(turns):
        head, block = _tile(turn, blocks)
        _send(keys, step, k_ptr, head + block)
        _send(queries, turn, q_ptr, head + block)
        for back in range(block):
            _send(keys, step + 1, k_ptr, head + block - 1 - back)
            _send(values, step, v_ptr, head + block - back)
            step += 1
        _send(values, step, v_ptr, head)
        step += 1


@triton.jit
def _softmax(scores, base, total, scale):
    """The base may lag the row's peak by 2**8. It then seldom moves, and the compiler skips a rescale by 1."""
    peak = tl.max(scores, 1) * scale
    new_base = tl.where(peak > base + 8.0, peak, base)
    weights, decay = tl.exp2(scores * scale - new_base[:, None]), tl.exp2(base - new_base)
    return weights, decay, new_base, total * decay + tl.sum(weights, 1)


@triton.jit
def _consume(
    pipes,
    out_ptr,
    turns,
    blocks,
    scale,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    OVERLAP: tl.constexpr,
    HALF: tl.constexpr,
):
    """Goes back from the diagonal. With ``OVERLAP``, a block's softmax runs beside the last dot of the block before."""
    queries, keys, values = pipes[0].reader(HALVES[HALF]), pipes[1].reader(HALVES[HALF]), pipes[2].reader(HALVES[HALF])
    rows, step = HALF * BLOCK // 2 + tl.arange(0, BLOCK // 2), 0
    for turn in range(turns):
        head, block = _tile(turn, blocks)
        q = dsa.subview(queries.wait(turn).slot.rows, (HALF * BLOCK // 2, 0), (BLOCK // 2, WIDTH))
        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(keys.wait(step).slot.rows)))
        keys.release(step)
        scores = tl.where(tl.arange(0, BLOCK)[None, :] <= rows[:, None], scores, float("-inf"))
        zeros = tl.zeros([BLOCK // 2], tl.float32)
        weights, decay, base, total = _softmax(scores, zeros - 1e30, zeros, scale)
        p, out = weights.to(q.dtype), tl.zeros([BLOCK // 2, WIDTH], tl.float32)
        for _ in range(block):
            if not OVERLAP:
                out = tl.dot(p, dsa.to_tensor(values.wait(step).slot.rows), out)
            scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(keys.wait(step + 1).slot.rows)))
            if OVERLAP:
                out = tl.dot(p, dsa.to_tensor(values.wait(step).slot.rows), out)
            weights, decay, base, total = _softmax(scores, base, total, scale)
            keys.release(step + 1)
            values.release(step)
            p, out = weights.to(q.dtype), out * decay[:, None]
            step += 1
        queries.release(turn)
        out = tl.dot(p, dsa.to_tensor(values.wait(step).slot.rows), out)
        values.release(step)
        step += 1
        first = out_ptr + (head + block).to(tl.int64) * BLOCK * WIDTH
        tl.store(first + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], out * (1 / total)[:, None])


@triton.jit
def _ring(dtype: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr, WIDTH: tl.constexpr):
    return tle.pipe(capacity=SLOTS, readers=HALVES, rows=dsa.alloc([SLOTS, BLOCK, WIDTH], dtype, dsa.L1))


@triton.jit
def causal_attention(
    q_ptr, k_ptr, v_ptr, out_ptr, heads, length, scale,
    BLOCK: tl.constexpr, WIDTH: tl.constexpr, STAGES: tl.constexpr, OVERLAP: tl.constexpr,
):  # fmt: skip
    """For contiguous ``[heads, length, WIDTH]`` and an even number of blocks. ``scale`` is positive, with log2(e)."""
    dtype: tl.constexpr = q_ptr.dtype.element_ty
    pipes = _ring(dtype, 1, BLOCK, WIDTH), _ring(dtype, STAGES, BLOCK, WIDTH), _ring(dtype, STAGES, BLOCK, WIDTH)
    blocks = length // BLOCK
    turns = 2 * tl.cdiv(heads * blocks // 2 - tl.program_id(0), tl.num_programs(0))
    with tle.scope(role="producer"):
        _produce(pipes, q_ptr, k_ptr, v_ptr, turns, blocks)
    with tle.scope(role="top"):
        _consume(pipes, out_ptr, turns, blocks, scale, BLOCK, WIDTH, OVERLAP, 0)
    with tle.scope(role="bottom"):
        _consume(pipes, out_ptr, turns, blocks, scale, BLOCK, WIDTH, OVERLAP, 1)
