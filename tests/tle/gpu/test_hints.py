"""The hint `shared_memory`."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, line_of, random


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    start = tl.program_id(0) * n
    row = tl.load(x + start + lanes, lanes < n, other=float("-inf"))  # @hint: shared_memory
    weights = tl.exp(row.to(tl.float32) - tl.max(row))
    tl.store(out + start + lanes, weights / tl.sum(weights), lanes < n)


@pytest.mark.parametrize("target", ["cuda:80", "cuda:90", "cuda:100"])
def test_the_load_becomes_an_asynchronous_copy(target):
    compiled = tle.compile(softmax, torch.empty(16), torch.empty(16), 781, 1024, target=target)
    assert "cp.async" in compiled.asm["ptx"]
    assert "ld.global" not in compiled.asm["ptx"]
    assert compiled.memory["shared"] >= 4096
    (message, location), _ = compiled.remarks
    assert "took effect" in message
    assert location.line == line_of(softmax, "@hint")


@pytest.mark.parametrize(("n", "block", "dtype"), [(781, 1024, torch.float32), (400, 576, torch.float16)], ids=str)
def test_masked_elements_get_other(device, n, block, dtype):
    x, out = random((3, n), dtype, device), Output((3, n), device=device)
    softmax[(3,)](x, out.tensor, n, block)
    out.check(x.float().softmax(1), atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "block", "reason"),
    [
        (torch.float16, 1024, "at least 4 bytes"),
        pytest.param(torch.float64, 16384, "shared memory", marks=pytest.mark.falls_back(match="without its hints")),
    ],
)
def test_a_load_that_cannot_be_staged_warns(dtype, block, reason):
    with pytest.warns(tle.KernelWarning, match=f"no effect.*{reason}") as warnings:
        compiled = tle.compile(softmax, dtype, torch.float32, 781, block, target="cuda:86", num_warps=32)
    assert warnings[-1].lineno == line_of(softmax, "@hint")
    assert "cp.async" not in compiled.asm["ptx"]
