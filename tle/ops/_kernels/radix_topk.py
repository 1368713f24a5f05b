"""Exact top-k for chips with fast atomics on a buffer, which reads each score once.

A program holds candidates on the chip, in the order of their columns. Whenever they fill their buffer, a radix search
cuts them down to the best k. A later score joins them only if it beats the last of those, so ever fewer do.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.ops._kernels.addressing import View
from tle.ops._kernels.topk import ALIGNMENT, Level, find_row, load_near

#: The rank of a column outside the bounds, and the bits of a rank that one pass of the search settles.
ABSENT, DIGIT_BITS = tl.constexpr(0xFFFFFFFF), tl.constexpr(11)
BINS = tl.constexpr(1 << DIGIT_BITS.value)


class Held(NamedTuple):
    ranks: Any
    columns: Any


@triton.jit
def _ranks(scores):
    """Numbers the floats from the largest down. NaN counts as infinity, and both zeros are equal."""
    bits = (tl.minimum(scores.to(tl.float32), float("inf")) + 0.0).to(tl.int32, bitcast=True)
    return (bits ^ (~(bits >> 31) & 0x7FFFFFFF)).to(tl.uint32, bitcast=True)


@triton.jit
def _at(buffer, places):
    return dsa.local_ptr(buffer, (0,)) + places


@triton.jit
def _count(mask):
    """How many elements before each one are on, and how many in all."""
    ones = mask.to(tl.int32)
    return tl.cumsum(ones, 0) - ones, tl.sum(ones, 0)


@triton.jit
def _search(held, count, k, BLOCK: tl.constexpr):
    """The last rank among the best ``k``, and how many candidates of that rank are, or 0 if all are."""
    prefix, shift, wanted, bins = tl.zeros([], tl.uint32), 32, k, tl.arange(0, BINS)
    while (shift > 0) & (wanted > 0):
        shift, histogram = tl.maximum(shift - DIGIT_BITS, 0), dsa.alloc([BINS], tl.int32, dsa.UB)
        tl.store(_at(histogram, bins), 0)
        for first in range(0, count, BLOCK):
            digits = (tl.load(_at(held.ranks, first + tl.arange(0, BLOCK))) ^ prefix) >> shift.to(tl.uint32)
            # Ranks with another prefix land in the last bin, which is cheaper than a mask. That bin then has too many
            # to be taken whole, so at worst the search goes on.
            tl.atomic_add(_at(histogram, tl.minimum(digits, BINS - 1).to(tl.int32)), 1, sem="relaxed")
        counts = tl.load(_at(histogram, bins))
        left = wanted - (tl.cumsum(counts, 0) - counts)
        found = tl.max(tl.where(left > 0, bins << 16 | tl.where(left == counts, 0, left), 0), 0)
        prefix, wanted = prefix | ((found >> 16).to(tl.uint32) << shift.to(tl.uint32)), found & 0xFFFF
    return prefix | tl.cast((1 << shift) - 1, tl.uint32), wanted


@triton.jit
def _cut(held, count, last, ties, origin, BLOCK: tl.constexpr, STREAMS: tl.constexpr):
    """Moves the candidates that the search has chosen to the front."""
    kept, is_tied = 0, ties > 0
    for first in range(0, count, BLOCK):
        places = first + tl.arange(0, BLOCK)
        ranks = tl.load(_at(held.ranks, places))
        columns = tl.load(_at(held.columns, places)) if STREAMS else origin + places
        if is_tied:
            before, total = _count(ranks == last)
            ranks, ties = tl.where((ranks == last) & (before >= ties), ABSENT, ranks), ties - total
        before, total = _count(ranks <= last)
        if STREAMS:
            tl.store(_at(held.ranks, kept + before), ranks, ranks <= last)
        tl.store(_at(held.columns, kept + before), columns, ranks <= last)
        kept += total


@triton.jit
def _gather(held, count, last, row, first, scores, BLOCK: tl.constexpr):
    """Adds what beats ``last`` until the buffer is full. ``scores`` is the block at ``first``, loaded ahead."""
    offsets, fits = tl.arange(0, BLOCK), True
    while (first < row.end) & fits:
        ranks, ahead = _ranks(scores), load_near(row, first + BLOCK + offsets)
        if first + BLOCK > row.end:
            ranks = tl.where(first + offsets < row.end, ranks, ABSENT)
        before, total = _count(ranks < last)
        fits = count + total <= held.ranks.shape[0]
        if fits:
            tl.store(_at(held.ranks, count + before), ranks, ranks < last)
            tl.store(_at(held.columns, count + before), first + offsets, ranks < last)
            count, first, scores = count + total, first + BLOCK, ahead
    tail = (count - 1) // BLOCK * BLOCK + offsets
    tl.store(_at(held.ranks, tail), ABSENT, tail >= count)
    return count, first, scores


@triton.jit
def radix_select(
    data,
    row_stride,
    stride,
    size,
    starts,
    ends,
    out,
    k,
    CAPACITY: tl.constexpr,
    KEPT: tl.constexpr,
    BLOCK: tl.constexpr,
    STREAMS: tl.constexpr,
):
    """One program takes a row. It ``STREAMS`` a row longer than ``CAPACITY``, which is then at least ``k + BLOCK``.

    The arguments are no tuples, because the host binds those more slowly than this kernel may run.
    """
    number, offsets = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    row = find_row(Level(View(data, (row_stride, stride)), size, starts, ends, size, 1), number)
    held = Held(dsa.alloc([CAPACITY], tl.uint32, dsa.UB), dsa.alloc([KEPT], tl.int32, dsa.UB))
    origin, found = row.start // ALIGNMENT * ALIGNMENT, tl.minimum(k, row.end - row.start)
    for place in tl.static_range(0, CAPACITY, BLOCK):
        columns = origin + place + offsets
        ranks = tl.where((columns >= row.start) & (columns < row.end), _ranks(load_near(row, columns)), ABSENT)
        tl.store(_at(held.ranks, place + offsets), ranks)
        if STREAMS:
            tl.store(_at(held.columns, place + offsets), columns)
    count, first = tl.minimum(row.end - origin, CAPACITY), origin + CAPACITY
    scores, has_news = load_near(row, first + offsets) if STREAMS else None, found > 0
    while has_news:
        last, ties = _search(held, count, found, BLOCK)
        _cut(held, count, last, ties, origin, BLOCK, STREAMS)
        count = found
        if STREAMS:
            count, first, scores = _gather(held, count, last, row, first, scores, BLOCK)
        has_news = count > found
    for place in range(0, k, BLOCK):
        places = place + offsets
        tl.store(out + number * k + places, tl.load(_at(held.columns, places), places < found, other=-1), places < k)
