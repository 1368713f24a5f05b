"""Exact top-k: search for the k-th largest score by counting, then keep what reaches it, in order.

The k largest scores of a row lie in the k groups of adjacent scores that have the largest maxima. So a long row is
reduced to its groups' maxima, perhaps several times, and each selection looks into the groups of the last one.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.runtime.api import jit

#: Every so many steps, the search moves its limits to the nearest scores, which ends it soon if they are tied.
STEPS_PER_ROUND = tl.constexpr(12)
ALIGNMENT = tl.constexpr(16)


class Level(NamedTuple):
    """Rows of scores, or of maxima that each stand for ``SPAN`` scores."""

    rows: Any  # a View, [row, column]
    columns: Any
    starts: Any  # the bounds count scores; either may be None
    ends: Any
    score_count: Any
    SPAN: Any


class Row(NamedTuple):
    data: Any
    stride: Any
    columns: Any
    start: Any
    end: Any


class Candidates(NamedTuple):
    row: Any
    groups: Any  # the numbers of the groups that hold them, or None for the whole row
    size: Any


@triton.jit
def find_row(level, number):
    start, end = 0, level.score_count
    if level.starts is not None:
        start = tl.minimum(tl.maximum(tl.load(level.starts + number), 0), end)
    if level.ends is not None:
        end = tl.minimum(tl.load(level.ends + number), end)
    start, end = start // level.SPAN, tl.where(start < end, tl.cdiv(end, level.SPAN), start // level.SPAN)
    data = level.rows.data + number * level.rows.strides[0]
    return Row(data, level.rows.strides[1], level.columns, start, end)


@triton.jit
def load_near(row, columns):
    """Also loads some columns outside the bounds, so that a GPU loads whole vectors."""
    first, end = row.start // ALIGNMENT * ALIGNMENT, tl.minimum(tl.cdiv(row.end, ALIGNMENT) * ALIGNMENT, row.columns)
    return tl.load(row.data + columns.to(tl.int64) * row.stride, (columns >= first) & (columns < end), other=0.0)


@triton.jit
def _load(row, columns, outside):
    """NaN counts as infinity."""
    values = load_near(row, columns).to(tl.float32)
    values = tl.where(values < float("inf"), values, float("inf"))
    return tl.where((columns >= row.start) & (columns < row.end), values, outside)


@jit
def group_maxima(level, maxima, group_count, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    blocks = tl.cdiv(group_count, BLOCK)
    number, first = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks * BLOCK
    values = _load(find_row(level, number), first * GROUP + tl.arange(0, BLOCK * GROUP), float("-inf"))
    groups = first + tl.arange(0, BLOCK)
    tl.store(maxima + number * group_count + groups, tl.max(values.reshape(BLOCK, GROUP), 1), groups < group_count)


@triton.jit
def _columns(candidates, first, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    if candidates.groups is None:
        return first + tl.arange(0, BLOCK)
    else:
        slots = first // GROUP + tl.arange(0, BLOCK // GROUP)
        groups = tl.load(candidates.groups + slots, slots < candidates.size // GROUP, other=-1)
        return groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]


@triton.jit
def _scores(candidates, held, first, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    """Those outside the bounds are NaN, which fails every comparison."""
    if held is None:
        return _load(candidates.row, _columns(candidates, first, GROUP, BLOCK), float("nan")).reshape(BLOCK)
    else:
        return held


@triton.jit
def _rank(value):
    """Numbers the floats in order, with both zeros as 0."""
    bits = value.to(tl.int32, bitcast=True)
    return tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)


@triton.jit
def _float(rank):
    return tl.where(rank < 0, -rank | -0x80000000, rank).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _count(mask):
    return tl.sum(tl.where(mask, 1.0, 0.0), 0).to(tl.int32)


@triton.jit
def _count_before(mask, RUN: tl.constexpr = 128):
    """For each element that is on, how many before it are. A run's sums stay within a warp of a GPU."""
    runs = tl.where(mask, 1.0, 0.0).reshape(mask.shape[0] // RUN, RUN)
    totals = tl.sum(runs, 1)
    # From 2**23 on, the low bits of a float count in ones, which spares a slow conversion.
    counts = tl.cumsum(runs, 1) + (tl.cumsum(totals, 0) - totals + (2**23 - 1))[:, None]
    return counts.to(tl.int32, bitcast=True).reshape(mask.shape[0]) - 0x4B000000


@triton.jit
def _sorted(numbers, mask):
    """Those that are on, and then the rest. They are not negative, so their bits sort as floats do."""
    floats = (numbers + 2**23).to(tl.float32, bitcast=True)
    return tl.sort(tl.where(mask, floats, float("inf"))).to(tl.int32, bitcast=True) - 2**23


@triton.jit
def _after_first(count, mask, SORTS: tl.constexpr):
    """For each element that is on, whether at least ``count`` before it are."""
    if SORTS:
        places = tl.arange(0, mask.shape[0])
        cut = dsa.extract_element(_sorted(places, mask), (tl.minimum(tl.maximum(count, 0), mask.shape[0] - 1),))
        return places >= tl.where(count < mask.shape[0], cut, count)
    else:
        return _count_before(mask) >= count


@triton.jit
def _search(candidates, held, k, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    """A threshold, how many candidates reach it, and, if those are more than ``k``, how many exceed it."""
    extent = candidates.size if held is None else BLOCK
    low, high = tl.full([], -0x7F800000, tl.int32), tl.full([], 0x7F800000, tl.int32)  # ranks; both are included
    # Chosen groups may hold fewer than `size` candidates, but never fewer than k.
    reaching, exceeding, step, side = tl.minimum(candidates.row.end - candidates.row.start, candidates.size), 0, 0, 0
    if held is not None:
        least, most = tl.min(held, 0), tl.max(held, 0)  # where these propagate NaN, the search starts from afar
        low, high = tl.where(least == least, _rank(least), low), tl.where(most == most, _rank(most), high)
    surplus, deficit = (reaching - k).to(tl.float32), tl.cast(k, tl.float32)
    while (reaching > k) & (low < high):
        if (step % STEPS_PER_ROUND == 0) & (step > 0 if held is not None else True):
            least, most = float("inf"), float("-inf")
            for first in range(0, extent, BLOCK):
                values = _scores(candidates, held, first, GROUP, BLOCK)
                least = tl.minimum(least, tl.min(tl.where(values >= _float(low), values, float("inf")), 0))
                most = tl.maximum(most, tl.max(tl.where(values <= _float(high), values, float("-inf")), 0))
            low, high = _rank(least), _rank(most)
        # The Illinois form of false position takes few steps on smooth data. Bisection bounds the worst case.
        share = surplus / (surplus + deficit)
        guess = _float(low) * (1 - share) + _float(high) * share
        bisects = ((step >= STEPS_PER_ROUND) & (step % 2 == 1)) | (guess != guess)
        middle = tl.where(bisects, (low >> 1) + (high >> 1) + 1, _rank(guess))
        middle, count = tl.minimum(tl.maximum(middle, low + 1), high), 0
        for first in range(0, extent, BLOCK):
            count += _count(_scores(candidates, held, first, GROUP, BLOCK) >= _float(middle))
        if count >= k:
            deficit *= tl.where(side > 0, 0.5, 1.0)
            low, reaching, surplus, side = middle, count, (count - k).to(tl.float32), 1
        else:
            surplus *= tl.where(side < 0, 0.5, 1.0)
            high, exceeding, deficit, side = middle - 1, count, (k - count).to(tl.float32), -1
        step += 1
    return _float(low), reaching, exceeding


@triton.jit
def select_largest(
    level,
    groups,
    out,
    size,
    k,
    IS_HELD: tl.constexpr,
    GROUP: tl.constexpr,
    BLOCK: tl.constexpr,
    KEPT: tl.constexpr,
    SORTS: tl.constexpr,
):
    """One program takes a row's ``size`` candidates. If they fit in a block, it ``IS_HELD`` on the chip.

    At most ``KEPT`` of a block are selected. A chip that cannot scan or scatter vectors ``SORTS`` them to the front.
    """
    number = tl.program_id(0).to(tl.int64)
    candidates = Candidates(find_row(level, number), None if groups is None else groups + number * k, size)
    out += number * k
    held = _scores(candidates, None, 0, GROUP, BLOCK) if IS_HELD else None
    threshold, reaching, exceeding = _search(candidates, held, k, GROUP, BLOCK)
    stored, free_ties, chosen = 0, k - exceeding, dsa.alloc([KEPT], tl.int32, dsa.UB)
    for first in range(0, BLOCK if IS_HELD else size, BLOCK):
        values = _scores(candidates, held, first, GROUP, BLOCK)
        columns = _columns(candidates, first, GROUP, BLOCK).reshape(BLOCK)
        if reaching > k:
            ties = values == threshold
            values = tl.where(ties & _after_first(free_ties, ties, SORTS), float("nan"), values)
            free_ties -= _count(ties)
        kept = values >= threshold
        if SORTS:
            dsa.to_buffer(dsa.extract_slice(_sorted(columns, kept), (0,), (KEPT,), (1,)), bind_buffer=chosen)
        else:
            tl.store(dsa.local_ptr(chosen, (0,)) + _count_before(kept), columns, kept)
        count = tl.minimum(reaching, k) if IS_HELD else _count(kept)
        dsa.copy(chosen, out + stored + tl.arange(0, KEPT), [count])
        stored += count
    for first in range(reaching, k, 256):
        slots = first + tl.arange(0, 256)
        tl.store(out + slots, -1, slots < k)
