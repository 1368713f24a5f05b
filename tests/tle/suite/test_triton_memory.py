import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from helpers import SENTINEL, Output, random


@triton.jit
def padded_tiles(x, out, rows, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    tile = tl.load(x + row * row_stride + column * column_stride, (row < rows) & (column < columns), other=-1)
    tl.store(out + row * tl.num_programs(1) * BLOCK + column, tile, mask=row <= rows)


@pytest.mark.parametrize("layout", ["rows", "columns", "gaps", "repeated"])
def test_strided_tiles_with_tails(device, layout):
    storage = random((40, 40), device=device)
    views = {"rows": storage, "columns": storage.T, "gaps": storage[::2, ::3], "repeated": storage[0].expand(40, 40)}
    x, out = views[layout][:11, :13], Output((12, 16), device=device)
    padded_tiles[(2, 2)](x, out.tensor, 11, 13, *x.stride(), BLOCK=8)
    out.check(torch.nn.functional.pad(x, (0, 3, 0, 1), value=-1))


@triton.jit
def repeated(x, out, n):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
    down = tl.load(x + row * 0 + column, row < n, other=0)
    across = tl.load(tl.broadcast_to(x + row, [8, 16]), column < n, other=0)
    tl.store(out + row * 16 + column, down + across + tl.load(x + (n + column) // 32))
    tl.store(out + 128 + 0 * column, 3.0, column < n)


def test_elements_that_share_an_address(device):
    x, out = random(16), Output(129, device=device)
    repeated[(1,)](x.to(device), out.tensor, 5)
    row, column = torch.arange(8)[:, None], torch.arange(16)
    tile = x * (row < 5) + x[:8, None] * (column < 5) + x[0]
    out.check(torch.cat([tile.flatten(), torch.tensor([3.0])]))


@triton.jit
def window(x, out, start, low, high, STEP: tl.constexpr):
    lanes = tl.arange(0, 16)
    index = start + STEP * lanes
    tl.store(out + lanes, tl.load(x + (index - low), (index >= low) & (index <= high), other=0))


@pytest.mark.parametrize("step", [1, -1, 3])
@pytest.mark.parametrize("start", [-(2**30), -7, 4, 30])
def test_elements_on_either_side_of_a_window_touch_nothing(device, start, step):
    x, out, index = random(20, device=device), Output(16, device=device), start + step * torch.arange(16)
    window[(1,)](x, out.tensor, start, 2, 21, step)
    out.check(torch.where((index >= 2) & (index <= 21), x.cpu()[(index - 2).clamp(0, 19)], 0))


@triton.jit
def discrete(x, flags, out, n):
    lanes = tl.arange(0, 32)
    on = (lanes < n) & tl.load(flags + lanes, lanes < n, other=False)
    tl.store(out + lanes, tl.load(x + lanes, on, other=lanes.to(tl.float32)), mask=lanes % 3 != 0)


def test_discrete_masks_and_loaded_booleans(device):
    x, flags, out, lanes = random(20), random(20, torch.bool), Output(32, device=device), torch.arange(32.0)
    discrete[(1,)](x.to(device), flags.to(device), out.tensor, 20)
    out.check(torch.where(lanes % 3 != 0, torch.cat([torch.where(flags, x, lanes[:20]), lanes[20:]]), SENTINEL))


@triton.jit
def ragged(x, lengths, out):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 16)[None, :]
    tile = tl.load(x + row * 16 + column, column < tl.load(lengths + row), other=0)
    tl.store(out + row * 16 + column, tile, mask=row <= column)


def test_each_row_has_its_own_length(device):
    x, lengths, out = random((8, 16)), torch.tensor([0, 16, 3, -5, 99, 8, 1, 15]), Output((8, 16), device=device)
    ragged[(1,)](x.to(device), lengths.to(device), out.tensor)
    row, column = torch.arange(8)[:, None], torch.arange(16)
    out.check(torch.where(row <= column, torch.where(column < lengths[:, None], x, 0), SENTINEL))


@triton.jit
def move_rows(x, sources, destinations, out, width):
    rows, column = tl.arange(0, 8), tl.arange(0, 32)[None, :]
    source, destination = tl.load(sources + rows)[:, None], tl.load(destinations + rows)[:, None]
    tile = tl.load(x + source * width + column, (source >= 0) & (column < width), other=0)
    tl.store(out + destination * width + column, tile, mask=column < width)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_rows_are_gathered_and_scattered(device, dtype):
    x, out = random((50, 20), dtype), Output((8, 20), dtype, device)
    sources, destinations = torch.tensor([3, -1, 49, 3, 0, -(2**20), 17, 8], dtype=torch.int32), torch.randperm(8)
    move_rows[(1,)](x.to(device), sources.to(device), destinations.to(device), out.tensor, 20)
    out.check(torch.where(sources[:, None] >= 0, x[sources.clamp(min=0)], 0)[destinations.argsort()])


@triton.jit
def permute_lanes(x, indices, out):
    index = tl.load(indices + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :])
    tl.store(out + 31 - index, tl.load(x + index))


def test_arbitrary_addresses(device):
    x, out = random(32, device=device), Output(32, device=device)
    permute_lanes[(1,)](x, torch.randperm(32).to(device), out.tensor)
    out.check(x.flip(0))


@triton.jit
def wrapped(x, out, rows, columns):
    row, column = tl.arange(0, 8)[:, None], tl.program_id(0) * 8 + tl.arange(0, 8)[None, :]
    pointers = x + row % rows * columns + column % columns
    total = tl.zeros([8, 8], tl.float32)
    for _ in range(2):
        total += tl.load(pointers)
        pointers += rows * columns
    tl.store(out + row * 32 + column, total)


@pytest.mark.parametrize("columns", [3, 20])
def test_wrapped_addresses(device, columns):
    x, out = random((2, 5, columns), device=device), Output((8, 32), device=device)
    wrapped[(4,)](x, out.tensor, 5, columns)
    out.check(x.sum(0)[torch.arange(8) % 5][:, torch.arange(32) % columns])


@triton.jit
def narrow_offsets(x, out, start):
    lanes = tl.arange(0, 16)
    tl.store(out + lanes, tl.load(x + 128 + (start + lanes).to(tl.int8)))


def test_narrow_offsets_wrap_around(device):
    x, out = random(256, device=device), Output(16, device=device)
    narrow_offsets[(1,)](x, out.tensor, 120)
    out.check(torch.cat([x[248:], x[:8]]))


@triton.jit
def walk(x, out, steps, stride):
    lanes = tl.arange(0, 8)
    pointers, offsets, total = x + lanes, lanes, tl.zeros([8], tl.float32)
    for step in range(steps):
        inner = 0
        while inner < step:
            total += tl.load(pointers, offsets < 20, other=0)
            pointers += stride
            inner += 1
        if step % 2 == 1:
            pointers -= 1
            offsets += 5
    spread = x + lanes
    for _ in range(steps):
        spread += lanes
    tl.store(out + lanes, total + tl.load(pointers) + tl.load(spread))


@pytest.mark.parametrize("steps", [0, 7])
def test_pointers_are_carried_through_loops_and_branches(device, steps):
    x, out, lanes = random(100), Output(8, device=device), torch.arange(8)
    walk[(1,)](x.to(device), out.tensor, steps, 3)
    at, offsets, total = lanes, lanes, torch.zeros(8)
    for step in range(steps):
        for _ in range(step):
            total, at = total + torch.where(offsets < 20, x[at], 0), at + 3
        at, offsets = at - step % 2, offsets + 5 * (step % 2)
    out.check(total + x[at] + x[lanes * (steps + 1)], atol=1e-5)


@triton.jit
def choose(x, y, out, flag):
    lanes = tl.arange(0, 16)
    if flag > 5:
        source = x + 1
    else:
        source = y
    tl.store(out + lanes, tl.load(source + lanes) + tl.load(tl.where(lanes % 2 == 0, x + lanes, y + 15 - lanes)))


@pytest.mark.parametrize("flag", [3, 7])
def test_pointers_chosen_by_a_branch_or_element_by_element(device, flag):
    x, y, out = random(17, device=device), random(16, device=device), Output(16, device=device)
    choose[(1,)](x, y, out.tensor, flag)
    out.check((x[1:] if flag > 5 else y) + torch.where(torch.arange(16, device=device) % 2 == 0, x[:16], y.flip(0)))


@triton.jit
def through_table(table, out, address_out, first):
    lanes = tl.arange(0, 16)
    row = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    heads = tl.load(table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0) * 16 + lanes, tl.load(row + lanes) + tl.sum(tl.load(heads + 1)))
    tl.store(address_out + tl.program_id(0), (first + 3).to(tl.int64) - row.to(tl.int64))


