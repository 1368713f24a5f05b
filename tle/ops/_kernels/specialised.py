"""Sparse attention with three roles: one gathers keys, and two sides attend to them.

The sides take blocks of keys in turn. One scores a block and passes the weights on, with their base, so that each
side's softmax overlaps the other's dots. Each owns half of the output's columns, and adds every block. It keeps the
peak and the total of its own blocks, and the sides exchange those at the end.
"""

from collections import namedtuple

import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from tle.ops._kernels import addressing, softmax

BLOCK, SIDES = tl.constexpr(64), tl.constexpr(("left", "right"))
#: A side's pipes: for the half of its block that only it reads, for the other half, and for what it tells the other.
Side = namedtuple("Side", "near far weights statistics")
#: The pipes that the gathering role fills once for each tile.
TilePipes = namedtuple("TilePipes", "q rope found")


@triton.jit
def slot(shape, dtype=tl.float32):
    return dsa.alloc((1,) + shape, dtype, dsa.L1)


@triton.jit
def _side(p, HALF: tl.constexpr, ROPE: tl.constexpr):
    rope, bias = slot((BLOCK, ROPE), p.dtype), slot((BLOCK,))
    return Side(
        near=tle.pipe(capacity=1, k=slot((BLOCK, HALF), p.dtype), rope=rope, bias=bias),
        far=tle.pipe(capacity=1, readers=SIDES, k=slot((BLOCK, HALF), p.dtype)),
        weights=tle.pipe(capacity=1, p=p, base=slot((BLOCK,))),
        statistics=tle.pipe(capacity=1, total=slot((BLOCK,)), peak=slot((BLOCK,))),
    )


@triton.jit
def _has_keys(work, tile):
    """Reads indices again until one is valid. The gathering loop has no register to spare for remembering that."""
    found, start = 0, tile.first
    while (found == 0) & (start < tile.end):
        found = tl.max(addressing.find_keys(work.selector, tile, start, BLOCK).valid.to(tl.int32), 0)
        start += BLOCK
    return found


@triton.jit
def _gather(work, pipes, sides, queries, query_rope, keys, key_rope, HALF: tl.constexpr):
    step = 0
    for turn in range(addressing.turns(work)):
        tile = addressing.tile_of_turn(work, turn, BLOCK)
        addressing.copy_queries(query_rope, tile, pipes.rope.writer().acquire(turn).rope)
        pipes.rope.writer().commit(turn)
        addressing.copy_queries(queries, tile, pipes.q.writer().acquire(turn).q)
        pipes.q.writer().commit(turn)
        for start in range(tile.first, tl.maximum(tile.end, tile.first + 1), 2 * BLOCK):
            for side in tl.static_range(2):
                block = addressing.find_keys(work.selector, tile, start + side * BLOCK, BLOCK)
                near = sides[side].near.writer().acquire(step)
                addressing.copy_keys(key_rope, block, near.rope)
                addressing.copy_keys(keys, block, near.k, side * HALF)
                dsa.to_buffer(tl.where(block.valid, 0.0, float("-inf")), bind_buffer=near.bias)
                sides[side].near.writer().commit(step)
                addressing.copy_keys(keys, block, sides[side].far.writer().acquire(step).k, (1 - side) * HALF)
                sides[side].far.writer().commit(step)
            step += 1
        has_keys = tl.full([1], _has_keys(work, tile), tl.float32)
        dsa.to_buffer(has_keys, bind_buffer=pipes.found.writer().acquire(turn).has_keys)
        pipes.found.writer().commit(turn)


@triton.jit
def _score(q, first, k, scores):
    return tl.dot(dsa.to_tensor(dsa.subview(q, (0, first), k.shape)), tl.trans(dsa.to_tensor(k)), scores)


@triton.jit
def _receive(theirs, step, state):
    """The other side's weights, and the state after its block."""
    message = theirs.weights.reader().wait(step).slot
    out, old_base, total, peak = state
    base = dsa.to_tensor(message.base)
    decay = tl.exp2(old_base - base)
    return message.p, (out * decay[:, None], base, total * decay, peak)


@triton.jit
def _take_block(
    state, query, mine, theirs, step, scale, q_pipe, turn, is_last, SIDE: tl.constexpr, FOLLOWS: tl.constexpr
):
    """Scores this side's block. Meanwhile it adds the other side's block before it, if it ``FOLLOWS`` one."""
    before, (q, rope) = step - 1 + SIDE, query
    if FOLLOWS:
        values = theirs.far.reader(SIDES[SIDE]).wait(before).slot.k
    near = mine.near.reader().wait(step).slot
    scores = tl.dot(rope, tl.trans(dsa.to_tensor(near.rope))) if rope.shape[1] > 1 else None
    scores = _score(q, SIDE * near.k.shape[1], near.k, scores)
    if FOLLOWS:
        p, state = _receive(theirs, before, state)
    out, old_base, total, peak = state
    scores = _score(q, (1 - SIDE) * near.k.shape[1], mine.far.reader(SIDES[SIDE]).wait(step).slot.k, scores)
    if FOLLOWS:
        out = tl.dot(dsa.to_tensor(p), dsa.to_tensor(values), out)
    bias = dsa.to_tensor(near.bias)
    scores = scores * scale + bias[None, :]
    peak = softmax.update_peak(peak, scores)
    mine.far.reader(SIDES[SIDE]).release(step)
    if FOLLOWS:
        theirs.far.reader(SIDES[SIDE]).release(before)
        theirs.weights.reader().release(before)
    if is_last:
        q_pipe.reader(SIDES[SIDE]).release(turn)
    base = softmax.update_base(old_base, peak)
    weights, decay = tl.exp2(scores - base[:, None]), tl.exp2(old_base - base)
    total = total * decay + tl.sum(weights, 1)
    message = mine.weights.writer().acquire(step)
    dsa.to_buffer(weights.to(near.k.dtype), bind_buffer=message.p)
    dsa.to_buffer(base, bind_buffer=message.base)
    mine.weights.writer().commit(step)
    out = tl.dot(weights.to(near.k.dtype), dsa.to_tensor(near.k), out * decay[:, None])
    mine.near.reader().release(step)
    return out, base, total, peak


