"""Stores through a descriptor that is left to Triton land in program order."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output
from tle import dsa


@triton.jit
def overwrite(out, steps):
    whole = tl.make_tensor_descriptor(out, [96, 64], [64, 1], [64, 64])
    for step in dsa.pipeline(0, steps):
        whole.store([step % 2 * 32, 0], tl.full([64, 64], step, tl.float32))


def test_each_store_waits_until_the_one_before_has_landed():
    ptx = tle.compile(overwrite, torch.float32, 100, target="cuda:90").asm["ptx"]
    assert ptx.index("cp.async.bulk.wait_group 0;") < ptx.index("cp.async.bulk.tensor")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_last_store_wins():
    out = Output((96, 64), device="cuda")
    overwrite[(1,)](out.tensor, 100)
    out.check(torch.tensor([98.0] * 32 + [99.0] * 64)[:, None].expand(96, 64))
