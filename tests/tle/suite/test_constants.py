"""What is known at compile time, and what only seems to be."""

import pytest
import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from helpers import Output, random


@triton.jit
def unrolled_tiles(x, out, n):
    buffer = dsa.alloc([8], tl.float32, dsa.UB)
    for tile in tl.static_range(2):
        lanes = tile * 8 + tl.arange(0, 8)
        dsa.copy(x + lanes, buffer, [n - tile * 8])
        dsa.copy(buffer, out + lanes, [n - tile * 8])


@pytest.mark.parametrize("n", [1, 11])
def test_an_extent_is_clamped_although_triton_makes_a_constant_of_the_argument_1(device, n):
    x, out = random(n, device=device), Output(n, device=device)
    unrolled_tiles[(1,)](x, out.tensor, n)
    out.check(x)


@triton.jit
def delayed(x, out, n):
    values, previous = tl.load(x + tl.arange(0, 8)), -1
    for index in range(n):
        if previous >= 0:
            tl.store(out + previous, dsa.extract_element(values, [previous]))
        previous = index


def test_an_offset_is_not_judged_by_its_value_before_the_loop(device):
    x, out = random(8, device=device), Output(5, device=device)
    delayed[(1,)](x, out.tensor, 6)
    out.check(x[:5])


@triton.jit
def spaces(out):
    space = dsa.alloc([8], tl.float32, dsa.UB).space
    tl.store(out, space == dsa.UB)
    tl.store(out + 1, space == dsa.L1)
    tl.store(out + 2, space != dsa.L1)


def test_address_spaces_compare(device):
    out = Output(3, torch.int32, device)
    spaces[(1,)](out.tensor)
    out.check([1, 0, 1])


def times(factor):
    factor = tl.constexpr(factor)

    @triton.jit
    def scale(value):
        return value * factor

    return scale


twice, thrice = times(2), times(3)


@triton.jit
def call(FUNCTION: tl.constexpr, value):
    return FUNCTION(value)


@triton.jit
def closures(out, n):
    tl.store(out, twice(n) * 100 + thrice(n))
    tl.store(out + 1, call(twice, n) * 100 + call(thrice, n))


def test_closures_of_one_definition_are_different_helpers(device):
    out = Output(2, torch.int32, device)
    closures[(1,)](out.tensor, 5)
    out.check([1015, 1015])
