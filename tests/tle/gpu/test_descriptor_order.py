"""Stores through a descriptor land in program order."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from gpu.test_hopper_numbers import fresh, hopper  # noqa: F401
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


@triton.jit
def overwrite_from_above(out, steps):
    """Every other box starts before the tensor, where TMA cannot store."""
    whole, tile = tl.make_tensor_descriptor(out, [64, 64], [64, 1], [64, 64]), dsa.alloc([64, 64], tl.float32, dsa.L1)
    for step in range(steps):
        dsa.to_buffer(tl.full([64, 64], step, tl.float32), bind_buffer=tile)
        whole.store([step % 2 * -24, 0], dsa.to_tensor(tile))


def test_a_box_that_is_stored_by_rows_waits_for_tma_and_is_fenced_against_it():
    ptx = tle.compile(overwrite_from_above, torch.float32, 100, target="cuda:90").asm["ptx"]
    assert ptx.count("cp.async.bulk.wait_group 0;") == 2
    assert ptx.index("st.global") < ptx.index("fence.proxy.async;")


@pytest.mark.parametrize(("steps", "top", "bottom"), [(6, 5, 4), (7, 6, 6)])
def test_rows_and_boxes_land_in_order(hopper, steps, top, bottom):  # noqa: F811
    out = Output((64, 64), device=hopper)
    fresh(overwrite_from_above)[(1,)](out.tensor, steps)
    out.check(torch.tensor([float(top)] * 40 + [float(bottom)] * 24)[:, None].expand(64, 64))
