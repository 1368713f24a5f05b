import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, random
from tle import dsa


@triton.jit
def offsets_of(ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit(do_not_specialize=["row", "column"])
def extract(x, out, row, column, SIZES: tl.constexpr, STRIDES: tl.constexpr):
    part = tle.dsa.extract_slice(tl.load(x + offsets_of(12, 40)), (row, column), SIZES, STRIDES)
    tl.store(out + offsets_of(SIZES[0], SIZES[1]), part)


@triton.jit(do_not_specialize=["row", "column"])
def insert(x, y, out, row, column, SIZES: tl.constexpr, STRIDES: tl.constexpr):
    whole, part = tl.load(x + offsets_of(12, 40)), tl.load(y + offsets_of(SIZES[0], SIZES[1]))
    tl.store(out + offsets_of(12, 40), tle.dsa.insert_slice(whole, part, (row, column), SIZES, STRIDES))


WINDOWS = [((7, 0), (1, 40), (1, 1)), ((2, 11), (5, 17), (1, 1)), ((1, 3), (4, 8), (3, 5)), ((0, 39), (12, 1), (1, 1))]


def window(offsets, sizes, strides):
    return tuple(slice(at, at + (size - 1) * step + 1, step) for at, size, step in zip(offsets, sizes, strides))


@pytest.mark.parametrize(("offsets", "sizes", "strides"), WINDOWS, ids=str)
def test_extract_slice(device, offsets, sizes, strides):
    x, out = random((12, 40), device=device), Output(sizes, device=device)
    x[0], x[11] = float("nan"), float("inf")
    extract[(1,)](x, out.tensor, *offsets, sizes, strides)
    out.check(x[window(offsets, sizes, strides)])


def test_a_stride_of_zero_repeats(device):
    x, out = random((12, 40), device=device), Output((3, 8), device=device)
    extract[(1,)](x, out.tensor, 5, 16, (3, 8), (0, 1))
    out.check(x[5, 16:24].expand(3, 8))


@pytest.mark.parametrize(("offsets", "sizes", "strides"), WINDOWS, ids=str)
def test_insert_slice(device, offsets, sizes, strides):
    x, y = random((12, 40), torch.float16, device), random(sizes, torch.float16, device)
    out = Output((12, 40), torch.float16, device)
    insert[(1,)](x, y, out.tensor, *offsets, sizes, strides)
    x[window(offsets, sizes, strides)] = y
    out.check(x)


@triton.jit
def join_and_rotate(value, rope, out):
    joined = tle.dsa.insert_slice(tl.zeros([4, 576], tl.bfloat16), tl.load(value + offsets_of(4, 512)), [0, 0])
    turned = tl.load(rope + offsets_of(4, 64))
    low, high = tle.dsa.extract_slice(turned, [0, 0], [4, 32]), tle.dsa.extract_slice(turned, [0, 32], [4, 32])
    joined = tle.dsa.insert_slice(tle.dsa.insert_slice(joined, high, [0, 512]), low, [0, 544])
    tl.store(out + offsets_of(4, 576), joined)


def test_joining_512_and_64_columns(device):
    value, rope = random((4, 512), torch.bfloat16, device), random((4, 64), torch.bfloat16, device)
    out = Output((4, 576), torch.bfloat16, device)
    join_and_rotate[(1,)](value, rope, out.tensor)
    out.check(torch.cat([value, rope.roll(32, 1)], 1))


@triton.jit
def move_lanes(x, order, out, count, AS_ELEMENT: tl.constexpr):
    lanes = tl.arange(0, 24)
    source, indices = tl.load(x + lanes), tl.load(order + lanes)
    first, second = source, source
    for position in range(count):
        if AS_ELEMENT:
            lane = tl.full(
                [1], tle.dsa.extract_element(source, [tle.dsa.extract_element(indices, [position])]), tl.float32
            )
        else:
            lane = tle.dsa.extract_slice(
                source, [tl.sum(tle.dsa.extract_slice(indices, [position], [1], [1]))], [1], [1]
            )
        first = tle.dsa.insert_slice(first, lane, [position], [1], [1])
        second = tle.dsa.insert_slice(second, -lane, [23 - position], [1], [1])
    tl.store(out + lanes, first)
    tl.store(out + 24 + lanes, second)
    tl.store(out + 48 + lanes, source)


@pytest.mark.parametrize("as_element", [False, True])
def test_elements_and_slices_of_one_agree_and_alter_nothing(device, as_element):
    x, order, out = random(24, device=device), torch.randperm(24, device=device), Output((3, 24), device=device)
    move_lanes[(1,)](x, order.int(), out.tensor, 10, as_element)
    moved = x[order[:10]]
    out.check(torch.stack([torch.cat([moved, x[10:]]), torch.cat([x[:14], -moved.flip(0)]), x]))


@triton.jit
def element_of_matrix(x, out, row):
    tl.store(out, tle.dsa.extract_element(tl.load(x + offsets_of(6, 10)) > 0, (row, 7)))


def test_extract_element_of_booleans(device):
    x = torch.tensor([[-1.0], [1.0]], device=device).repeat(3, 10)
    for row in (2, 5):
        out = Output(1, torch.bool, device)
        element_of_matrix[(1,)](x, out.tensor, row)
        out.check([row == 5])


@tle.jit
def changed_view(x, out, count, CHANGE: tl.constexpr, READ: tl.constexpr, N: tl.constexpr):
    """The even elements of the result have been changed, and the odd ones are as they were loaded."""
    offsets = tl.arange(0, N)
    loaded, row = tl.load(x + offsets), tl.load(x + tl.arange(0, 8)) + 100
    if CHANGE == "unaligned":
        tile = dsa.insert_slice(loaded, row, [0], [8], [1])
    elif CHANGE == "row":
        tile = dsa.insert_slice(loaded.reshape(N // 8, 8), row[None, :], [count - 3, 0], [1, 8], [1, 1])
    else:
        tile = loaded.reshape(N // 8, 8)
        for _ in range(count):
            tile += row[None, :]
    if READ == "buffer":
        buffer = dsa.to_buffer(loaded, dsa.UB)
        tl.store(dsa.local_ptr(buffer, [offsets]), tile.reshape(N), offsets % 2 == 0)
        tl.store(out + offsets, dsa.to_tensor(buffer))
    else:
        tl.store(out + offsets, tile.reshape(N))
        for index in range(1, N, 2):
            tl.store(out + index, dsa.extract_element(loaded, [index]))


@pytest.mark.parametrize(
    ("change", "read"), [("unaligned", "buffer"), ("row", "buffer"), ("loop", "buffer"), ("loop", "elements")]
)
def test_a_load_outlives_changes_to_its_views(device, change, read):
    x = torch.arange(17 if change == "unaligned" else 32, dtype=torch.int32)
    out = Output(len(x), torch.int32, device)
    changed_view[(1,)](x.to(device), out.tensor, 3, change, read, len(x))
    changed = x + 3 * (x % 8 + 100) if change == "loop" else torch.where(x < 8, x + 100, x)
    out.check(torch.where(x % 2 == 0, changed, x).int())


@tle.jit
def handed_on_after_a_copy(x, out, count, TO: tl.constexpr):
    offsets = tl.arange(0, 8)
    tile = tl.load(x + offsets)
    buffer = dsa.to_buffer(tile, dsa.UB)
    if TO == "second loop":
        for _ in range(count):
            tl.store(dsa.local_ptr(buffer, [count]), -1)
    else:
        tl.store(dsa.local_ptr(buffer, [count]), -1)
    if TO == "loop" or TO == "second loop":
        for _ in range(count - 2):
            tl.store(out + offsets, tile)
            tile = tl.zeros([8], tl.int32)
    else:
        if TO == "choice":
            tile = tl.where(count > 0, tile, dsa.to_tensor(buffer))
        elif TO == "insertion":
            tile = dsa.insert_slice(tile, tl.full([1], 3, tl.int32), [count], [1], [1])
        elif count < 0:
            tile = tl.load(x + offsets + count)
        tl.store(out + offsets, tile)
    tl.store(out + 8 + offsets, dsa.to_tensor(buffer))


@pytest.mark.parametrize("to", ["loop", "second loop", "branch", "choice", "insertion"])
def test_a_load_outlives_changes_to_its_copy(device, to):
    x, out = torch.arange(8, dtype=torch.int32), Output(16, torch.int32, device)
    handed_on_after_a_copy[(1,)](x.to(device), out.tensor, 3, to)
    out.check(torch.cat([x, torch.where(x == 3, -1, x)]))


@tle.jit
def slice_before_changes(x, out, count):
    loaded = tl.load(x + offsets_of(8, 8))
    even_rows = dsa.extract_slice(loaded, [count - 3, 0], [4, 8], [2, 1])
    for row in range(count):
        loaded = dsa.insert_slice(loaded, tl.full([1, 8], -1, tl.int32), [row, 0], [1, 8], [1, 1])
    buffer = dsa.to_buffer(even_rows, dsa.UB)
    tl.store(dsa.local_ptr(buffer, [3, count]), dsa.extract_element(loaded, [count - 1, 0]))
    tl.store(out + offsets_of(4, 8), dsa.to_tensor(buffer))


def test_a_slice_of_a_load_outlives_changes_to_the_load(device):
    x, out = torch.arange(64, dtype=torch.int32).view(8, 8), Output((4, 8), torch.int32, device)
    slice_before_changes[(1,)](x.to(device), out.tensor, 3)
    out.check(torch.where(x == 51, -1, x)[::2])
