"""The gradients of sparse attention in one pass, with three roles: one gathers keys, and two sides multiply.

The left side finds a block's weights and the gradients of its scores. Each side then owns some columns of the queries'
gradients, and some of the keys'. The right side has more of those, and adds them up while the left scores the next
block. Shared memory holds one block of keys, which is free as soon as the queries' gradients have used it.
"""

import torch
import triton
import triton.language as tl

import tle
from tle import dsa
from tle.ops._kernels import addressing
from tle.ops._kernels.backward import LOG2E
from tle.ops._kernels.specialised import BLOCK, SIDES, slot


@triton.jit
def _part(buffer, FIRST: tl.constexpr, COUNT: tl.constexpr):
    return dsa.subview(buffer, (0, FIRST), (BLOCK, COUNT))


@triton.jit
def _columns(buffer, FIRST: tl.constexpr, COUNT: tl.constexpr):
    return dsa.to_tensor(_part(buffer, FIRST, COUNT))


@triton.jit
def _gather(work, tile, blocks, keys, key_rope, page_size, WIDTH: tl.constexpr):
    """It leaves the cache to the sums."""
    for step in range(tl.cdiv(tile.end, BLOCK)):
        block = addressing.find_keys(work.selector, tile, step * BLOCK, BLOCK)
        filled = blocks.writer().acquire(step)
        addressing.copy_keys(keys, block, _part(filled.k, 0, WIDTH), STAYS=False)
        if key_rope is not None:
            addressing.copy_keys(key_rope, block, _part(filled.k, WIDTH, filled.k.shape[1] - WIDTH), STAYS=False)
        rows = (block.page * page_size + block.row) * work.kv_heads + block.kv_head
        dsa.to_buffer(tl.where(block.valid, rows, -1).to(tl.int32), bind_buffer=filled.rows)
        blocks.writer().commit(step)


@triton.jit
def _key_part(p, d_s, q, d_o, FIRST: tl.constexpr):
    """Some columns of the gradients of a block's keys."""
    part = tl.dot(tl.trans(dsa.to_tensor(d_s)), _columns(q, FIRST, BLOCK))
    if d_o.shape[1] > FIRST:
        part = tl.dot(tl.trans(dsa.to_tensor(p)), _columns(d_o, FIRST, BLOCK), part)
    return part