@triton.jit
def _attend(work, pipes, mine, theirs, results, scale, HALF: tl.constexpr, SIDE: tl.constexpr):
    step, lowest = 0, softmax.lowest_peak(BLOCK)
    for turn in range(addressing.turns(work)):
        tile = addressing.tile_of_turn(work, turn, BLOCK)
        # The dots are bound by reads of shared memory, so the part of the query that fits stays in registers.
        rope = dsa.to_tensor(pipes.rope.reader(SIDES[SIDE]).wait(turn).slot.rope)
        pipes.rope.reader(SIDES[SIDE]).release(turn)
        query = pipes.q.reader(SIDES[SIDE]).wait(turn).slot.q, rope
        state = tl.zeros([BLOCK, HALF], tl.float32), lowest, tl.zeros([BLOCK], tl.float32), lowest
        last = step + tl.maximum(tile.end - tile.first - 1, 0) // (2 * BLOCK)
        if SIDE == 0:
            state = _take_block(state, query, mine, theirs, step, scale, pipes.q, turn, step == last, SIDE, False)
        for later in range(step + 1 - SIDE, last + 1):
            state = _take_block(state, query, mine, theirs, later, scale, pipes.q, turn, later == last, SIDE, True)
        if SIDE == 0:
            values = theirs.far.reader(SIDES[SIDE]).wait(last).slot.k
            p, state = _receive(theirs, last, state)
        out, base, total, peak = state
        own = mine.statistics.writer().acquire(turn)
        dsa.to_buffer(total, bind_buffer=own.total)
        dsa.to_buffer(peak, bind_buffer=own.peak)
        mine.statistics.writer().commit(turn)
        if SIDE == 0:
            out = tl.dot(dsa.to_tensor(p), dsa.to_tensor(values), out)
            theirs.far.reader(SIDES[SIDE]).release(last)
            theirs.weights.reader().release(last)
        other = theirs.statistics.reader().wait(turn).slot
        total, peak = total + dsa.to_tensor(other.total), tl.maximum(peak, dsa.to_tensor(other.peak))
        theirs.statistics.reader().release(turn)
        found = pipes.found.reader(SIDES[SIDE]).wait(turn).slot.has_keys
        has_keys = dsa.extract_element(dsa.to_tensor(found), (0,)) > 0
        pipes.found.reader(SIDES[SIDE]).release(turn)
        if SIDE == 1:
            softmax.store_statistics(results, tile.rows, tile.live, peak, total * tl.exp2(base - peak), has_keys)
        if has_keys:  # A branch spares the usual tile a select for each element.
            softmax.store_output(results, tile, out, base, total, tl.full([BLOCK], 1, tl.int1), 2 * HALF, SIDE * HALF)
        else:
            softmax.store_output(results, tile, out, base, total, tl.full([BLOCK], 0, tl.int1), 2 * HALF, SIDE * HALF)
        step = last + 1


@triton.jit
def specialised_attention(
    queries, query_rope, keys, key_rope, values, work, results, scale, WIDTH: tl.constexpr, ROPE_WIDTH: tl.constexpr
):
    """Each program takes many tiles in turn, so that it gathers for the next while it finishes the last."""
    p = slot((BLOCK, BLOCK), queries.data.dtype.element_ty)  # the sides use it in turn
    pipes = TilePipes(
        q=tle.pipe(capacity=1, readers=SIDES, q=slot((BLOCK, WIDTH), p.dtype)),
        rope=tle.pipe(capacity=1, readers=SIDES, rope=slot((BLOCK, ROPE_WIDTH or 1), p.dtype)),
        found=tle.pipe(capacity=1, readers=SIDES, has_keys=slot((1,))),
    )
    left, right = _side(p, WIDTH // 2, ROPE_WIDTH or 1), _side(p, WIDTH // 2, ROPE_WIDTH or 1)
    with tle.scope(role="gather", registers=72):
        _gather(work, pipes, (left, right), queries, query_rope, keys, key_rope, WIDTH // 2)
    with tle.scope(role="left"):
        _attend(work, pipes, left, right, results, scale, WIDTH // 2, 0)
    with tle.scope(role="right"):
        _attend(work, pipes, right, left, results, scale, WIDTH // 2, 1)
