"""Launching a kernel that adds up the gradients of gathered rows."""

from __future__ import annotations

from collections.abc import Callable

import torch
import triton.language as tl

from tle.ops._devices import Device, describe
from tle.ops._kernels.row_sums import RowSums

#: The stored rows of one launch, unless a program for each core needs more.
_DEVICE_BATCH_BYTES, _HOST_BATCH_BYTES = 256 * 2**20, 16 * 2**20


def _uses_atomics(device: Device) -> bool:
    """Their order changes from launch to launch. A CPU makes them one element at a time, which is slow."""
    return device.tile_memory is not None and not torch.are_deterministic_algorithms_enabled()


def sum_rows(
    launch: Callable[[int, int, RowSums], None], like: torch.Tensor, tiles: int, slots: int, rows: int, width: int
) -> torch.Tensor:
    """Returns the ``[rows, width]`` sums. ``launch(first, count, sums)`` runs some tiles, each with ``slots`` rows."""
    device = describe(like.device)
    if not tiles or _uses_atomics(device):
        sums = like.new_zeros((rows, width), dtype=torch.float32)
        if tiles:
            launch(0, tiles, RowSums(sums, None, None, tl.constexpr(width)))
        return sums
    fitting = (_HOST_BATCH_BYTES if like.is_cpu else _DEVICE_BATCH_BYTES) // (4 * slots * width)
    batch = min(max(fitting // device.cores, 1) * device.cores, tiles)
    sums, stored = (
        like.new_zeros((rows + slots, width), dtype=torch.float32),
        like.new_empty((batch * slots, width), dtype=torch.float32),
    )
    spare_rows = torch.arange(rows, rows + slots, dtype=torch.int32, device=like.device)  # for slots with no key
    for first in range(0, tiles, batch):
        count = min(batch, tiles - first)
        targets = spare_rows.repeat(count)
        launch(first, count, RowSums(stored, targets, slots, tl.constexpr(width)))
        sums.index_add_(0, targets, stored[: len(targets)])
    return sums[:rows]
