"""The columns of each row's largest scores."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import torch
import triton.language as tl
from triton import cdiv, next_power_of_2

from tle.ops._arguments import FLOATS, contiguous, require, require_count
from tle.ops._attend import view
from tle.ops._devices import Device, describe, floor_power_of_2
from tle.ops._kernels.radix_topk import BINS, radix_select
from tle.ops._kernels.topk import Level, group_maxima, select_largest
from tle.ops._registration import define
from tle_codegen.machine import Feature

#: This many float32 scores are one sector of a GPU's memory, and one block of an Ascend core's.
_GROUP = 8
_MIN_BLOCK, _MAXIMA_BLOCK = 256, 512
#: Columns are sorted as the bits of finite floats.
_MAX_SORTED_COLUMNS = 2**30
_SCORES_PER_WARP = 256


def topk_indices(
    scores: torch.Tensor, k: int, starts: torch.Tensor | None = None, ends: torch.Tensor | None = None
) -> torch.Tensor:
    """Finds the ``k`` largest scores of each row exactly. Ties go to the lower column, and NaN counts as ``+inf``.

    Args:
        scores: ``[rows, columns]``, float32, bfloat16 or float16.
        k: How many to find. It may exceed the number of columns.
        starts: ``[rows]``, int32. Earlier columns are left out.
        ends: ``[rows]``, int32. Columns from here on are left out.

    Returns:
        ``[rows, k]``, int32: columns of ``scores`` in ascending order, and then -1 if the bounds hold fewer than ``k``.
    """
    require("scores", scores, ("rows", "columns"), (torch.float32, *FLOATS), None)
    require_count("k", k)
    for name, bounds in (("starts", starts), ("ends", ends)):
        if bounds is not None:
            require(name, bounds, scores.shape[:1], [torch.int32], scores.device)
    indices: torch.Tensor = torch.ops.tle.topk_indices(scores, k, starts, ends)
    return indices


def _largest_block(device: Device) -> int:
    """A GPU holds the candidates in a quarter of its registers. Elsewhere they have several temporaries beside them."""
    if device.is_gpu:
        return min(device.machine.memories["registers"] // 16, floor_power_of_2((device.tile_memory or 0) // 6))
    return floor_power_of_2(device.tile_memory // 64) if device.tile_memory else 2**14


def _select(device: Device, level: Level, out: torch.Tensor) -> None:
    (rows, k), size, groups = out.shape, level.columns, None
    if size > max(_GROUP * k, _largest_block(device)):
        count = cdiv(size, _GROUP)
        maxima, groups = out.new_empty((rows, count), dtype=torch.float32), torch.empty_like(out)
        group_maxima[(rows * cdiv(count, _MAXIMA_BLOCK),)](level, maxima, count, _GROUP, _MAXIMA_BLOCK)
        span = tl.constexpr(level.SPAN.value * _GROUP)
        _select(device, level._replace(rows=view(maxima), columns=count, SPAN=span), groups)
        size = _GROUP * k
    block = min(max(next_power_of_2(size), _MIN_BLOCK), _largest_block(device))
    kept, options = min(max(next_power_of_2(k), _MIN_BLOCK), block), device.options(warps=max(block // 1024, 1))
    sorts = device.cuts_tiles and level.score_count <= _MAX_SORTED_COLUMNS
    select_largest[(rows,)](level, groups, out, size, k, size <= block, _GROUP, block, kept, sorts, **options)


class _RadixTiles(NamedTuple):
    capacity: int
    kept: int
    block: int
    streams: bool


@lru_cache(256)
def _radix_tiles(device: Device, has_few_rows: bool, columns: int, k: int) -> _RadixTiles | None:
    """Three programs share a multiprocessor, unless each row can have its own. ``None`` if the kernel does not suit."""
    if not (device.is_gpu and device.tile_memory):
        return None
    most = floor_power_of_2((device.tile_memory - 8 * BINS.value) // 8)  # a candidate takes 8 bytes
    warps = 32 if has_few_rows and columns > most and device.machine.has(Feature.WARP_SUMS) else 8
    block = min(warps * _SCORES_PER_WARP, most // 2)
    capacity = min(max(next_power_of_2(columns), block), max(4 * block, 2 * next_power_of_2(k)), most)
    if columns <= capacity:
        return _RadixTiles(capacity, min(max(next_power_of_2(k), block), capacity), block, streams=False)
    return _RadixTiles(capacity, capacity, block, streams=True) if k + block <= capacity else None


def select_into(
    out: torch.Tensor, scores: torch.Tensor, starts: torch.Tensor | None, ends: torch.Tensor | None
) -> torch.Tensor:
    (rows, k), columns = out.shape, scores.shape[1]
    if not rows * k * columns:
        return out.fill_(-1)
    device, bounds = describe(scores.device), (contiguous(starts), contiguous(ends))
    if tiles := _radix_tiles(device, rows <= device.cores, columns, k):
        warps = tiles.block // _SCORES_PER_WARP
        radix_select[(rows,)](scores, *scores.stride(), columns, *bounds, out, k, *tiles, num_warps=warps)
    else:
        _select(device, Level(view(scores), columns, *bounds, columns, tl.constexpr(1)), out)
    return out


def _run(scores: torch.Tensor, k: int, starts: torch.Tensor | None, ends: torch.Tensor | None) -> torch.Tensor:
    return select_into(_shapes(scores, k), scores, starts, ends)


def _shapes(scores: torch.Tensor, k: int, *_: object) -> torch.Tensor:
    return scores.new_empty((scores.shape[0], k), dtype=torch.int32)


define("topk_indices", _run, _shapes)
