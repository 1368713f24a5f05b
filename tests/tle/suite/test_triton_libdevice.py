import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tle
from helpers import random
from tiles import check


@triton.jit
def smooth(x, y):
    trigonometric = (libdevice.tan(x), libdevice.tanh(x), libdevice.atan(x), libdevice.asin(x / 8))
    return trigonometric + (libdevice.pow(y, x), libdevice.log1p(y), libdevice.expm1(x), tl.extra.libdevice.log10(y))


def test_smooth_functions(device):
    x, y = random(64), random(64).abs() + 0.1
    expected = [x.tan(), x.tanh(), x.atan(), (x / 8).asin(), y**x, y.log1p(), x.expm1(), y.log10()]
    check(device, smooth, [x, y], expected, rtol=1e-4, atol=1e-6)


@triton.jit
def exact(x, special):
    whole = (libdevice.rint(x), libdevice.round(x), libdevice.trunc(x), libdevice.copysign(x, special))
    return whole + (libdevice.isnan(special), libdevice.isinf(special), libdevice.signbit(x) != 0)


def test_rounding_and_classification(device):
    x = torch.tensor([0.5, 1.5, 2.5, -0.5, -1.5, 3.7, -3.2, 0.0])
    special = torch.tensor([float("nan"), float("inf"), float("-inf"), 0, -1, 2, 3e38, -3e38])
    whole = [x.round(), (x + 0.5 * x.sign()).trunc(), x.trunc(), x.copysign(special)]
    check(device, exact, [x, special], [*whole, special.isnan(), special.isinf(), x.signbit()])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_the_next_float_of_16_bits(device, dtype):
    @triton.jit
    def step(x, toward, out):
        offsets = tl.arange(0, 36)
        tl.store(out + offsets, tle.dsa.ascend.libdevice.nextafter(tl.load(x + offsets), tl.load(toward + offsets)))

    values = torch.tensor([-1.5, 0.0, 2.0, 1024.0, float("inf"), float("nan")], dtype=dtype)
    x, toward = values.repeat(6), values.repeat_interleave(6)
    out = torch.zeros_like(x, device=device)
    step[(1,)](x.to(device), toward.to(device), out)
    torch.testing.assert_close(out.cpu(), torch.nextafter(x, toward), rtol=0, atol=0, equal_nan=True)