def test_pointers_loaded_from_memory(device):
    x, out, gaps = random((2, 16), device=device), Output((2, 16), device=device), Output(2, torch.int64, device)
    through_table[(2,)](torch.tensor([x[1].data_ptr(), x[0].data_ptr()], device=device), out.tensor, gaps.tensor, x)
    out.check(x.flip(0) + x[:, 1].sum(), atol=1e-6)
    gaps.check([12 - 64, 12])


@triton.jit
def as_halves(x: tl.const, out):
    lanes = tl.arange(0, 16)
    tl.store(out + lanes, tl.load((x + 2).to(tl.pointer_type(tl.int16)) + lanes))


def test_a_pointer_cast_to_another_element_type(device):
    x, out = random(10, device=device), Output(16, torch.int16, device)
    as_halves[(1,)](x, out.tensor)
    out.check(x[2:].view(torch.int16))


@triton.jit
def reload(scratch, out):
    lanes = tl.arange(0, 64)
    before = tl.load(scratch + lanes)
    tl.store(scratch + lanes, before + 1)
    tl.debug_barrier()
    after = tl.load(scratch + 63 - lanes)
    tl.store(out + lanes, before * 1000 + after)


def test_a_load_sees_earlier_stores_and_no_later_ones(device):
    x, out = random(64, torch.int32, device), Output(64, torch.int32, device)
    expected = x * 1000 + x.flip(0) + 1
    reload[(1,)](x, out.tensor)
    out.check(expected)


