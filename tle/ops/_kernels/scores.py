"""The indexer's score of a query and a key: the sum over heads of ``weight * relu(query . key)``."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.ops._kernels import float8
from tle.runtime.api import jit


class Keys(NamedTuple):
    """Without a page table, a batch is a page."""

    rows: Any  # a View, [page, row, column]
    scales: Any  # a View, [page, row], or None
    page_table: Any = None  # a View, [batch, page]
    pages: Any = None
    PAGE_SIZE: Any = None


class Tile(NamedTuple):
    """A program's tokens, and the columns that it scores for them."""

    batch: Any
    token: Any  # the first
    first: Any
    end: Any
    lows: Any  # each token's bounds, as a column
    highs: Any


@triton.jit
def relu(scores):
    return tl.maximum(scores, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def sum_heads(products, weights, BLOCK_H: tl.constexpr):
    """From ``[key, token and head]`` to ``[key, token]``. With keys as rows, a sum stays within a few GPU threads."""
    terms = relu(products) * weights[None, :]
    return tl.sum(terms.reshape(terms.shape[0], terms.shape[1] // BLOCK_H, BLOCK_H), 2)


@triton.jit
def copy_rows(rows, starts, valid, buffer, other: tl.constexpr = None):
    pointers = rows.data + starts[:, None] + tl.arange(0, buffer.shape[1])[None, :].to(tl.int64) * rows.strides[-1]
    if rows.data.dtype.element_ty == tl.int8:
        dsa.to_buffer(float8.widen(tl.load(pointers, valid[:, None], other=0)), bind_buffer=buffer)
    else:
        dsa.copy(pointers, buffer, mask=valid[:, None], other=other)


@triton.jit
def _find_keys(keys, batch, start, end, BLOCK_N: tl.constexpr):
    """The pages and rows of a block of keys, and which of them exist."""
    positions = start + tl.arange(0, BLOCK_N)
    if keys.page_table is None:
        return batch, positions.to(tl.int64), positions < end
    else:
        table = keys.page_table.data + batch * keys.page_table.strides[0]
        if keys.PAGE_SIZE % BLOCK_N == 0:
            page = tl.load(table + start // keys.PAGE_SIZE * keys.page_table.strides[1])
            rows = start % keys.PAGE_SIZE + tl.arange(0, BLOCK_N)
            valid = positions < tl.where((page >= 0) & (page < keys.pages), end, 0)
        else:
            page = tl.load(table + positions // keys.PAGE_SIZE * keys.page_table.strides[1], positions < end, other=-1)
            rows, valid = positions % keys.PAGE_SIZE, (page >= 0) & (page < keys.pages)
        return page.to(tl.int64), rows.to(tl.int64), valid


@triton.jit
def bounds_of(starts, ends, row, limit):
    start = 0 if starts is None else tl.minimum(tl.maximum(tl.load(starts + row), 0), limit)
    return start, tl.maximum(tl.minimum(tl.load(ends + row), limit), start)


@triton.jit
def find_tile(starts, ends, tokens, limit, columns_per_program, BLOCK_T: tl.constexpr, BLOCK_N: tl.constexpr):
    blocks = tl.cdiv(tokens, BLOCK_T)
    batch, token = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK_T
    first, end, lows, highs = limit, 0, tl.zeros([BLOCK_T, 1], tl.int32), tl.zeros([BLOCK_T, 1], tl.int32)
    for number in tl.static_range(BLOCK_T):
        low, high = bounds_of(starts, ends, batch * tokens + tl.minimum(token + number, tokens - 1), limit)
        first, end = tl.minimum(first, low), tl.maximum(end, high)
        is_mine = (tl.arange(0, BLOCK_T)[:, None] == number) & (token + number < tokens)
        lows, highs = (low, high) if BLOCK_T == 1 else (tl.where(is_mine, low, lows), tl.where(is_mine, high, highs))
    first = tl.maximum(first // BLOCK_N * BLOCK_N, tl.program_id(1) * columns_per_program)
    return Tile(batch, token, first, tl.minimum(end, (tl.program_id(1) + 1) * columns_per_program), lows, highs)


@triton.jit
def load_queries(queries, weights, batch, first_token, tokens, q, HEADS: tl.constexpr, BLOCK_H: tl.constexpr):
    """Fills ``q`` with a row for each token and head, and returns the rows' weights."""
    pairs = tl.arange(0, q.shape[0])
    token, head = (first_token + pairs // BLOCK_H).to(tl.int64), (pairs % BLOCK_H).to(tl.int64)
    is_head = (token < tokens) & (head < HEADS)
    offsets = batch * queries.strides[0] + token * queries.strides[1] + head * queries.strides[2]
    copy_rows(queries, offsets, is_head, q, other=0.0)
    return tl.load(weights + (batch * tokens + token) * HEADS + head, is_head, other=0.0).to(tl.float32)


@jit
def fill_outside(starts, ends, out, limit, columns, BLOCK: tl.constexpr):
    """Writes -inf where ``index_scores`` writes nothing. The grid's second axis shares a row."""
    row = tl.program_id(0).to(tl.int64)
    start, end = bounds_of(starts, ends, row, limit)
    for first in range(tl.program_id(1) * BLOCK, start, tl.num_programs(1) * BLOCK):
        positions = first + tl.arange(0, BLOCK)
        tl.store(out + row * columns + positions, float("-inf"), positions < start)
    for first in range(end + tl.program_id(1) * BLOCK, columns, tl.num_programs(1) * BLOCK):
        positions = first + tl.arange(0, BLOCK)
        tl.store(out + row * columns + positions, float("-inf"), positions < columns)


@triton.jit
def index_scores(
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
    """One program takes ``BLOCK_T`` tokens of a batch, and some columns. Keys from ``limit`` on do not exist."""
    tile = find_tile(starts, ends, tokens, limit, columns_per_program, BLOCK_T, BLOCK_N)
    out_rows = out + (tile.batch * tokens + tile.token + tl.arange(0, BLOCK_T)[:, None]) * columns
    dtype: tl.constexpr = tl.float16 if queries.data.dtype.element_ty == tl.int8 else queries.data.dtype.element_ty
    q = dsa.alloc([BLOCK_T * BLOCK_H, WIDTH], dtype, dsa.L1)
    w = load_queries(queries, weights, tile.batch, tile.token, tokens, q, HEADS, BLOCK_H)

    for start in dsa.pipeline(tile.first, tile.end, BLOCK_N, num_stages=STAGES):
        page, row, valid = _find_keys(keys, tile.batch, start, tile.end, BLOCK_N)
        k = dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        copy_rows(keys.rows, page * keys.rows.strides[0] + row * keys.rows.strides[1], valid, k)
        if keys.scales is not None:
            scales = keys.scales.data + page * keys.scales.strides[0] + row * keys.scales.strides[1]
            scale = tl.load(scales, valid, other=0.0)
        scores = tl.trans(sum_heads(tl.dot(dsa.to_tensor(k), tl.trans(dsa.to_tensor(q))), w, BLOCK_H))
        if keys.scales is not None:
            scores *= scale[None, :]
        if keys.page_table is not None:
            scores = tl.where((page >= 0) & (page < keys.pages), scores, float("-inf"))
        positions = start + tl.arange(0, BLOCK_N)[None, :]
        tl.store(out_rows + positions, scores, (positions >= tile.lows) & (positions < tile.highs))
