"""The copies that the cube's operands and sums get, which let its loads, products and stores overlap."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from ascend.test_dots import columns, rows, tile
from helpers import Output, line_of, random
from tle_codegen.errors import KernelWarning


def operand(*shape):
    return (random(shape, torch.int8) % 5).to(torch.float16)


def copies(compiled, space):
    reports = sorted(compiled._artifact.buffers, key=lambda report: report.location.line)
    return [report.copies for report in reports if report.space == space]


@triton.jit
def two_loops(a, b, out, steps, FIRST: tl.constexpr, SECOND: tl.constexpr):
    resident, total = tl.load(b + tile(32, 32)), tl.zeros([32, 32], tl.float32)
    left = dsa.alloc([32, 32], tl.float16, dsa.L1)
    for step in dsa.pipeline(5, num_stages=FIRST):
        dsa.copy(a + step * 1024 + tile(32, 32), left)
        total = tl.dot(dsa.to_tensor(left), resident, total)
    tl.store(out + tile(32, 32), total)
    for step in dsa.pipeline(1, steps, num_stages=SECOND):
        masked = tl.load(a + step * 1024 + tile(32, 32), mask=rows(32) < 27 + steps // 5)
        tl.store(out + step * 1024 + tile(32, 32), tl.dot(masked, resident))


@pytest.mark.parametrize(("first", "second"), [(3, 1), (1, 4)])
def test_each_loop_has_its_own_stages(first, second):
    a, b, out = operand(5, 32, 32), operand(32, 32), Output((5, 32, 32))
    with tle.target("sim"):
        compiled = two_loops[(1,)](a, b, out.tensor, 5, first, second)
    products = a.float() @ b.float()
    out.check(torch.cat([products.sum(0, keepdim=True), products[1:] * (torch.arange(32) < 28)[:, None]]))
    assert copies(compiled, "L1") == [1, first, second], "copies in L1"
    assert copies(compiled, "L0C") == [1, min(second, 2)]


@triton.jit
def tiles(a, b, out, count, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, STAGES: tl.constexpr):
    for number in range(count):
        total = tl.zeros([M, N], tl.float32)
        for start in dsa.pipeline(0, 3 * K, K, num_stages=STAGES):
            left = tl.load(a + (number * M + rows(M)) * 3 * K + start + columns(K))
            total = tl.dot(left, tl.load(b + start * N + tile(K, N)), total)
        tl.store(out + number * M * N + tile(M, N), total.to(tl.float16))


def multiply_tiles(m, n, k, stages, **options):
    a, b, out = operand(3 * m, 3 * k), operand(3 * k, n), Output((3 * m, n), torch.float16)
    with tle.target("sim"):
        compiled = tiles[(1,)](a, b, out.tensor, 3, m, n, k, stages, **options)
    out.check(a.float() @ b.float())
    return compiled


@pytest.mark.parametrize(("width", "multibuffer", "expected"), [(128, True, 2), (144, True, 1), (128, False, 1)])
def test_a_sum_that_is_stored_in_a_loop_has_two_tiles_if_they_fit(width, multibuffer, expected):
    assert copies(multiply_tiles(128, width, 32, 2, multibuffer=multibuffer), "L0C") == [expected]


@pytest.mark.falls_back(match="fewer copies")
def test_operands_that_are_not_cut_get_as_many_copies_as_fit(uncut):
    with pytest.warns(KernelWarning, match="fewer copies .* namely 2; without that, .* bytes of L1") as warned:
        compiled = multiply_tiles(128, 256, 256, 4)
    assert warned.pop(KernelWarning).lineno == line_of(tiles, "tl.dot")
    assert copies(compiled, "L1") == [2, 2]


@triton.jit
def sum_over_two_levels(a, b, out, steps):
    for block in dsa.pipeline(2):
        total = tl.zeros([32, 32], tl.float32)
        for step in range(steps):
            for part in range(2):
                total = tl.dot(tl.load(a + (step * 3 + part) * 1024 + tile(32, 32)), tl.load(b + tile(32, 32)), total)
            total = tl.dot(tl.load(a + (step * 3 + 2) * 1024 + tile(32, 32)), tl.load(b + tile(32, 32)), total)
        tl.store(out + block * 1024 + tile(32, 32), total)


def test_a_sum_with_two_tiles_may_go_on_after_an_inner_loop():
    a, b, out = operand(6, 32, 32), operand(32, 32), Output((2, 32, 32))
    with tle.target("sim"):
        compiled = sum_over_two_levels[(1,)](a, b, out.tensor, 2)
    out.check((a.float().sum(0) @ b.float()).expand(2, 32, 32))
    assert copies(compiled, "L0C") == [2]
