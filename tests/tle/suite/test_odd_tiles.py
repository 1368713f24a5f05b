"""Shrunk generated kernels whose tiles, being narrow, ragged or handed on, once came out wrong on Ascend."""

import functools

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import SENTINEL, Output, random
from support import ON_910B


@tle.jit
def grid(ROWS: tl.constexpr, COLUMNS: tl.constexpr, PITCH: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * PITCH + tl.arange(0, COLUMNS)[None, :]


def whole_numbers(shape, dtype, device):
    return torch.randint(-3, 4, shape).to(device, dtype)


@tle.jit
def one_lane_replaced(x, out, column):
    tile = dsa.insert_slice(tl.load(x + grid(2, 6, 6)), tl.full([1, 1], column, tl.float32), [1, 5], [1, 1], [1, 1])
    tl.store(out, dsa.extract_element(tile, [1, column]))


@pytest.mark.parametrize("column", [2, 5])
def test_an_insertion_of_one_element_changes_no_other(device, column):
    x, out = random((2, 6), device=device), Output(1, device=device)
    one_lane_replaced[(1,)](x, out.tensor, column)
    out.check([5.0] if column == 5 else x[1, column : column + 1])


@tle.jit
def gathered_rows_regrouped(x, index, out):
    rows = tl.load(x + tl.load(index + tl.arange(0, 2))[:, None] * 36 + tl.arange(0, 36)[None, :])
    tl.store(out + grid(12, 6, 6), tl.trans(tl.reshape(rows, [6, 12])))


@pytest.mark.falls_back(*ON_910B, match="scalar unit")
def test_gathered_rows_are_reshaped_after_they_are_loaded(device):
    x, out = random((4, 36), torch.float16, device), Output((12, 6), torch.float16, device)
    gathered_rows_regrouped[(1,)](x, torch.tensor([3, 1], device=device), out.tensor)
    out.check(x[[3, 1]].view(6, 12).T)


@tle.jit
def flattened_plus_reversed(x, out):
    lanes = tl.arange(0, 24)
    tl.store(out + lanes, tl.reshape(tl.load(x + grid(12, 2, 3)), [24]) + tl.load(x + (35 - lanes)))


@pytest.mark.falls_back(*ON_910B, match="scalar unit")
def test_a_flattened_tile_meets_one_that_is_loaded_by_elements(device):
    x, out = random((12, 3), torch.int16, device), Output(24, torch.int16, device)
    flattened_plus_reversed[(1,)](x, out.tensor)
    out.check(x[:, :2].flatten() + x.flatten().flip(0)[:24])


@tle.jit
def regrouped_then_patched(x, out, row):
    tile = tl.reshape(tl.load(x + grid(3, 27, 30)), [9, 9])
    tile = dsa.insert_slice(tile, tl.load(x + 90 + grid(1, 9, 9)), [row, 0], [1, 9], [1, 1])
    tl.store(out + grid(9, 9, 9), tl.trans(tile))


@pytest.mark.falls_back(*ON_910B, match="scalar unit")
def test_a_row_is_inserted_into_a_reshaped_tile(device):
    x, out = random((4, 30), device=device), Output((9, 9), device=device)
    regrouped_then_patched[(1,)](x, out.tensor, 2)
    tile = x[:3, :27].reshape(9, 9)
    tile[2] = x[3, :9]
    out.check(tile.T)


@tle.jit
def slice_spread_over_rows(x, out, start):
    row = dsa.extract_slice(-tl.load(x + tl.arange(0, 8)), [start], [6], [1])
    tl.store(out + grid(5, 6, 6), tl.broadcast_to(row[None, :], [5, 6]) + tl.load(x + grid(5, 6, 6)))


def test_a_slice_is_broadcast_and_added(device):
    x, out = whole_numbers((30,), torch.bfloat16, device), Output((5, 6), torch.bfloat16, device)
    slice_spread_over_rows[(1,)](x, out.tensor, 2)
    out.check(x.view(5, 6) - x[2:8])


@tle.jit
def slice_permuted_then_added(x, out, column, ROWS: tl.constexpr, ORDERS: tl.constexpr):
    part = dsa.extract_slice(tl.load(x + grid(19, 32, 32)), [1, column], [ROWS, 16], [1, 1])
    for step in tl.static_range(len(ORDERS)):
        part = tl.permute(part, ORDERS[step])
    places = grid(part.shape[0], part.shape[1], part.shape[1])
    tl.store(out + places, part + tl.load(x + places))


@pytest.mark.parametrize("rows", [1, 16])
@pytest.mark.parametrize("orders", [((0, 1),), ((1, 0),), ((1, 0), (1, 0))], ids=["same", "turned", "twice"])
def test_a_slice_is_permuted_and_added(device, orders, rows):
    x, out = whole_numbers((19, 32), torch.bfloat16, device), Output(rows * 16, torch.bfloat16, device)
    slice_permuted_then_added[(1,)](x, out.tensor, 3, rows, orders)
    part = functools.reduce(torch.permute, orders, x[1 : 1 + rows, 3:19])
    out.check(part.flatten() + x.flatten()[: rows * 16])


@tle.jit
def masks_reshaped(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    places = grid(ROWS, COLUMNS, COLUMNS)
    tile = tl.load(x + places)
    rows, columns = tl.broadcast(tl.arange(0, ROWS)[:, None] < 1, tl.arange(0, COLUMNS)[None, :] < 5)
    mask = tl.reshape(rows, [COLUMNS, ROWS]) & tl.reshape(columns, [COLUMNS, ROWS])
    tl.store(out + places, tl.where(tl.reshape(mask, [ROWS, COLUMNS]), tile, -9))


@pytest.mark.parametrize("shape", [(2, 7), (32, 33), (4, 8)], ids=str)
def test_a_mask_is_reshaped(device, shape):
    x, out, expected = (
        whole_numbers(shape, torch.float32, device),
        Output(shape, device=device),
        torch.full(shape, -9.0),
    )
    masks_reshaped[(1,)](x, out.tensor, *shape)
    expected[0, :5] = x[0, :5]
    out.check(expected)


@triton.jit
def chosen_then_carried(x, out, loads):
    lanes = tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]
    total = lanes + loads
    if loads > 0:
        total = tl.load(x + lanes)
    for trip in range(4):
        total = total - (lanes + trip)
    tl.store(out + lanes, total)


@pytest.mark.parametrize("loads", [0, 2])
def test_a_loop_starts_from_what_a_branch_gave(device, loads):
    x, out, lanes = random(256, torch.int32, device), Output(256, torch.int32, device), torch.arange(256, device=device)
    chosen_then_carried[(1,)](x, out.tensor, loads)
    out.check((x if loads else lanes) - 4 * lanes - 6)


@tle.jit
def slice_or_load(x, out, trips):
    tile = tl.load(x + grid(5, 7, 11))
    for trip in range(trips):
        if trip % 2 == 0:
            tile = dsa.extract_slice(tl.load(x + grid(9, 11, 11)) + tl.sum(tile), [trip, 2], [5, 7], [1, 1])
        else:
            tile = tl.trans(tl.load(x + grid(7, 5, 11))) + tile
    tl.store(out + grid(5, 7, 7), tile)


@pytest.mark.parametrize("trips", [0, 3, 4])
@pytest.mark.falls_back(*ON_910B, match="through buffers")
def test_branches_hand_on_a_view_and_a_tile_with_padded_rows(device, trips):
    x, out = whole_numbers((9, 11), torch.float32, device), Output((5, 7), device=device)
    slice_or_load[(1,)](x, out.tensor, trips)
    tile = x[:5, :7]
    for trip in range(trips):
        tile = x[:7, :5].T + tile if trip % 2 else x[trip : trip + 5, 2:9] + tile.sum()
    out.check(tile)


@tle.jit
def chosen_column(x, out, first):
    lanes = tl.arange(0, 33)[:, None]
    column, other = tl.load(x + lanes) * 2, tl.load(x + lanes) + 1
    tl.store(out + lanes * 2, column if first > 0 else other)


@pytest.mark.falls_back("sim", "Ascend", match="through buffers")
def test_a_chosen_column_is_stored_with_a_stride(device):
    x, out = random(33, torch.float16, device), Output((33, 2), torch.float16, device)
    chosen_column[(1,)](x, out.tensor, 2)
    out.check(torch.stack([2 * x, torch.full_like(x, SENTINEL)], 1))


@tle.jit
def views_combined(x, out, source, target, LANES: tl.constexpr):
    buffer = dsa.to_buffer(tl.load(x + tl.arange(0, 48)), dsa.UB)
    part = dsa.subview(buffer, [source], [LANES], [1])
    dsa.add(part, part, dsa.subview(buffer, [target], [LANES], [1]))
    dsa.min(part, part, dsa.subview(buffer, [47 - LANES], [LANES], [1]))
    dsa.copy(buffer, out + tl.arange(0, 48))


@pytest.mark.parametrize("lanes", [1, 5])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_arithmetic_between_views_that_start_inside_blocks(device, dtype, lanes):
    x, out = whole_numbers((48,), dtype, device), Output(48, dtype, device)
    views_combined[(1,)](x, out.tensor, 3, 19, lanes)
    x[19 : 19 + lanes], x[47 - lanes : 47] = 2 * x[3 : 3 + lanes], x[3 : 3 + lanes]
    out.check(x)


@tle.jit
def slice_added_atomically(x, out, column):
    tile = tl.load(x + grid(17, 17, 17))
    tl.atomic_add(out + grid(16, 9, 9), dsa.extract_slice(tile + 1, [1, column], [16, 9], [1, 1]))
    tl.store(x + grid(17, 17, 17), tile + 1)


def test_an_atomic_update_from_a_slice(device):
    x, out = random((17, 17), torch.int32, device), Output((16, 9), torch.int32, device)
    slice_added_atomically[(1,)](x, out.tensor, 3)
    out.check(x[1:, 3:12] + SENTINEL)


@triton.jit
def wide_lanes_chosen(keys, x, y, out, key):
    lanes = tl.arange(0, 32)
    tl.store(out + lanes, tl.where(tl.load(keys + lanes) == key, tl.load(x + lanes), tl.load(y + lanes)))


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32], ids=str)
def test_a_narrow_comparison_selects_64_bit_elements(device, dtype):
    keys, out = whole_numbers((32,), dtype, device), Output(32, torch.int64, device)
    x, y = (random(32, torch.int64, device) << 40 for _ in range(2))
    wide_lanes_chosen[(1,)](keys, x, y, out.tensor, 2)
    out.check(torch.where(keys == 2, x, y))


