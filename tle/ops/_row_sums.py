"""Launching a kernel that adds up the gradients of gathered rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton.language as tl

from tle.ops._devices import Device, describe
from tle.ops._kernels.row_sums import RowSums, add_in_order

#: The temporaries of one batch of launches, unless a task for each core needs more.
_DEVICE_BATCH_BYTES, _HOST_BATCH_BYTES = 320 * 2**20, 16 * 2**20


class Tasks(NamedTuple):
    """Equal pieces of work. Each has some tiles, and each of those a gradient for each of its slots."""

    number: int
    tiles: int
    slots: int
    #: The bytes that the launches need for each task, besides its gradients.
    scratch: int = 0


def uses_atomics(device: Device) -> bool:
    """Their order changes from launch to launch. A CPU makes them one element at a time, which is slow."""
    return device.tile_memory is not None and not torch.are_deterministic_algorithms_enabled()


def sum_rows(
    launch: Callable[[int, int, RowSums], None], like: torch.Tensor, tasks: Tasks, rows: int, width: int
) -> torch.Tensor:
    """Returns the ``[rows, width]`` sums. ``launch(first, count, sums)`` runs some of the tasks."""
    device = describe(like.device)
    stored_rows = 0 if uses_atomics(device) else tasks.tiles * tasks.slots
    budget = _HOST_BATCH_BYTES if like.is_cpu else _DEVICE_BATCH_BYTES
    batch = max(budget // max(4 * stored_rows * width + tasks.scratch, 1) // device.cores, 1) * device.cores
    sums = like.new_zeros((rows + stored_rows, width), dtype=torch.float32)  # The spare rows take slots with no key.
    stored = sums.new_empty((min(batch, tasks.number) * stored_rows, width))
    for first in range(0, tasks.number if tasks.tiles else 0, batch):
        count = min(batch, tasks.number - first)
        if stored_rows:
            targets = torch.arange(rows, len(sums), dtype=torch.int32, device=like.device).repeat(count)
            launch(first, count, RowSums(stored, targets, tasks.slots, tl.constexpr(width)))
            if device.tile_memory is None:  # PyTorch would use one core.
                add_in_order[(device.cores,)](sums, stored, targets, len(targets), rows, width)
            else:
                sums.index_add_(0, targets, stored[: len(targets)])
        else:
            launch(first, count, RowSums(sums, None, None, tl.constexpr(width)))
    return sums[:rows]
