import pytest
import torch
import triton
import triton.language as tl

from helpers import random
from support import limit
from tiles import check

INTEGERS = {
    torch.int8: tl.int8,
    torch.uint8: tl.uint8,
    torch.int16: tl.int16,
    torch.uint16: tl.uint16,
    torch.int32: tl.int32,
    torch.uint32: tl.uint32,
    torch.int64: tl.int64,
    torch.uint64: tl.uint64,
}
FLOATS = {torch.float16: tl.float16, torch.bfloat16: tl.bfloat16, torch.float32: tl.float32}
FP8 = [
    pytest.param(torch.float8_e4m3fn, tl.float8e4nv, marks=limit("float8e4nv")),
    pytest.param(torch.float8_e5m2, tl.float8e5, marks=limit("float8e5")),
    pytest.param(torch.float8_e4m3fnuz, tl.float8e4b8, marks=limit("float8e4b8")),
    pytest.param(torch.float8_e5m2fnuz, tl.float8e5b16, marks=limit("float8e5b16")),
]


@triton.jit
def to_each(x, TYPES: tl.constexpr):
    results = ()
    for position in tl.static_range(len(TYPES)):
        results += (tl.cast(x, TYPES[position]),)
    return results


def check_casts(device, x, types):
    check(device, to_each, [x], [x.to(dtype) for dtype in types], tuple(types.values()))


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool], ids=str)
def test_integers_extend_by_their_own_sign_and_truncate(device, dtype):
    x = (torch.randint(-(2**63), 2**63 - 1, (32,)) * random(32, torch.bool)).to(dtype)
    check_casts(device, x, {**INTEGERS, torch.bool: tl.int1, torch.float32: tl.float32})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_to_nearest_and_truncate_to_integers(device, dtype):
    x = (30 * random(64)).clamp(-127, 127).to(dtype)
    x[:2] = torch.tensor([0.0, -0.0])
    signed = {integer: type for integer, type in INTEGERS.items() if integer.is_signed}
    check_casts(device, x, {**FLOATS, **signed, torch.bool: tl.int1})
    check_casts(device, 2 * x.abs(), {integer: type for integer, type in INTEGERS.items() if not integer.is_signed})


@limit("float64")
def test_doubles(device):
    check_casts(device, 1e3 * random(32, torch.float64), {torch.float32: tl.float32, torch.int64: tl.int64})
    check_casts(device, random(32), {torch.float64: tl.float64})
    check_casts(device, torch.randint(-(2**62), 2**62, (32,)).to(torch.uint64), {torch.float64: tl.float64})


@triton.jit
def toward_zero(x, TYPE: tl.constexpr):
    return (x.to(TYPE, fp_downcast_rounding="rtz"),)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_toward_zero(device, dtype):
    x = 100 * random(128)
    nearest = x.to(dtype)
    expected = torch.where(nearest.abs() > x.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)
    check(device, toward_zero, [x], [expected], FLOATS[dtype])


@triton.jit
def reinterpreted(x):
    bits = x.to(tl.int32, bitcast=True)
    return bits, (bits ^ 1 << 22).to(tl.float32, bitcast=True), x.to(tl.float16).to(tl.bfloat16, bitcast=True)


def test_bitcasts(device):
    x = random(32)
    bits = x.view(torch.int32)
    check(device, reinterpreted, [x], [bits, (bits ^ 1 << 22).view(torch.float32), x.half().view(torch.bfloat16)])


@triton.jit
def through_fp8(x, codes, TYPE: tl.constexpr):
    decoded = codes.to(TYPE, bitcast=True)
    return x.to(TYPE).to(tl.uint8, bitcast=True), decoded.to(tl.float32), decoded.to(tl.float16)


@pytest.mark.parametrize(("dtype", "type"), FP8, ids=str)
def test_fp8_rounds_to_nearest_and_saturates(device, dtype, type):
    largest = torch.finfo(dtype).max
    x = random(256) * torch.logspace(-3, 6, 256)
    codes = torch.arange(256).to(torch.uint8)
    codes[~codes.view(dtype).float().isfinite()] = 0
    decoded = codes.view(dtype)
    expected = [x.clamp(-largest, largest).to(dtype).view(torch.uint8), decoded.float(), decoded.half()]
    check(device, through_fp8, [x, codes], expected, type)


@triton.jit
def through_e4b15(x):
    return (x.to(tl.float8e4b15).to(tl.float16),)


def test_fp8_with_bias_15(device):
    x = torch.tensor([0, 0.5, -0.75, 1.25, 1.5, -0.125, 0.3125, 1], dtype=torch.float16)
    check(device, through_e4b15, [x], [x])
    check(device, through_e4b15, [torch.tensor([1.06, 1.07, -9, 0.0])], [torch.tensor([1, 1.125, -1.75, 0])])