@triton.jit
def _add(sums, rows, part, FIRST: tl.constexpr, WIDTH: tl.constexpr):
    """Of each 16 columns, a thread holds two pairs that lie 8 apart. In the sums they are adjacent, as one vector."""
    part = part.reshape(BLOCK, BLOCK // 16, 2, 4, 2).permute(0, 1, 3, 2, 4).reshape(BLOCK, BLOCK)
    pointers = sums + rows.to(tl.int64)[:, None] * WIDTH + tl.arange(FIRST, FIRST + BLOCK)[None, :]
    tl.atomic_add(pointers, part, rows[:, None] >= 0, sem="relaxed")


def in_order(sums: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The keys' gradients, from the sums whose columns the kernel has shuffled."""
    return sums.view(-1, 4, 2, 2).transpose(1, 2).to(dtype, memory_format=torch.contiguous_format).view(sums.shape)


@triton.jit
def _store(d_queries, tile, d_q, FIRST: tl.constexpr, WIDTH: tl.constexpr):
    pointers = d_queries + tile.rows[:, None] * WIDTH + tl.arange(FIRST, FIRST + d_q.shape[1])[None, :]
    tl.store(pointers, d_q, tile.live[:, None], eviction_policy="evict_first")


@triton.jit
def _left(tile, blocks, factors, q, d_o, statistics, d_queries, sums, scale, SHARE: tl.constexpr):
    HALF: tl.constexpr = d_o.shape[1] // 2
    lse = tl.load(statistics.lse + tile.rows, tile.live, other=0.0)[:, None] * LOG2E
    gate = 1.0 if statistics.gates is None else tl.load(statistics.gates + tile.rows, tile.live, other=0.0)[:, None]
    delta = tl.load(statistics.deltas + tile.rows, tile.live, other=0.0)[:, None] * scale
    d_q = tl.zeros([BLOCK, HALF], tl.float32)
    for step in range(tl.cdiv(tile.end, BLOCK)):
        block = blocks.reader("left").wait(step).slot
        scores = tl.dot(dsa.to_tensor(q), tl.trans(dsa.to_tensor(block.k)))
        d_p = tl.dot(dsa.to_tensor(d_o), tl.trans(_columns(block.k, 0, 2 * HALF)))
        p = tl.exp2(scores * (scale * LOG2E) - lse)
        d_s = tl.where(dsa.to_tensor(block.rows)[None, :] >= 0, p * (d_p * (gate * scale) - delta), 0.0).to(q.dtype)
        p = (p * gate).to(q.dtype)
        sent = factors.writer().acquire(step)
        dsa.to_buffer(p, bind_buffer=sent.p)
        dsa.to_buffer(d_s, bind_buffer=sent.d_s)
        factors.writer().commit(step)
        part = _key_part(sent.p, sent.d_s, q, d_o, 0)
        d_q = tl.dot(d_s, _columns(block.k, 0, HALF), d_q)
        rows = dsa.to_tensor(block.rows)
        _add(sums, rows, part, 0, q.shape[1])
        blocks.reader("left").release(step)
        for first in tl.static_range(BLOCK, SHARE, BLOCK):
            _add(sums, rows, _key_part(sent.p, sent.d_s, q, d_o, first), first, q.shape[1])
    _store(d_queries, tile, d_q, 0, q.shape[1])


@triton.jit
def _right(tile, blocks, factors, q, d_o, d_queries, sums, SHARE: tl.constexpr):
    """It has the rope's columns, and those of the keys from ``SHARE`` on."""
    HALF: tl.constexpr = d_o.shape[1] // 2
    ROPE_WIDTH: tl.constexpr = q.shape[1] - d_o.shape[1]
    d_q, d_q_rope = tl.zeros([BLOCK, HALF], tl.float32), tl.zeros([BLOCK, ROPE_WIDTH or 1], tl.float32)
    for step in range(tl.cdiv(tile.end, BLOCK)):
        block, received = blocks.reader("right").wait(step).slot, factors.reader().wait(step).slot
        part = _key_part(received.p, received.d_s, q, d_o, SHARE)
        d_q = tl.dot(dsa.to_tensor(received.d_s), _columns(block.k, HALF, HALF), d_q)
        if ROPE_WIDTH:
            d_q_rope = tl.dot(dsa.to_tensor(received.d_s), _columns(block.k, 2 * HALF, ROPE_WIDTH), d_q_rope)
        rows = dsa.to_tensor(block.rows)
        _add(sums, rows, part, SHARE, q.shape[1])
        blocks.reader("right").release(step)
        for first in tl.static_range(SHARE + BLOCK, q.shape[1], BLOCK):
            part = _key_part(received.p, received.d_s, q, d_o, first)
            if q.shape[1] == first + BLOCK:
                factors.reader().release(step)
            _add(sums, rows, part, first, q.shape[1])
        if q.shape[1] == SHARE + BLOCK:
            factors.reader().release(step)
    _store(d_queries, tile, d_q, HALF, q.shape[1])
    if ROPE_WIDTH:
        _store(d_queries, tile, d_q_rope, 2 * HALF, q.shape[1])


@triton.jit
def specialised_gradients(
    queries,
    query_rope,
    keys,
    key_rope,
    d_out,
    statistics,
    d_queries,
    sums,
    work,
    page_size,
    scale,
    WIDTH: tl.constexpr,
    ROPE_WIDTH: tl.constexpr,
):
    tile = addressing.tile_of_turn(work, 0, BLOCK)
    dtype: tl.constexpr = queries.data.dtype.element_ty
    q, d_o = dsa.alloc([BLOCK, WIDTH + ROPE_WIDTH], dtype, dsa.L1), dsa.alloc([BLOCK, WIDTH], dtype, dsa.L1)
    addressing.copy_queries(queries, tile, _part(q, 0, WIDTH))
    if ROPE_WIDTH:
        addressing.copy_queries(query_rope, tile, _part(q, WIDTH, ROPE_WIDTH))
    addressing.copy_queries(d_out, tile, d_o)
    # The left side adds to the keys only for as long as it would wait for the next block.
    SHARE: tl.constexpr = max(WIDTH // 2 - BLOCK, BLOCK)
    blocks = tle.pipe(capacity=1, readers=SIDES, k=slot(q.shape, dtype), rows=slot((BLOCK,), tl.int32))
    factors = tle.pipe(capacity=1, p=slot((BLOCK, BLOCK), dtype), d_s=slot((BLOCK, BLOCK), dtype))
    with tle.scope(role="gather", registers=40):
        _gather(work, tile, blocks, keys, key_rope, page_size, WIDTH)
    with tle.scope(role="left"):
        _left(tile, blocks, factors, q, d_o, statistics, d_queries, sums, scale, SHARE)
    with tle.scope(role="right"):
        _right(tile, blocks, factors, q, d_o, d_queries, sums, SHARE)
