"""The memory plan, multi-buffering, and what an author hears when tiles do not fit."""

import pickle
import warnings

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, line_of, random
from tle_codegen.errors import KernelWarning


@triton.jit
def scale(x, out, n, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tile = dsa.alloc([BLOCK], tl.float32, dsa.UB)
    for start in dsa.pipeline(0, n, BLOCK, num_stages=STAGES):
        dsa.copy(x + start + lanes, tile, [n - start])
        dsa.add(tile, tile, tile)
        dsa.copy(tile, out + start + lanes, [n - start])


def compile_scale(block, stages, target="Ascend910B4"):
    return tle.compile(scale, torch.float32, torch.float32, 1000, block, stages, target=target, multibuffer=False)


@pytest.mark.parametrize("stages", [1, 3])
def test_a_pipeline_rotates_through_its_stages(stages):
    x, out = random(1000), Output(1000)
    with tle.target("sim"):
        compiled = scale[(1,)](x, out.tensor, 1000, 96, stages, multibuffer=False)
    out.check(2 * x)
    tile = next(report for report in compiled._artifact.buffers if report.name == "tile")
    assert (tile.space, tile.bytes, tile.copies) == ("UB", 96 * 4, stages)
    assert tile.location.line == line_of(scale, "dsa.alloc")
    assert stages * 96 * 4 <= compiled.memory["UB"] <= (stages + 1) * 96 * 4


@pytest.mark.parametrize(("target", "block", "limit"), [("Ascend910B4", 24576, 196608), ("Ascend950", 32768, 253952)])
def test_an_overflow_names_the_buffer_and_its_copies(target, block, limit):
    with pytest.raises(tle.CapacityError) as raised:
        compile_scale(block, 3, target)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.space, error.limit, error.line) == ("UB", limit, line_of(scale, "dsa.alloc"))
    assert error.required >= 3 * block * 4
    for words in ["buffer `tile`", f"3 x {block * 4}", f"{error.required - limit} too many", "num_stages", "Shrink"]:
        assert words in str(error)
    assert "bits" not in str(error)


def test_the_advised_size_fits():
    with pytest.raises(tle.CapacityError) as raised:
        compile_scale(48000, 2)
    advised = int(str(raised.value).partition("of their size: ")[2].split()[0])
    assert compile_scale(advised // 32 * 8, 2).memory["UB"] > 0.99 * raised.value.limit


@triton.jit
def narrow_rows(x, out):
    places = tl.arange(0, 4096)[:, None] * 5 + tl.arange(0, 2)[None, :]
    pairs = tl.load(x + places)
    tl.store(out + places, tl.exp(pairs) * pairs)


def test_an_overflow_counts_padding_and_temporaries(uncut):
    with pytest.raises(tle.CapacityError) as raised:
        tle.compile(narrow_rows, torch.float32, torch.float32, target="Ascend910B4")
    pairs = next(report for report in raised.value.buffers if report.name == "pairs")
    assert f"{4096 * 24} bytes are padding" in pairs.reason
    assert any(
        report.placement == "temporary" and "tl.exp" in report.location.source for report in raised.value.buffers
    )


@triton.jit
def plain_loop(x, n, BLOCK: tl.constexpr, SHIFT: tl.constexpr = 0):
    for start in range(0, n, BLOCK):
        values = tl.load(x + start + tl.arange(0, BLOCK))
        tl.store(x + start + SHIFT + tl.arange(0, BLOCK), values * 2)


@pytest.mark.falls_back(match="dropped multi-buffering")
def test_multi_buffering_is_dropped_with_a_warning_if_no_strips_make_room():
    with pytest.warns(KernelWarning, match="dropped multi-buffering") as warned:
        compiled = tle.compile(plain_loop, torch.float32, 7, 48000, 1, target="Ascend910B4")
    assert warned.pop(KernelWarning).lineno == line_of(plain_loop, "tl.load")
    assert compiled.memory == {"UB": 192000}
    with warnings.catch_warnings():
        warnings.simplefilter("error", KernelWarning)
        for block in (24000, 48000):
            assert tle.compile(plain_loop, torch.float32, 7, block, target="Ascend910B4").memory == {"UB": 192000}


@triton.jit
def product(a, b, out, K: tl.constexpr):
    rows, depth = tl.arange(0, 128), tl.arange(0, K)
    left = dsa.alloc([128, K], tl.float16, dsa.L0A)
    dsa.copy(a + rows[:, None] * K + depth[None, :], left)
    right = tl.load(b + depth[:, None] * 128 + rows[None, :])
    tl.store(out + rows[:, None] * 128 + rows[None, :], tl.dot(dsa.to_tensor(left), right))


def test_operand_buffers_are_held_to_the_size_of_l0():
    types = torch.float16, torch.float16, torch.float32
    assert tle.compile(product, *types, 256, target="Ascend910B4").memory == {"L1": 131072, "L0C": 65536}
    with pytest.raises(tle.CapacityError, match="buffer `left`") as raised:
        tle.compile(product, *types, 272, target="Ascend910B4")
    assert (raised.value.space, raised.value.required, raised.value.limit) == ("L0A", 69632, 65536)


@triton.jit
def through_block_pointers(a, b, out, m, n, k):
    row, column = tl.program_id(0) // tl.cdiv(n, 32) * 32, tl.program_id(0) % tl.cdiv(n, 32) * 32
    left = tl.make_block_ptr(a, (m, k), (k, 1), (row, 0), (32, 16), (1, 0))
    right = tl.make_block_ptr(b, (k, n), (n, 1), (0, column), (16, 32), (1, 0))
    total = tl.zeros([32, 32], tl.float32)
    for _ in range(0, k, 16):
        rows = tl.load(left, boundary_check=(0, 1), padding_option="zero")
        total += tl.dot(rows, tl.load(right, boundary_check=(0, 1), padding_option="zero"))
        left, right = tl.advance(left, (0, 16)), tl.advance(right, (16, 0))
    tl.store(tl.make_block_ptr(out, (m, n), (n, 1), (row, column), (32, 32), (1, 0)), total, boundary_check=(0, 1))


def test_a_product_of_block_pointers_needs_no_vector_core():
    a, b = (random(shape, torch.int8).to(torch.float16) for shape in [(40, 37), (37, 50)])
    out = Output((40, 50))
    with tle.target("sim"):
        compiled = through_block_pointers[(4,)](a, b, out.tensor, 40, 50, 37)
    out.check(a.float() @ b.float())
    assert set(compiled.memory) == {"L1", "L0C"}


@triton.jit
def one_trip(x, out):
    for start in dsa.pipeline(1, num_stages=4):
        tl.store(out + start + tl.arange(0, 32), tl.load(x + start + tl.arange(0, 32)))


def test_a_pipeline_of_one_trip_needs_one_copy():
    x, out = random(32), Output(32)
    with tle.target("sim"):
        assert one_trip[(1,)](x, out.tensor).memory == {"UB": 128}
    out.check(x)