@tle.jit
def broadcast_minus_one(x, out):
    tl.store(out + grid(5, 5, 5), tl.broadcast_to(tl.load(x + tl.arange(0, 5))[:, None], [5, 5]).to(tl.float16) - 1)


def test_a_number_is_subtracted_from_a_broadcast(device):
    x, out = whole_numbers((5,), torch.float32, device), Output((5, 5), torch.float16, device)
    broadcast_minus_one[(1,)](x, out.tensor)
    out.check(x[:, None].expand(5, 5) - 1)


@tle.jit
def strided_cube_reduced(x, out):
    cube = tl.load(x + tl.arange(0, 32)[:, None, None] * 64 + grid(4, 4, 8)[None, :, :] * 2)
    tl.store(out + grid(32, 4, 4), tl.argmax(cube, 1))


def test_a_small_tile_with_no_contiguous_axis_fits(device):
    x, out = whole_numbers((32, 4, 16), torch.bfloat16, device), Output((32, 4), torch.int32, device)
    strided_cube_reduced[(1,)](x, out.tensor)
    out.check(x[:, :, :8:2].cpu().argmax(1))


@tle.jit
def products_of_roles(a, b, out, steps):
    slots = tle.pipe(capacity=3, left=dsa.alloc([3, 128, 64], tl.float16, dsa.L1))
    with tle.scope(role="producer"):
        for step in range(steps):
            dsa.copy(a + step * 8192 + grid(128, 64, 64), slots.writer().acquire(step).left)
            slots.writer().commit(step)
    with tle.scope(role="consumer"):
        total = tl.zeros([128, 64], tl.float32)
        for step in range(steps):
            total = tl.dot(dsa.to_tensor(slots.reader().wait(step).slot.left), tl.load(b + grid(64, 64, 64)), total)
            slots.reader().release(step)
        tl.store(out + grid(128, 64, 64), total)


