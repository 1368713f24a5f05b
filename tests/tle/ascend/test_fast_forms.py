"""Ordinary work runs on the vector unit, and a remark names what does not."""

import pytest
import torch
import triton
import triton.language as tl

import tle
from helpers import Output, line_of, random
from tle import dsa


def run(kernel, *arguments):
    with tle.target("sim"):
        return kernel[(1,)](*arguments)


def scalar_remarks(compiled):
    return {remark.location.line: remark.message for remark in compiled.remarks if "scalar unit" in remark.message}


def whole_range(shape, dtype):
    if dtype.is_floating_point:
        return random(shape, dtype)
    values, limits = torch.randint(-(2**63), 2**63 - 1, shape).to(dtype), torch.iinfo(dtype)
    values.view(-1)[:6] = torch.tensor([limits.min, limits.max, 0, 1, 1, limits.max - 1], dtype=dtype)
    return values


@triton.jit
def order(x, rising, best, ROWS: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    rows = tl.arange(0, ROWS)[:, None]
    values = tl.load(x + rows * N + tl.arange(0, N)[None, :])
    tl.store(rising + rows * N + tl.arange(0, N)[None, :], tl.sort(values))
    tl.store(best + rows * K + tl.arange(0, K)[None, :], tl.topk(values, K))


@pytest.mark.parametrize(
    ("dtype", "rows", "length", "count"),
    [
        (torch.float32, 1, 4096, 2048), (torch.float16, 3, 101, 5), (torch.bfloat16, 32, 2048, 64),
        (torch.float32, 64, 8, 2), (torch.int32, 1, 4096, 16), (torch.int32, 5, 77, 77), (torch.uint8, 2, 256, 32),
        (torch.int16, 4, 64, 16), (torch.int64, 1, 512, 8),
    ],
)  # fmt: skip
def test_the_vector_unit_sorts(dtype, rows, length, count):
    x, rising, best = whole_range((rows, length), dtype), Output((rows, length), dtype), Output((rows, count), dtype)
    compiled = run(order, x, rising.tensor, best.tensor, rows, length, count)
    rising.check(x.sort().values)
    best.check(x.topk(count).values)
    assert "@sort_1d" in compiled.asm["hivm"]
    assert dtype == torch.int64 or not scalar_remarks(compiled)


@triton.jit
def narrow(x, out, ROWS: tl.constexpr, N: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * N + tl.arange(0, N)[None, :]
    small = tl.load(x + places).to(tl.int8)
    tl.store(out + places, tl.maximum(small * small + small, -small))


@pytest.mark.parametrize(
    ("dtype", "shape"), [(torch.int32, (1, 4096)), (torch.int16, (2, 2048)), (torch.float16, (3, 1000))]
)
def test_a_few_long_rows_become_bytes_without_strips(dtype, shape):
    x, out = (
        (random(shape) * 25).to(dtype) if dtype.is_floating_point else whole_range(shape, dtype),
        Output(shape, torch.int8),
    )
    compiled = run(narrow, x, out.tensor, *shape)
    small = x.to(torch.int8)
    out.check(torch.maximum(small * small + small, -small))
    assert not compiled.remarks


@triton.jit
def rotate(x, heads, half, HEADS: tl.constexpr, HALF: tl.constexpr, MASKED: tl.constexpr):
    rows, pairs = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
    even, mask = x + rows * 256 + 2 * pairs, (rows < heads) & (pairs < half) if MASKED else None
    second, first = tl.load(even + 1, mask).to(tl.float32), tl.load(even, mask).to(tl.float32)
    tl.store(even, first * 2 - second, mask)
    tl.store(even + 1, second * 2 + first, mask)


@pytest.mark.parametrize(("dtype", "heads", "half"), [(torch.bfloat16, 64, 64), (torch.float32, 61, 37)])
def test_even_and_odd_columns_move_as_one_tile(dtype, heads, half):
    x = random((64, 256), dtype)
    expected, (first, second) = x.clone(), (x[:heads, start : 2 * half : 2].float() for start in (0, 1))
    expected[:heads, : 2 * half] = torch.stack([first * 2 - second, second * 2 + first], -1).flatten(1)
    compiled = run(rotate, x, heads, half, 64, 64, heads < 64)
    assert torch.equal(x, expected)
    assert compiled.asm["hivm"].count("call @load_gm") == compiled.asm["hivm"].count("call @store_ubuf") == 1
    assert not scalar_remarks(compiled)


@triton.jit
def shifted_between(x):
    even = x + 2 * tl.arange(0, 32)
    first = tl.load(even)
    tl.store(x + tl.arange(0, 64), tl.full([64], 3, tl.float32))
    tl.store(x + 64 + tl.arange(0, 32), first + tl.load(even + 1))


def test_columns_are_not_merged_across_a_store():
    x = random(96)
    expected = x[:64:2] + 3
    run(shifted_between, x)
    assert torch.equal(x[64:], expected)


@triton.jit
def wrapped_columns(a, b, out, n, IS_PRODUCT: tl.constexpr):
    lines, start = tl.arange(0, 32), tl.program_id(0) * 32
    tile = tl.load(b + lines[:, None] * n + (start + lines[None, :]) % n, lines[:, None] < n - 20, 0.0)
    result = tl.dot(tl.load(a + lines[:, None] * 32 + lines[None, :]), tile) if IS_PRODUCT else tile
    tl.store(out + lines[:, None] * 64 + start + lines[None, :], result)


@pytest.mark.parametrize("is_product", [False, True])
def test_columns_that_do_not_wrap_around_in_this_tile_are_one_transfer(is_product):
    a, b, out = random((32, 32), torch.int8).half(), random((32, 50), torch.int8).half(), Output((32, 64))
    with tle.target("sim"):
        compiled = wrapped_columns[(2,)](a, b, out.tensor, 50, is_product)
    tile = b[:, torch.arange(64) % 50].float() * (torch.arange(32) < 30)[:, None]
    out.check(a.float() @ tile if is_product else tile)
    assert "call @load_gm_to_ubuf_2d_half" in compiled.asm["hivm"]


@triton.jit
def compare(x, y, out):
    places = tl.arange(0, 8)[:, None] * 64 + tl.arange(0, 64)[None, :]
    left, right = tl.load(x + places), tl.load(y + places)
    tl.store(out + places, (left < right) + 2 * (left <= right) + 4 * (left > right) + 8 * (left >= right))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16])
