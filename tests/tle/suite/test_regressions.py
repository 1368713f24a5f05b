"""Generated kernels on which a target once disagreed with the checker, shrunk."""

import pytest
import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random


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


@triton.jit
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
