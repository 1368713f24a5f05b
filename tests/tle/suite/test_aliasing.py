"""Program order holds between arguments that overlap, and between pointers however they were derived."""

import pytest
import torch
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import line_of


def small(*shape, dtype=torch.float32, device="cpu"):
    return torch.randint(-2, 3, shape).to(dtype).to(device)


@tle.jit
def increment(x, out, n):
    lanes = tl.arange(0, 32)
    for _ in range(n):
        tl.store(out + lanes, tl.load(x + lanes) + 1)


@pytest.mark.parametrize("shift", [0, 16, 32])
def test_arguments_that_overlap_wholly_partly_or_not(device, shift):
    whole = small(64, device=device)
    expected = whole.clone()
    for _ in range(3):
        expected[shift : shift + 32] = expected[:32] + 1
    increment[(1,)](whole[:32], whole[shift : shift + 32], 3)
    assert torch.equal(whole, expected)


@tle.jit
def swapped(x, y, table, step):
    return tl.where(step % 2 == 0, x, y), tl.where(step % 2 == 0, y, x)


@tle.jit
def recast(x, y, table, step):
    return x.to(tl.pointer_type(tl.int8)).to(x.dtype), x


@tle.jit
def from_integers(x, y, table, step):
    return x, x.to(tl.int64).to(x.dtype)


@tle.jit
def loaded(x, y, table, step):
    return tl.load(table).to(x.dtype), tl.load(table + 1).to(x.dtype)


@tle.jit
def accumulate(x, y, table, n, POINTERS: tl.constexpr):
    lanes = tl.arange(0, 32)
    for step in range(n):
        source, target = POINTERS(x, y, table, step)
        tl.store(target + lanes, tl.load(source + lanes) + tl.load(source + 3) + tl.load(source + lanes * 5 % 32))


@pytest.mark.parametrize("pointers", [swapped, recast, from_integers, loaded], ids=lambda f: f.__name__)
def test_derived_pointers(device, pointers):
    x, y = small(32, device=device), small(32, device=device)
    expected = x.clone()
    for _ in range(4):
        expected = expected + expected[3] + expected[torch.arange(32) * 5 % 32]
    accumulate[(1,)](x, y, torch.tensor([x.data_ptr()] * 2, device=device), 4, pointers)
    assert torch.equal(x, expected)


@tle.jit
def powers(x, y, w, n, SWAPS: tl.constexpr, ADDEND: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for _ in range(n):
        product = tl.dot(tl.load(x + tile), tl.load(w + tile))
        tl.store(y + tile, (product + ADDEND if ADDEND else product).to(tl.float16))
        if SWAPS:
            x, y = y, x


@pytest.mark.parametrize("addend", [0, 1], ids=["cube", "mixed"])
@pytest.mark.parametrize("swaps", [False, True], ids=["in-place", "carried"])
def test_a_product_feeds_the_next_through_memory(device, swaps, addend):
    x, w = small(32, 32, dtype=torch.float16, device=device), torch.eye(32, device=device).roll(1, 0).half()
    expected = x.roll(-4, 1) + 4 * addend
    powers[(1,)](x, torch.zeros_like(x) if swaps else x, w, 4, swaps, addend)
    assert torch.equal(x, expected)


@tle.jit
def product_then_load(a, b, product, x, out):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    before = tl.load(x + tile)
    tl.store(product + tile, tl.dot(tl.load(a + tile), tl.load(b + tile)))
    tl.store(out + tile, tl.load(x + tl.trans(tile)) * 2 + tl.load(x + 5) + before)


def test_a_stored_product_is_read_through_another_argument(device):
    a, b = (small(32, 32, dtype=torch.float16, device=device) for _ in range(2))
    x, out = small(32, 32, device=device), torch.zeros(32, 32, device=device)
    product = a.float() @ b.float()
    expected = product.T * 2 + product[0, 5] + x
    product_then_load[(1,)](a, b, x, x, out)
    assert torch.equal(out, expected)


@tle.jit
def read_between_scopes(x, first, second):
    lanes = tl.arange(0, 32)
    with tle.scope(role="one"):
        tl.store(first + lanes, lanes * 1.0)
    value = tl.load(x + 3)
    with tle.scope(role="other"):
        tl.store(second + lanes, value + lanes)


@pytest.mark.filterwarnings("ignore::tle.KernelWarning")
@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_a_load_between_scopes_keeps_its_place(device):
    lanes = torch.arange(32.0, device=device)
    first, second = torch.full((2, 32), 7.0, device=device)
    read_between_scopes[(1,)](first, first, second)
    assert torch.equal(second, 3 + lanes)
    read_between_scopes[(1,)](second, first, second)
    assert torch.equal(second, 6 + lanes)


@tle.jit
def scaled_stream(x, scale, out):
    lanes = tl.arange(0, 32)
    rows = tle.pipe(capacity=1, row=dsa.alloc([1, 32], tl.float32, dsa.UB))
    with tle.scope(role="producer"):
        for step in range(3):
            dsa.copy(x + step * 32 + lanes, rows.writer().acquire(step).row)
            rows.writer().commit(step)
        tl.store(x + 96, 0.0)
    factor = tl.load(scale)
    with tle.scope(role="consumer"):
        for step in range(3):
            tl.store(out + step * 32 + lanes, dsa.to_tensor(rows.reader().wait(step).slot.row) * factor)
            rows.reader().release(step)


@pytest.mark.filterwarnings("ignore::tle.KernelWarning")
@pytest.mark.falls_back("sim", "Ascend", match="serialised")
def test_scopes_that_must_run_together_and_arguments_that_overlap(device):
    x, out = small(97, device=device), torch.full((96,), 3.0, device=device)
    scaled_stream[(1,)](x, out[:1], out)
    assert torch.equal(out, x[:96] * 3)
    with pytest.raises(tle.LaunchError, match="`x` overlaps `scale`") as raised:
        scaled_stream[(1,)](x, x[96:], out)
    assert raised.value.notes[0].location.line == line_of(scaled_stream, "factor = ")
