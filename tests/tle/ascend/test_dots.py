"""Forms of matrix product that the vendor compiler gets wrong unless they are rewritten.

Each runs in the simulator and in the checker, on small whole numbers, and must leave the same bits in every tensor.
"""

import pytest
import torch
import triton
import triton.language as tl

import tle
from tle import dsa

M, K, N = tl.constexpr(19), tl.constexpr(24), tl.constexpr(40)
FORMS = []


def form(function):
    """`a` and `b` hold operands, `c` and `out` sums. `n` is 13 and `one` is 1, but not to the compiler."""
    FORMS.append(triton.jit(function, do_not_specialize=["one"]))
    return FORMS[-1]


@triton.jit
def rows(COUNT: tl.constexpr):
    return tl.arange(0, COUNT)[:, None]


@triton.jit
def columns(COUNT: tl.constexpr):
    return tl.arange(0, COUNT)[None, :]


@triton.jit
def tile(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return rows(ROWS) * COLUMNS + columns(COLUMNS)


@triton.jit
def left(a):
    return tl.load(a + tile(M, K))


@triton.jit
def right(b):
    return tl.load(b + tile(K, N))


@triton.jit
def product(a, b):
    return tl.dot(left(a), right(b))


@triton.jit
def zeros(out):
    return tl.zeros((M, N), out.dtype.element_ty)


@triton.jit
def put(out, values):
    tl.store(out + tile(M, N), values)


# Operands


@form
def transposed_operand_with_bias(a, b, c, out, n, one):
    bias = tl.broadcast_to(tl.load(c + columns(N)), (M, N))
    put(out, tl.dot(left(a), tl.trans(tl.load(b + tile(N, K))), bias, out_dtype=bias.dtype))


@form
def column_major_operand(a, b, c, out, n, one):
    put(out, tl.dot(left(a), tl.load(b + rows(K) + columns(N) * K)))


@form
def strides_known_at_run_time(a, b, c, out, n, one):
    put(out, tl.dot(left(a), tl.load(b + rows(K) * one + columns(N) * K * one)))


@form
def descending_rows(a, b, c, out, n, one):
    put(out, tl.dot(tl.load(a + 4096 - rows(M) * K * one + columns(K)), right(b)))


@form
def masked_columns_are_zero(a, b, c, out, n, one):
    put(out, tl.dot(left(a), tl.load(b + tile(K, N), columns(N) < n, 0)))


@form
def masked_lanes_are_not_zero(a, b, c, out, n, one):
    put(out, tl.dot(tl.load(a + tile(M, K), columns(K) < n, 1), right(b)))


@form
def everything_is_masked(a, b, c, out, n, one):
    put(out, tl.dot(tl.load(a + tile(M, K), columns(K) < one - 1, 0), right(b)))


@form
def every_other_row_is_masked(a, b, c, out, n, one):
    put(out, tl.dot(tl.load(a + tile(M, K), rows(M) % 2 == 0, 0), right(b)))


# Results


@form
def column_major_result(a, b, c, out, n, one):
    tl.store(out + rows(M) + columns(N) * M, product(a, b))


@form
def only_the_far_corner_is_stored(a, b, c, out, n, one):
    tl.store(out + tile(M, N), product(a, b), (rows(M) >= n) & (columns(N) >= n))


@form
def slice_of_a_result(a, b, c, out, n, one):
    tl.store(out + tile(8, 16), dsa.extract_slice(product(a, b), (3, 2), (8, 16), (1, 1)))


@form
def result_added_atomically(a, b, c, out, n, one):
    tl.atomic_add(out + tile(M, N), product(a, b), rows(M) < n)


# Loops


@form
def loop_with_no_trips(a, b, c, out, n, one):
    total = zeros(out)
    for step in range(one - 1):
        total += product(a + 8 * step, b)
    put(out, total)


@form
def first_trip_skips_the_product(a, b, c, out, n, one):
    total = zeros(out)
    for step in range(3 * one):
        if step != 0:
            total += product(a + 8 * step, b)
    put(out, total)


@form
def inner_loop_starts_empty(a, b, c, out, n, one):
    total = zeros(out)
    for outer in range(3 * one):
        for inner in range(outer):
            total += product(a + 8 * outer, b + 8 * inner)
    put(out, total)


@form
def operand_carried_by_the_loop(a, b, c, out, n, one):
    total, operand = zeros(out), left(a)
    for step in range(3 * one):
        total += tl.dot(operand, right(b))
        operand = left(a + 8 * step)
    put(out, total)


@form
def sum_of_products_feeds_the_next_trip(a, b, c, out, n, one):
    total = zeros(out)
    for step in range(3 * one):
        total = tl.dot(tl.clamp(total, -2, 2).to(a.dtype.element_ty), tl.load(b + tile(N, N))) + product(
            a + 8 * step, b
        )
    put(out, total)


@form
def operand_that_the_vector_core_reads_too(a, b, c, out, n, one):
    total, sums = zeros(out), tl.zeros((M,), out.dtype.element_ty)
    for step in range(6 * one):
        operand = left(a + 8 * step)
        total += tl.dot(operand, right(b))
        sums += tl.sum(operand.to(sums.dtype), 1)
    put(out, total + sums[:, None])


@form
def result_feeds_the_next_trip_through_memory(a, b, c, out, n, one):
    for step in range(6 * one):
        squared = tl.dot(left(a + 8 * step), tl.load(b + tile(K, K)))
        tl.store(a + 8 * step + 8 + tile(M, K), tl.clamp(squared, -2, 2))


@form
def computed_operand_beside_a_loaded_one(a, b, c, out, n, one):
    total = tl.zeros((M, N), out.dtype.element_ty)
    for step in range(5 * one):
        first, second = left(a + 8 * step), left(a + 16 * step)
        loaded = tl.load(b + 8 * step + tile(K, N))
        total = tl.dot(tl.where(rows(M) < n, first, second), loaded, total)
    put(out, total)


# Three cores


@form
def scalar_updated_once(a, b, c, out, n, one):
    tl.store(c, tl.load(c) + 1)
    tl.atomic_add(c + 1, 1)
    put(out, product(a, b) + 1)


@form
def overlapping_stores(a, b, c, out, n, one):
    values = product(a, b) + 1
    tl.store(out + tile(16, N), dsa.extract_slice(values, (0, 0), (16, N), (1, 1)))
    tl.store(out + 4 * N + tile(16, N), dsa.extract_slice(values * 2, (0, 0), (16, N), (1, 1)))


@form
def rows_read_back_in_reverse(a, b, c, out, n, one):
    put(out, product(a, b) + 1)
    put(c, tl.load(out + (M - 1 - rows(M)) * N + columns(N)) * 2)


@form
def tiles_taken_from_a_queue(a, b, c, out, n, one):
    tl.store(c, 0)
    ticket = tl.atomic_add(c, 1).to(tl.int32)
    while ticket < 3:
        put(out + ticket * M * N, product(a + 8 * ticket, b) + 1)
        ticket = tl.atomic_add(c, 1).to(tl.int32)


CASES = [(kernel, torch.float16) for kernel in FORMS] + [
    (kernel, dtype)
    for kernel in (transposed_operand_with_bias, masked_columns_are_zero)
    for dtype in (torch.float32, torch.int8)
]


@pytest.mark.parametrize(("kernel", "dtype"), CASES, ids=lambda value: getattr(value, "__name__", str(value)))
def test_form(kernel, dtype):
    sums = torch.float32 if dtype.is_floating_point else torch.int32
    expected = [torch.randint(-2, 3, (8192,)).to(kind) for kind in (dtype, dtype, sums, sums)]
    actual = [tensor.clone() for tensor in expected]
    for target, tensors in (("check", expected), ("sim", actual)):
        with tle.target(target):
            kernel[(1,)](*tensors, 13, 1)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@triton.jit
def masked_matmul(a, b, out, m, n, k):
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        lhs = tl.load(a + rows(64) * k + start + columns(32), (rows(64) < m) & (start + columns(32) < k), 0.0)
        rhs = tl.load(b + (start + rows(32)) * n + columns(64), (start + rows(32) < k) & (columns(64) < n), 0.0)
        total += tl.dot(lhs, rhs)
    tl.store(out + rows(64) * n + columns(64), total, (rows(64) < m) & (columns(64) < n))


def test_an_ordinary_matmul_needs_no_vector_core():
    compiled = tle.compile(masked_matmul, *[torch.float16] * 3, 50, 50, 50, target="Ascend910B4")
    assert set(compiled.memory) == {"L1", "L0C"}
