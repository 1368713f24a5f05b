"""Sparse attention with three roles: one gathers keys, and two sides attend to them.

Keys come in pairs of blocks. Each side scores one block and passes its weights on, so that one side's softmax overlaps
the other's dots. Each side owns half of the output's columns, and adds both blocks to it.
"""

from collections import namedtuple

import triton
import triton.language as tl

import tle
from tle import dsa
from tle.dsa.ascend import L1
from tle.ops._kernels import addressing

BLOCK = tl.constexpr(64)
SIDES = tl.constexpr(("left", "right"))
#: Weights are relative to a base that may lag the peak by this many powers of two. Most rescales are then by 1.
LAG = tl.constexpr(8.0)
#: A side's pipes: the half of its block that only it reads, the other half, its weights, and its final sums.
Side = namedtuple("Side", "near far weights sums")


@triton.jit
def _slot(shape, dtype=tl.float32):
    return dsa.alloc((1,) + shape, dtype, L1)


@triton.jit
def _side(p, HALF: tl.constexpr, ROPE: tl.constexpr):
    near = tle.pipe(
        capacity=1, k=_slot((BLOCK, HALF), p.dtype), rope=_slot((BLOCK, ROPE), p.dtype), bias=_slot((BLOCK,))
    )
    far = tle.pipe(capacity=1, readers=SIDES, k=_slot((BLOCK, HALF), p.dtype))
    sums = tle.pipe(capacity=1, total=_slot((BLOCK,)), peak=_slot((BLOCK,)))
    return Side(near, far, tle.pipe(capacity=1, p=p, base=_slot((BLOCK,))), sums)


@triton.jit
def _gather(work, q_pipe, sides, queries, query_rope, keys, key_rope, HALF: tl.constexpr):
    step = 0
    for turn in range(addressing.turns(work)):
        tile, q = addressing.tile_of_turn(work, turn, BLOCK), q_pipe.writer().acquire(turn)
        addressing.copy_queries(queries, tile, q.q)
        addressing.copy_queries(query_rope, tile, q.rope)
        q_pipe.writer().commit(turn)
        for start in range(tile.first, tl.maximum(tile.end, tile.first + 1), 2 * BLOCK):
            blocks = [addressing.find_keys(work.selector, tile, start + side * BLOCK, BLOCK) for side in (0, 1)]
            for side in tl.static_range(2):
                near, far = sides[side].near.writer(), sides[side].far.writer()
                slot = near.acquire(step)
                addressing.copy_keys(key_rope, blocks[side], slot.rope)
                addressing.copy_keys(keys, blocks[side], slot.k, side * HALF)
                dsa.to_buffer(tl.where(blocks[side].valid, 0.0, float("-inf")), bind_buffer=slot.bias)
                near.commit(step)
                addressing.copy_keys(keys, blocks[side], far.acquire(step).k, (1 - side) * HALF)
                far.commit(step)
            step += 1


@triton.jit
def _score(q, first, k, scores=None):
    return tl.dot(dsa.to_tensor(dsa.subview(q, (0, first), k.shape)), tl.trans(dsa.to_tensor(k)), scores)


@triton.jit
def _add_their_block(far, weights, step, out, total, base):
    message, values = weights.wait(step).slot, far.wait(step).slot.k
    new_base = dsa.to_tensor(message.base)
    decay = tl.exp2(base - new_base)
    return tl.dot(dsa.to_tensor(message.p), dsa.to_tensor(values), out * decay[:, None]), total * decay, new_base


