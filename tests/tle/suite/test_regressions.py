"""Generated kernels on which a target once disagreed with the checker, shrunk."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random
from support import ON_950


@triton.jit
def reallocated_in_while(x, out, n):
    lanes = tl.arange(0, 8)
    buffer = dsa.to_buffer(tl.load(x + lanes))
    trip = 0
    while trip < n:
        buffer = dsa.to_buffer(dsa.to_tensor(buffer) * 2)
        trip += 1
    dsa.copy(buffer, out + lanes)


@pytest.mark.parametrize("trips", [0, 3])
def test_a_while_loop_carries_a_buffer_that_it_allocates(device, trips):
    x, out = random(8, device=device), Output(8, device=device)
    reallocated_in_while[(1,)](x, out.tensor, trips)
    out.check(x * 2**trips)


@tle.jit
def reversed_load(x, out):
    lanes = tl.arange(0, 13)
    tl.store(out + lanes, tl.load(x + (12 - lanes)))


def test_pointers_with_a_negative_stride(device):
    x, out = random(13, device=device), Output(13, device=device)
    reversed_load[(1,)](x, out.tensor)
    out.check(x.flip(0))


@triton.jit
def column_moved(x, out, to):
    offsets = tl.arange(0, 13)[:, None] * 3 + tl.arange(0, 3)[None, :]
    tile = tl.load(x + offsets)
    column = dsa.extract_slice(tile, [0, 0], [13, 1], [1, 2])
    tl.store(out + offsets, dsa.insert_slice(tile, column, [0, to], [13, 1], [1, 1]))


def test_a_column_of_bytes_inserted_into_its_own_tensor(device):
    x, out = random((13, 3), torch.int8, device), Output((13, 3), torch.int8, device)
    column_moved[(1,)](x, out.tensor, 2)
    out.check(x[:, [0, 1, 0]])


@triton.jit
def rows_moved_in_branch(x, out, to):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    if to > 0:
        buffer = dsa.to_buffer(tl.load(x + offsets))
        rows = dsa.to_tensor(dsa.subview(buffer, [6, 0], [8, 16], [1, 1]))
        buffer = dsa.to_buffer(dsa.insert_slice(dsa.to_tensor(buffer), rows, [to, 0], [8, 16], [1, 1]))
        dsa.copy(buffer, out + offsets)


def test_rows_of_bytes_inserted_from_an_overlapping_view(device):
    x, out = random((16, 16), torch.uint8, device), Output((16, 16), torch.uint8, device)
    rows_moved_in_branch[(1,)](x, out.tensor, 3)
    out.check(torch.cat([x[:3], x[6:14], x[11:]]))


@triton.jit
def masked_copy_into_strided_view(x, out, extent):
    rows, columns = tl.arange(0, 9)[:, None], tl.arange(0, 7)[None, :]
    whole = dsa.to_buffer(tl.full([17, 13], -1.0, tl.float32))
    view = dsa.subview(whole, [0, 0], [9, 7], [2, 2])
    dsa.copy(x + rows + columns * 9, view, [extent, extent], mask=rows <= columns, other=3.0)
    rows, columns = tl.arange(0, 17)[:, None], tl.arange(0, 13)[None, :]
    dsa.copy(whole, out + rows * 13 + columns, mask=rows < 7)


def test_a_bounded_masked_copy_with_other_into_a_strided_view(device):
    x, out = random((7, 9), device=device), Output((17, 13), device=device)
    masked_copy_into_strided_view[(1,)](x, out.tensor, 5)
    expected = torch.full((17, 13), -1.0)
    expected[:10:2, :10:2] = torch.where(torch.ones(5, 5).triu().bool(), x.cpu().T[:5, :5], 3.0)
    expected[7:] = SENTINEL
    out.check(expected)


@triton.jit
def scattered_mask_beside_dot(a, b, out):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    offsets = rows * 16 + columns
    right = dsa.alloc([16, 16], tl.float16, dsa.UB)
    dsa.copy(b + offsets, right, mask=columns % 3 != 1, other=-2.0)
    tl.store(out + offsets, tl.dot(tl.load(a + offsets), dsa.to_tensor(right)))


def test_a_mask_that_is_no_box_feeds_a_dot(device):
    a, b = random((2, 16, 16), torch.int8, device).half()
    out = Output((16, 16), device=device)
    scattered_mask_beside_dot[(1,)](a, b, out.tensor)
    out.check(a.cpu().float() @ torch.where(torch.arange(16) % 3 != 1, b.cpu().float(), -2.0))


@triton.jit
def swapped_then_spread(x, out, n):
    lanes = tl.arange(0, 16)
    first, second = dsa.to_buffer(tl.load(x + lanes)), dsa.to_buffer(tl.load(x + 16 + lanes))
    for _ in range(n):
        first, second = second, first
    tl.store(out + lanes * 2, dsa.to_tensor(first))


def test_a_strided_store_of_a_buffer_that_a_loop_chose(device):
    x, out = random((2, 16), device=device), Output((16, 2), device=device)
    swapped_then_spread[(1,)](x, out.tensor, 3)
    out.check(torch.stack([x[1].cpu(), torch.full((16,), SENTINEL)], dim=1))


@triton.jit
def narrowed_slice(x, out, at):
    values = tl.load(x + tl.arange(0, 8))
    part = dsa.extract_slice(values, [at], [4], [1]).to(tl.float16)
    tl.store(out + tl.arange(0, 8), dsa.insert_slice(values.to(tl.float16), part, [at % 2], [4], [2]))


def test_a_cast_of_an_unaligned_slice(device):
    x, out = random(8, device=device), Output(8, torch.float16, device)
    narrowed_slice[(1,)](x, out.tensor, 3)
    out.check(x[[0, 3, 2, 4, 4, 5, 6, 6]])


@tle.jit
def gathered_bytes(x, out, n):
    rows, columns = tl.arange(0, 6)[:, None], tl.arange(0, 32)[None, :]
    tile = tl.load(x + rows * 2 + columns * 12, mask=rows < n, other=0)
    tl.store(out + rows * 32 + columns, tl.gather(tile, (rows + columns) % 5 * 3, 1))


def test_a_gather_from_bytes_with_no_unit_stride(device):
    x, out = random((32, 12), torch.uint8, device), Output((6, 32), torch.uint8, device)
    gathered_bytes[(1,)](x, out.tensor, 6)
    out.check(x.cpu().T[::2].gather(1, (torch.arange(6)[:, None] + torch.arange(32)) % 5 * 3))


@triton.jit
def rewritten_operand(a, b, out, n):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    left = dsa.to_buffer(tl.load(a + offsets))
    for column in range(n):
        dsa.copy(dsa.subview(left, [0, 15], [16, 1], [1, 1]), dsa.subview(left, [0, column], [16, 1], [1, 1]))
    tl.store(out + offsets, tl.dot(dsa.to_tensor(left), tl.load(b + offsets)))


@pytest.mark.falls_back("cuda:90", match="wgmma needs a result of 64m")
def test_a_dot_operand_that_a_loop_copies_within(device):
    a, b = random((2, 16, 16), torch.int8, device).half()
    out = Output((16, 16), device=device)
    rewritten_operand[(1,)](a, b, out.tensor, 3)
    out.check(a.cpu().float()[:, [15, 15, 15, *range(3, 16)]] @ b.cpu().float())


@tle.jit
def rows_by_stride(a, b, out, first, stride):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    product = tl.dot(tl.load(a + first + rows * stride + columns), tl.load(b + rows * 32 + columns))
    tl.store(out + rows * 32 + columns, product)


@pytest.mark.parametrize("descends", [False, True])
def test_a_dot_operand_whose_row_stride_argument_is_negative(device, descends):
    a, b = random((2, 32, 32), torch.float16, device)
    out = Output((32, 32), device=device)
    rows_by_stride[(1,)](a, b, out.tensor, *((992, -32) if descends else (0, 32)))
    out.check((a.flip(0) if descends else a).float().cpu() @ b.float().cpu(), atol=1e-4)


@tle.jit
def halves_around_a_loop(x, a, b, products, out, size, trips, shorts):
    start = tl.program_id(0) * 3 % 4
    block = tl.advance(tl.make_block_ptr(x, [size], [1], [start], [24], [0]), [2])
    buffer = dsa.to_buffer(tl.load(block, boundary_check=[0], padding_option="zero"), dsa.UB)
    short = tl.load(shorts)
    dsa.copy(buffer, buffer, [13])
    for trip in range(trips):
        product = tl.dot(tl.load(a + trip + tl.arange(0, 24)[None, :]), tl.load(b + tl.arange(0, 24)[:, None] * 32))
        tl.store(products + trip + tl.arange(0, 16)[:, None] * 32, product)
    dsa.copy(buffer, out + tl.program_id(0) * 24 + tl.arange(0, 24), [24])
    tl.store(shorts + 32 + tl.arange(0, 32)[None, :], short)


@pytest.mark.falls_back(*ON_950, match="one vector core runs")
def test_element_numbers_that_a_gpu_packs_in_pairs(device):
    x, out = random(32, torch.int32, device), Output(24, torch.int32, device)
    a, b = random(32, torch.float16, device), random((24, 32), torch.float16, device)
    halves_around_a_loop[(1,)](
        x, a, b, torch.empty(512, device=device), out.tensor, 20, 2, random(64, torch.int16, device)
    )
    out.check(torch.cat([x[2:20], x.new_zeros(6)]))


@tle.jit
def first_of_two_replaced(x, out):
    pair = dsa.insert_slice(tl.load(x + tl.arange(0, 2)), tl.load(x + 5 + tl.arange(0, 1)), [0], [1], [1])
    tl.store(out + tl.arange(0, 2), pair)


def test_a_loaded_element_replaces_one_of_two(device):
    x, out = random(8, device=device), Output(2, device=device)
    first_of_two_replaced[(1,)](x, out.tensor)
    out.check(x[[5, 1]])


@tle.jit
def filled_tail(x, out, n, OTHER: tl.constexpr):
    lanes = tl.arange(0, 2048)
    tl.store(out + lanes, tl.load(x + lanes, lanes < n, other=OTHER))


@pytest.mark.parametrize(("dtype", "other"), [(torch.int8, -3), (torch.int16, -3), (torch.uint8, 200)])
def test_every_masked_element_of_a_word_gets_other(device, dtype, other):
    x, out = random(2048, dtype, device), Output(2048, dtype, device)
    filled_tail[(1,)](x, out.tensor, 1024, other)
    out.check(torch.cat([x[:1024], x.new_full([1024], other)]))


@tle.jit
def transposed_each_trip(x, out, start, stop, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    tile, other = tl.load(x + offsets), offsets
    for trip in range(start, stop, 2):
        tile, other = tl.trans(other) + trip, tile
    tl.store(out + offsets, tile)


@pytest.mark.parametrize(("size", "stop"), [(8, 0), (8, 6), (6, 8)])
def test_a_loop_hands_a_tile_back_transposed(device, size, stop):
    x, out = random((size, size), torch.int32, device), Output((size, size), torch.int32, device)
    transposed_each_trip[(1,)](x, out.tensor, 1, stop, size)
    tile, other = x.cpu(), torch.arange(size * size).view(size, size)
    for trip in range(1, stop, 2):
        tile, other = other.T + trip, tile
    out.check(tile)


@tle.jit
def rings_of_many_sizes(a, b, out, n):
    lanes = tl.arange(0, 64)[None, :]
    left = dsa.to_buffer(tl.load(a + tl.arange(0, 64)[:, None] * 64 + lanes), dsa.L1)
    for trip in range(n):
        for size in tl.static_range(13, 17):
            dsa.copy(a + (trip + size) * 64 + lanes, dsa.subview(left, [trip % size, 0], [1, 64], [1, 1]))
    offsets = tl.arange(0, 64)[:, None] * 64 + lanes
    right = dsa.to_buffer(tl.load(b + offsets), dsa.L1)
    tl.store(out + offsets, tl.dot(dsa.to_tensor(left), dsa.to_tensor(right)))


def test_rings_that_seldom_line_up(device):
    a, b = random((2, 64, 64), torch.int8, device).half()
    out = Output((64, 64), device=device)
    rings_of_many_sizes[(1,)](a, b, out.tensor, 30)
    left = a.cpu().float()
    for trip in range(30):
        for size in range(13, 17):
            left[trip % size] = a[trip + size]
    out.check(left @ b.cpu().float())


@tle.jit
def chained_products(a, b, out, ROWS: tl.constexpr, DEPTH: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr):
    rows, depth, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH), tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros([ROWS, DEPTH], tl.float32)
    for step in dsa.pipeline(0, STEPS, num_stages=1):
        right = tl.load(b + (step * DEPTH + depth[:, None]) * COLUMNS + columns)
        scores = tl.dot(tl.load(a + (step * ROWS + rows) * DEPTH + depth[None, :]), right)
        total = tl.dot((scores.to(tl.int32) & 3).to(tl.float32).to(tl.float16), tl.trans(right), total)
    tl.store(out + rows * DEPTH + depth[None, :], total)


@pytest.mark.parametrize("shape", [(64, 16, 16, 4), (64, 16, 32, 4), (48, 48, 16, 3)], ids=str)
def test_a_short_loop_of_shallow_products(device, shape):
    rows, depth, columns, steps = shape
    a = (random((steps, rows, depth), torch.int8, device) % 5).half()
    b = (random((steps, depth, columns), torch.int8, device) % 3).half()
    out = Output((rows, depth), device=device)
    chained_products[(1,)](a, b, out.tensor, *shape)
    a, b = a.cpu().float(), b.cpu().float()
    out.check((((a @ b) % 4) @ b.mT).sum(0))


@tle.jit
def scattered_product(a, flags, out, columns):
    rows, across = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    matrix = tl.load(a + rows * 32 + across)
    tl.store(out + rows * 32 + across, tl.dot(matrix, matrix) + 1, tl.load(flags + rows) | (across < columns))


def test_a_product_is_stored_under_a_mask_from_memory(device):
    a, flags, out = random((32, 32), torch.float16, device), torch.rand(32) < 0.5, torch.zeros(32, 32, device=device)
    scattered_product[(1,)](a, flags.to(device), out, 5)
    expected = (a.float().cpu() @ a.float().cpu() + 1) * (flags[:, None] | (torch.arange(32) < 5))
    torch.testing.assert_close(out.cpu(), expected, rtol=1e-4, atol=1e-4)
