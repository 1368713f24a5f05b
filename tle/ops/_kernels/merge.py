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
def merge_parts(outs, lses, out, lse, parts, count, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live, columns = rows < count, tl.arange(0, WIDTH)[None, :]
    peak, total, sums = softmax.lowest_peak(BLOCK), tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, WIDTH], tl.float32)
    for part in range(parts):
        peak = tl.maximum(peak, _load_lse(lses + part * tl.cast(count, tl.int64) + rows, live))
    for part in range(parts):
        part_rows = part * tl.cast(count, tl.int64) + rows
        weight = tl.exp(_load_lse(lses + part_rows, live) - peak)
        part_out = tl.load(outs + part_rows[:, None] * WIDTH + columns, live[:, None], other=0.0).to(tl.float32)
        sums += tl.where(weight[:, None] == 0, 0.0, part_out * weight[:, None])
        total += weight
    tl.store(out + rows[:, None] * WIDTH + columns, sums / tl.where(total == 0, 1.0, total)[:, None], live[:, None])
    tl.store(lse + rows, tl.where(total == 0, float("inf"), peak + tl.log(total)), live)
