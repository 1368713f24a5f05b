import pytest
import torch
import triton
import triton.language as tl

from helpers import random
from support import limit
from tiles import check

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@triton.jit
def product(left, right, start, OUT: tl.constexpr):
    return (tl.dot(left, right, start, input_precision="ieee", out_dtype=OUT),)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["matrix", "batch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_floats_are_summed_in_single_precision(device, dtype, batch):
    left, right, start = random((*batch, 16, 64), dtype), random((*batch, 64, 32), dtype), random((*batch, 16, 32))
    check(device, product, [left, right, start], [left.float() @ right.float() + start], tl.float32, atol=1e-4)


def test_half_precision_result(device):
    left, right, start = (random(shape, torch.float16) for shape in ((16, 32), (32, 16), (16, 16)))
    expected = (left.float() @ right.float() + start).half()
    check(device, product, [left, right, start], [expected], tl.float16, rtol=4e-3, atol=2e-2)


@limit("float64")
def test_doubles(device):
    left, right, start = (random(shape, torch.float64) for shape in ((16, 32), (32, 16), (16, 16)))
    check(device, product, [left, right, start], [left @ right + start], tl.float64, atol=1e-12)


@pytest.mark.parametrize("batch", [(), (2,)], ids=["matrix", "batch"])
def test_integers(device, batch):
    left, right = (torch.randint(-128, 128, (*batch, *shape), dtype=torch.int8) for shape in ((16, 64), (64, 32)))
    start = random((*batch, 16, 32), torch.int32)
    check(device, product, [left, right, start], [left.int() @ right.int() + start], tl.int32)


@limit("float8e5")
def test_fp8(device):
    left, right = (random(shape).mul(2).round().to(torch.float8_e5m2) for shape in ((16, 32), (32, 16)))
    check(device, product, [left, right, torch.zeros(16, 16)], [left.float() @ right.float()], tl.float32)


@triton.jit
def chained(q, k, v):
    return (tl.dot(tl.dot(q, tl.trans(k)).to(tl.float16), v),)


def test_a_product_feeds_another(device):
    q, k, v = (torch.randint(-3, 4, (32, 32)).half() for _ in range(3))
    check(device, chained, [q, k, v], [q.float() @ k.float().T @ v.float()])


@triton.jit
def scaled(left, left_scale, right, right_scale, LEFT: tl.constexpr, RIGHT: tl.constexpr):
    if RIGHT == "bf16":
        return (tl.dot_scaled(left, left_scale, LEFT, right, None, RIGHT),)
    else:
        return (tl.dot_scaled(left, left_scale, LEFT, right, right_scale, RIGHT),)


def microscaled(format, rows, depth):
    """The stored matrix, its scales, and the values that the two stand for."""
    scales = torch.randint(125, 130, (rows, depth // 32), dtype=torch.uint8)
    factors = (scales.float() - 127).exp2().repeat_interleave(32, 1)
    if format == "e2m1":
        packed = torch.randint(0, 256, (rows, depth // 2))
        return packed.to(torch.uint8), scales, E2M1[torch.stack([packed & 15, packed >> 4], -1).flatten(1)] * factors
    if format == "bf16":
        stored = random((rows, depth), torch.bfloat16)
        return stored, scales, stored.float()
    stored = random((rows, depth), torch.float8_e5m2)
    return stored.view(torch.uint8), scales, stored.float() * factors


@pytest.mark.parametrize(
    "formats",
    [("e2m1", "bf16"), ("e2m1", "e2m1"), pytest.param(("e5m2", "e2m1"), marks=limit("float8e5"))],
    ids="-".join,
)
def test_dot_scaled(device, formats):
    (left, left_scale, left_values), (right, right_scale, right_values) = (
        microscaled(side, 32, 64) for side in formats
    )
    expected = left_values @ right_values.T
    check(device, scaled, [left, left_scale, right.T, right_scale], [expected], *formats, rtol=1e-4, atol=1e-2)
