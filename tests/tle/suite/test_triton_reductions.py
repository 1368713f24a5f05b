from functools import reduce

import pytest
import torch
import triton
import triton.language as tl

from helpers import random
from support import ON_910B, limit
from tiles import check
from tle import dsa

SHAPES_AND_AXES = [((32,), 0), ((8, 16), 0), ((8, 16), 1), ((2, 4, 8), 1), ((4, 1), 1)]


@triton.jit
def plain(x, AXIS: tl.constexpr):
    return tl.sum(x, AXIS), tl.max(x, AXIS), tl.min(x, AXIS, keep_dims=True), tl.sum(x)


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=str)
def test_sum_max_and_min(device, shape, axis):
    x = random(shape)
    check(device, plain, [x], [x.sum(axis), x.amax(axis), x.amin(axis, True), x.sum()], axis, atol=1e-5)


@pytest.mark.parametrize(
    "dtype",
    [torch.int8, torch.uint8, torch.int64, torch.float16, pytest.param(torch.float64, marks=limit("float64"))],
    ids=str,
)
def test_reductions_of_other_types(device, dtype):
    x = random((8, 16), torch.int32).to(dtype)  # small whole numbers, whose sums are exact
    wide = x if dtype.is_floating_point else x.long()
    check(device, plain, [x], [wide.sum(1), x.amax(1), x.amin(1, True), wide.sum()], 1)


@triton.jit
def counted(x):
    return tl.sum(x, 0), tl.max(tl.cumsum(x, 0), 0)


def test_sums_of_half_precision_keep_growing(device):
    check(device, counted, [torch.ones(512, 16, dtype=torch.bfloat16)], [torch.full([16], 512.0)] * 2, rtol=0.02)


@triton.jit
def bitwise(x):
    return tl.xor_sum(x, 0), tl.reduce_or(x, 1), tl.reduce_or(x > 45, 1), tl.sum(x > 0, 0)


def test_bitwise_reductions(device):
    x = random((8, 16), torch.int32)
    expected = [reduce(torch.bitwise_xor, x), reduce(torch.bitwise_or, x.T), (x > 45).any(1), (x > 0).sum(0)]
    check(device, bitwise, [x], expected)


@triton.jit
def positions(x, AXIS: tl.constexpr):
    return tl.max(x, AXIS, return_indices=True) + (tl.argmax(x, AXIS), tl.argmin(x, AXIS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES[:3], ids=str)
def test_argmax_and_argmin_take_the_first_of_equals(device, shape, axis, dtype):
    x = torch.randint(-2, 3, shape).to(dtype)
    check(device, positions, [x], [x.amax(axis), x.argmax(axis), x.argmax(axis), x.argmin(axis)], axis)


@triton.jit
def merge_moments(mean, squares, count, other_mean, other_squares, other_count):
    total, gap = count + other_count, other_mean - mean
    return mean + gap * other_count / total, squares + other_squares + gap * gap * count * other_count / total, total


@triton.jit
def larger_magnitude(left, right):
    if tl.abs(left) > tl.abs(right):
        return left
    return right


@triton.jit
def custom(x, AXIS: tl.constexpr):
    moments = tl.reduce((x, tl.zeros_like(x), tl.full(x.shape, 1, x.dtype)), AXIS, merge_moments)
    return moments[0], moments[1] / moments[2], tl.reduce(x, AXIS, larger_magnitude)


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=str)
def test_custom_and_tuple_combiners(device, shape, axis):
    x = random(shape)
    largest = x.gather(axis, x.abs().argmax(axis, True)).squeeze(axis)
    check(device, custom, [x], [x.mean(axis), x.var(axis, correction=0), largest], axis, atol=1e-5)


@triton.jit
def running(x, AXIS: tl.constexpr):
    return tl.cumsum(x, AXIS), tl.cumsum(x, AXIS, reverse=True), tl.cumprod(x, AXIS)


@pytest.mark.parametrize(("shape", "axis"), SHAPES_AND_AXES, ids=str)
def test_cumulative_sums_and_products(device, shape, axis):
    x = random(shape)
    expected = [x.cumsum(axis), x.flip(axis).cumsum(axis).flip(axis), x.cumprod(axis)]
    check(device, running, [x], expected, axis, rtol=1e-5, atol=1e-5)


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def recurrence(scale, shift, REVERSE: tl.constexpr):
    return tl.associative_scan((scale, shift), 1, compose, reverse=REVERSE)[1:]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_keeps_the_order_of_its_operands(device, reverse):
    scale, shift = torch.randint(-2, 3, (4, 16), dtype=torch.int32), random((4, 16), torch.int32)
    expected, state = torch.empty_like(shift), 0
    for column in sorted(range(16), reverse=reverse):
        expected[:, column] = state = state * scale[:, column] + shift[:, column]
    check(device, recurrence, [scale, shift], [expected], reverse)


