"""What the shared-memory path computes: in the checker, with every wait and barrier, and on a GPU if there is one."""

import pytest
import torch
import triton
import triton.language as tl

import tensor_cores as kernels
from gpu.interpreted import interpret_on_cpu
from helpers import Output
from tensor_cores import small


@pytest.fixture
def hopper(monkeypatch):
    """The device on which a launch runs Hopper's schedule."""
    if torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0):
        return "cuda"
    interpret_on_cpu(monkeypatch, "cuda:90")
    return "cpu"


def fresh(kernel):
    """A kernel that no other test has compiled for the CPU."""
    return triton.jit(kernel.fn, do_not_specialize=kernel.do_not_specialize)


@pytest.mark.parametrize(("dtype", "type"), [(torch.float8_e4m3fn, None), (torch.float32, tl.float32)])
def test_packed_rows_are_gathered_and_filled_with_zeros(hopper, dtype, type):
    values, indices = small((9, 176 // dtype.itemsize), dtype, "cpu"), torch.randint(-2, 9, (64,), dtype=torch.int32)
    cache, out = values.view(torch.uint8) if type else values, Output((64, 32), device=hopper)
    fresh(kernels.packed_rows)[(1,)](cache.to(hopper), indices.to(hopper), out.tensor, 0, type)
    out.check(values.float()[indices.long(), 48 // dtype.itemsize :][:, :32] * (indices >= 0)[:, None])


def test_relaxed_atomics_in_a_pipelined_loop(hopper):
    a, b = small((64, 64), torch.float16, hopper), small((6, 64, 64), torch.float16, hopper)
    c = torch.zeros(2, 64, 64, device=hopper)
    fresh(kernels.scattered)[(1,)](a, b, c, 6, "relaxed")
    assert torch.equal(c, a.float() @ b.float().view(3, 2, 64, 64).sum(0))


def test_buffers_that_share_memory_keep_their_contents(hopper):
    a, b = small((5, 64, 64), torch.float16, hopper), small((5, 64, 64), torch.float16, hopper)
    c = Output((4, 64, 64), device=hopper)
    fresh(kernels.two_sweeps)[(1,)](a, b, c.tensor, 5, 4)
    c.check((a.float() @ b.float()).sum(0).expand(4, 64, 64))
