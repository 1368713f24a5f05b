"""Launching sparse attention. Its operators all end here, with their tensors in one layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv, next_power_of_2

from tle.ops._devices import describe
from tle.ops._kernels.addressing import Selector, View, Work
from tle.ops._kernels.combine import combine_splits
from tle.ops._kernels.softmax import Results
from tle.ops._plans import Problem, plan_on

#: Shorter splits spend more on their partial results than they save.
_MIN_SLOTS_PER_SPLIT = 128


class Source(NamedTuple):
    """Keys, and which of them each query attends to. Without values, the keys serve."""

    selector: Selector
    keys: View
    key_rope: View | None
    values: View | None = None
    kv_heads: int = 1

    @property
    def slots(self) -> int:
        return max(int(self.selector.entries * self.selector.KEYS_PER_ENTRY.value), 1)


def _strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """The stride of a dimension of size 1 is arbitrary; as 0 it neither hides alignment nor causes a recompile."""
    return tuple(stride if size > 1 else 0 for stride, size in zip(tensor.stride(), tensor.shape))


def view(tensor: torch.Tensor | None) -> View:
    """``None`` stays ``None``."""
    return None if tensor is None else View(tensor, _strides(tensor))  # type: ignore[return-value]


def view_by_kv_head(tensor: torch.Tensor | None) -> View:
    """Keys or indices whose third dimension counts KV heads."""
    if tensor is None:
        return view(None)
    outer, inner, kv_head, last = _strides(tensor)
    return View(tensor, (outer, inner, last), kv_head if tensor.shape[2] > 1 else None)


def are_aligned(views: Iterable[View | None]) -> bool:
    """Whether the compiler will know that every row is contiguous, and starts at a multiple of 16 bytes."""

    def is_aligned(rows: View) -> bool:
        steps = [step.value * rows.data.itemsize if isinstance(step, tl.constexpr) else step for step in rows.strides]
        return rows.strides[-1] == 1 and math.gcd(rows.data.data_ptr(), *steps[:-1], rows.kv_head_stride or 0) % 16 == 0

    return all(map(is_aligned, filter(None, views)))


def empty_results(query: torch.Tensor, width: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The output, and the two statistics of each head."""
    rows = query.shape[:-1]
    peaks = query.new_empty(rows, dtype=torch.float32)
    return query.new_empty((*rows, width)), peaks, torch.empty_like(peaks)


def attend(
    query: torch.Tensor, query_rope: torch.Tensor | None, sources: Sequence[Source], results: Results, scale: float
) -> None:
    """Queries are ``[batch, token, head, column]``. The keys of all sources share one softmax."""
    batches, tokens, heads, width = query.shape
    queries = batches * tokens
    if not queries * heads:
        return
    rope_width = 0 if query_rope is None else query_rope.shape[-1]
    launches, splits = [], []
    for source in sources:
        inputs = view(query), view(query_rope), source.keys, source.key_rope, source.values
        group = heads // source.kv_heads
        is_aligned = are_aligned(inputs) and query.itemsize == 2
        kinds = source.values is not None, is_aligned, source.keys.quantisation is not None
        plan = plan_on(query.device, Problem(group, width, rope_width, *kinds, next_power_of_2(source.slots)))
        programs = queries * source.kv_heads * cdiv(group, plan.block_h)
        wanted = max(1, min(plan.busy_programs // programs, source.slots // _MIN_SLOTS_PER_SPLIT))
        slots_per_split = cdiv(cdiv(source.slots, wanted), plan.block_n) * plan.block_n
        splits.append(cdiv(source.slots, slots_per_split))
        sizes = (
            queries,
            slots_per_split if splits[-1] > 1 else None,
            programs * splits[-1],
            tl.constexpr(source.kv_heads),
        )
        launches.append((plan, inputs, Work(source.selector, tl.constexpr(heads), *sizes)))

    partials, total = [results], sum(splits)
    if total > 1:
        out = query.new_empty((total, queries, heads, width), dtype=torch.float32)
        peaks, totals = out.new_empty(out.shape[:-1]), out.new_empty(out.shape[:-1])
        whole = Results(out, peaks, totals, None, tl.constexpr(False), tl.constexpr(True))
        parts = zip(out.split(splits), peaks.split(splits), totals.split(splits))
        partials = [whole._replace(out=part[0], peaks=part[1], totals=part[2]) for part in parts]
    for (plan, inputs, work), partial in zip(launches, partials):
        plan.kernel[(min(work.tiles, plan.busy_programs) if plan.is_persistent else work.tiles,)](
            *inputs, work, partial, scale * math.log2(math.e), WIDTH=width, ROPE_WIDTH=rope_width, **plan.keywords
        )
    if total > 1:
        rows = queries * heads
        block, at_once = (2, 8) if describe(query.device).is_gpu else (4, 1)
        combine_splits[(cdiv(rows, block),)](whole, results, total, rows, heads, width, block, at_once)
