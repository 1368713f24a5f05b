"""Forms of matrix product that the vendor compiler gets wrong unless they are rewritten.

Each runs in the simulator and in the checker, on small whole numbers, and must leave the same bits in every tensor.
"""

import pytest
import torch
import triton
import triton.language as tl

import tle
from tle import dsa
from tle.dsa import ascend

M, K, N = tl.constexpr(19), tl.constexpr(24), tl.constexpr(40)
F16, F32 = torch.float16, torch.float32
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


@triton.jit
def product_by_stride(a, b, stride):
    return tl.dot(tl.load(a + 4096 + rows(M) * stride + columns(K)), right(b))


@triton.jit
def loaded_stride(c, WIDTH: tl.constexpr):
    """Negative, as `c` starts with -1."""
    return tl.load(c).to(tl.int32) * WIDTH


@form
def descending_rows_by_a_loaded_stride(a, b, c, out, n, one):
    put(out, product_by_stride(a, b, loaded_stride(c, K)))


@form
def rows_repeat_by_a_stride_of_zero(a, b, c, out, n, one):
    put(out, product_by_stride(a, b, one // 2))


@form
def stride_negated_in_each_trip(a, b, c, out, n, one):
    stride = K * one
    for trip in range(2 * one):
        put(out + trip * M * N, product_by_stride(a, b, stride))
        stride = -stride


@form
def stride_from_a_loop_index(a, b, c, out, n, one):
    for sign in range(-one, 2, 2):
        put(out + (sign + 1) * M * N, product_by_stride(a, b, sign * K))


@form
def stride_chosen_in_a_branch(a, b, c, out, n, one):
    stride = K * one
    if n > 5:
        tl.store(c, 0)
        stride = -stride
    put(out, product_by_stride(a, b, stride))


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
def result_descends_by_a_loaded_stride(a, b, c, out, n, one):
    tl.store(out + 4096 + rows(M) * loaded_stride(c, N) + columns(N), product(a, b))


@form
def only_the_far_corner_is_stored(a, b, c, out, n, one):
    tl.store(out + tile(M, N), product(a, b), (rows(M) >= n) & (columns(N) >= n))


@form
def slice_of_a_result(a, b, c, out, n, one):
    tl.store(out + tile(8, 16), dsa.extract_slice(product(a, b), (3, 2), (8, 16), (1, 1)))


@form
def inserted_product_is_stored_and_multiplied(a, b, c, out, n, one):
    corner = tl.load(a + tile(16, 16))
    square = tl.dot(corner, corner).to(corner.dtype)
    whole = dsa.insert_slice(tl.zeros((32, 32), corner.dtype), square, (16, 16), (16, 16), (1, 1))
    whole = dsa.insert_slice(whole, corner, (0, 0), (16, 16), (1, 1))
    tl.store(out + tile(32, 32), tl.dot(whole, tl.load(b + tile(32, 32))))
    tl.store(b + 1024 + tile(32, 32), whole)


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


@triton.jit
def square(a, b):
    return tl.dot(tl.load(a + tile(32, 32)), tl.load(b + tile(32, 32)))


@form
def trips_overlap_after_a_product(a, b, c, out, n, one):
    values = square(a, b)
    for trip in range(4 * one):
        tl.store(out + trip * 16 * 32 + tile(32, 32), values + trip)


@form
def trips_overlap_with_a_product_each(a, b, c, out, n, one):
    for trip in range(6 * one):
        tl.store(out + trip * 16 * 32 + tile(32, 32), square(a + 32 * trip, b) + trip)


@form
def trips_of_a_while_overlap(a, b, c, out, n, one):
    values, trip = square(a, b), 0
    while trip < 4 * one:
        tl.store(out + trip * 16 * 32 + tile(32, 32), values + trip)
        trip += 1


@form
def trips_of_an_outer_loop_overlap(a, b, c, out, n, one):
    values = square(a, b)
    for outer in range(3 * one):
        for inner in range(3 * one):
            if inner != one:
                tl.store(out + (outer + 4 * inner) * 16 * 32 + tile(32, 32), values + outer)


@form
def trips_overlap_as_they_descend(a, b, c, out, n, one):
    values = square(a, b)
    for trip in range(4 * one):
        tl.store(out + (4 - trip) * 16 * 32 + tile(32, 32), values + trip)


@form
def copies_of_a_buffer_overlap(a, b, c, out, n, one):
    values = square(a, b)
    for trip in range(4 * one):
        dsa.copy(dsa.to_buffer(values + trip), out + trip * 16 * 32 + tile(32, 32), [32, 32])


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


def assert_right(kernel, dtype, **options):
    sums = torch.float32 if dtype.is_floating_point else torch.int32
    expected = [torch.randint(-2, 3, (8192,)).to(kind) for kind in (dtype, dtype, sums, sums)]
    expected[2][0] = -1
    actual = [tensor.clone() for tensor in expected]
    for target, tensors in (("check", expected), ("sim", actual)):
        with tle.target(target):
            kernel[(1,)](*tensors, 13, 1, **options)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("kernel", "dtype"), CASES, ids=lambda value: getattr(value, "__name__", str(value)))
def test_form(kernel, dtype):
    assert_right(kernel, dtype)


def test_trips_overlap_with_no_multi_buffering():
    """The vendor compiler halves the stores of a loop only if it does not skew it."""
    assert_right(trips_overlap_with_a_product_each, F16, multibuffer=False)


@triton.jit(do_not_specialize=["one"])
def trips_overlap_in_a_scope(a, b, c, out, n, one, EVENT: tl.constexpr, READS: tl.constexpr):
    with tle.scope(core_mode="cube"):
        tl.store(c + 1024 + tile(32, 32), square(a, b))
        ascend.sync_block_set("cube", "vector", EVENT)
    trips = 4 * one
    if READS:
        trips -= tl.load(c).to(tl.int32)
    with tle.scope(core_mode="vector"):
        for trip in range(trips):
            tl.store(out + trip * 16 * 32 + tile(32, 32), tl.load(b + tile(32, 32)).to(tl.float32) + trip)
        ascend.sync_block_wait("cube", "vector", EVENT)


@pytest.mark.parametrize(
    ("event", "reads"),
    [
        (0, False),
        pytest.param(0, True, marks=pytest.mark.falls_back(match="no event orders")),  # It spills the loaded bound.
        (14, False),
        pytest.param(14, True, marks=pytest.mark.falls_back(match="needs event 14")),
    ],
)
def test_our_barriers_leave_the_events_of_the_kernel_alone(event, reads):
    assert_right(trips_overlap_in_a_scope, F16, EVENT=event, READS=reads)


@triton.jit
def repeated_store(a, b, out, n, MOVES: tl.constexpr, PARALLEL: tl.constexpr):
    values = square(a, b)
    if PARALLEL:
        for trip in dsa.parallel(n):
            tl.store(out + trip * 1024 + tile(32, 32), values + trip)
    else:
        for trip in range(n):
            tl.store(out + (trip * 1024 if MOVES else 0) + tile(32, 32), values + trip)


@pytest.mark.parametrize(
    ("moves", "parallel", "waits"), [(True, False, True), (False, False, False), (True, True, False)]
)
def test_vector_cores_wait_for_each_other_only_if_trips_may_overlap(moves, parallel, waits):
    compiled = tle.compile(repeated_store, F16, F16, F32, 13, moves, parallel, target="Ascend910B4", schedule=False)
    assert ("ALL_SUB_VECTOR" in compiled.asm["linalg"]) == waits


@triton.jit
def grouped(a, b, out, strides, SIZE: tl.constexpr, PROMISED: tl.constexpr):
    stride = tl.load(strides + tl.program_id(0))
    if PROMISED:
        tl.assume(stride > 0)
    lhs, rhs = tl.load(a + rows(SIZE) * stride + columns(512)), tl.load(b + rows(512) * stride + columns(16))
    tl.store(out + rows(SIZE) * stride + columns(16), tl.dot(lhs, rhs))


@pytest.mark.parametrize("promised", [False, True])
def test_the_cube_uses_a_loaded_stride_only_if_its_sign_is_promised(promised):
    compiled = tle.compile(grouped, F16, F16, F32, torch.int32, 16, promised, target="Ascend910B4")
    assert ("UB" not in compiled.memory) == promised


@pytest.mark.falls_back(match="sign is unknown")
def test_a_loaded_stride_is_trusted_with_a_warning_if_nothing_else_fits(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with pytest.warns(tle.KernelWarning, match="a negative one gives wrong results"):
        compiled = tle.compile(grouped, F16, F16, F32, torch.int32, 400, False, target="Ascend910B4", schedule=False)
    assert "UB" not in compiled.memory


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
