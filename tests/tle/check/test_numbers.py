"""The checker's own arithmetic, against PyTorch and Python."""

import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice

import tle
from helpers import line_of
from tle_codegen import ir
from tle_codegen.check import exact, numbers
from tle_codegen.check.meanings import MEANINGS
from tle_codegen.check.ops.libdevice import function_named

NARROW_FLOATS = {
    ir.BF16: torch.bfloat16,
    ir.F8E4M3FN: torch.float8_e4m3fn,
    ir.F8E4M3FNUZ: torch.float8_e4m3fnuz,
    ir.F8E5M2: torch.float8_e5m2,
    ir.F8E5M2FNUZ: torch.float8_e5m2fnuz,
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def test_every_op_has_a_meaning():
    ops = ir.ops.PURE | ir.ops.ATOMICS | ir.ops.SYNC_OPS | ir.ops.CONTROL_FLOW | ir.ops.BUFFER_ARITHMETIC
    replaced_by_threads = {"tle.scope", "tle.sub_vec_id", "tle.sync_block_set", "tle.sync_block_wait"}
    never_given = {"tle.make_descriptor", "tle.sort", "tt.elementwise_inline_asm"}
    assert ops - MEANINGS.keys() == replaced_by_threads | never_given


@pytest.mark.parametrize("element, dtype", NARROW_FLOATS.items(), ids=str)
def test_every_value_of_a_narrow_float_and_every_tie(element, dtype):
    codes = np.arange(2**element.bits).astype(numbers.dtype_of(element))
    values = numbers.decode(codes, element)
    np.testing.assert_array_equal(values, torch.from_numpy(codes).view(dtype).float().numpy())

    finite = np.unique(values[np.isfinite(values)])
    ties = finite[:-1] / 2 + finite[1:] / 2
    inputs = np.concatenate([finite, ties, np.nextafter(ties, finite[:-1]), np.nextafter(ties, finite[1:])])
    for wide in (inputs, inputs.astype(np.float64)):
        rounded = torch.from_numpy(numbers.encode(wide, element))
        assert torch.equal(rounded, torch.from_numpy(inputs).to(dtype).view(rounded.dtype))
    truncated = numbers.decode(numbers.encode(ties, element, toward_zero=True), element)
    np.testing.assert_array_equal(truncated, np.where(ties > 0, finite[:-1], finite[1:]))


def test_float8_saturates():
    encoded = numbers.encode(np.float32([1e9, -np.inf, np.nan]), ir.F8E4M3FN)
    np.testing.assert_array_equal(numbers.decode(encoded, ir.F8E4M3FN), [448, -448, np.nan])


def test_wide_numbers_are_rounded_once():
    assert numbers.decode(numbers.encode(np.float64([1 + 2**-8 + 2**-40]), ir.BF16), ir.BF16) == 1 + 2**-7
    assert numbers.encode_integers(np.int64([2**60 + 2**36 + 1]), ir.F32) == 2.0**60 + 2.0**37
    assert numbers.encode_integers(np.int64([-(2**60) - 2**36 - 1]), ir.F32) == -(2.0**60) - 2.0**37


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_directed_rounding_brackets_the_quotient(dtype):
    left, right = np.random.default_rng(0).standard_normal((2, 50)).astype(dtype)
    down, up, to_zero, nearest = (
        exact.rounded(lambda a, b: a / b, mode, np.dtype(dtype), left, right) for mode in ("rd", "ru", "rz", "rn")
    )
    np.testing.assert_array_equal(nearest, left / right)
    np.testing.assert_array_equal(up, np.nextafter(down, dtype(np.inf)))
    np.testing.assert_array_equal(to_zero, np.where(nearest > 0, down, up))
    for low, a, b, high in np.stack([down, left, right, up], axis=1).tolist():
        assert low < Fraction(a) / Fraction(b) < high


def test_every_symbol_of_libdevice_is_known():
    symbols = set(re.findall(r"__nv_\w+", Path(cuda_libdevice.__file__).read_text()))
    assert len(symbols) > 200
    assert [symbol for symbol in symbols if not function_named(symbol)] == []


@pytest.mark.parametrize(
    "name, operands, expected",
    [
        ("roundf", np.float32([-2.5]), -3),
        ("cospif", np.float32([1.5]), 0),
        ("erfcinv", np.float64([math.erfc(0.3)]), 0.3),
        ("tgamma", np.float64([-0.5]), -2 * math.sqrt(math.pi)),
        ("jn", (np.int32(2), np.float64(3)), 0.4860912605858911),
        ("yn", (np.int32(2), np.float64(3)), -0.1604003934849237),
        ("ilogbf", np.float32([0]), -(2**31)),
        ("float2int_rd", np.float32([-1.5]), -2),
        ("float2uint_rn", np.float32([1e20]), 2**32 - 1),
        ("uint2float_rz", np.int32([-1]), 2**32 - 256),
        ("fsqrt_ru", np.float32([4]), 2),
        ("fmaf_rd", np.float32([3, 5, 1]), 16),
        ("clz", np.int32([255]), 24),
        ("ffsll", np.int64([2**40]), 41),
        ("mul64hi", np.int64([-(2**62), 8]), -2),
        ("byte_perm", np.int32([0x33221100, 0x77665544, 0x0527]), 0x00552277),
    ],
)
def test_libdevice_values(name, operands, expected):
    assert function_named(f"__nv_{name}")(*operands) == pytest.approx(expected, rel=1e-7, abs=1e-300)


@triton.jit
def unary(x, out, FUNCTION: tl.constexpr):
    lanes = tl.arange(0, 3)
    tl.store(out + lanes, FUNCTION(tl.load(x + lanes)))


@triton.jit
def squared_minus_one(x):
    return tl.fma(x, x, tl.full([3], -1, x.dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_fma_is_fused(dtype):
    x, out = 1 + torch.finfo(dtype).eps * torch.tensor([1, 3, 1001], dtype=dtype), torch.empty(3, dtype=dtype)
    unary[(1,)](x, out, squared_minus_one)
    assert torch.equal(out, torch.tensor([float(Fraction(value) ** 2 - 1) for value in x.tolist()], dtype=dtype))


@triton.jit
def tanh(x):
    return libdevice.tanh(x)


def test_libdevice_in_a_kernel():
    x, out = torch.randn(2, 3)
    unary[(1,)](x, out, tanh)
    torch.testing.assert_close(out, x.tanh())


@triton.jit
def assembly(x):
    return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)


def test_inline_assembly_is_refused_by_name():
    with pytest.raises(tle.CompileError, match="inline_asm_elementwise") as raised:
        unary[(1,)](torch.ones(3), torch.ones(3), assembly)
    assert raised.value.line == line_of(assembly, "mov.b32")
