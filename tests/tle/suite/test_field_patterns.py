"""What kernels written for Ascend's Triton do, and stock Triton refuses or leaves open."""

import importlib

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from helpers import Output, random
from tle.runtime.launch import needs_tle

al = importlib.import_module("triton.language.extra.cann.extension")  # which importing tle has made


@triton.jit
def narrow_math(x, out):
    lanes = tl.arange(0, 24)
    values = tl.load(x + lanes)
    results = tl.exp(values), tl.math.rsqrt(x=values), tl.log(values), tl.floor(values), tl.div_rn(values, values + 1)
    for row in tl.static_range(5):
        tl.static_assert(results[row].dtype == values.dtype)
        tl.store(out + row * 24 + lanes, results[row])
    tl.store(out + 5 * 24 + lanes, tl.sigmoid(values))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_math_takes_narrow_floats(device, dtype):
    x, out = random(24, dtype, device).abs() + 0.5, Output((6, 24), dtype, device)
    narrow_math[(1,)](x, out.tensor)
    expected = [x.exp(), x.rsqrt(), x.log(), x.floor(), x / (x + 1), x.sigmoid()]
    out.check(torch.stack(expected), rtol=2 * torch.finfo(dtype).eps)


@triton.jit
def sigmoid_and_cdiv(x, out):
    lanes = tl.arange(0, 24)
    values = tl.load(x + lanes)
    results = tl.sigmoid(values), values.sigmoid(), tl.cdiv(values, 2), values.cdiv(div=0.25), tl.cdiv(lanes, 4)
    for row in tl.static_range(5):
        tl.store(out + row * 24 + lanes, results[row])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sigmoid_rounds_no_step_and_cdiv_takes_floats(device, dtype):
    x, out = torch.linspace(-14, 5, 24).to(device, dtype), Output((5, 24), device=device)
    sigmoid_and_cdiv[(1,)](x, out.tensor)
    x, lanes = x.float(), torch.arange(24, device=device)
    expected = [x.sigmoid(), x.sigmoid(), (x / 2).ceil(), (x * 4).ceil(), (lanes / 4).ceil()]
    out.check(torch.stack(expected), rtol=1e-5, atol=0)


@triton.jit
def saturate_three_ways(x, out):
    lanes = tl.arange(0, 4)
    values = tl.load(x + lanes)
    tl.store(out + lanes, tl.cast(values, tl.int8, overflow_mode="saturate"))
    tl.store(out + 4 + lanes, values.cast(tl.int8, overflow_mode="saturate"))
    tl.store(out + 8 + lanes, values.to(tl.int8, overflow_mode="saturate"))


def test_every_spelling_of_a_cast_can_saturate(device):
    out = Output((3, 4), torch.int8, device)
    saturate_three_ways[(1,)](torch.tensor([-300, -2.5, 127.5, 128], dtype=torch.bfloat16, device=device), out.tensor)
    out.check([[-128, -2, 127, 127]] * 3)


@triton.jit
def truth_of_numbers(x, out):
    at = tl.program_id(0)
    left, right = tl.load(x + 2 * at), tl.load(x + 2 * at + 1)
    tl.store(out + 2 * at, left and right)
    tl.store(out + 2 * at + 1, left or right)


def test_a_number_is_true_unless_it_is_zero(device):
    out = Output((3, 2), torch.int32, device)
    truth_of_numbers[(3,)](torch.tensor([2, 4, 0, -2, 0, 0], dtype=torch.int32, device=device), out.tensor)
    out.check([[1, 1], [0, 1], [0, 0]])


def test_not_of_an_integer_is_ambiguous():
    @triton.jit
    def negate(x):
        tl.store(x, not tl.load(x))

    with pytest.raises(tle.CompileError, match="write `x == 0`, or `~x`"):
        tle.compile(negate, torch.int32, target="check")


@triton.jit
def round_to_even(x, out):
    lanes = tl.arange(0, 4)
    tl.store(out + lanes, dsa.libdevice.rint(tl.load(x + lanes)))


def test_rint_rounds_ties_to_even(device):
    out = Output(4, torch.float16, device)
    round_to_even[(1,)](torch.tensor([0.5, 1.5, -2.5, 2.75], dtype=torch.float16, device=device), out.tensor)
    out.check([0, 2, -2, 3])


@triton.jit
def row_maxima(x, out, PROPAGATE: tl.constexpr):
    rows = tl.arange(0, 3)
    values = tl.load(x + rows[:, None] * 8 + tl.arange(0, 8)[None, :])
    al.debug_barrier(al.SYNC_IN_VF.VV_ALL)
    tl.store(out + rows, tl.max(values, 1, propagate_nan=PROPAGATE))


@pytest.mark.parametrize("propagate", [False, True])
def test_max_can_be_told_to_propagate_nan(device, propagate):
    x, out = random((3, 8), torch.float16, device), Output(3, device=device)
    if propagate:
        x[1, 5] = torch.nan
    row_maxima[(1,)](x, out.tensor, propagate)
    out.check(x.amax(1))


@triton.jit
def short_mantissa_square(x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    values = tl.load(x + tile)
    tl.store(out + tile, tl.dot(values, values, input_precision="hf32"))


def test_hf32_is_a_dot_precision(device):
    x, out = random((16, 16), torch.int32, device).float(), Output((16, 16), device=device)
    short_mantissa_square[(1,)](x, out.tensor)
    out.check(x @ x)


def test_options_of_the_forks_own_passes_are_accepted(device):
    x, out = random((16, 16), torch.int32, device).float(), Output((16, 16), device=device)
    short_mantissa_square[(1,)](x, out.tensor, optimize_dynamic_offset=True, enable_sync_block_lock=True)
    out.check(x @ x)


def test_an_ascend_option_takes_a_plain_kernel_from_triton():
    @triton.jit
    def plain(unit_flag):
        pass

    assert needs_tle(plain, [], ["multibuffer"])
    assert not needs_tle(plain, [], ["num_warps", "unit_flag"])


@triton.jit
def ragged_walk(x, out, SIZE: tl.constexpr, STEP: tl.constexpr):
    whole, doubled = tl.load(x + tl.arange(0, SIZE)), tl.zeros([SIZE], tl.float32)
    for start in range(0, SIZE, STEP):
        part, lanes = dsa.extract_slice(whole, [start], [STEP]), start + tl.arange(0, STEP)
        tl.store(out + lanes, part, mask=lanes < SIZE)
        doubled = dsa.insert_slice(doubled, part * 2, [start])
    tl.store(out + SIZE + tl.arange(0, SIZE), doubled)


@pytest.mark.parametrize(("size", "step"), [(64, 48), (40, 16)])
def test_the_last_slice_of_a_loop_may_overhang(device, size, step):
    x, out = random(size, device=device), Output((2, size), device=device)
    ragged_walk[(1,)](x, out.tensor, size, step)
    out.check(torch.stack([x, 2 * x]))
