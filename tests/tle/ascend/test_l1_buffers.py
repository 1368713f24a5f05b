"""Buffers of operands that loops and branches fill. Each kernel must leave the checker's results in the simulator."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from ascend.test_dots import columns, rows, tile
from helpers import line_of

STAYING = []


def staying(function):
    """The cube can do all of this kernel. `a` and `b` are 128 x 128, and `n` is 3, but not to the compiler."""
    STAYING.append(triton.jit(function))
    return STAYING[-1]


@triton.jit
def part(matrix, row, column, ROWS: tl.constexpr = 32, COLUMNS: tl.constexpr = 32):
    return matrix + (row + rows(ROWS)) * 128 + column + columns(COLUMNS)


@triton.jit
def l1(like, SHAPE: tl.constexpr = (32, 32)):
    return dsa.alloc(SHAPE, like.dtype.element_ty, dsa.L1)


@triton.jit
def multiply(buffer, b, out, trip):
    tl.store(out + trip * 1024 + tile(32, 32), tl.dot(dsa.to_tensor(buffer), tl.load(part(b, 0, trip * 32))))


@staying
def refilled_on_some_trips(a, b, out, n):
    left, total = l1(a), tl.zeros([32, 32], out.dtype.element_ty)
    dsa.copy(part(a, 0, 0), left)
    for trip in range(n):
        if trip == 1:
            dsa.copy(tl.make_block_ptr(a, (128, 128), (128, 1), (32, 32), (32, 32), (1, 0)), left)
        total = tl.dot(dsa.to_tensor(left), tl.load(part(b, trip, 0)), total, out_dtype=total.dtype)
    tl.store(out + tile(32, 32), total)


@staying
def filled_after_use_in_a_while(a, b, out, n):
    left, trip = l1(a), 0
    dsa.copy(part(a, 0, 0), left)
    while trip < n:
        multiply(left, b, out, trip)
        trip += 1
        dsa.copy(part(a, trip * 32, 0), left)


@staying
def padded_in_either_arm(a, b, out, n):
    left = l1(a)
    for trip in dsa.pipeline(n, num_stages=3):
        if trip % 2:
            dsa.copy(part(a, trip, 0), left, mask=columns(32) < 7 * n, other=0)
        else:
            dsa.copy(part(a, trip, 32), left, mask=rows(32) < 32 - 9 * trip, other=0)
        multiply(left, b, out, trip)


@staying
def loaded_in_either_arm_and_staged_in_l0(a, b, out, n):
    left, staged = l1(a), dsa.alloc([32, 32], a.dtype.element_ty, dsa.L0A)
    if n > 1:
        described = tl.make_tensor_descriptor(a, [20 + n, 128], [128, 1], [32, 32])
        dsa.to_buffer(described.load([0, 32]), bind_buffer=left)
    else:
        dsa.to_buffer(tl.load(part(a, 0, 0)), bind_buffer=left)
    for trip in range(n):
        dsa.copy(left, staged)
        multiply(staged, b, out, trip)


@staying
def old_rows_are_kept(a, b, out, n):
    left = l1(a)
    for trip in range(n):
        dsa.copy(part(a, trip * 32, 0), left, [32 - 11 * trip, 32])
        multiply(left, b, out, trip)


@staying
def cut_between_blocks_of_columns(a, b, out, n):
    left = l1(a)
    for trip in range(n):
        dsa.copy(part(a, trip * 32, 0), left, mask=columns(32) < 32 - 16 * trip)
        multiply(left, b, out, trip)


@staying
def filled_in_parts(a, b, out, n):
    right = l1(b, (64, 64))
    for row in range(0, 64, 16):
        dsa.copy(part(b, row + n, 0, 16), dsa.subview(right, [row, 0], [16, 32]))
        dsa.copy(part(b, row, 64, 16), dsa.subview(right, [row, 32], [16, 32]))
    for trip in range(n - 1):
        half = dsa.to_tensor(dsa.subview(right, [0, trip * 32], [64, 32]))
        tl.store(out + trip * 1024 + tile(32, 32), tl.dot(tl.load(part(a, trip, 0, 32, 64)), half))


@staying
def ring_filled_ahead(a, b, out, n):
    ring = l1(a, (2, 32, 32))
    dsa.copy(part(a, 0, 0), ring.subview([0, 0, 0], [32, 32]))
    for trip in range(n):
        dsa.copy(part(a, trip * 32 + 32, 0), ring.subview([(trip + 1) % 2, 0, 0], [32, 32]))
        multiply(ring.subview([trip % 2, 0, 0], [32, 32]), b, out, trip)


@staying
def column_major_and_used_both_ways(a, b, out, n):
    left = l1(a)
    for trip in range(n):
        if trip != 1:
            dsa.copy(a + trip + rows(32) + columns(32) * 128, left)
        multiply(left, b, out, trip)
    tl.store(out + 3072 + tile(32, 32), tl.dot(tl.load(part(b, 0, 0)), tl.trans(dsa.to_tensor(left))))


@staying
def cut_alike_in_every_trip(a, b, out, n):
    left = l1(a)
    for trip in dsa.pipeline(n, num_stages=3):
        dsa.copy(part(a, trip * 32, 0), left, [7 * n, 32])
        product = tl.dot(dsa.to_tensor(left), tl.load(part(b, 0, 0)))
        tl.store(out + trip * 1024 + tile(32, 32), product, mask=rows(32) < 7 * n)


@staying
def slots_cut_alike(a, b, out, n):
    ring = l1(a, (2, 32, 32))
    for trip in range(n):
        slot = ring.subview([trip % 2, 0, 0], [32, 32])
        dsa.copy(part(a, trip * 32, 0), slot, [7 * n, 32])
        product = tl.dot(dsa.to_tensor(slot), tl.load(part(b, 0, 0)))
        tl.store(out + trip * 1024 + tile(32, 32), product, mask=rows(32) < 7 * n)


@staying
def cleared_and_then_cut(a, b, out, n):
    left = l1(a)
    for trip in range(n):
        dsa.to_buffer(tl.zeros([32, 32], a.dtype.element_ty), bind_buffer=left)
        dsa.copy(part(a, trip * 32, 0), left, [30, 20 + trip])
        multiply(left, b, out, trip)


def compare(kernel, dtype=torch.float16, n=3):
    a, b = torch.randint(-3, 4, (2, 128, 128)).to(dtype)
    found, expected = torch.full((2, 4, 32, 32), 77, dtype=torch.float32 if dtype.is_floating_point else torch.int32)
    with tle.target("check"):
        kernel[(1,)](a, b, expected, n)
    with tle.target("sim"):
        compiled = kernel[(1,)](a, b, found, n)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    return compiled


@pytest.mark.parametrize("kernel", STAYING, ids=lambda kernel: kernel.__name__)
def test_a_buffer_stays_in_l1(kernel):
    assert set(compare(kernel).memory) == {"L1", "L0C"}


@pytest.mark.parametrize(("kernel", "dtype"), [(filled_in_parts, torch.int8), (ring_filled_ahead, torch.float32)])
def test_other_types_have_other_blocks(kernel, dtype):
    assert set(compare(kernel, dtype).memory) == {"L1", "L0C"}


def test_a_loop_of_no_trips_leaves_zeros():
    compare(refilled_on_some_trips, n=-3)


@pytest.mark.parametrize("kernel", [padded_in_either_arm, cut_alike_in_every_trip], ids=lambda kernel: kernel.__name__)
def test_a_buffer_that_each_trip_overwrites_has_stages(kernel):
    compiled = tle.compile(kernel, torch.float16, torch.float16, torch.float32, 3, target="Ascend910B4")
    assert {report.copies for report in compiled._artifact.buffers if report.name == "left"} == {3}


@triton.jit
def beside_vector_work(a, b, out, n):
    left, total = l1(a), tl.zeros([32, 32], tl.float32)
    for trip in range(2 * n):
        if trip % 4 == 0:
            dsa.copy(part(a, trip, 0), left, mask=columns(32) < 30 - trip, other=0)
        scores = tl.dot(dsa.to_tensor(left), tl.load(part(b, trip, 0)))
        total += tl.abs(tl.dot(tl.minimum(tl.abs(scores), 3).to(tl.float16), dsa.to_tensor(left)))
    tl.store(out + tile(32, 32), total)


def test_a_buffer_stays_in_l1_beside_vector_work():
    reports = compare(beside_vector_work)._artifact.buffers
    assert {report.space for report in reports if report.name == "left"} == {"L1"}


@triton.jit
def too_large_for_l0c(a, b, out, n):
    left = l1(a, (256, 16))
    for trip in range(n - 1):
        if trip == 0:
            dsa.copy(a + tile(256, 16), left)
        product = tl.dot(dsa.to_tensor(left), tl.load(b + trip + tile(16, 256)))
        tl.store(out + trip * 65536 + tile(256, 256), product)


def test_a_buffer_whose_product_is_cut_into_tiles():
    a, b = torch.randint(-3, 4, (2, 4112)).half()
    out = torch.zeros(2, 256, 256)
    with tle.target("sim"):
        too_large_for_l0c[(1,)](a, b, out, 3)
    rights = torch.stack([b[:4096], b[1:4097]]).view(2, 16, 256)
    torch.testing.assert_close(out, a[:4096].view(256, 16).float() @ rights.float(), rtol=0, atol=0)


@triton.jit
def old_columns_are_kept(a, b, out, n):
    left = l1(a)
    for trip in range(n):
        dsa.copy(part(a, trip * 32, 0), left, [32, 32 - 5 * trip])
        multiply(left, b, out, trip)


@triton.jit
def multiplied_after_a_refill(a, b, out, n):
    left = l1(a)
    dsa.copy(part(a, 0, 0), left)
    for trip in range(n):
        old = dsa.to_tensor(left)
        dsa.copy(part(a, trip * 32 + 32, 0), left)
        tl.store(out + trip * 1024 + tile(32, 32), tl.dot(old, tl.load(part(b, 0, 0))))


@pytest.mark.parametrize(
    ("kernel", "reason", "line"),
    [(old_columns_are_kept, "inside a block of columns", "dsa.copy"), (multiplied_after_a_refill, "changes", "old =")],
)
def test_a_remark_says_why_a_buffer_passes_through_ub(kernel, reason, line):
    (remark,) = (remark for remark in compare(kernel).remarks if "put together in UB" in remark.message)
    assert reason in remark.message
    assert remark.location.line == line_of(kernel, line)
