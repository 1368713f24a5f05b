"""Out-of-bounds accesses and overflowing offsets, each beside a twin that passes."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa


@triton.jit
def shifted_copy(x, out, shift, n, BLOCK: tl.constexpr):
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + lanes + shift, mask=lanes < n)
    tl.store(out + lanes, values, mask=lanes < n)


def test_reading_past_either_end(caught):
    x, out = torch.randn(30), torch.zeros(30)
    shifted_copy[(2,)](x, out, 0, 30, BLOCK=16)
    assert torch.equal(out, x)
    with caught("out-of-bounds", shifted_copy, "tl.load", r"reads element 30 of `x`.*shape \(30,\).*program \(1, 0"):
        shifted_copy[(2,)](x, out, 0, 31, BLOCK=16)
    with caught("out-of-bounds", shifted_copy, "tl.load", "element -2 of `x`"):
        shifted_copy[(2,)](x, out, -2, 30, BLOCK=16)


def test_running_into_a_neighbouring_argument(caught):
    out, x = torch.randn(2, 16)
    with caught("out-of-bounds", shifted_copy, "tl.load", "element -16 of `x`"):
        shifted_copy[(1,)](x, out, -16, 16, BLOCK=16)


def test_an_empty_tensor_has_no_elements(caught):
    shifted_copy[(1,)](torch.ones(0), torch.ones(0), 0, 0, BLOCK=16)
    with caught("out-of-bounds", shifted_copy, "tl.store", "writes element 0 of `out`"):
        shifted_copy[(1,)](torch.ones(2), torch.ones(0), 0, 2, BLOCK=16)


@triton.jit
def fill_rows(out, row_stride, column_stride, COLUMNS: tl.constexpr):
    tl.store(out + tl.program_id(0) * row_stride + tl.arange(0, COLUMNS) * column_stride, 1.0)


@pytest.mark.parametrize("view", [lambda x: x[1:5, 2:8], lambda x: x[::2, ::3], lambda x: x.T[3:7, :5]])
def test_views_of_a_larger_storage(caught, view):
    storage, expected = torch.zeros(8, 12), torch.zeros(8, 12)
    out = view(storage)
    fill_rows[(len(out),)](out, *out.stride(), COLUMNS=out.shape[1])
    view(expected).fill_(1)
    assert torch.equal(storage, expected)
    with caught("out-of-bounds", fill_rows, "tl.store", "and strides"):
        fill_rows[(1,)](out, 0, 1, COLUMNS=7)


@triton.jit
def add_tiles(x, y, out, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr, EXACT: tl.constexpr):
    width = columns if EXACT else COLUMNS
    offsets = tl.arange(0, ROWS)[:, None] * width + tl.arange(0, COLUMNS)[None, :]
    left, right = dsa.alloc([ROWS, COLUMNS], tl.float32, dsa.UB), dsa.alloc([ROWS, COLUMNS], tl.float32, dsa.UB)
    dsa.copy(x + offsets, left, [ROWS, width])
    dsa.copy(y + offsets, right, [ROWS, width])
    dsa.add(left, right, left)
    dsa.copy(left, out + offsets, [ROWS, width])


def test_a_square_tile_over_a_narrower_matrix(caught):
    x, y, out = torch.randn(3, 128, 127)
    add_tiles[(1,)](x, y, out, 127, 128, 128, EXACT=True)
    assert torch.equal(out, x + y)
    with caught("out-of-bounds", add_tiles, "x + offsets", r"element 16256 of `x`, outside its shape \(128, 127\)"):
        add_tiles[(1,)](x, y, out, 127, 128, 128, EXACT=False)


@triton.jit
def gate(x, out, rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CLIP: tl.constexpr):
    first = tl.program_id(0) * ROWS
    row = first + tl.arange(0, ROWS)[:, None]
    offsets = row * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tile = tl.load(x + offsets, mask=row < rows, other=0.0)
    result = dsa.to_buffer(tile * tl.sigmoid(tile))
    dsa.copy(result, out + offsets, [rows - first if CLIP else ROWS, COLUMNS])


def test_masked_loads_but_whole_tiles_copied_out(caught):
    x, out = torch.randn(2, 50, 8)
    gate[(4,)](x, out, 50, 16, 8, CLIP=True)
    torch.testing.assert_close(out, torch.nn.functional.silu(x))
    with caught("out-of-bounds", gate, "dsa.copy", r"writes element 400 of `out`.*program \(3, 0, 0\)"):
        gate[(4,)](x, out, 50, 16, 8, CLIP=False)


@triton.jit
def gather_rows(table, indices, out, SKIP_INVALID: tl.constexpr):
    rows, columns = tl.load(indices + tl.arange(0, 4))[:, None], tl.arange(0, 6)[None, :]
    gathered = dsa.alloc([4, 6], tl.float32, dsa.UB)
    dsa.copy(table + rows * 6 + columns, gathered, mask=rows >= (0 if SKIP_INVALID else -1), other=0.0)
    dsa.copy(gathered, out + tl.arange(0, 4)[:, None] * 6 + columns)


def test_gathering_the_row_minus_one(caught):
    table, indices, out = torch.randn(9, 6), torch.tensor([8, -1, 0, 3]), torch.empty(4, 6)
    gather_rows[(1,)](table, indices, out, SKIP_INVALID=True)
    assert torch.equal(out, table[indices] * (indices >= 0)[:, None])
    with caught("out-of-bounds", gather_rows, "table + rows", "element -6 of `table`"):
        gather_rows[(1,)](table, indices, out, SKIP_INVALID=False)


@triton.jit
def take(out, at, HOW: tl.constexpr):
    values = tl.arange(0, 10)
    if HOW == "subview":
        whole = dsa.to_buffer(values)
        values = dsa.to_tensor(dsa.subview(whole, [at], [3], [2]))
    elif HOW == "extract_slice":
        values = dsa.extract_slice(values, [at], [5], [1])
    elif HOW == "insert_slice":
        values = dsa.insert_slice(values * 0, tl.arange(5, 10), [at], [5], [1])
    elif HOW == "extract_element":
        values = dsa.extract_element(values, [at + 4]) + values * 0
    else:
        values = tl.gather(values, at + tl.arange(0, 5), 0)
    tl.store(out, tl.max(values, 0))


@pytest.mark.parametrize("how", ["subview", "extract_slice", "insert_slice", "extract_element", "gather"])
@pytest.mark.parametrize("at", [6, -5])
def test_offsets_into_buffers_and_tensors(caught, how, at):
    out = torch.zeros(1, dtype=torch.int32)
    take[(1,)](out, 5, how)
    assert out.item() == 9
    with caught("out-of-bounds", take, f".{how}(", r"shape \(10,\)"):
        take[(1,)](out, at, how)


@triton.jit
def through_table(addresses, out, n):
    source = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    lanes = tl.arange(0, 8)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(source + lanes, lanes < n, other=0.0)))


def test_pointers_loaded_from_memory(caught):
    tensors, out = [torch.ones(5), torch.full((5,), 2.0)], torch.zeros(2)
    addresses = torch.tensor([tensor.data_ptr() for tensor in tensors])
    through_table[(2,)](addresses, out, 5)
    assert out.tolist() == [5, 10]
    with caught("out-of-bounds", through_table, "source + lanes"):
        through_table[(2,)](addresses, out, 6)
    with caught("out-of-bounds", through_table, "source + lanes", "0x40, which is in no tensor"):
        through_table[(1,)](torch.tensor([64]), out, 5)


@triton.jit
def read_word(x, out, byte):
    tl.store(out, tl.load((x + byte).to(tl.pointer_type(tl.int32))))


def test_a_wider_type_through_a_cast_pointer(caught):
    x, out = torch.arange(10, dtype=torch.uint8), torch.zeros(1, dtype=torch.int32)
    read_word[(1,)](x, out, 4)
    assert out.item() == 0x07060504
    with caught("out-of-bounds", read_word, "tl.load", "outside its shape"):
        read_word[(1,)](x, out, 8)
    with caught("out-of-bounds", read_word, "tl.load", "not aligned"):
        read_word[(1,)](x, out, 2)


@triton.jit
def far_rows(x, out, row, stride, limit, WIDE: tl.constexpr):
    start = (row.to(tl.int64) if WIDE else row) * stride  # may wrap
    offsets = start + tl.arange(0, 4)
    tl.store(out + tl.arange(0, 4), tl.load(x + offsets, offsets < limit, other=-1.0))


@pytest.mark.parametrize("row", [2**15, 2**16], ids=["wraps to a negative offset", "wraps into the tensor"])
def test_an_offset_that_overflows(caught, row):
    x, out = torch.ones(4), torch.zeros(4)
    far_rows[(1,)](x, out, row, 2**16, 4, WIDE=True)
    assert out.tolist() == [-1] * 4
    with caught("overflow", far_rows, "tl.load", note="may wrap"):
        far_rows[(1,)](x, out, row, 2**16, 4, WIDE=False)


@triton.jit
def striding(x, out, step, trips):
    offsets, total = tl.arange(0, 4), tl.zeros([4], tl.float32)
    for trip in range(trips):
        total += tl.load(x + offsets, trip % 4 == 0, other=0.0)
        offsets += step
    tl.store(out + tl.arange(0, 4), total)


def test_overflow_in_a_loop_matters_only_in_active_elements(caught):
    x, out = torch.randn(4), torch.zeros(4)
    striding[(1,)](x, out, 2**30, 4)
    assert torch.equal(out, x)
    with caught("overflow", striding, "tl.load", note="offsets += step"):
        striding[(1,)](x, out, 2**30, 5)


@triton.jit
def hashed(x, out, hashes, factor):
    lanes = tl.arange(0, 8)
    hash = lanes * factor
    tl.store(hashes + lanes, hash)
    tl.store(out + lanes, tl.load(x + (hash & 15)) + tl.load(x + hash, lanes == 0, other=0.0))


def test_a_hash_may_wrap():
    x, out, hashes = torch.randn(16), torch.zeros(8), torch.zeros(8, dtype=torch.int32)
    hashed[(1,)](x, out, hashes, 2**31 - 1)
    assert torch.equal(hashes, (torch.arange(8) * (2**31 - 1)).int())
    assert torch.equal(out[1:], x[hashes & 15][1:])


@triton.jit
def load_at(pointer, index):
    return tl.load(pointer + index)


@triton.jit
def calls_helper(x, index):
    tl.store(x, load_at(x, index))


def test_the_error_shows_the_source_and_the_call():
    with pytest.raises(tle.CheckError) as raised:
        calls_helper[(1,)](torch.zeros(3), 3)
    assert "return tl.load(pointer + index)" in str(raised.value)
    assert "tl.store(x, load_at(x, index))" in str(raised.value)
