"""Kernels whose tiles are too large for the chip: what is cut, and the numbers that the strips compute."""

import functools
import itertools

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from generated.case import OUTPUTS
from generated.compare import defined, torch_arguments
from generated.kernels import generate
from generated.model import expected_outputs
from helpers import Output, line_of, random
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir, passes
from tle_codegen.ascend.optimisations import fitting
from tle_codegen.check import run_function
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.passes.carried_offsets import carry_offsets
from tle_codegen.schedule.strips import cut_to_fit
from tle_codegen.target import AliasAssumptions


def run(kernel, *arguments, grid=(1,), **options):
    """The remarks on what was cut, in one string."""
    with tle.target("sim"):
        compiled = kernel[grid](*arguments, **options)
    return "\n".join(remark.message for remark in compiled._artifact.remarks if remark.message.startswith("to fit"))


def whole_numbers(*shape, dtype=torch.float16):
    return torch.randint(-2, 3, shape).to(dtype)


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + places, places < n) + tl.load(y + places, places < n)
    tl.store(out + places, total, places < n)


@pytest.mark.parametrize("block", [32768, 131072, 50021])
def test_a_long_vector_is_cut_whatever_divides_its_length(block):
    x, y, out = random(70_001), random(70_001), Output(70_001)
    assert "to fit UB" in run(add, x, y, out.tensor, 70_001, block, grid=(triton.cdiv(70_001, block),))
    out.check(x + y)


def test_the_output_may_be_an_input_but_not_a_shifted_view_of_one():
    x, y = random(40_001), random(40_000)
    expected = x[1:] + y
    run(add, x[1:], y, x[1:], 40_000, 65536)
    assert torch.equal(x[1:], expected)
    with pytest.raises(tle.LaunchError, match="pass a copy"):
        run(add, x[:-1], y, x[1:], 40_000, 65536)


def test_tiles_that_fit_are_left_alone():
    x, out = random(8192), Output(8192)
    assert not run(add, x, x, out.tensor, 8192, 8192)


@triton.jit
def softmax(x, out, stride, n, ROWS: tl.constexpr, BLOCK: tl.constexpr, IN_PLACE: tl.constexpr):
    columns = tl.arange(0, BLOCK)[None, :]
    places = tl.arange(0, ROWS)[:, None] * stride + columns
    scores = tl.load(x + places, columns < n, -float("inf"))
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    tl.store((x if IN_PLACE else out) + places, weights / tl.sum(weights, 1)[:, None], columns < n)


@pytest.mark.parametrize(("rows", "n", "in_place"), [(128, 1000, False), (1, 50257, False), (2, 60000, True)])
def test_softmax_is_cut_by_rows_or_else_takes_several_passes(rows, n, in_place):
    x, out = random((rows, n)), Output((rows, n))
    out.tensor.copy_(x)
    cut = run(softmax, out.tensor if in_place else x, out.tensor, n, n, rows, triton.next_power_of_2(n), in_place)
    assert ("in 3 passes" in cut) == (rows < 128)
    out.check(x.softmax(1), rtol=1e-4, atol=1e-9)


