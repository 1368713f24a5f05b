"""FlagTree's roles on Hopper: which copies that signal to a barrier TMA makes, and the registers of a worker."""

import pytest
import torch
import triton
import triton.language as tl

import tle


@triton.jit
def fill(x, tile, full, other, SIGNALS: tl.constexpr):
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tle.gpu.copy(x + offsets, tile, [64, 64], barrier=full if SIGNALS else None)
    tle.gpu.barrier_arrive(other, phaseIdx=0)


@triton.jit
def square(out, tile, awaited):
    tle.gpu.barrier_wait(awaited, phaseIdx=0)
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + offsets, tle.gpu.wgmma_wait(0, tle.gpu.wgmma(tile, tile, tl.zeros([64, 64], tl.float32))))


@triton.jit
def hand_over(
    x, out, SIGNALS: tl.constexpr, AWAITS: tl.constexpr, WARPS: tl.constexpr = 4, REGISTERS: tl.constexpr = 24
):
    tile = tle.gpu.alloc([64, 64], tl.float16)
    full, other = tle.gpu.alloc_barrier(expect_bytes=64 * 64 * 2), tle.gpu.alloc_barrier()
    tle.gpu.warp_specialize(
        [(square, (out, tile, full if AWAITS else other)), (fill, (x, tile, full, other, SIGNALS))],
        [WARPS],
        [REGISTERS],
    )


@pytest.mark.parametrize("signals, awaits", [(True, True), (True, False), (False, False)])
def test_tma_completes_on_the_barrier_that_is_awaited(signals, awaits):
    kernel = tle.compile(hand_over, torch.float16, torch.float32, signals, awaits, target="cuda:90")
    assert ("mbarrier::complete_tx" in kernel.asm["ptx"]) == awaits


@pytest.mark.parametrize("warps, asked, given", [(4, 104, 104), (1, 24, 72), (8, 232, None)])
def test_a_worker_gets_the_registers_that_it_asks_for_if_they_fit(warps, asked, given):
    kernel = tle.compile(hand_over, torch.float16, torch.float32, True, True, warps, asked, target="check")
    scopes = [op for op in kernel._source.function.walk() if op.name == "tle.scope"]
    assert [scope.attrs.get("registers") for scope in scopes] == [None, given]