@triton.jit
def ordered(x, bitonic):
    return tl.sort(x), tl.sort(x, descending=True), tl.topk(x, 4), tl.bitonic_merge(bitonic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_sort_topk_and_merge(device, dtype):
    x = random((2, 8), dtype)
    rising = x.sort().values
    bitonic = torch.cat([rising[0], rising[1].flip(0)])
    check(device, ordered, [x, bitonic], [rising, rising.flip(1), x.topk(4).values, bitonic.sort().values])


@triton.jit
def histograms(x):
    return tl.histogram(x, 32), tl.histogram(x, 32, mask=x % 3 == 0)


def test_histogram(device):
    x = torch.randint(0, 32, (256,), dtype=torch.int32)
    check(device, histograms, [x], [x.bincount(minlength=32), x[x % 3 == 0].bincount(minlength=32)])


@triton.jit
def normalised(x):
    return (tl.softmax(x, 0),)


def test_softmax(device):
    x = 5 * random(64)
    check(device, normalised, [x], [x.softmax(0)], rtol=1e-5)


@triton.jit
def ordered_and_flipped(x):
    return tl.sort(x), tl.sort(x, descending=True), tl.topk(x, 3), x.flip(0), tl.flip(x, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_sort_topk_and_flip_take_any_sizes(device, dtype):
    x = random((3, 6), dtype)
    rising = x.sort().values
    check(device, ordered_and_flipped, [x], [rising, rising.flip(1), x.topk(3).values, x.flip(0), x.flip(1)])


@triton.jit
def widened_topk(x):
    few, most = tl.topk(x, 3), tl.topk(x, 5)
    tl.static_assert(few.dtype.primitive_bitwidth == 32 and most.dtype == x.dtype)
    return few, most


@pytest.mark.parametrize("dtype", [torch.float16, torch.uint8], ids=str)
def test_topk_widens_narrow_types_where_triton_does(device, dtype):
    x = torch.tensor([[3, 200, 7, 130, 0, 9]] * 2).to(dtype)
    check(device, widened_topk, [x], [x.topk(3).values.float(), x.topk(5).values])


@triton.jit
def running_topk(x, out, n, K: tl.constexpr):
    best = tl.load(x + tl.arange(0, K))
    for start in range(K, n, 64):
        both = dsa.insert_slice(tl.zeros([K + 64], best.dtype), best, [0])
        both = dsa.insert_slice(both, tl.load(x + start + tl.arange(0, 64)), [K])
        if tl.max(both) > tl.min(best):
            best = tl.topk(both, K).to(best.dtype)
    tl.store(out + tl.arange(0, K), best)


@pytest.mark.parametrize(
    ("dtype", "k"),
    [
        (torch.float32, 16),
        (torch.int64, 20),
        pytest.param(torch.float16, 5, marks=pytest.mark.falls_back(*ON_910B, match="through buffers")),
    ],
    ids=str,
)
def test_a_loop_carries_the_largest_so_far(device, dtype, k):
    x, out = torch.randperm(k + 192).to(device, dtype), torch.zeros(k, dtype=dtype, device=device)
    running_topk[(1,)](x, out, len(x), k)
    torch.testing.assert_close(out, x.topk(k).values)


def test_a_histogram_of_64_bits_and_the_ceiling_of_integers(device):
    @triton.jit
    def count(x, out):
        tl.store(out + tl.arange(0, 4), tl.histogram(tl.ceil(tl.load(x + tl.arange(0, 8))), 4))

    out = torch.zeros(4, dtype=torch.int32, device=device)
    count[(1,)](torch.tensor([0, 1, 3, 3, 2**32 + 1, -(2**32), 2, 3], device=device), out)
    assert out.tolist() == [1, 1, 1, 3]


def test_a_merge_takes_any_size(device):
    @triton.jit
    def merged(x):
        return tl.bitonic_merge(x), tl.bitonic_merge(x, descending=True)

    x = torch.tensor([[5.0, 2, 1, 3, 4, 6], [0, 2, 9, 7, 3, 1], [1, 2, 3, 4, 5, 6]])
    check(device, merged, [x], [x.sort().values, x.sort(descending=True).values])
