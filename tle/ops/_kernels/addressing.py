"""Where sparse attention finds its queries and keys, and leaves its results: strides, lengths, paging and splits."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

#: Stands for "no key yet". Being finite, it keeps ``exp2(peak - peak)`` from being NaN.
FLOOR = tl.constexpr(-1e30)
LN2 = tl.constexpr(0.6931471805599453)


class View(NamedTuple):
    """A strided tensor. Queries are ``[batch, token, head, column]`` and keys ``[page, row, column]``.

    Without paging, a batch is a page. Packed sequences have one batch or page.
    """

    data: Any
    strides: Any


class Selector(NamedTuple):
    """Which keys each query attends to. A part that does not apply is ``None``."""

    indices: Any  # a View, [batch, token, entry]
    entries: Any
    tokens: Any  # of each batch
    capacity: Any  # the most keys that a sequence can have
    entry_counts: Any = None  # of each query, where fewer than all count
    batches: Any = None
    query_lengths: Any = None
    key_lengths: Any = None
    page_table: Any = None  # a View, [batch, page]
    pages: Any = None
    PAGE_SIZE: Any = None
    KEYS_PER_ENTRY: Any = tl.constexpr(1)
    PACKED_QUERIES: Any = tl.constexpr(False)  # then the lengths are running totals
    PACKED_KEYS: Any = tl.constexpr(False)
    CAUSAL: Any = tl.constexpr(False)


class Results(NamedTuple):
    """Contiguous ``[split, query, head, ...]`` tensors."""

    out: Any
    peaks: Any
    totals: Any
    sinks: Any
    LOG_TOTALS: Any  # whether `totals` gets the log-sum-exp, or the sum relative to the peak


class Selection(NamedTuple):
    """One query's share of a :class:`Selector`."""

    batch: Any  # for addressing the query
    token: Any
    sequence: Any  # for addressing its keys
    indices: Any
    slot_count: Any  # entries times KEYS_PER_ENTRY
    first_key: Any
    limit: Any  # positions from here on are invalid


@triton.jit
def _span(totals, sequence):
    """The start and the length of one of several packed sequences."""
    start = tl.load(totals + sequence - 1, mask=sequence > 0, other=0)
    return start, tl.load(totals + sequence) - start


@triton.jit
def select(selector, query):
    batch, token = query // selector.tokens, query % selector.tokens
    sequence, position, query_length = batch, token, selector.tokens
    if selector.PACKED_QUERIES:
        for earlier in range(selector.batches - 1):
            sequence += (tl.load(selector.query_lengths + earlier) <= token).to(tl.int32)
        start, query_length = _span(selector.query_lengths, sequence)
        position = token - start
    elif selector.query_lengths is not None:
        query_length = tl.load(selector.query_lengths + sequence)

    first_key, limit = 0, selector.capacity
    if selector.PACKED_KEYS:
        first_key, limit = _span(selector.key_lengths, sequence)
        first_key = tl.maximum(first_key, 0)
    elif selector.key_lengths is not None:
        limit = tl.load(selector.key_lengths + sequence)
    if selector.CAUSAL:
        limit += position + 1 - query_length
    limit = tl.where(position < query_length, tl.minimum(limit, selector.capacity - first_key), 0)

    count = selector.entries
    if selector.entry_counts is not None:
        count = tl.minimum(tl.load(selector.entry_counts + query), count)
    batch, token = batch.to(tl.int64), token.to(tl.int64)
    indices = selector.indices.data + batch * selector.indices.strides[0] + token * selector.indices.strides[1]
    return Selection(batch, token, sequence, indices, count * selector.KEYS_PER_ENTRY, first_key, limit)


@triton.jit
def find_keys(selector, selection, slots):
    """For each slot of a selection: the key's page, its row there, and whether it is valid."""
    entry = slots // selector.KEYS_PER_ENTRY
    position = tl.load(
        selection.indices + entry * selector.indices.strides[2], mask=slots < selection.slot_count, other=-1
    )
    valid = (position >= 0) & (position < selection.limit)
    if selector.KEYS_PER_ENTRY > 1:
        position = tl.where(valid, position, 0).to(tl.int64) * selector.KEYS_PER_ENTRY + slots % selector.KEYS_PER_ENTRY
        valid &= position < selection.limit
    if selector.page_table is not None:
        table = selector.page_table
        entries = table.data + selection.sequence * table.strides[0] + position // selector.PAGE_SIZE * table.strides[1]
        page = tl.load(entries, mask=valid, other=-1)
        return page, position % selector.PAGE_SIZE, (page >= 0) & (page < selector.pages)
    else:
        page = tl.zeros(slots.shape, tl.int32) + (0 if selector.PACKED_KEYS else selection.sequence)
        return page, selection.first_key + position, valid


@triton.jit
def key_pointers(keys, page, row, WIDTH: tl.constexpr):
    starts = keys.data + page.to(tl.int64) * keys.strides[0] + row.to(tl.int64) * keys.strides[1]
    return starts[:, None] + tl.arange(0, WIDTH)[None, :].to(tl.int64) * keys.strides[2]


@triton.jit
def query_pointers(queries, selection, heads, WIDTH: tl.constexpr):
    first = queries.data + selection.batch * queries.strides[0] + selection.token * queries.strides[1]
    starts = first + heads.to(tl.int64) * queries.strides[2]
    return starts[:, None] + tl.arange(0, WIDTH)[None, :].to(tl.int64) * queries.strides[3]


@triton.jit
def normalizer(results, heads, live, peak, total):
    """What turns sums of values weighted by ``exp2(score - peak)`` into the output."""
    denominator = total
    if results.sinks is not None:
        denominator += tl.exp2(tl.load(results.sinks + heads, mask=live, other=0.0) / LN2 - peak)
    return tl.where(total == 0, 0.0, 1 / denominator)


@triton.jit
def store_statistics(results, rows, live, peak, total):
    """``peak`` is in units of log 2. ``rows`` count ``[split, query, head]``."""
    tl.store(results.peaks + rows, tl.where(total == 0, float("-inf"), peak * LN2), mask=live)
    if results.LOG_TOTALS:
        total = tl.where(total == 0, float("inf"), (peak + tl.log2(total)) * LN2)
    tl.store(results.totals + rows, total, mask=live)
