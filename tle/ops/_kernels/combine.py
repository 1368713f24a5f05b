"""Merges the results of attending to several splits of the keys."""

import triton
import triton.language as tl

from tle.ops._kernels import softmax
from tle.runtime.api import jit


@triton.jit
def _load_split(partials, split, splits, row_count, rows, WIDTH: tl.constexpr):
    """A split that does not exist has no keys."""
    rows, exists = split * row_count + rows, (rows < row_count) & (split < splits)
    out = tl.load(partials.out + rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], exists[:, None], other=0.0)
    peak = tl.load(partials.peaks + rows, exists, other=float("-inf"))
    return out, peak, tl.load(partials.totals + rows, exists, other=0.0)


@jit
def combine_splits(
    partials,
    results,
    splits,
    row_count,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    AT_ONCE: tl.constexpr,
):
    """A program takes ``BLOCK`` rows. The loads of ``AT_ONCE`` splits can be under way together."""
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, columns = rows < row_count, tl.arange(0, WIDTH)[None, :]
    peak, has_keys = softmax.lowest_peak(BLOCK), tl.zeros([BLOCK], tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    out = tl.zeros([BLOCK, WIDTH], tl.float32)
    for first in range(0, splits, AT_ONCE):
        parts = (_load_split(partials, first, splits, row_count, rows, WIDTH),)
        for later in tl.static_range(1, AT_ONCE):
            parts += (_load_split(partials, first + later, splits, row_count, rows, WIDTH),)  # type: ignore[assignment]
        for later in tl.static_range(AT_ONCE):
            part_out, part_peak, part_total = parts[later]
            has_keys = tl.where(part_peak == float("-inf"), has_keys, 1.0)
            new_peak = tl.maximum(peak, part_peak)
            decay, weight = tl.exp2(peak - new_peak), part_total * tl.exp2(part_peak - new_peak)
            out = out * decay[:, None] + part_out * weight[:, None]
            peak, total = new_peak, total * decay + weight
    out = softmax.normalize(results, rows % HEADS, live, out, peak, total, has_keys > 0)
    tl.store(results.out + rows[:, None] * WIDTH + columns, out, mask=live[:, None])
    softmax.store_statistics(results, rows, live, peak, total, has_keys > 0)
