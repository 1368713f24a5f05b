import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.int32, torch.int64, torch.bool]


@triton.jit
def through_buffer(x, out, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    lanes = start + tl.arange(0, BLOCK)
    buffer = tle.dsa.alloc([BLOCK], dtype=x.dtype.element_ty, mem_addr_space=tle.dsa.ascend.UB)
    tle.dsa.copy(x + lanes, buffer, [n - start])
    tle.dsa.copy(buffer, out + lanes, [n - start])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_tails_and_programs_past_the_end(device, dtype):
    x, out = random(100, dtype, device), Output(100, dtype, device)
    through_buffer[(5,)](x, out.tensor, 100, BLOCK=48)
    out.check(x)


@triton.jit
def over_old_contents(x, out, extent, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    buffer = dsa.to_buffer(-lanes.to(tl.float32))
    dsa.copy(x + lanes, buffer, [extent])
    dsa.copy(buffer, out + lanes)


@pytest.mark.parametrize("extent", [-3, 0, 7, 24, 100, 2**32 + 2])
def test_extent_is_clamped_and_the_tail_is_kept(device, extent):
    kept = min(max(extent, 0), 24)
    x, out = random(max(kept, 1), device=device), Output(24, device=device)
    over_old_contents[(1,)](x, out.tensor, extent, BLOCK=24)
    out.check(torch.cat([x[:kept].cpu(), -torch.arange(kept, 24.0)]))


@triton.jit
def constant_box(x, out):
    buffer = dsa.to_buffer(tl.zeros([28], tl.float32))
    dsa.copy(x + tl.arange(0, 32), buffer, (24,))
    dsa.copy(x + tl.arange(0, 32), buffer, (0,))
    dsa.copy(buffer, out + tl.arange(0, 32), [28])


def test_pointers_may_be_wider_than_a_constant_box(device):
    x, out = random(24, device=device), Output(28, device=device)
    constant_box[(1,)](x, out.tensor)
    out.check(torch.cat([x.cpu(), torch.zeros(4)]))


@triton.jit
def tiles(x, out, rows, columns, x_row, x_column, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row, column = tl.program_id(0) * ROWS, tl.program_id(1) * COLUMNS
    r, c = row + tl.arange(0, ROWS)[:, None], column + tl.arange(0, COLUMNS)[None, :]
    buffer = dsa.alloc([ROWS, COLUMNS], tl.float32, dsa.UB)
    dsa.copy(x + r * x_row + c * x_column, buffer, [rows - row, columns - column])
    dsa.copy(buffer, out + r * columns + c, [rows - row, columns - column])


@pytest.mark.parametrize("transposed", [False, True])
def test_two_dimensional_tails(device, transposed):
    x = random((37, 21), device=device).T if transposed else random((21, 37), device=device)
    out = Output((21, 37), device=device)
    tiles[(4, 3)](x, out.tensor, 21, 37, *x.stride(), ROWS=6, COLUMNS=16)
    out.check(x)


@triton.jit
def box_of_rank_three(x, out, a, b, c):
    offsets = (tl.arange(0, 3)[:, None, None] * 5 + tl.arange(0, 5)[None, :, None]) * 8 + tl.arange(0, 8)[None, None, :]
    buffer = dsa.alloc([3, 5, 8], tl.int32, dsa.UB)
    dsa.copy(x + offsets, buffer, [a, b, c])
    dsa.copy(buffer, out + offsets, [a, b, c])


def test_rank_three(device):
    x, out = random((3, 5, 8), torch.int32, device), Output((3, 5, 8), torch.int32, device)
    box_of_rank_three[(1,)](x, out.tensor, 2, 4, 5)
    expected = torch.full_like(x, SENTINEL)
    expected[:2, :4, :5] = x[:2, :4, :5]
    out.check(expected)


@triton.jit
def gather_rows(table, indices, out, size, ROWS: tl.constexpr, WIDTH: tl.constexpr, OTHER: tl.constexpr):
    rows, columns = tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    index = tl.load(indices + rows)
    valid = (index >= 0) & (index < size)
    buffer = dsa.to_buffer(tl.full([ROWS, WIDTH], 5, table.dtype.element_ty))
    dsa.copy(table + index[:, None].to(tl.int64) * WIDTH + columns, buffer, mask=valid[:, None], other=OTHER)
    dsa.copy(buffer, out + rows[:, None] * WIDTH + columns)


@pytest.mark.parametrize("other", [None, 0.0, float("-inf")])
@pytest.mark.parametrize(("dtype", "width"), [(torch.float32, 24), (torch.float16, 576)], ids=str)
def test_gathered_rows_with_invalid_indices(device, dtype, width, other):
    table, out = random((50, width), dtype, device), Output((6, width), dtype, device)
    indices = torch.tensor([49, -1, 3, 3, 2**30, 0], dtype=torch.int32, device=device)
    gather_rows[(1,)](table, indices, out.tensor, 50, ROWS=6, WIDTH=width, OTHER=other)
    expected = table[indices.clamp(0, 49).long()]
    expected[[1, 4]] = 5 if other is None else other
    out.check(expected)


@triton.jit
def scatter_rows(x, indices, out, count):
    rows, columns = tl.arange(0, 5), tl.arange(0, 24)[None, :]
    index = tl.load(indices + rows)
    buffer = dsa.alloc([5, 24], tl.float32, dsa.UB)
    dsa.copy(x + rows[:, None] * 24 + columns, buffer)
    dsa.copy(buffer, out + index[:, None] * 24 + columns, [count, 24], mask=index[:, None] >= 0)


def test_scattered_rows(device):
    x, out = random((5, 24), device=device), Output((8, 24), device=device)
    scatter_rows[(1,)](x, torch.tensor([7, -9999, 0, 2, 4], dtype=torch.int32, device=device), out.tensor, 4)
    expected = torch.full((8, 24), float(SENTINEL))
    expected[[7, 0, 2]] = x[[0, 2, 3]].cpu()
    out.check(expected)


@triton.jit
def arbitrary_lanes(x, indices, keep, out, extent):
    lanes = tl.arange(0, 20)
    buffer = dsa.to_buffer(tl.full([20], 9, tl.float32))
    dsa.copy(x + tl.load(indices + lanes), buffer, [extent], mask=tl.load(keep + lanes), other=-1.0)
    tl.store(out + lanes, dsa.to_tensor(buffer))


def test_other_fills_only_the_box(device):
    x, out = random(40, device=device), Output(20, device=device)
    indices, keep = torch.randperm(40, device=device)[:20].int(), random(20, torch.bool, device)
    arbitrary_lanes[(1,)](x, indices, keep, out.tensor, 13)
    expected = torch.where(keep, x[indices.long()], -1.0)
    expected[13:] = 9
    out.check(expected)


@triton.jit
def between_buffers(x, out, extent):
    lanes = tl.arange(0, 24)
    first, second = dsa.to_buffer(tl.load(x + lanes)), dsa.to_buffer(tl.zeros([24], tl.float32))
    dsa.copy(first, second, [extent])
    dsa.copy(dsa.subview(second, [0], [16], [1]), dsa.subview(second, [8], [16], [1]))
    dsa.copy(second, out + lanes)


def test_between_buffers_that_overlap(device):
    x, out = random(24, device=device), Output(24, device=device)
    between_buffers[(1,)](x, out.tensor, 11)
    out.check(torch.cat([x[:8].cpu(), x[:11].cpu(), torch.zeros(5)]))


@triton.jit
def between_pointers(x, out, n):
    dsa.copy(x + tl.arange(0, 24), out + tl.arange(0, 24), [n])


def test_between_pointers(device):
    x, out = random(19, device=device), Output(19, device=device)
    between_pointers[(1,)](x, out.tensor, 19)
    out.check(x)


@triton.jit
def column_sums(x, out, rows, columns):
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (0, 0), (6, 24), (1, 0))
    buffer = dsa.alloc([6, 24], tl.float32, dsa.UB)
    total = tl.zeros([24], tl.float32)
    for _ in range(0, rows, 6):
        dsa.copy(source, buffer, other=0.0)
        total += tl.sum(dsa.to_tensor(buffer), 0)
        source = tl.advance(source, (6, 0))
    dsa.copy(dsa.to_buffer(total), tl.make_block_ptr(out, [columns], [1], [0], [24], [0]), [24])


def test_block_pointers_stop_at_their_shape(device):
    x, out = random((20, 21), device=device), Output(21, device=device)
    column_sums[(1,)](x, out.tensor, 20, 21)
    out.check(x.sum(0), atol=1e-5)