@triton.jit
def add_and_normalise(x, residual, weight, out, scales, n, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    total = tl.load(x + places, places < n, 0.0).to(tl.float32) + tl.load(residual + places, places < n, 0.0)
    tl.store(residual + places, total, places < n)
    scale = tl.rsqrt(tl.sum(total * total) / n)
    tl.store(scales, scale)
    tl.store(out + places, total * scale * tl.load(weight + places, places < n), places < n)


def test_a_later_pass_reads_what_the_kernel_read_before_its_store():
    x, residual, weight = random(60_000, torch.float16), random(60_000), random(60_000)
    total, out, scale = x + residual, Output(60_000), Output(1)
    assert "in 2 passes" in run(add_and_normalise, x, residual, weight, out.tensor, scale.tensor, 60_000, 65536)
    assert torch.equal(residual, total)
    scale.check(total.square().mean().rsqrt()[None], rtol=1e-5)
    out.check(total * scale.tensor * weight, rtol=1e-5)


@triton.jit
def store_twice(x, out, distance, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    values = tl.load(x + places)
    tl.store(out + places, values * 2)
    tl.store(out + distance + places, values + 1)


def test_stores_that_may_overlap_get_a_pass_each():
    x, out = random(65536), Output(65536 + 24)
    assert "in 2 passes" in run(store_twice, x, out.tensor, 24, 65536)
    out.check(torch.cat([x[:24] * 2, x + 1]))


@triton.jit
def statistics(x, best, sums, trips, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.arange(0, ROWS), tl.arange(0, COLUMNS)
    pointers, total, count = x + rows[:, None] * COLUMNS + columns[None, :], tl.zeros([ROWS, COLUMNS], tl.float32), 0
    for _ in range(trips):
        total, pointers, count = total + tl.load(pointers), pointers + ROWS * COLUMNS, count + 1
        tl.store(best + ROWS + count, count)
    tl.store(best + rows, tl.argmax(total, 1))
    tl.store(best + ROWS, count)
    tl.atomic_add(sums + columns, tl.sum(total, 0))


def test_a_loop_is_cut_with_reductions_along_both_axes_and_scalars_beside_them():
    x, best, sums = whole_numbers(2, 128, 512, dtype=torch.float32), Output(131, torch.int32), torch.ones(512)
    assert run(statistics, x, best.tensor, sums, 2, 128, 512)
    best.check([*x.sum(0).argmax(1), 2, 1, 2])
    assert torch.equal(sums, x.sum((0, 1)) + 1)


@triton.jit
def matmul(a, b, bias, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, BIAS: tl.constexpr):
    rows, columns, depth = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, K)
    left, right = a + rows * k + depth[None, :], b + depth[:, None] * n + columns
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        tile = tl.load(left, (rows < m) & (depth[None, :] < k - start), 0.0)
        total += tl.dot(tile, tl.load(right, (depth[:, None] < k - start) & (columns < n), 0.0))
        left, right = left + K, right + K * n
    if BIAS:
        total += tl.load(bias + columns, columns < n)
        total = tl.where(total > 0, total, total * 0.5)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


@pytest.mark.parametrize(
    ("tiles", "has_bias", "memory"),
    [((256, 256, 64), False, "L0C"), ((128, 256, 64), True, "UB"), ((128, 256, 1024), False, "L1")],
)
def test_a_product_is_cut_for_the_memory_that_it_overflows(tiles, has_bias, memory):
    m, n, k = tiles[0] - 3, tiles[1] - 5, tiles[2] + 24
    a, b, bias, out = whole_numbers(m, k), whole_numbers(k, n), whole_numbers(n, dtype=torch.float32), Output((m, n))
    assert f"to fit {memory}" in run(matmul, a, b, bias, out.tensor, m, n, k, *tiles, has_bias, schedule=False)
    product = a.float() @ b.float()
    out.check(torch.nn.functional.leaky_relu(product + bias, 0.5) if has_bias else product)


@triton.jit
def products_onto_ones(a, b, out, trips):
    rows, columns, depth = tl.arange(0, 255)[:, None], tl.arange(0, 256)[None, :], tl.arange(0, 64)
    total = tl.full([255, 256], 1, tl.float32)
    for trip in range(trips):
        left = tl.load(a + trip * 255 * 64 + rows * 64 + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * 256 + columns), total)
    tl.store(out + rows * 256 + columns, total)


def test_a_sum_that_does_not_start_at_zero_is_cut_for_the_vector_core_that_adds_to_it():
    a, b, out = whole_numbers(2, 255, 64), whole_numbers(64, 256), Output((255, 256))
    assert "to fit UB" in run(products_onto_ones, a, b, out.tensor, 2, schedule=False)
    out.check(1 + a.float().sum(0) @ b.float())


@triton.jit
def add_heights(x, out, trips):
    places = tl.arange(0, 2048)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tile, total = tl.load(x + places), tl.zeros([2048, 32], tl.float32)
    for _ in range(trips):
        total += tl.abs(tile) - tl.min(tl.abs(tile) + 1, 0)[None, :]
    tl.store(out + places, total)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_reduction_that_a_loop_does_not_change_does_not_keep_the_loop_whole(trips):
    x, out = whole_numbers(2048, 32, dtype=torch.float32), Output((2048, 32))
    assert "in 2 passes" in run(add_heights, x, out.tensor, trips)
    out.check(trips * (x.abs() - (x.abs() + 1).amin(0)))


@triton.jit
def attention(q, k, v, out, lse, n, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr):
    rows, keys, features = tl.arange(0, M), tl.arange(0, N), tl.arange(0, D)[None, :]
    queries, values = tl.load(q + rows[:, None] * D + features), dsa.alloc([N, D], tl.float16, dsa.L1)
    top, norm, total = tl.full([M], -1e30, tl.float32), tl.zeros([M], tl.float32), tl.zeros([M, D], tl.float32)
    for start in range(0, n, N):
        places = (start + keys)[:, None] * D + features
        scores = tl.dot(queries, tl.load(k + places, (start + keys)[:, None] < n, 0.0).T) * 0.05
        scores = tl.where((start + keys)[None, :] < n, scores, -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        dsa.copy(v + places, values, mask=(start + keys)[:, None] < n, other=0.0)
        total = tl.dot(weights.to(tl.float16), dsa.to_tensor(values), total * shrink[:, None])
        top, norm = new_top, norm * shrink + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * D + features, total / norm[:, None])
    tl.store(lse + rows, top + tl.log(norm))


@pytest.mark.parametrize(("rows", "keys", "width"), [(128, 512, 128), (32, 512, 512)])
def test_attention_with_512_keys_a_step(rows, keys, width):
    q, k, v = (random((length, width), torch.float16) for length in (rows, 700, 700))
    out, lse = Output((rows, width)), Output(rows)
    assert run(attention, q, k, v, out.tensor, lse.tensor, 700, rows, keys, width, schedule=False)
    scores = q.float() @ k.float().T * 0.05
    out.check(scores.softmax(1) @ v.float(), atol=2e-3)
    lse.check(scores.logsumexp(1), atol=1e-4)


@triton.jit
def shift(x, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    values = tl.load(x + places)
    tl.store(x + places + 1, values * 2)


def test_what_cannot_be_cut_is_a_short_error_that_says_why():
    with pytest.raises(tle.CapacityError, match="change the order") as raised:
        tle.compile(shift, torch.float32, 65536, target="Ascend910B4")
    assert raised.value.notes[0].location.line == line_of(shift, "tl.store")
    assert len(str(raised.value).splitlines()) < 24


def cut_in_three(function):
    """The function with no tile over a third of the largest, as far as can be, and how many cuts that took."""
    function = passes.resolve_buffers(passes.interleave_threads(passes.form_threads(function, AliasAssumptions())))
    function = passes.simplify(carry_offsets(passes.simplify(buffers_to_values(function, keep=lambda alloc: False))))
    outputs = [position for position, arg in enumerate(function.args) if arg.name.startswith(OUTPUTS)]
    largest = fitting.largest_tiles(fitting.homes_of(function))
    limits = {memory: max(largest[memory] // 3, 32) for memory in ("UB", "L0C", "L1")}
    aliasing = AliasAssumptions(tuple(itertools.combinations(outputs, 2)))
    fitted = cut_to_fit(function, functools.partial(fitting.measure, limits, 1 << 20), aliasing)
    return ir.verify(fitted.function), len(fitted.remarks)


def cuts_that_keep_the_results(seed):
    case = generate(seed)
    with defined(case) as kernel:
        arguments = torch_arguments(case)
        function, cuts = cut_in_three(Dispatcher.of(kernel, "check").source([], arguments).function)
    run_function(function, case.grid, [arguments[arg.name] for arg in function.args], diagnose=False)
    for name, expected in expected_outputs(case).items():
        assert (arguments[name].double().numpy() == expected).all(), case.source
    return cuts


def test_generated_kernels_keep_their_results_in_strips():
    assert sum(map(cuts_that_keep_the_results, (1, 2, 3, 4, 6, 7, 8, 12))) > 10


@triton.jit
def centred_product(a, b, out, weights, mixed, width):
    """The product is cut by rows, in several passes. Its right operand is too large for UB, where it is filled."""
    rows, depth, few = tl.arange(0, 256), tl.arange(0, 512), tl.arange(0, 16)
    right = tl.load(b + depth[:, None] * 256 + rows, rows[None, :] < width, other=1)
    product = tl.dot(tl.load(a + rows[:, None] * 512 + depth), right)
    again = tl.dot((product > 0).to(tl.float16), tl.load(weights + rows[:, None] * 16 + few))
    tl.store(mixed + rows[:, None] * 16 + few, again)
    tl.store(out + rows[:, None] * 256 + rows, product - tl.max(product, 0)[None, :])


def test_an_operand_that_several_passes_share_is_loaded_and_cut_in_each():
    a, b, weights = whole_numbers(256, 512), whole_numbers(512, 256), whole_numbers(256, 16)
    out, mixed = Output((256, 256)), Output((256, 16))
    assert "a 512x256 tile" in run(centred_product, a, b, out.tensor, weights, mixed.tensor, 250, schedule=False)
    product = a.float() @ b.float().index_fill(1, torch.arange(250, 256), 1)
    out.check(product - product.max(0).values)
    mixed.check((product > 0).float() @ weights.float())
