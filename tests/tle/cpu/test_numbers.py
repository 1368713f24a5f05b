"""The conversions and functions that the CPU target spells out itself."""

import math
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import tle
from helpers import line_of

BLOCK = 1024
NARROW = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


@triton.jit
def convert(x_ptr, out_ptr, n, ROUNDING: tl.constexpr):
    lanes = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x_ptr + lanes, mask=lanes < n).to(out_ptr.dtype.element_ty, fp_downcast_rounding=ROUNDING)
    tl.store(out_ptr + lanes, value, mask=lanes < n)


def converted(kernel, x, dtype, rounding=None):
    out = torch.empty(len(x), dtype=dtype)
    kernel[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), rounding)
    return out


def every_value(dtype):
    bits = torch.arange(256**dtype.itemsize, dtype=torch.int32)
    return bits.to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


def around_the_ties(dtype, wide):
    """The finite values of ``dtype`` in order; and those, the ties between them, and the neighbours of each."""
    grid = every_value(dtype).double()
    grid = grid[grid.isfinite()].unique()
    points = torch.cat([grid, (grid[1:] + grid[:-1]) / 2]).to(wide)
    return grid, torch.cat([points, points.nextafter(points * 2), points.nextafter(points / 2)])


def assert_same(actual, expected):
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_narrow_value_widens(jit, dtype):
    x = every_value(dtype)
    assert_same(converted(jit(convert), x, torch.float32), x.float())


@pytest.mark.parametrize("dtype", NARROW)
def test_narrowing_rounds_to_nearest_even(jit, dtype):
    x = torch.cat([around_the_ties(dtype, torch.float32)[1], torch.tensor([math.inf, -math.inf, math.nan, 3.4e38])])
    largest = torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
    assert_same(converted(jit(convert), x, dtype), x.clamp(-largest, largest).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e5m2])
def test_narrowing_toward_zero(jit, dtype):
    grid, x = around_the_ties(dtype, torch.float32)
    expected = grid[torch.searchsorted(grid, x.abs().double(), right=True) - 1] * x.sign()
    assert_same(converted(jit(convert), x, dtype, "rtz"), expected)


def test_doubles_are_rounded_once(jit):
    x = around_the_ties(torch.float16, torch.float64)[1]
    assert_same(converted(jit(convert), x, torch.float16), torch.from_numpy(x.numpy().astype("float16")))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_floats_saturate_to_integers(dtype):
    x, limits = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 7.9, -0.9]), torch.iinfo(dtype)
    assert converted(convert, x, dtype).tolist() == [0, limits.max, limits.min, limits.max, limits.min, 7, 0]