@triton.jit
def promises(x, out, start):
    tl.assume(start >= 0)
    lanes = tl.max_contiguous(tl.multiple_of(start + tl.arange(0, 32), 16), 16)
    group = tl.max_constancy(lanes // 16, 16)
    value = tl.load(x + lanes, cache_modifier=".cg") + tl.load(x + group, eviction_policy="evict_last")
    tl.store(out + lanes - start, value + tl.load(x, volatile=True), cache_modifier=".cs")


def test_promises_and_cache_modifiers_change_no_result(device):
    x, out = random(64, device=device), Output(32, device=device)
    promises[(1,)](x, out.tensor, 32)
    out.check(x[32:] + x[2:4].repeat_interleave(16) + x[0])


@triton.jit
def described(x, out, rows, columns, PADDING: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, columns], [16, 1], [8, 8], padding_option=PADDING)
    destination = tl.make_tensor_descriptor(out, [12, 16], [16, 1], [8, 8])
    tl.static_assert(isinstance(source, tl.tensor_descriptor))
    corner = [tl.program_id(0) * 8, tl.program_id(1) * 8]
    tl.store_tensor_descriptor(destination, corner, tl.load_tensor_descriptor(source, corner))


@pytest.mark.parametrize(("padding", "value"), [("zero", 0), ("nan", float("nan"))])
def test_descriptors_pad_loads_and_crop_stores(device, padding, value):
    x, out = random((11, 16), device=device), Output((12, 16), device=device)
    described[(2, 2)](x, out.tensor, 11, 12, padding)
    out.check(torch.nn.functional.pad(x[:, :12], (0, 4, 0, 1), value=value))


@triton.jit
def accumulate_described(source, destination):
    destination.atomic_add([0, 0], source.load([tl.program_id(0) * 8, 0]))


def test_descriptors_from_the_host(device):
    x, out = random((20, 16), torch.int32, device), Output((8, 16), torch.int32, device)
    accumulate_described[(3,)](*(TensorDescriptor.from_tensor(tensor, [8, 16]) for tensor in (x, out.tensor)))
    out.check(SENTINEL + torch.nn.functional.pad(x, (0, 0, 0, 4)).view(3, 8, 16).sum(0))


@triton.jit
def row_of(x, row, FIRST: tl.constexpr):
    if row == FIRST:
        return tl.make_tensor_descriptor(x, [1, 8], [16, 1], [1, 16])
    return tl.make_tensor_descriptor(x + row * 16, [1, 16], [16, 1], [1, 16])


@triton.jit
def sum_described_rows(x, out, peak, rows):
    source, total = row_of(x, tl.program_id(0), 0), tl.zeros([1, 16], tl.float32)
    for row in range(rows):
        total += source.load([0, 0])
        source = row_of(x, row + 1, 0)
    out.store([0, 0], total)
    peak.atomic_max([0, 0], total)


def test_descriptors_pass_through_helpers_loops_and_branches(device):
    x, out, peak = (
        random((5, 16), device=device).round(),
        Output((1, 16), device=device),
        Output((1, 16), device=device),
    )
    peak.tensor.fill_(-1)
    sum_described_rows[(1,)](x, *(TensorDescriptor.from_tensor(each.tensor, [1, 16]) for each in (out, peak)), 4)
    total = x[1:4].sum(0, True) + torch.nn.functional.pad(x[:1, :8], (0, 8))
    out.check(total)
    peak.check(total.clamp(min=-1))


@triton.jit
def column_sums(x, out, rows, columns):
    block = tl.make_block_ptr(x, [rows, columns], [columns, 1], [0, 0], [4, 16], [1, 0])
    total = tl.zeros([16], tl.float32)
    for _ in range(0, rows, 4):
        total += tl.sum(tl.load(block, boundary_check=(0, 1), padding_option="zero"), 0)
        block = tl.advance(block, [4, 0])
    tl.store(tl.make_block_ptr(out, [columns], [1], [0], [16], [0]), total, boundary_check=(0,))


def test_block_pointers(device):
    x, out = random((10, 13), device=device), Output(13, device=device)
    column_sums[(1,)](x, out.tensor, 10, 13)
    out.check(x.sum(0), atol=1e-5)


@triton.jit
def padded_block(x, out, n, PADDING: tl.constexpr):
    block = tl.make_block_ptr(x, [n], [1], [0], [8], [0])
    tl.store(out + tl.arange(0, 8), tl.load(block, boundary_check=[0], padding_option=PADDING))


@pytest.mark.parametrize(("padding", "filler"), [("", 0.0), ("nan", torch.nan)])
def test_a_block_pointer_pads_with_zeros_unless_it_is_asked_for_nan(device, padding, filler):
    x, out = torch.ones(5, device=device), torch.ones(8, device=device)
    padded_block[(1,)](x, out, 5, padding)
    torch.testing.assert_close(out.cpu(), torch.tensor([1.0] * 5 + [filler] * 3), equal_nan=True)