def test_the_vector_unit_orders_integers(dtype):
    x, out = whole_range((8, 64), dtype), Output((8, 64), torch.int32)
    y = x.roll(1, 1)
    assert not run(compare, x, y, out.tensor).remarks
    out.check((x < y) + 2 * (x <= y) + 4 * (x > y) + 8 * (x >= y))


@triton.jit
def slow(x, long, out):
    places = tl.arange(0, 256)
    values = tl.load(x + places)
    quotients = values // 7
    signs = tl.where(tl.load(long + places) > 5, 1, 0)
    sums = tl.cumsum(values, 0)
    rows = tl.load(x + tl.load(x + tl.arange(0, 4))[:, None] * 64 + tl.arange(0, 64)[None, :])
    chosen = tl.load(x + values)
    tl.store(out + values, quotients + signs + sums + chosen + tl.reshape(rows, [256]))


def test_a_remark_names_each_line_that_the_scalar_unit_runs():
    remarks = scalar_remarks(tle.compile(slow, torch.int32, torch.int64, torch.int32, target="Ascend910B4"))
    expected = {"// 7": "division", "> 5": "64-bit", "cumsum": "scan", "chosen =": "access", "tl.store": "access"}
    assert set(remarks) == {line_of(slow, marker) for marker in expected}
    assert all(words in remarks[line_of(slow, marker)] for marker, words in expected.items())


@triton.jit
def inserted(x, out, COLUMN: tl.constexpr):
    whole = dsa.insert_slice(tl.zeros([512], tl.float32), tl.load(x + tl.arange(0, 256)) * 2, [COLUMN])
    tl.store(out + tl.arange(0, 512), whole)


@pytest.mark.parametrize(("column", "is_slow"), [(48, False), (50, True)])
def test_a_slice_that_starts_inside_a_block_gets_a_remark_and_keeps_the_scalar_unit_busy(column, is_slow):
    with tle.estimate() as estimate:
        remarks = scalar_remarks(inserted[(1,)](torch.ones(256), torch.empty(512), column))
    assert list(remarks) == [line_of(inserted, "insert_slice")] * is_slow
    assert (max(estimate.busy, key=estimate.busy.get) == "scalar") == is_slow


@triton.jit
def mixed(left, right):
    return left + right + left * right


@triton.jit
def counted(x, out):
    values = tl.load(x + tl.arange(0, 256))
    tl.store(out + tl.arange(0, 16), tl.histogram(values, 16))
    tl.store(out + 16, tl.reduce(values, 0, mixed))


def test_histograms_and_custom_reductions_get_a_remark_too():
    remarks = scalar_remarks(tle.compile(counted, torch.int32, torch.int32, target="Ascend910B4"))
    assert "histogram" in remarks[line_of(counted, "tl.histogram")]
    assert "reduction" in remarks[line_of(counted, "tl.reduce")]
