import pytest
import torch
import triton
import triton.language as tl

from helpers import random
from support import needs
from tiles import check


@triton.jit
def created(x):
    tl.static_assert(isinstance(x, tl.tensor) and isinstance(x.type, tl.block_type) and isinstance(x.dtype, tl.dtype))
    return tl.zeros([2, 4], tl.float16), tl.zeros_like(x), tl.full([8], 2.5, tl.float32), tl.arange(8, 24)


def test_creation(device):
    x = random((4, 8), torch.int32)
    check(device, created, [x], [torch.zeros(2, 4), torch.zeros_like(x), torch.full([8], 2.5), torch.arange(8, 24)])


@triton.jit
def broadcasts(column, row):
    wide, tall = tl.broadcast(tl.expand_dims(column, 1), row[None, :])
    return wide, tall, tl.broadcast_to(wide[:, None, :], [4, 2, 8]), tl.expand_dims(row, (0, -1)), wide[:, :] + tall


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.bool], ids=str)
def test_broadcasting(device, dtype):
    column, row = random(4, dtype), random(8, dtype)
    wide, tall = torch.broadcast_tensors(column[:, None], row[None, :])
    total = wide ^ tall if dtype == torch.bool else wide + tall
    check(device, broadcasts, [column, row], [wide, tall, wide[:, None].expand(4, 2, 8), row[None, :, None], total])


@triton.jit
def rearranged(x):
    flat = tl.ravel(x)
    return tl.reshape(x, [16, 4]), tl.reshape(x, [1, 4, 2, 1, 8]), flat, tl.permute(x, (2, 0, 1)), tl.trans(x, 0, 2, 1)


def test_reshape_and_permute(device):
    x = random((2, 4, 8))
    expected = [x.reshape(16, 4), x.reshape(1, 4, 2, 1, 8), x.ravel(), x.permute(2, 0, 1), x.transpose(1, 2)]
    check(device, rearranged, [x], expected)


@triton.jit
def in_any_order(x, y):
    return tl.sum(tl.view(x, [2, 8])), tl.sum(tl.cat(x, 2 * y, can_reorder=True))


@pytest.mark.filterwarnings("ignore:.*(deprecated|can_reorder)")
def test_view_and_cat_keep_every_element(device):
    x, y = random(16, torch.int32), random(16, torch.int32)
    check(device, in_any_order, [x, y], [x.sum(), x.sum() + 2 * y.sum()])


@triton.jit
def squeezed(x, y):
    return tl.unsqueeze(x, 1), tl.squeeze(tl.unsqueeze(x, 0), 0), tl.cat(x, y, dim=0), tl.cat(x, y, dim=1)


@needs("squeeze")
def test_squeeze_and_ordered_cat(device):
    x, y = random((4, 8)), random((4, 8))
    check(device, squeezed, [x, y], [x[:, None], x, torch.cat([x, y]), torch.cat([x, y], 1)])


@triton.jit
def pairs(x, y):
    even, odd = tl.split(tl.reshape(x, [4, 4, 2]))
    low, high = tl.split(tl.join(tl.min(x), tl.max(x)))
    return tl.join(x, y), even, odd, tl.interleave(x, y), high - low


@pytest.mark.parametrize("dtype", [torch.float32, torch.int16], ids=str)
def test_join_split_and_interleave(device, dtype):
    x, y = random((4, 8), dtype), random((4, 8), dtype)
    joined = torch.stack([x, y], -1)
    check(device, pairs, [x, y], [joined, x[:, ::2], x[:, 1::2], joined.flatten(1), x.max() - x.min()])


@triton.jit
def flipped(x):
    return tl.flip(x, 0), tl.flip(x, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_flip(device, dtype):
    x = random((4, 8), dtype)
    check(device, flipped, [x], [x.flip(0), x.flip(1)])


@triton.jit
def gathered(x, rows, columns):
    return tl.gather(x, rows, 0), tl.gather(x, columns, 1)


def test_gather(device):
    x, rows, columns = random((8, 16)), torch.randint(0, 8, (4, 16)), torch.randint(0, 16, (8, 32))
    check(device, gathered, [x, rows.int(), columns], [x.gather(0, rows), x.gather(1, columns)])


@triton.jit
def swizzled(rows, columns):
    return tl.swizzle2d(rows, columns, 4, 4, 2)


def test_swizzle2d(device):
    rows, columns = torch.arange(16) // 4, torch.arange(16) % 4
    within = rows % 2 * 4 + columns
    check(device, swizzled, [rows.int(), columns.int()], [rows // 2 * 2 + within % 2, within // 2])
