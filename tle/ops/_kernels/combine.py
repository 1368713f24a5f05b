"""Merges the results of attending to several splits of the keys."""

import triton.language as tl

from tle.ops._kernels import softmax
from tle.runtime.api import jit


@jit
def combine_splits(partials, results, splits, row_count, HEADS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, columns = rows < row_count, tl.arange(0, WIDTH)[None, :]
    peak, has_keys = softmax.lowest_peak(BLOCK), tl.zeros([BLOCK], tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    out = tl.zeros([BLOCK, WIDTH], tl.float32)
    for split in tl.range(splits, num_stages=4):
        part = split * row_count + rows
        part_peak = tl.load(partials.peaks + part, mask=live, other=0.0)
        has_keys = tl.where(part_peak == float("-inf"), has_keys, 1.0)
        new_peak = tl.maximum(peak, part_peak)
        decay = tl.exp2(peak - new_peak)
        weight = tl.load(partials.totals + part, mask=live, other=0.0) * tl.exp2(part_peak - new_peak)
        part_out = tl.load(partials.out + part[:, None] * WIDTH + columns, mask=live[:, None], other=0.0)
        out = out * decay[:, None] + part_out * weight[:, None]
        peak, total = new_peak, total * decay + weight
    out = softmax.normalize(results, rows % HEADS, live, out, peak, total, has_keys > 0)
    tl.store(results.out + rows[:, None] * WIDTH + columns, out, mask=live[:, None])
    softmax.store_statistics(results, rows, live, peak, total, has_keys > 0)