@triton.jit
def apply(x_ptr, out_ptr, NAME: tl.constexpr):
    lanes = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(x_ptr + lanes)
    if NAME == "tanh":
        tl.store(out_ptr + lanes, libdevice.tanh(x))
    else:
        tl.store(out_ptr + lanes, getattr(tl, NAME)(x))


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "tanh", "erf", "sin", "cos"])
def test_inline_functions_are_within_four_ulp(jit, name):
    count = 64 * BLOCK
    any_float = torch.randint(-(2**31), 2**31, (count,)).int().view(torch.float32)
    near_zeros_of_sine = torch.arange(count) * (math.pi / 2)
    x = torch.cat(
        [any_float, near_zeros_of_sine, torch.randn(count), 1 + torch.randn(count) / 100, torch.randn(count) * 60]
    )
    x[:7] = torch.tensor([0.0, -0.0, 1.0, math.inf, -math.inf, math.nan, 1e-45])
    out = torch.empty_like(x)
    jit(apply)[(len(x) // BLOCK,)](x, out, name)
    expected = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(out, expected, rtol=4 * 2**-24, atol=3e-45, equal_nan=True)


@triton.jit
def awkward_integers(x_ptr, y_ptr, out_ptr):
    lanes = tl.arange(0, 4)
    x, y = tl.load(x_ptr + lanes), tl.load(y_ptr + lanes)
    tl.store(out_ptr + lanes, x // y)
    tl.store(out_ptr + 4 + lanes, x % y)
    tl.store(out_ptr + 8 + lanes, x << (y + 32))
    tl.store(out_ptr + 12 + lanes, x >> (y + 32))


def test_no_integer_operation_traps():
    x, y = torch.tensor([[-7, -(2**31), 9, -9], [0, -1, 2, 2]], dtype=torch.int32)
    out = torch.empty(4, 4, dtype=torch.int32)
    awkward_integers[(1,)](x, y, out)
    assert out[:, 1:].tolist() == [[-(2**31), 4, -4], [0, 1, -1], [0, 0, 0], [-1, 0, -1]]


@triton.jit
def pick(a, b, LARGER: tl.constexpr, NAN: tl.constexpr):
    return tl.maximum(a, b, NAN) if LARGER else tl.minimum(a, b, NAN)


@triton.jit
def larger_or_nan(a, b):
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def extrema(a_ptr, b_ptr, out_ptr, NAN: tl.constexpr, N: tl.constexpr):
    offsets = tl.arange(0, N)
    a, b = tl.load(a_ptr + offsets), tl.load(b_ptr + offsets)
    zero = tl.zeros_like(a)
    rows = tl.where(tl.arange(0, 16)[None, :] == 5, a[:, None], b[:, None])
    results = (
        pick(a, b, True, NAN),
        pick(a, b, False, NAN),
        pick(a, zero, True, NAN),
        pick(zero, a, False, NAN),
        tl.clamp(a, zero, b, NAN),
        tl.max(rows, 1),
        tl.min(tl.trans(rows), 0),
        tl.reduce(rows, 1, larger_or_nan),
    )
    for number in tl.static_range(8):
        tl.store(out_ptr + number * N + offsets, results[number])
    for index in range(N):
        tl.store(out_ptr + 8 * N + index, pick(tl.load(a_ptr + index), tl.load(b_ptr + index), True, NAN))


def extremum(choose, propagates, *numbers):
    kept = [number for number in numbers if not math.isnan(number)]
    if len(kept) < (len(numbers) if propagates else 1):
        return math.nan
    return choose(kept, key=lambda number: (number, math.copysign(1, number)))


@pytest.mark.parametrize("propagates", [False, True])
@pytest.mark.parametrize("dtype", [*NARROW, torch.float32, torch.float64], ids=str)
def test_extrema_of_nan_infinities_and_signed_zeros(jit, dtype, propagates):
    special = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1.5, -2.0])
    a, b = torch.cartesian_prod(special, special).T.contiguous().to(dtype)
    out = torch.empty(9, len(a), dtype=torch.float64)
    jit(extrema)[(1,)](a, b, out, tl.PropagateNan.ALL if propagates else tl.PropagateNan.NONE, len(a))
    larger, smaller = partial(extremum, max, propagates), partial(extremum, min, propagates)
    for x, y, results in zip(a.double().tolist(), b.double().tolist(), out.T.tolist()):
        elementwise = [larger(x, y), smaller(x, y), larger(x, 0.0), smaller(0.0, x), smaller(larger(x, 0.0), y)]
        reduced = [extremum(max, False, x, y), extremum(min, False, x, y), extremum(max, True, x, y)]
        assert repr(results) == repr([*elementwise, *reduced, larger(x, y)]), (x, y)


@pytest.mark.parametrize("register", [tl.extra.cuda.globaltimer, tl.extra.cuda.smid], ids=["globaltimer", "smid"])
def test_a_gpus_registers_are_refused(register):
    @triton.jit
    def read(out):
        tl.store(out, register())

    with pytest.raises(tle.CompileError, match="inline_asm_elementwise") as raised:
        read[(1,)](torch.zeros(1, dtype=torch.int64))
    assert raised.value.line == line_of(read, "register()")
