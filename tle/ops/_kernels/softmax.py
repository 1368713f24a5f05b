"""The running state of an online softmax, and the results that are made of it.

A row's ``peak`` is its largest score in units of log 2, and its ``total`` is the sum of ``exp2(score - peak)``.
The peak is clamped to finite numbers, so that the subtraction never makes a NaN. The total then tells the other cases
apart: it is 0 if every score is -inf, inf if one is +inf, and NaN if one is NaN.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

MAX_FLOAT = tl.constexpr(3.4028234663852886e38)
#: Weights are relative to a base that may lag the peak by this many powers of two.
LAG = tl.constexpr(8.0)
LN2 = tl.constexpr(0.6931471805599453)


class Results(NamedTuple):
    """Contiguous ``[split, query, head, ...]`` tensors."""

    out: Any
    peaks: Any
    totals: Any
    sinks: Any
    LOG_TOTALS: Any  # whether `totals` gets the log-sum-exp, or the sum relative to the peak
    IS_PARTIAL: Any = tl.constexpr(False)  # then the statistics are the state, with a peak of -inf for no keys


@triton.jit
def lowest_peak(ROWS: tl.constexpr):
    return tl.full([ROWS], -MAX_FLOAT, tl.float32)


@triton.jit
def update_peak(peak, scores):
    return tl.minimum(tl.maximum(peak, tl.max(scores, 1)), MAX_FLOAT)


@triton.jit
def update_base(base, peak):
    """The base seldom moves, so most rescales of the sums are by 1, which Hopper skips."""
    return tl.where(peak - base > LAG, peak, base)


@triton.jit
def normalize(results, heads, live, sums, peak, total, has_keys):
    """Turns sums of values weighted by ``exp2(score - peak)`` into the output."""
    denominator = total
    if results.sinks is not None:
        denominator += tl.exp2(tl.load(results.sinks + heads, mask=live, other=0.0) / LN2 - peak)
    # A softmax of nothing but -inf is undefined, unless another split has a greater score.
    factor = tl.where(total == 0, 0.0 if results.IS_PARTIAL else float("nan"), 1 / denominator)
    return tl.where(has_keys[:, None], sums * factor[:, None], 0.0)


@triton.jit
def store_output(results, tile, sums, peak, total, has_keys, WIDTH: tl.constexpr, FIRST: tl.constexpr = 0):
    """``sums`` are the columns from ``FIRST`` on."""
    out = normalize(results, tile.heads, tile.live, sums, peak, total, has_keys)
    pointers = results.out + tile.rows[:, None] * WIDTH + tl.arange(FIRST, FIRST + sums.shape[1])[None, :]
    tl.store(pointers, out, mask=tile.live[:, None], eviction_policy="evict_first")


@triton.jit
def store_statistics(results, rows, live, peak, total, has_keys):
    """``rows`` count ``[split, query, head]``."""
    total = tl.where(has_keys, total, 0.0)
    if results.IS_PARTIAL:
        peak = tl.where(has_keys, peak, float("-inf"))
    else:
        peak = tl.where(total == 0, float("-inf"), tl.where(total < float("inf"), peak * LN2, total))
    if results.LOG_TOTALS:
        total = tl.where(total == 0, float("inf"), peak + tl.log(total))
    tl.store(results.peaks + rows, peak, mask=live)
    tl.store(results.totals + rows, total, mask=live)