@triton.jit
def _attend(work, q_pipe, mine, theirs, results, scale, HALF: tl.constexpr, ROPE: tl.constexpr, SIDE: tl.constexpr):
    queries, near, far = q_pipe.reader(SIDES[SIDE]), mine.near.reader(), mine.far.reader(SIDES[SIDE])
    their_far, their_weights, step = theirs.far.reader(SIDES[SIDE]), theirs.weights.reader(), 0
    for turn in range(addressing.turns(work)):
        tile, q = addressing.tile_of_turn(work, turn, BLOCK), queries.wait(turn).slot
        peak = tl.full([BLOCK], addressing.FLOOR, tl.float32)
        base, total, out = peak, tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, HALF], tl.float32)
        for start in range(tile.first, tl.maximum(tile.end, tile.first + 1), 2 * BLOCK):
            block = near.wait(step).slot
            scores = _score(q.q, SIDE * HALF, block.k, _score(q.rope, 0, block.rope) if ROPE else None)
            scores = _score(q.q, (1 - SIDE) * HALF, far.wait(step).slot.k, scores)
            if SIDE == 1:
                out, total, base = _add_their_block(their_far, their_weights, step, out, total, base)
            bias = dsa.to_tensor(block.bias)
            scores = scores * scale + bias[None, :]
            peak = tl.maximum(peak, tl.max(scores, 1))
            new_base = tl.where(peak > base + LAG, peak, base)
            weights, decay, base = tl.exp2(scores - new_base[:, None]), tl.exp2(base - new_base), new_base
            if SIDE == 1:
                their_far.release(step)
                their_weights.release(step)
            message = mine.weights.writer().acquire(step)
            dsa.to_buffer(weights.to(block.k.dtype), bind_buffer=message.p)
            dsa.to_buffer(base, bind_buffer=message.base)
            mine.weights.writer().commit(step)
            far.release(step)
            if start + 2 * BLOCK >= tile.end:
                queries.release(turn)
            out = tl.dot(weights.to(block.k.dtype), dsa.to_tensor(block.k), out * decay[:, None])
            total = total * decay + tl.sum(weights, 1)
            near.release(step)
            if SIDE == 0:
                out, total, base = _add_their_block(their_far, their_weights, step, out, total, base)
                their_far.release(step)
                their_weights.release(step)
            step += 1

        sums = mine.sums.writer().acquire(turn)
        dsa.to_buffer(total, bind_buffer=sums.total)
        dsa.to_buffer(peak, bind_buffer=sums.peak)
        mine.sums.writer().commit(turn)
        sums = theirs.sums.reader().wait(turn).slot
        total, peak = total + dsa.to_tensor(sums.total), tl.maximum(peak, dsa.to_tensor(sums.peak))
        theirs.sums.reader().release(turn)
        addressing.store_output(results, tile, out, base, total, 2 * HALF, SIDE * HALF)
        if SIDE == 0:
            addressing.store_statistics(results, tile.rows, tile.live, peak, total * tl.exp2(base - peak))


@triton.jit
def specialised_attention(
    queries, query_rope, keys, key_rope, values, work, results, scale, WIDTH: tl.constexpr, ROPE_WIDTH: tl.constexpr
):
    """Each program takes many tiles in turn, so that it gathers for the next while it finishes the last."""
    p, rope = (
        _slot((BLOCK, BLOCK), keys.data.dtype.element_ty),
        _slot((BLOCK, ROPE_WIDTH or 1), keys.data.dtype.element_ty),
    )
    q_pipe = tle.pipe(capacity=1, readers=SIDES, q=_slot((BLOCK, WIDTH), p.dtype), rope=rope)
    left, right = _side(p, WIDTH // 2, ROPE_WIDTH or 1), _side(p, WIDTH // 2, ROPE_WIDTH or 1)  # they use `p` in turn
    with tle.scope(role="gather"):
        _gather(work, q_pipe, (left, right), queries, query_rope, keys, key_rope, WIDTH // 2)
    with tle.scope(role="left"):
        _attend(work, q_pipe, left, right, results, scale, WIDTH // 2, ROPE_WIDTH, 0)
    with tle.scope(role="right"):
        _attend(work, q_pipe, right, left, results, scale, WIDTH // 2, ROPE_WIDTH, 1)
