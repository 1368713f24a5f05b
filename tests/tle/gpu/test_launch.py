"""Launches on a real GPU."""

import pytest
import torch
import triton
import triton.language as tl

import tle

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@tle.jit
def incremented(x, out, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + lanes, tl.load(x + lanes) + 1)


def test_a_launch_is_captured_in_a_graph():
    x, out = torch.zeros(2, 96, device="cuda")
    compiled = incremented[(2,)](x, out, 48)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        incremented[(2,)](x, out, 48)
    x += 4
    graph.replay()
    assert out.tolist() == [5] * 96
    assert compiled.n_regs > 0 and compiled.n_spills == 0


def test_a_launch_that_the_gpu_cannot_take():
    x, out = torch.zeros(2, 96, device="cuda")
    with pytest.raises(tle.LaunchError, match="65535"):
        incremented[(1, 65536)](x, out, 48)
    with pytest.raises(tle.CapacityError):
        incremented[(1,)](x, out, 48, num_warps=64)


def test_launch_hooks_are_called():
    x, out = torch.zeros(2, 96, device="cuda")
    names = []

    def hook(metadata):
        names.append(metadata.get()["name"])

    triton.knobs.runtime.launch_enter_hook.add(hook)
    try:
        incremented[(2,)](x, out, 48)
    finally:
        triton.knobs.runtime.launch_enter_hook.remove(hook)
    assert names == ["incremented"]


@tle.jit
def reversing(x, out, steps, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    for step in tle.dsa.pipeline(steps, num_stages=3):
        tl.store(out + step * BLOCK + lanes, tl.load(x + step * BLOCK + BLOCK - 1 - lanes) + 1)


@pytest.mark.falls_back(match="may read what the loop has written")
def test_tensors_that_share_memory_keep_program_order():
    rows = torch.zeros(65, 2048, device="cuda")
    rows[0] = torch.arange(2048)
    reversing[(1,)](rows[:-1], rows[1:], 64, 2048)
    assert torch.equal(rows[-1], rows[0] + 64)


@tle.jit
def overwriting(x, out, steps, stride, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    for step in tle.dsa.pipeline(steps, num_stages=3):
        tl.store(out + step * stride + lanes, tl.load(x + step * BLOCK + lanes))


def test_later_stores_win_in_a_pipelined_loop():
    x, out = torch.randn(200, 2048, device="cuda"), torch.empty(199 * 144 + 2048, device="cuda")
    overwriting[(1,)](x, out, 200, 144, 2048, num_warps=16)
    assert torch.equal(out, torch.cat([x[:-1, :144].flatten(), x[-1]]))
