"""A box must hold exactly the elements that the mask turns on, however close its integers come to wrapping around."""

import operator
import random

import pytest
import torch
import triton
import triton.language as tl

import tle

LANES, CASES = tl.constexpr(8), 400
RELATIONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq)
TYPES = {torch.int8: tl.int8, torch.int32: tl.int32, torch.uint32: tl.uint32, torch.int64: tl.int64}
TYPES[torch.uint64] = tl.uint64


def wrap(number, dtype):
    limits = torch.iinfo(dtype)
    return (number - limits.min) % 2**limits.bits + limits.min


def near_edges(generator, dtype):
    limits = torch.iinfo(dtype)
    edges = [0, limits.min, limits.max, 2 ** (limits.bits - 1)]
    return [wrap(generator.choice(edges) + generator.randint(-30, 30), dtype) for _ in range(CASES)]


@triton.jit
def mark(starts, limits, out, STEP: tl.constexpr, ALIGNMENT: tl.constexpr):
    lanes, case = tl.arange(0, LANES), tl.program_id(0)
    start, limit = tl.load(starts + case), tl.load(limits + case)
    moving = (start * ALIGNMENT + (lanes * STEP).to(start.dtype)).to(limit.dtype)
    masks = (moving < limit, limit >= moving, ~(moving <= limit), moving >= limit, moving == limit)
    for relation in tl.static_range(5):
        tl.store(out + (case * 5 + relation) * LANES + lanes, 1, masks[relation])


@pytest.mark.parametrize(("step", "alignment"), [(1, 1), (1, 8), (1, 4), (3, 8), (-2, 1)])
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [*((dtype, dtype) for dtype in TYPES), (torch.int32, torch.int64), (torch.uint32, torch.int64)],
    ids=str,
)
def test_masks_agree_with_their_elements(narrow, wide, step, alignment):
    generator = random.Random(0)
    starts = [number // alignment for number in near_edges(generator, narrow)]
    limits = near_edges(generator, narrow)[::2] + near_edges(generator, wide)[::2]
    out = torch.zeros(CASES, 5, LANES.value, dtype=torch.int8)
    with tle.target("cpu"):
        mark[(CASES,)](torch.tensor(starts, dtype=narrow), torch.tensor(limits, dtype=wide), out, step, alignment)
    for start, limit, marks in zip(starts, limits, out.tolist()):
        moving = [wrap(start * alignment + lane * step, narrow) for lane in range(LANES.value)]
        assert marks == [[relation(lane, limit) for lane in moving] for relation in RELATIONS], (start, limit)


@triton.jit
def divided(starts, divisors, x, out, STEP: tl.constexpr):
    lanes, case = tl.arange(0, LANES), tl.program_id(0)
    index, divisor = tl.load(starts + case) + STEP * lanes, tl.load(divisors + case)
    small = tl.load(starts + case) % 32 + STEP * lanes
    offsets = (index % divisor, index // divisor % 7 + lanes, tl.minimum(small, divisor), tl.where(small > 2, small, 0))
    for kind in tl.static_range(4):
        tl.store(out + (case * 4 + kind) * LANES + lanes, tl.load(x + 64 + offsets[kind]))


@pytest.mark.parametrize("step", [1, 3])
def test_remainders_quotients_and_clamps_agree_with_their_elements(step):
    generator = random.Random(0)
    starts = torch.tensor(near_edges(generator, torch.int32), dtype=torch.int32)
    divisors = torch.tensor([generator.choice([-50, -7, 2, 16, 33, 64]) for _ in range(CASES)], dtype=torch.int32)
    out, lanes = torch.zeros(CASES, 4, LANES.value, dtype=torch.int32), torch.arange(LANES.value, dtype=torch.int32)
    with tle.target("cpu"):
        divided[(CASES,)](starts, divisors, torch.arange(-64, 64, dtype=torch.int32), out, step)
    index, divisor = starts[:, None] + step * lanes, divisors[:, None]
    quotient = index.div(divisor, rounding_mode="trunc")
    small = starts[:, None].fmod(32) + step * lanes
    expected = [index.fmod(divisor), quotient.fmod(7) + lanes, small.minimum(divisor), small * (small > 2)]
    assert torch.equal(out, torch.stack(expected, 1))


@triton.jit
def wrapped_while_off(x, out, start, bias):
    lanes = tl.arange(0, LANES)
    tl.store(out + lanes, tl.load(x + bias + (start + lanes), lanes >= 3, other=-1))


def test_elements_that_are_off_may_wrap_around():
    x, out = torch.arange(5.0), torch.zeros(8)
    with tle.target("cpu"):
        wrapped_while_off[(1,)](x, out, 2**31 - 3, 2**31)
    assert out.tolist() == [-1, -1, -1, 0, 1, 2, 3, 4]
