"""What the operators know of a device when they choose tiles."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import torch
from triton import next_power_of_2

from tle.runtime.targets import target_for
from tle_codegen.machine import Feature, Machine
from tle_codegen.target import get_target


class Device(NamedTuple):
    machine: Machine
    #: How many programs keep it busy.
    cores: int

    @property
    def is_gpu(self) -> bool:
        return "shared" in self.machine.memories

    @property
    def tile_memory(self) -> int | None:
        """The bytes of the on-chip memory that limits a program's tiles. A CPU has no such limit."""
        return self.machine.memories.get("shared") or self.machine.memories.get("UB")

    @property
    def cuts_tiles(self) -> bool:
        """Whether the compiler divides large tiles among cube and vector cores, if their sides are multiples of 16."""
        return "UB" in self.machine.memories and not self.machine.has(Feature.A5_COMPILER)

    def options(self, warps: int) -> dict[str, int]:
        return {"num_warps": warps} if self.is_gpu else {}

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        """e4m3 values as bytes, if the kernel has to convert them itself."""
        is_foreign = tensor.dtype == torch.float8_e4m3fn and not self.machine.has(Feature.FLOAT8)
        return tensor.view(torch.int8) if is_foreign else tensor


@cache
def _multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def describe(device: torch.device) -> Device:
    target = get_target(target_for(device))
    cores = _multiprocessors(device) if device.type == "cuda" else target.cores or torch.get_num_threads()
    return Device(target.machine, cores)


def fitted(size: int, limit: int) -> int:
    """The side of a tile for ``size`` rows: a power of two from 16 to ``limit``."""
    return min(max(next_power_of_2(size), 16), limit)


def floor_power_of_2(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1
