"""The indexer's scores with five roles: one copies keys, and four scorers each multiply them by tokens of their own.

A key is then read once for all four, and one scorer's sum over heads overlaps the dots of the others.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from tle.ops._kernels.scores import bounds_of, copy_rows, find_tile, load_queries, sum_heads

SCORERS = tl.constexpr(("first", "second", "third", "fourth"))
#: A scorer multiplies this many keys at a time, by this many pairs of a token and a head.
KEYS, PAIRS = tl.constexpr(64), tl.constexpr(128)


class Rows(NamedTuple):
    """Where the scores of a scorer's tokens go, and their bounds."""

    out: Any
    lows: Any
    highs: Any


@triton.jit
def _copy_keys(writer, keys, batch, first, steps, limit, BLOCK_N: tl.constexpr):
    for step in range(steps):
        rows, slot = first + step * BLOCK_N + tl.arange(0, BLOCK_N), writer.acquire(step)
        starts = batch * keys.rows.strides[0] + rows.to(tl.int64) * keys.rows.strides[1]
        copy_rows(keys.rows, starts, rows < limit, slot.k, other=0.0)
        if keys.scales is not None:
            scales = keys.scales.data + batch * keys.scales.strides[0] + rows.to(tl.int64) * keys.scales.strides[1]
            dsa.copy(scales, slot.scale, mask=rows < limit, other=0.0)
        writer.commit(step)


@triton.jit
def _score(reader, q, w, rows, first, steps, BLOCK_H: tl.constexpr, HAS_SCALES: tl.constexpr):
    for step in range(steps):
        slot = reader.wait(step).slot
        for row in tl.static_range(0, slot.k.shape[0], KEYS):
            k = dsa.subview(slot.k, (row, 0), (KEYS, q.shape[1]))
            products = tl.dot(dsa.to_tensor(k), tl.trans(dsa.to_tensor(q)))
            scale = dsa.to_tensor(dsa.subview(slot.scale, (row,), (KEYS,)))[:, None] if HAS_SCALES else 1.0
            if row + KEYS == slot.k.shape[0]:
                reader.release(step)
            positions = first + step * slot.k.shape[0] + row + tl.arange(0, KEYS)[:, None]
            scores = sum_heads(products, w, BLOCK_H) * scale
            tl.store(rows.out + positions, scores, (positions >= rows.lows) & (positions < rows.highs))


@triton.jit
def specialised_scores(
    queries,
    weights,
    keys,
    starts,
    ends,
    out,
    tokens,
    limit,
    columns,
    columns_per_program,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    """As ``index_scores``, but with no page table. ``BLOCK_T * BLOCK_H`` gives each scorer its pairs."""
    tile = find_tile(starts, ends, tokens, limit, columns_per_program, BLOCK_T, BLOCK_N)
    if tile.first >= tile.end:
        return
    dtype: tl.constexpr = queries.data.dtype.element_ty
    k, scale = dsa.alloc([STAGES, BLOCK_N, WIDTH], dtype, dsa.L1), dsa.alloc([STAGES, BLOCK_N], tl.float32, dsa.L1)
    ring, steps = tle.pipe(capacity=STAGES, readers=SCORERS, k=k, scale=scale), tl.cdiv(tile.end - tile.first, BLOCK_N)
    with tle.scope(role="copy", registers=32):
        _copy_keys(ring.writer(), keys, tile.batch, tile.first, steps, limit, BLOCK_N)
    for number in tl.static_range(len(SCORERS)):
        with tle.scope(role=SCORERS[number]):
            token, q = tile.token + number * (PAIRS // BLOCK_H), dsa.alloc([PAIRS, WIDTH], dtype, dsa.L1)
            w = load_queries(queries, weights, tile.batch, token, tokens, q, HEADS, BLOCK_H)
            own = token + tl.arange(0, PAIRS // BLOCK_H)[None, :]
            lows, highs = bounds_of(starts, ends, tile.batch * tokens + tl.minimum(own, tokens - 1), limit)
            rows = Rows(out + (tile.batch * tokens + own) * columns, lows, tl.where(own < tokens, highs, 0))
            _score(ring.reader(SCORERS[number]), q, w, rows, tile.first, steps, BLOCK_H, keys.scales is not None)
