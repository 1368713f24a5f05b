from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl

from helpers import SENTINEL, Output, random
from support import needs
from tiles import check


@triton.jit
def grid_position(out):
    flat = (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(2) + tl.program_id(2)
    if flat == 5:
        return
    tl.store(out + flat, 100 * tl.program_id(0) + 10 * tl.program_id(1) + tl.program_id(2))


def test_program_ids_and_an_early_return(device):
    out = Output((2, 3, 4), torch.int32, device)
    grid_position[(2, 3, 4)](out.tensor)
    expected = 100 * torch.arange(2)[:, None, None] + 10 * torch.arange(3)[:, None] + torch.arange(4)
    expected[0, 1, 1] = SENTINEL
    out.check(expected)


@triton.jit
def loops(out, start, stop):
    rising, falling, unrolled, halvings = 0, 0, 0, 0
    for index in tl.range(start, stop, 3, num_stages=2, loop_unroll_factor=2):
        rising += index
    for index in range(stop, start, -2):
        falling = 2 * falling + index
    for index in tl.static_range(1, 4):
        unrolled += index * stop
    while tl.condition(stop > 1, disable_licm=True):
        stop //= 2
        halvings += 1
    tl.store(out + tl.arange(0, 4), tl.interleave(tl.join(rising, unrolled), tl.join(falling, halvings)))


@pytest.mark.parametrize(("start", "stop"), [(2, 19), (9, 4), (-7, 0)])
def test_loops(device, start, stop):
    out = Output(4, torch.int32, device)
    loops[(1,)](out.tensor, start, stop)
    falling = sum(index << age for age, index in enumerate(reversed(range(stop, start, -2))))
    out.check([sum(range(start, stop, 3)), falling, 6 * stop, max(stop.bit_length() - 1, 0)])


class Affine(NamedTuple):
    scale: float
    shift: float


@triton.jit
def weighted(inputs, affine, bias, out, SHAPE: tl.constexpr):
    tl.static_assert(isinstance(inputs, tl.tuple))
    lanes = tl.arange(0, SHAPE[0])
    total = (tl.load(inputs[0] + lanes) + tl.load(inputs[1][0] + lanes) * inputs[1][1]) * affine.scale + affine.shift
    if bias is not None:
        total += tl.load(bias)
    tl.store(out + lanes, total)


@pytest.mark.parametrize("has_bias", [False, True])
def test_tuple_and_none_arguments(device, has_bias):
    x, y, bias, out = (*(random(16, device=device) for _ in range(3)), Output(16, device=device))
    weighted[(1,)]((x, (y, 3)), Affine(0.5, 2.0), bias if has_bias else None, out.tensor, (16,))
    out.check((x + 3 * y) * 0.5 + 2 + bias[0] * has_bias, atol=1e-5)


@triton.jit
def scalars(out, flag, small, large, unsigned, real):
    tl.store(out, tl.where(flag, small, -small) + large + (unsigned >> 60).to(tl.int64) + (real * 4).to(tl.int64))


def test_scalar_arguments_of_each_type(device):
    out = Output(1, torch.int64, device)
    scalars[(1,)](out.tensor, True, -3, 2**40, 2**63 + 5, 2.75)
    out.check([-3 + 2**40 + 8 + 11])


@triton.jit
def guarded(x):
    tl.device_assert(x == x, "a number")
    return (tl.expect_zero(x, x == 0) + tl.to_tensor(2),)


@needs("expect_zero")
def test_expectations_that_hold_change_nothing(device):
    x = random(16).relu()
    check(device, guarded, [x], [x + 2])


@triton.jit
def chatty(x):
    tl.static_print("compiling for", x.shape, tl.target_info.is_cuda())
    tl.device_print("total", tl.sum(x))
    return (x,)


def test_printing_changes_nothing(device):
    x = random(4, torch.int32)
    check(device, chatty, [x], [x])


@triton.jit
def described_types(x, out, SIZE: tl.constexpr):
    WHOLE: tl.constexpr = tl.slice(None, None, None)
    tl.static_assert(isinstance(SIZE.type, tl.constexpr_type) and SIZE <= tl.TRITON_MAX_TENSOR_NUMEL)
    tl.static_assert(x.dtype == tl.pi32_t and isinstance(WHOLE, tl.slice))
    column = tl.load(x + tl.arange(0, SIZE))[:, None]
    stored = tl.store(out + tl.arange(0, SIZE)[:, None], column)
    tl.static_assert(stored.dtype == tl.void)


def test_the_classes_that_describe_values(device):
    x, out = random(8, torch.int32, device), Output(8, torch.int32, device)
    described_types[(1,)](x, out.tensor, 8)
    out.check(x)
