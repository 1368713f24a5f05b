"""A role's own ``num_warps`` and ``registers``."""

import re

import pytest
import torch
import triton
import triton.language as tl

import tle
from gpu.test_hopper_numbers import fresh, hopper  # noqa: F401
from helpers import Output, line_of
from tensor_cores import small, tile
from tle import dsa

TYPES = torch.float16, torch.float16, torch.int32, torch.float32


@triton.jit
def gathered(a, table, indices, out, steps, COPY: tl.constexpr, MULTIPLY: tl.constexpr):
    """Each role's size is its warps and its registers."""
    rows, depths = tl.arange(0, 128), tl.arange(0, 64)
    left, right = dsa.alloc([2, 128, 64], tl.float16, dsa.L1), dsa.alloc([2, 64, 64], tl.float16, dsa.L1)
    ring = tle.pipe(capacity=2, left=left, right=right)
    with tle.scope(role="copy", num_warps=COPY[0], registers=COPY[1]):  # sized
        for step in range(steps):
            slot = ring.writer().acquire(step)
            dsa.copy(tile(a + step * 128 * 64, rows, depths, 64), slot.left)
            dsa.copy(tile(table, tl.load(indices + step * 64 + depths), depths, 64), slot.right)
            ring.writer().commit(step)
    with tle.scope(role="multiply", num_warps=MULTIPLY[0], registers=MULTIPLY[1]):
        total = tl.zeros([128, 64], tl.float32)
        for step in range(steps):
            ready = ring.reader().wait(step).slot
            total += tl.dot(dsa.to_tensor(ready.left), dsa.to_tensor(ready.right))
            ring.reader().release(step)
        tl.store(tile(out, rows, depths, 64), total - tl.max(total, 0)[None, :])


def test_each_role_gets_the_warps_and_registers_that_it_asks_for():
    compiled = tle.compile(gathered, *TYPES, 5, (4, 56), (8, 200), target="cuda:90")
    assert ".reqntid 384" in compiled.asm["ptx"]
    assert {"56", "200"} <= set(re.findall(r"setmaxnreg\S+\s+(\d+)", compiled.asm["ptx"]))


@pytest.mark.parametrize("sizes", [((4, 56), (8, 200)), ((2, None), (4, None)), ((8, None), (4, 224))], ids=str)
def test_roles_of_different_sizes_compute_the_same(hopper, sizes):  # noqa: F811
    a, table = small((5, 128, 64), torch.float16, hopper), small((9, 64), torch.float16, hopper)
    indices, out = torch.randint(0, 9, (5, 64), dtype=torch.int32, device=hopper), Output((128, 64), device=hopper)
    fresh(gathered)[(1,)](a, table, indices, out.tensor, 5, *sizes)
    total = (a.float() @ table[indices.long()].float()).sum(0)
    out.check(total - total.amax(0))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (((4, 128), (8, 232)), "lower some role's `registers`"),
        (((3, None), (4, None)), "must be 1, 2, 4, 8 or 16"),
        (((4, 50), (4, None)), "a multiple of 8 from 24 to 256"),
    ],
)
def test_sizes_that_cannot_be_had_are_refused_at_the_line(sizes, message):
    with pytest.raises(tle.CompileError, match=message) as raised:
        tle.compile(gathered, *TYPES, 5, *sizes, target="cuda:90")
    assert raised.value.line == line_of(gathered, "# sized")
