"""Merges finished results of attention by their log-sum-exp."""

import triton
import triton.language as tl

from tle.ops._kernels import softmax
from tle.runtime.api import jit


@triton.jit
def _load_lse(pointers, live):
    lse = tl.load(pointers, live, other=0.0)
    return tl.where(lse == float("inf"), float("-inf"), lse)


@jit
def merge_parts(outs, lses, out, lse, count, PARTS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows, count = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), tl.cast(count, tl.int64)
    live, offsets = rows < count, rows[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    peak, total, sums = softmax.lowest_peak(BLOCK), tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, WIDTH], tl.float32)
    for part in range(PARTS):
        peak = tl.maximum(peak, _load_lse(lses + part * count + rows, live))
    for part in range(PARTS):
        total += tl.exp(_load_lse(lses + part * count + rows, live) - peak)
    for part in tl.static_range(PARTS):
        share = tl.exp(_load_lse(lses + part * count + rows, live) - peak) / tl.where(total == 0, 1.0, total)
        part_out = tl.load(outs + part * count * WIDTH + offsets, live[:, None], other=0.0).to(tl.float32)
        sums += tl.where(share[:, None] == 0, 0.0, part_out * share[:, None])
    tl.store(out + offsets, sums, live[:, None])
    tl.store(lse + rows, tl.where(total == 0, float("inf"), peak + tl.log(total)), live)
