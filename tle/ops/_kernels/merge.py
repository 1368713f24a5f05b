"""Merges finished results of attention by their log-sum-exp."""

import triton
import triton.language as tl

from tle.ops._kernels import softmax
from tle.runtime.api import jit


@triton.jit
def _load_lse(pointers, live):
    lse = tl.load(pointers, live, other=0.0)
    return tl.where(lse == float("inf"), float("-inf"), lse)


@triton.jit
def _share(lse, peak, total):
    return tl.exp(lse - peak) / tl.where(total == 0, 1.0, total)


@triton.jit
def _add_parts(
    outs, lses, out, count, rows, peak, total, PARTS: tl.constexpr, WIDTH: tl.constexpr, SKIPS: tl.constexpr
):
    """With ``SKIPS``, a part that has no share adds nothing, even if it holds NaN."""
    live, offsets = rows < count, rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    sums = tl.zeros(offsets.shape, tl.float32)
    for part in tl.static_range(PARTS):
        share = _share(_load_lse(lses + part * count + rows, live), peak, total)[:, None]
        values = tl.load(outs + part * count * WIDTH + offsets, live[:, None], other=0.0).to(tl.float32)
        if SKIPS:
            values = tl.where(share == 0, 0.0, values)
        sums = tl.fma(values, share, sums)
    tl.store(out + offsets, sums, live[:, None])


@jit
def merge_parts(outs, lses, out, lse, count, PARTS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows, count = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), tl.cast(count, tl.int64)
    live, peak, total = rows < count, softmax.lowest_peak(BLOCK), tl.zeros([BLOCK], tl.float32)
    least = -peak
    for part in range(PARTS):
        part_lse = _load_lse(lses + part * count + rows, live)
        peak, least = tl.maximum(peak, part_lse), tl.minimum(least, part_lse)
    for part in range(PARTS):
        total += tl.exp(_load_lse(lses + part * count + rows, live) - peak)
    tl.store(lse + rows, tl.where(total == 0, float("inf"), peak + tl.log(total)), live)
    if tl.min(_share(least, peak, total), 0) > 0:  # A branch spares the usual tile a select for each element.
        _add_parts(outs, lses, out, count, rows, peak, total, PARTS, WIDTH, False)
    else:
        _add_parts(outs, lses, out, count, rows, peak, total, PARTS, WIDTH, True)
