"""Which sparse attention kernel runs, and with what tiles."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch
import triton

from tle.ops._devices import describe
from tle.ops._kernels.portable import sparse_attention
from tle.ops._kernels.specialised import specialised_attention
from tle.runtime.targets import target_for


class Plan(NamedTuple):
    kernel: Any
    block_h: int
    block_n: int
    #: More constexpr arguments, and launch options.
    keywords: dict[str, Any]
    #: How many programs keep the device busy. With fewer, the keys are split.
    busy_programs: int
    #: Whether the kernel is started once for each of those, and takes the tiles in turn.
    is_persistent: bool = False


class Problem(NamedTuple):
    heads: int
    width: int
    rope_width: int
    separate_values: bool
    #: Whether the compiler will know that every row is contiguous, and starts at a multiple of 16 bytes.
    is_aligned: bool
    is_quantised: bool = False
    #: The most keys of one query, rounded up to a power of two.
    slots: int = 2048


@cache
def plan_for(target: str, cores: int, problem: Problem) -> Plan:
    heads, width, rope_width, separate_values, is_aligned, is_quantised, slots = problem

    def portable(block_h: int, block_n: int, stages: int, **options: int) -> Plan:
        sizes = {"BLOCK_H": block_h, "BLOCK_N": block_n, "STAGES": stages}
        return Plan(sparse_attention, block_h, block_n, sizes | options, cores)

    fitted = max(16, triton.next_power_of_2(heads))
    if target == "cuda:90" and is_aligned and is_quantised:
        return portable(64, 64, 2, SPARES_REGISTERS=True)
    if target == "cuda:90" and is_aligned and not (separate_values or width % 128 or rope_width % 16):
        return Plan(specialised_attention, 64, 128, {}, cores, is_persistent=True)
    if target == "cuda:90" and is_aligned:
        return portable(64, 32 if separate_values else 64, 2, num_warps=8)
    if target.startswith(("cuda", "hip")):
        return portable(16, 16 if separate_values else 32, 1, num_warps=4)
    if target.startswith(("Ascend", "sim")):
        # The scheduler cuts these tiles to fit. It needs multiples of 16, and does not run for the 950 chips.
        if is_aligned and not (width % 16 or rope_width % 16 or "95" in target):
            return portable(min(fitted, 128), min(max(slots, 32), 512), 1)
        return portable(16, 16 if separate_values else 32, 1)
    return portable(min(fitted, 128), 128, 1)


def plan_on(device: torch.device, problem: Problem) -> Plan:
    return plan_for(target_for(device), describe(device).cores, problem)
