"""Fusion, reuse of storage and reading in place must never change a result."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, random


@triton.jit
def double(x_ptr, out_ptr, n, N: tl.constexpr):
    lanes = tl.arange(0, N)
    tl.store(out_ptr + lanes, 2 * tl.load(x_ptr + lanes, mask=lanes < n), mask=lanes < n)


@pytest.mark.parametrize("shift", [-255, -1, 0, 1, 17, 255])
@pytest.mark.parametrize("n", [256, 200])
def test_a_store_may_overlap_the_load_that_feeds_it(shift, n):
    memory = random(768)
    expected = memory.clone()
    expected[256 + shift :][:n] = 2 * memory[256:][:n]
    double[(1,)](memory[256:], memory[256 + shift :], n, 256)
    assert torch.equal(memory, expected)


@triton.jit
def swap_and_transpose(a_ptr, b_ptr, N: tl.constexpr):
    square = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    a, b = tl.load(a_ptr + square), tl.load(b_ptr + square)
    tl.store(a_ptr + square, b + 1)
    tl.store(b_ptr + square, tl.trans(b) + a)


def test_a_loaded_tile_outlives_stores_to_its_memory(jit):
    a, b = random((32, 32)), random((32, 32))
    expected = b + 1, b.T + a
    jit(swap_and_transpose)[(1,)](a, b, 32)
    assert torch.equal(a, expected[0]) and torch.equal(b, expected[1])


@triton.jit
def rotate(x_ptr, out_ptr, steps, N: tl.constexpr):
    square = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    start = tl.load(x_ptr + square) + 1
    a, b, c = start, start, start * 2
    for step in range(steps):
        a, b, c = b + start, a, tl.trans(c) - a
        if step % 2:
            a, b = b, a + c
    while tl.max(b) < 1000:
        b, c = tl.abs(c) + tl.abs(b) + 1, b
    tl.store(out_ptr + square, a + 3 * b + 5 * c + 7 * start)


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_carried_tensors_are_assigned_all_at_once(steps):
    x, out = random((24, 24), torch.int32), Output((24, 24), torch.int32)
    rotate[(1,)](x, out.tensor, steps, 24)
    start = x + 1
    a, b, c = start, start, start * 2
    for step in range(steps):
        a, b, c = b + start, a, c.T - a
        if step % 2:
            a, b = b, a + c
    while b.max() < 1000:
        b, c = c.abs() + b.abs() + 1, b
    out.check(a + 3 * b + 5 * c + 7 * start)


@triton.jit
def product(a_ptr, b_ptr, c_ptr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows, columns, depths = tl.arange(0, M), tl.arange(0, N), tl.arange(0, K)
    a = tl.load(a_ptr + rows[:, None] * K + depths[None, :])
    b = tl.load(b_ptr + columns[:, None] * K + depths[None, :])
    tl.store(c_ptr + rows[:, None] * N + columns[None, :], tl.dot(a, tl.trans(b), out_dtype=c_ptr.dtype.element_ty))


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "result"),
    [
        (13, 43, 17, torch.float32, torch.float32),
        (16, 40, 24, torch.bfloat16, torch.float32),
        (7, 1, 32, torch.float16, torch.float16),
        (1, 17, 33, torch.int8, torch.int32),
        (9, 16, 16, torch.float64, torch.float64),
    ],
)
def test_products_with_partial_blocks(jit, m, n, k, dtype, result):
    a, b, out = torch.randint(-5, 6, (m, k)), torch.randint(-5, 6, (n, k)), Output((m, n), result)
    jit(product)[(1,)](a.to(dtype), b.to(dtype), out.tensor, m, n, k)
    out.check(a @ b.T)


@triton.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@triton.jit
def reduce_rows(x_ptr, out_ptr, N: tl.constexpr):
    rows = tl.arange(0, 3)
    x = tl.load(x_ptr + rows[:, None] * N + tl.arange(0, N)[None, :])
    tl.store(out_ptr + rows, tl.sum(x, 1))
    tl.store(out_ptr + 3 + rows, tl.argmax(x, 1))
    tl.store(out_ptr + 6 + rows, tl.reduce((x | 1, x), 1, compose)[1])


@pytest.mark.parametrize("n", [2, 31, 255])
def test_reductions_take_every_element_and_keep_their_order(jit, n):
    x, out = random((3, n), torch.int32), Output((3, 3), torch.int32)
    jit(reduce_rows)[(1,)](x, out.tensor, n)
    composed = torch.zeros(3, dtype=torch.int32)
    for column in x.T:
        composed = composed * (column | 1) + column
    out.check(torch.stack([x.sum(1), x.argmax(1), composed]))


@triton.jit
def scale_rows(x_ptr, out_ptr, N: tl.constexpr):
    lanes = tl.program_id(0) * N + tl.arange(0, N)
    x = tl.load(x_ptr + lanes)
    tl.store(out_ptr + lanes, x - tl.max(x))


@pytest.mark.parametrize("misalignment", [0, 1])
def test_outputs_larger_than_the_cache(misalignment):
    x, out = random((1024, 4096)), torch.empty(1024 * 4096 + 1)[misalignment:]
    scale_rows[(1024,)](x, out, 4096)
    assert torch.equal(out[: x.numel()].view_as(x), x - x.amax(1, keepdim=True))


def test_a_tile_larger_than_the_stack():
    x, out = random(1 << 20, torch.float64), Output(1 << 20, torch.float64)
    assert scale_rows[(1,)](x, out.tensor, 1 << 20).memory["scratch"] > 8 << 20
    out.check(x - x.max())


@triton.jit
def many_steps(x_ptr, STEPS: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    for step in tl.static_range(STEPS):
        x = x * 3 + step
    tl.store(x_ptr + tl.arange(0, 64), x)


def test_a_long_chain_reuses_its_scratch_memory():
    x = random(64, torch.int32)
    expected = x.clone()
    for step in range(300):
        expected = expected * 3 + step
    compiled = many_steps[(1,)](x, 300)
    assert torch.equal(x, expected)
    assert compiled.memory["scratch"] <= tle.compile(many_steps, x, 50, target="cpu").memory["scratch"]


@triton.jit
def short_rows(x_ptr, out_ptr, stride, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    a, b, c = tl.arange(0, A)[:, None, None], tl.arange(0, B)[None, :, None], tl.arange(0, C)[None, None, :]
    x = tl.load(x_ptr + a * stride + b * C + c)
    mixed = x * c + tl.sum(x, 0, keep_dims=True) - tl.max(x, 1, keep_dims=True) + tl.min(x, 2, keep_dims=True)
    tl.store(out_ptr + a * stride + b * C + c, mixed)


@pytest.mark.parametrize("shape", [(19, 2, 2), (5, 7, 3), (9, 1, 2), (11, 3, 1)])
def test_a_vector_may_span_several_short_rows(shape):
    x, out = random(shape, torch.int32), Output(shape, torch.int32)
    short_rows[(1,)](x, out.tensor, x.stride(0), *shape)
    out.check(x * torch.arange(shape[2]) + x.sum(0, True) - x.amax(1, True) + x.amin(2, True))
