"""Where sparse attention finds its queries and keys: strides, lengths, paging and splits."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tle import dsa
from tle.ops._kernels import cache


class View(NamedTuple):
    """A strided tensor. Queries are ``[batch, token, head, column]`` and keys ``[page, row, column]``.

    Without paging, a batch is a page. Packed sequences have one batch or page.
    """

    data: Any
    strides: Any
    kv_head_stride: Any = None  # of keys and indices, if there are several KV heads
    quantisation: Any = None  # of keys that are e4m3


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
    PAGE_SIZE: Any = None  # without a page table, positions then count through the pages in order
    KEYS_PER_ENTRY: Any = tl.constexpr(1)
    PACKED_QUERIES: Any = tl.constexpr(False)  # then the lengths are running totals
    PACKED_KEYS: Any = tl.constexpr(False)
    CAUSAL: Any = tl.constexpr(False)


class Selection(NamedTuple):
    """One query's share of a :class:`Selector`."""

    batch: Any  # for addressing the query
    token: Any
    sequence: Any  # for addressing its keys
    indices: Any
    slot_count: Any  # entries times KEYS_PER_ENTRY
    first_key: Any
    limit: Any  # positions from here on are invalid


class Work(NamedTuple):
    """A tile is some heads of one query, with one split of its keys."""

    selector: Any
    heads: Any
    queries: Any
    slots_per_split: Any  # or None, if the keys are not split
    tiles: Any
    kv_heads: Any = tl.constexpr(1)


class Tile(NamedTuple):
    selection: Any
    heads: Any
    live: Any  # which of those heads exist
    rows: Any  # of the results
    first: Any  # slot
    end: Any
    kv_head: Any


class Block(NamedTuple):
    """Some keys."""

    page: Any
    row: Any
    valid: Any
    kv_head: Any


@triton.jit
def _span(totals, sequence):
    """The start and the length of one of several packed sequences."""
    start = tl.load(totals + sequence - 1, mask=sequence > 0, other=0)
    return start, tl.load(totals + sequence) - start


@triton.jit
def _select(selector, query, kv_head):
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
    if selector.indices.kv_head_stride is not None:
        indices += kv_head * selector.indices.kv_head_stride
    return Selection(batch, token, sequence, indices, count * selector.KEYS_PER_ENTRY, first_key, limit)


@triton.jit
def turns(work):
    """How many tiles fall to this program."""
    return tl.cdiv(work.tiles - tl.program_id(0), tl.num_programs(0))


@triton.jit
def tile_at(work, number, BLOCK_H: tl.constexpr):
    GROUP: tl.constexpr = work.heads // work.kv_heads
    BLOCKS: tl.constexpr = (GROUP + BLOCK_H - 1) // BLOCK_H
    heads, row = number % BLOCKS * BLOCK_H + tl.arange(0, BLOCK_H), number // (BLOCKS * work.kv_heads)
    live, kv_head = heads < GROUP, 0
    if work.kv_heads > 1:
        heads += number // BLOCKS % work.kv_heads * GROUP
        kv_head = (number // BLOCKS % work.kv_heads).to(tl.int64)
    selection = _select(work.selector, row % work.queries, kv_head)
    first, end = 0, selection.slot_count
    if work.slots_per_split is not None:
        first = row // work.queries * work.slots_per_split
        end = tl.minimum(first + work.slots_per_split, end)
    return Tile(selection, heads, live, row.to(tl.int64) * work.heads + heads, first, end, kv_head)


@triton.jit
def tile_of_turn(work, turn, BLOCK_H: tl.constexpr):
    return tile_at(work, tl.program_id(0) + turn * tl.num_programs(0), BLOCK_H)


@triton.jit
def find_keys(selector, tile, start, COUNT: tl.constexpr):
    selection, slots = tile.selection, start + tl.arange(0, COUNT)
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
        return Block(page, position % selector.PAGE_SIZE, (page >= 0) & (page < selector.pages), tile.kv_head)
    elif selector.PAGE_SIZE is not None:
        position = tl.maximum(position, 0)
        return Block(position // selector.PAGE_SIZE, position % selector.PAGE_SIZE, valid, tile.kv_head)
    else:
        page = tl.zeros(slots.shape, tl.int32) + (0 if selector.PACKED_KEYS else selection.sequence)
        return Block(page, selection.first_key + position, valid, tile.kv_head)


@triton.jit
def _copy_rows(keys, block, buffer, FIRST: tl.constexpr, STAYS: tl.constexpr = True):
    starts = keys.data + block.page.to(tl.int64) * keys.strides[0] + block.row.to(tl.int64) * keys.strides[1]
    if keys.kv_head_stride is not None:
        starts += block.kv_head * keys.kv_head_stride
    pointers = starts[:, None] + tl.arange(FIRST, FIRST + buffer.shape[1])[None, :].to(tl.int64) * keys.strides[2]
    dsa.copy(pointers, buffer, mask=block.valid[:, None], other=0.0, eviction_policy="evict_last" if STAYS else "")


@triton.jit
def copy_keys(keys, block, buffer, FIRST: tl.constexpr = 0, STAYS: tl.constexpr = True):
    """Gathers a block's rows from column ``FIRST`` on, unless there are no ``keys``. Invalid rows become zero.

    With ``STAYS``, the cache is asked to keep rows that are not quantised.
    """
    if keys is None:
        pass
    elif keys.quantisation is None:
        _copy_rows(keys, block, buffer, FIRST, STAYS)
    else:
        ROWS: tl.constexpr = buffer.shape[0]
        COUNT: tl.constexpr = min(buffer.shape[1], keys.quantisation.COLUMNS - FIRST)
        if buffer.shape[1] > COUNT:
            _copy_rows(
                keys.quantisation.rope, block, dsa.subview(buffer, (0, COUNT), (ROWS, buffer.shape[1] - COUNT)), 0
            )
        values = cache.read(keys, block.page, block.row, block.valid, FIRST, COUNT)
        dsa.to_buffer(values, bind_buffer=dsa.subview(buffer, (0, 0), (ROWS, COUNT)))


@triton.jit
def copy_queries(queries, tile, buffer):
    """They are read once, and should not push keys out of the cache."""
    if queries is not None:
        first = queries.data + tile.selection.batch * queries.strides[0] + tile.selection.token * queries.strides[1]
        starts = first + tile.heads.to(tl.int64) * queries.strides[2]
        pointers = starts[:, None] + tl.arange(0, buffer.shape[1])[None, :].to(tl.int64) * queries.strides[3]
        dsa.copy(pointers, buffer, mask=tile.live[:, None], other=0.0, eviction_policy="evict_first")
