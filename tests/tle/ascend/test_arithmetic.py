"""Arithmetic that the vendor compiler lacks or gets wrong, in the simulator against the checker."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tle
from helpers import line_of

_SPECIAL = [0.0, -0.0, 1e-6, -1e-6, 0.5, 2.5, -2.5, 30.0, float("inf"), float("-inf"), float("nan")]


@triton.jit
def apply(FUNCTION: tl.constexpr, x, y, out):
    lanes = tl.arange(0, 32)
    results = FUNCTION(tl.load(x + lanes), tl.load(y + lanes), tl.load(y))
    for position in tl.static_range(len(results)):
        tl.store(out + position * 32 + lanes, results[position])


def compare(function, x, y, dtype, **tolerances):
    outs = {target: torch.zeros(16, 32, dtype=dtype) for target in ("sim", "check")}
    for target, out in outs.items():
        with tle.target(target):
            apply[(1,)](function, x, y, out)
    torch.testing.assert_close(outs["sim"], outs["check"], equal_nan=True, **{"rtol": 0, "atol": 0, **tolerances})


@triton.jit
def integers(x, y, scalar):
    divided = (x // y, x % y, x // 8, x % 8, x // scalar, x >> 3, x >> (y & 7))
    return divided + (
        x < y,
        scalar >= x,
        tl.maximum(x, y),
        (x > y) != (scalar > 0),
        x.to(tl.float32).to(tl.int32, bitcast=True),
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int32, torch.uint32, torch.uint64], ids=str)
def test_integers_over_their_whole_range(dtype):
    x, y = torch.randint(-(2**63), 2**63 - 1, (2, 32))
    y[1::2] &= 63
    compare(integers, x.to(dtype), (y | 1).to(dtype), torch.int64)


@triton.jit
def functions(x, y, scalar):
    near_zero = (libdevice.log1p(x), libdevice.expm1(x), libdevice.sinh(x), libdevice.asinh(x), libdevice.atan(x))
    others = (libdevice.cosh(x), libdevice.erfc(x / 8), libdevice.lgamma(x + 3), libdevice.tgamma(x), libdevice.cbrt(x))
    return near_zero + others + (libdevice.atan2(x, y), libdevice.hypot(x, y), tl.exp(scalar) + x)


@triton.jit
def exact_functions(x, y, scalar):
    stepped = (libdevice.nextafter(x, y), libdevice.ldexp(x, (y * 9).to(tl.int32)), libdevice.logb(x), x % y)
    return stepped + (libdevice.div_rz(x, y), libdevice.popc(x.to(tl.int32, bitcast=True)))


@pytest.mark.parametrize(("function", "rtol"), [(functions, 3e-5), (exact_functions, 0)], ids=["close", "exact"])
def test_formulas_for_libdevice(function, rtol):
    x = torch.cat([torch.tensor(_SPECIAL), 2 * torch.randn(32 - len(_SPECIAL))])
    compare(function, x, torch.randn(32), torch.float32, rtol=rtol)


@triton.jit
def with_zeros(x, y, scalar):
    odd = (libdevice.tanh(x), libdevice.sinh(x), libdevice.asinh(x), libdevice.atanh(x), libdevice.erf(x))
    inverse = (libdevice.asin(x), libdevice.atan(x), libdevice.expm1(x), libdevice.log1p(x), libdevice.erfcinv(1 - x))
    return odd + inverse + (libdevice.lgamma(1 + x), libdevice.lgamma(2 + x), libdevice.tanh(scalar) + x * 0)


@triton.jit
def with_extremes(x, y, scalar):
    return libdevice.tanh(x), libdevice.erfcx(x), libdevice.cyl_bessel_i1(x), libdevice.lgamma(x)


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (with_zeros, [1e-30, 1e-20, 1e-10, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 0.24, 0.26, 0.4, 0.49, 0.51, 0.9]),
        (with_extremes, [1e-35, 1e-25, 4.5, 7.5, 8.9, 9.1, 10.5, 12.5, 20.5, 24.5, 30.5, 80.5, 1e5, 1e20, 1e35, 1e38]),
    ],
    ids=["near zero", "extremes"],
)
def test_relative_accuracy(function, sizes):
    x = torch.tensor(sizes)
    compare(function, torch.cat([x, -x]), torch.full((32,), 1e-7), torch.float32, rtol=1e-5)


@triton.jit
def powers(x, y, scalar):
    return libdevice.pow(x, y), libdevice.pow(scalar, scalar) + x * 0


def test_powers_at_their_limits():
    x = torch.tensor([1.0, -1.0, -0.0, 0.5, -0.5, -2.5, 3.0, float("-inf")]).repeat(4)
    y = torch.tensor([float("inf"), float("-inf"), float("nan"), 3.0]).repeat_interleave(8)
    compare(powers, x, y, torch.float32, rtol=1e-5)


@triton.jit
def bessel(x):
    tl.store(x, libdevice.j0(tl.load(x)))


def test_a_function_without_a_formula_is_refused_by_name():
    with pytest.raises(tle.CompileError, match="no routine for libdevice's j0") as raised:
        tle.compile(bessel, torch.float32, target="Ascend910B4")
    assert raised.value.line == line_of(bessel, "j0")


@triton.jit
def remainders(out, n):
    rows, columns = tl.arange(0, 17)[:, None], tl.arange(0, 17)[None, :]
    tl.store(out + rows + columns * 17, (rows * 18 + columns + n) % 5 + 1)


def test_a_comparison_that_works_in_place_row_by_row_is_no_race():
    out, index = torch.empty(17, 17, dtype=torch.int32), torch.arange(17, dtype=torch.int32)
    with tle.target("sim"):
        remainders[(1,)](out, 3)
    assert torch.equal(out, (index * 18 + index[:, None] + 3) % 5 + 1)


@triton.jit
def mirror(x, out):
    places = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    tl.store(out + places, tl.flip(tl.load(x + places), 1))


def test_flip_does_not_overflow_through_its_short_axes():
    x, out = torch.randn(64, 64), torch.empty(64, 64)
    with tle.target("sim"):
        mirror[(1,)](x, out)
    assert torch.equal(out, x.flip(1))


@triton.jit
def extremes(x, out):
    places = tl.arange(0, 16)
    values = tl.load(x + places)
    tl.store(out, tl.max(values))
    tl.store(out + 1, tl.min(values))
    tl.store(out + 2 + places, tl.maximum(values, 1.0))
    tl.store(out + 18 + places, tl.minimum(values, 1.0))


@pytest.mark.parametrize("target", ["sim", "cpu", "check"])
def test_only_on_ascend_is_a_maximum_with_nan_nan(target):
    x, out = torch.ones(16), torch.zeros(34)
    x[5] = torch.nan
    with tle.target(target):
        extremes[(1,)](x, out)
    assert out.isnan().nonzero().flatten().tolist() == ([0, 1, 7, 23] if target == "sim" else [])
    assert (out.nan_to_num(1.0) == 1).all()


@triton.jit
def periodic(x, out):
    places = tl.arange(0, 256)
    values = tl.load(x + places)
    tl.store(out + places, tl.sin(values))
    tl.store(out + 256 + places, tl.cos(values))
    tl.store(out + 512 + places, libdevice.tan(values * 0.0078125))
    tl.store(out + 768 + places, values % 3.0)


def test_periodic_functions_hold_up_to_their_documented_limits():
    x, out = (torch.rand(256) * 2 - 1) * 1e7, torch.zeros(4, 256)
    with tle.target("sim"):
        periodic[(1,)](x, out)
    exact = torch.stack([x.double().sin(), x.double().cos(), (x.double() / 128).tan()])
    torch.testing.assert_close(out[:3].double(), exact, rtol=1e-4, atol=1e-5)
    assert torch.equal(out[3], x.fmod(3.0))
