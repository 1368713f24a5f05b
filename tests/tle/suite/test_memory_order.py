"""Masks and program order in global memory, in kernels that have no buffers."""

import pytest
import torch
import triton.language as tl

import tle
from helpers import Output, random


@tle.jit
def far_before(x, out, distance):
    index = tl.arange(0, 64).to(tl.int64) * distance - 60 * distance
    tl.store(out + tl.arange(0, 64), tl.load(x + index, mask=index >= 0, other=-1.0))


@tle.jit
def just_before(x, out, shift):
    index = tl.arange(0, 48) - shift
    tl.store(out + tl.arange(0, 48), tl.load(x + index, mask=index >= 0, other=-1.0))


def test_a_masked_element_touches_no_memory(device):
    x, out = random(3 * 4096 + 1, device=device), Output(64, device=device)
    far_before[(1,)](x, out.tensor, 4096)
    out.check(torch.cat([torch.full((60,), -1.0), x[::4096].cpu()]))
    for shift in (40, 2**30):
        out = Output(48, device=device)
        just_before[(1,)](x, out.tensor, shift)
        out.check(torch.cat([torch.full((min(shift, 48),), -1.0), x[: max(48 - shift, 0)].cpu()]))


@tle.jit
def narrow_rows(x, out, rows, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * 3 + tl.arange(0, 3)[:, None]
    offsets = row * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + offsets, tl.load(x + offsets, mask=row < rows), mask=row < rows)


@pytest.mark.parametrize("columns", [2, 4, 8])
def test_every_element_of_narrow_masked_stores_is_written(device, columns):
    x = random((50, columns), device=device)
    for _ in range(20):
        out = Output((50, columns), device=device)
        narrow_rows[(17,)](x, out.tensor, 50, columns)
        out.check(x)


@tle.jit
def store_then_load(x, scratch, out):
    lanes = tl.arange(0, 512)
    tl.store(scratch + lanes, tl.load(x + lanes) + 1)
    reversed_values = tl.load(scratch + 511 - lanes)
    tl.store(scratch + lanes, reversed_values * 2)
    tl.store(out + lanes, tl.load(scratch + lanes) + tl.load(scratch + 7))


def test_a_program_reads_what_it_stored(device):
    x, out = random(512, torch.int32, device), Output(512, torch.int32, device)
    store_then_load[(1,)](x, torch.zeros_like(x), out.tensor)
    doubled = (x.flip(0) + 1) * 2
    out.check(doubled + doubled[7])


@tle.jit
def masked_by_memory(x, keep, out, rows):
    row, column = tl.arange(0, 12), tl.arange(0, 16)[None, :]
    mask = (row < rows) & tl.load(keep + row, mask=row < rows, other=False)
    offsets = row[:, None] * 16 + column
    tl.store(out + offsets, tl.load(x + offsets, mask=mask[:, None], other=0.0), mask=row[:, None] < rows)


def test_loaded_booleans_are_masks(device):
    x, keep, out = random((9, 16), device=device), random(9, torch.bool, device), Output((9, 16), device=device)
    masked_by_memory[(1,)](x, keep, out.tensor, 9)
    out.check(torch.where(keep[:, None], x, 0.0))


@tle.jit
def transpose_blocks(x, out, rows, columns):
    row = tl.program_id(0) * 12
    source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (row, -3), (12, 16), order=(1, 0))
    destination = tl.make_block_ptr(out, (columns, rows), (rows, 1), (-3, row), (16, 12), order=(1, 0))
    for _ in range(-3, columns, 16):
        block = tl.load(source, boundary_check=(0, 1), padding_option="zero")
        tl.store(destination, tl.trans(block).to(destination.dtype.element_ty), boundary_check=(0, 1))
        source, destination = tl.advance(source, (0, 16)), destination.advance((16, 0))


def test_block_pointers_past_both_ends(device):
    x, out = random((20, 37), device=device), Output((37, 20), torch.float16, device)
    transpose_blocks[(2,)](x, out.tensor, 20, 37)
    out.check(x.T)
