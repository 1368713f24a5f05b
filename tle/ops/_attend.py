"""Launching sparse attention. Both operators end here, with their tensors in one layout."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from triton import cdiv

from tle.ops._kernels.addressing import Selector, View, Work
from tle.ops._kernels.combine import combine_splits
from tle.ops._kernels.softmax import Results
from tle.ops._plans import Problem, plan_on

#: Shorter splits spend more on their partial results than they save.
_MIN_SLOTS_PER_SPLIT = 128
_COMBINED_ROWS = 4


def view(tensor: torch.Tensor | None) -> View | None:
    """The stride of a dimension of size 1 is arbitrary; as 0 it neither hides alignment nor causes a recompile."""
    if tensor is None:
        return None
    return View(tensor, tuple(stride if size > 1 else 0 for stride, size in zip(tensor.stride(), tensor.shape)))


def _is_aligned(rows: View) -> bool:
    return rows.strides[-1] == 1 and math.gcd(rows.data.data_ptr(), *rows.strides[:-1]) % 16 == 0


def empty_results(query: torch.Tensor, width: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The output, and the two statistics of each head."""
    rows = query.shape[:-1]
    peaks = query.new_empty(rows, dtype=torch.float32)
    return query.new_empty((*rows, width)), peaks, torch.empty_like(peaks)


def attend(
    query: torch.Tensor,
    query_rope: torch.Tensor | None,
    key: torch.Tensor,
    key_rope: torch.Tensor | None,
    value: torch.Tensor | None,
    selector: Selector,
    results: Results,
    scale: float,
) -> None:
    """Queries are ``[batch, token, head, column]`` and keys ``[page, row, column]``. Without values, keys serve."""
    batches, tokens, heads, width = query.shape
    queries = batches * tokens
    if not queries * heads:
        return
    rope_width = 0 if query_rope is None else query_rope.shape[-1]
    inputs = [view(tensor) for tensor in (query, query_rope, key, key_rope, value)]
    is_aligned = all(map(_is_aligned, filter(None, inputs)))
    plan = plan_on(query.device, Problem(heads, width, rope_width, value is not None, is_aligned))
    programs = queries * cdiv(heads, plan.block_h)
    slots = max(selector.entries * selector.KEYS_PER_ENTRY.value, 1)
    wanted = max(1, min(plan.busy_programs // programs, slots // _MIN_SLOTS_PER_SPLIT))
    slots_per_split = cdiv(cdiv(slots, wanted), plan.block_n) * plan.block_n
    splits = cdiv(slots, slots_per_split)

    partials = results
    if splits > 1:
        out = query.new_empty((splits, queries, heads, width), dtype=torch.float32)
        peaks = out.new_empty(out.shape[:-1])
        partials = Results(out, peaks, torch.empty_like(peaks), None, tl.constexpr(False), tl.constexpr(True))
    tiles = programs * splits
    plan.kernel[(min(tiles, plan.busy_programs) if plan.is_persistent else tiles,)](
        *inputs,
        Work(selector, tl.constexpr(heads), queries, slots_per_split, tiles),
        partials,
        scale * math.log2(math.e),
        WIDTH=width,
        ROPE_WIDTH=rope_width,
        **plan.keywords,
    )
    if splits > 1:
        rows = queries * heads
        combine_splits[(cdiv(rows, _COMBINED_ROWS),)](partials, results, splits, rows, heads, width, _COMBINED_ROWS)