def test_a_ring_of_large_operands_fits(device):
    a, b = whole_numbers((4, 128, 64), torch.float16, device), whole_numbers((64, 64), torch.float16, device)
    out = Output((128, 64), device=device)
    products_of_roles[(1,)](a, b, out.tensor, 4)
    out.check(a.float().sum(0) @ b.float())


@tle.jit
def scaled_remainders(x, out):
    planes = tl.arange(0, 12)[:, None, None]
    remainders = tl.load(x + planes * 50 + grid(9, 5, 5)[None, :, :]) % 5
    tl.store(out + planes * 45 + grid(9, 5, 5)[None, :, :], tl.load(x + planes) * remainders)


@pytest.mark.parametrize(
    "dtype", [pytest.param(torch.int32, marks=pytest.mark.falls_back(*ON_910B, match="scalar unit")), torch.int64]
)
def test_a_remainder_that_is_padded_more_than_its_operand(device, dtype):
    x, out = torch.randint(0, 99, (12, 50)).to(device, dtype), Output((12, 45), dtype, device)
    scaled_remainders[(1,)](x, out.tensor)
    out.check(x[0, :12, None] * (x[:, :45] % 5))


@tle.jit
def chosen_by_narrow_integers(tests, x, out):
    planes, rows, columns = tl.arange(0, 10)[:, None, None], tl.arange(0, 5)[None, :, None], tl.arange(0, 10)
    dense = planes * 50 + rows * 10 + columns
    total = tl.where(tl.load(tests + dense + planes) < 1, tl.load(x + dense * 3 % 7), -3)
    for step in dsa.pipeline(0, 4, num_stages=2):
        total += tl.load(x + step * 10 + planes * 75 + rows * 15 + columns)
    tl.store(out + dense, total)


def test_a_comparison_of_integers_whose_rows_are_padded_unlike_its_result(device):
    tests, x = random(510, torch.int16, device), random(800, torch.int32, device)
    out = Output((10, 5, 10), torch.int32, device)
    chosen_by_narrow_integers[(1,)](tests, x, out.tensor)
    chosen = x[torch.arange(500) * 3 % 7].view(10, 5, 10).where(tests.as_strided((10, 5, 10), (51, 10, 1)) < 1, -3)
    out.check(chosen + sum(x.as_strided((10, 5, 10), (75, 15, 1), step * 10) for step in range(4)))


@tle.jit
def wrapped_planes(x, out):
    offsets = tl.arange(0, 32)[:, None, None] * 32 + tl.arange(0, 32)[None, None, :]
    tl.store(out + offsets, tl.load(x + offsets).to(tl.uint8))


def test_a_tile_with_an_axis_of_one_wraps_into_bytes(device):
    x, out = torch.arange(-512, 512, dtype=torch.int32, device=device) * 7, Output((1024,), torch.uint8, device)
    wrapped_planes[(1,)](x, out.tensor)
    out.check(x.to(torch.uint8))
