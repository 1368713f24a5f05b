"""The indexer's score of a query and a key: the sum over heads of ``weight * relu(query . key)``."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.ops._kernels import float8


class Keys(NamedTuple):
    """Without a page table, a batch is a page."""

    rows: Any  # a View, [page, row, column]
    scales: Any  # a View, [page, row], or None
    capacity: Any  # the most keys that a batch can have
    page_table: Any = None  # a View, [batch, page]
    pages: Any = None
    PAGE_SIZE: Any = None


@triton.jit
def relu(scores):
    return tl.maximum(scores, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _copy_rows(rows, starts, valid, buffer, other: tl.constexpr = None):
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
def _fill(rows, live, first, end, BLOCK: tl.constexpr):
    for start in range(first, end, BLOCK):
        columns = start + tl.arange(0, BLOCK)[None, :]
        tl.store(rows[:, None] + columns, float("-inf"), live[:, None] & (columns < end))


@triton.jit
def index_scores(
    queries,
    weights,
    keys,
    starts,
    ends,
    out,
    tokens,
    columns,
    columns_per_program,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    FILLS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
    STAGES: tl.constexpr,
):
    """One program takes ``BLOCK_T`` tokens of a batch. Unless it ``FILLS``, it skips keys outside all their bounds."""
    blocks = tl.cdiv(tokens, BLOCK_T)
    batch, first_token = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK_T
    live, rows = first_token + tl.arange(0, BLOCK_T) < tokens, batch * tokens + first_token + tl.arange(0, BLOCK_T)
    lows = tl.zeros([BLOCK_T], tl.int32) if starts is None else tl.load(starts + rows, live, other=columns)
    highs = tl.load(ends + rows, live, other=0)
    first_column = tl.program_id(1) * columns_per_program
    end_column = tl.minimum(first_column + columns_per_program, columns)
    first, end = end_column, 0
    for query in tl.static_range(BLOCK_T):
        bounds = batch * tokens + tl.minimum(first_token + query, tokens - 1)
        first = 0 if starts is None else tl.minimum(first, tl.load(starts + bounds))
        end = tl.maximum(end, tl.load(ends + bounds))
    first = tl.maximum(first, first_column) // BLOCK_N * BLOCK_N
    end = tl.maximum(tl.minimum(end, tl.minimum(end_column, keys.capacity)), first)
    out_rows = out + rows * columns

    dtype: tl.constexpr = tl.float16 if queries.data.dtype.element_ty == tl.int8 else queries.data.dtype.element_ty
    pairs = tl.arange(0, BLOCK_T * BLOCK_H)
    token, head = (first_token + pairs // BLOCK_H).to(tl.int64), (pairs % BLOCK_H).to(tl.int64)
    is_head = (token < tokens) & (head < HEADS)
    q = dsa.alloc([BLOCK_T * BLOCK_H, WIDTH], dtype, dsa.L1)
    offsets = batch * queries.strides[0] + token * queries.strides[1] + head * queries.strides[2]
    _copy_rows(queries, offsets, is_head, q, other=0.0)
    w = tl.load(weights + (batch * tokens + token) * HEADS + head, is_head, other=0.0).to(tl.float32)

    for start in dsa.pipeline(first, end, BLOCK_N, num_stages=STAGES):
        page, row, valid = _find_keys(keys, batch, start, end, BLOCK_N)
        k = dsa.alloc([BLOCK_N, WIDTH], dtype, dsa.L1)
        _copy_rows(keys.rows, page * keys.rows.strides[0] + row * keys.rows.strides[1], valid, k)
        if keys.scales is not None:
            scales = keys.scales.data + page * keys.scales.strides[0] + row * keys.scales.strides[1]
            scale = tl.load(scales, valid, other=0.0)
        # With keys as rows, the sum over heads stays within a few threads of a GPU.
        products = relu(tl.dot(dsa.to_tensor(k), tl.trans(dsa.to_tensor(q)))) * w[None, :]
        scores = tl.trans(tl.sum(products.reshape(BLOCK_N, BLOCK_T, BLOCK_H), 2))
        if keys.scales is not None:
            scores *= scale[None, :]
        positions = start + tl.arange(0, BLOCK_N)[None, :]
        if FILLS or keys.page_table is not None:
            inside = valid[None, :] & (positions >= lows[:, None]) & (positions < highs[:, None])
            scores = tl.where(inside, scores, float("-inf"))
        tl.store(out_rows[:, None] + positions, scores, live[:, None] & (positions < (end_column if FILLS else end)))

    if FILLS:
        _fill(out_rows, live, first_column, first, 1024)
        _fill(out_rows, live, tl.cdiv(end, BLOCK_N) * BLOCK_N, end_column, 1024)
