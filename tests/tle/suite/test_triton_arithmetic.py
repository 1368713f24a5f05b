import pytest
import torch
import triton
import triton.language as tl

from helpers import random
from support import limit
from tiles import check

NAN, INF = float("nan"), float("inf")
SIGNED = [(torch.int8, tl.int8), (torch.int16, tl.int16), (torch.int32, tl.int32), (torch.int64, tl.int64)]
UNSIGNED = [(torch.uint8, tl.uint8), (torch.uint16, tl.uint16), (torch.uint32, tl.uint32), (torch.uint64, tl.uint64)]
FLOATS = [
    (torch.float16, tl.float16),
    (torch.bfloat16, tl.bfloat16),
    (torch.float32, tl.float32),
    pytest.param(torch.float64, tl.float64, marks=limit("float64")),
]


def wrapped(numbers, dtype):
    """Python's integers, cut to the width of ``dtype``."""
    return torch.tensor([(number + 2**63) % 2**64 - 2**63 for number in numbers]).to(dtype)


def whole_range(dtype, size=32):
    limits = torch.iinfo(dtype)
    numbers = torch.randint(-(2**63), 2**63 - 1, (size - 2,)).to(dtype).tolist()
    return [limits.min, limits.max, *numbers]


@triton.jit
def integer_operators(x, y, shift, TYPE: tl.constexpr):
    tl.static_assert(x.dtype == TYPE)
    sums = (tl.add(x, y, sanitize_overflow=False), tl.sub(x, y, sanitize_overflow=False), -x, ~x)
    products = (tl.mul(x, y, sanitize_overflow=False), x // y, x % y)
    return sums + products + (x & y, x | y, x ^ y, x << shift, x >> shift, tl.maximum(x, y), tl.minimum(x, y), x < y)


@pytest.mark.parametrize(("dtype", "type"), SIGNED + UNSIGNED, ids=str)
def test_integers_wrap_and_division_truncates(device, dtype, type):
    left, right = whole_range(dtype), [number if abs(number) > 1 else 3 for number in whole_range(dtype)[::-1]]
    shifts = [lane % torch.iinfo(dtype).bits for lane in range(32)]

    def results(x, y, shift):
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        arithmetic = (x + y, x - y, -x, ~x, x * y, quotient, x - quotient * y)
        return (*arithmetic, x & y, x | y, x ^ y, x << shift, x >> shift, max(x, y), min(x, y), int(x < y))

    expected = [wrapped(column, dtype) for column in zip(*map(results, left, right, shifts))]
    check(device, integer_operators, [wrapped(numbers, dtype) for numbers in (left, right, shifts)], expected, type)


@triton.jit
def high_product(x, y):
    return (tl.umulhi(x, y),)


@pytest.mark.parametrize("dtype", [torch.uint32, torch.uint64], ids=str)
def test_umulhi(device, dtype):
    left, right = whole_range(dtype), whole_range(dtype)
    expected = wrapped([x * y >> torch.iinfo(dtype).bits for x, y in zip(left, right)], dtype)
    check(device, high_product, [wrapped(left, dtype), wrapped(right, dtype)], [expected])


@triton.jit
def float_operators(x, y, TYPE: tl.constexpr):
    tl.static_assert(x.dtype == TYPE)
    return x + y, x - y, x * y, x / y, -x, tl.abs(x), tl.where(x < y, x, 2), tl.clamp(x, -0.5, 0.25), x >= y


@pytest.mark.parametrize(("dtype", "type"), FLOATS, ids=str)
def test_float_operators(device, dtype, type):
    x, y = random((4, 16), dtype), random((4, 16), dtype)
    expected = [x + y, x - y, x * y, x / y, -x, x.abs(), torch.where(x < y, x, 2), x.clamp(-0.5, 0.25), x >= y]
    check(device, float_operators, [x, y], expected, type, rtol=2 * torch.finfo(dtype).eps)


@triton.jit
def functions(x, y):
    powers = (tl.exp(x), tl.exp2(x), tl.log(y), tl.log2(y), tl.sqrt(y), tl.rsqrt(y))
    others = (tl.sin(x), tl.cos(x), tl.erf(x), tl.sigmoid(x), tl.floor(x), tl.ceil(x))
    return powers + others + (tl.fma(x, y, y), tl.math.fdiv(x, y), tl.fdiv(y, x), x % y)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=limit("float64"))], ids=str)
def test_math(device, dtype):
    x, y = 3 * random(64, dtype), random(64, dtype).abs() + 0.1
    powers = [x.exp(), x.exp2(), y.log(), y.log2(), y.sqrt(), y.rsqrt()]
    others = [x.sin(), x.cos(), x.erf(), x.sigmoid(), x.floor(), x.ceil(), x * y + y, x / y, y / x, x.fmod(y)]
    tolerance = 50 * torch.finfo(dtype).eps
    check(device, functions, [x, y], powers + others, rtol=tolerance, atol=tolerance)


@triton.jit
def precise(x, y):
    return tl.div_rn(x, y), tl.sqrt_rn(y)


def test_precise_division_and_root_round_to_nearest(device):
    x, y = random(64), random(64).abs()
    check(device, precise, [x, y], [(x.double() / y).float(), y.double().sqrt().float()])


@triton.jit
def extremes(x, y, NANS: tl.constexpr):
    return tl.maximum(x, y, NANS), tl.minimum(x, y, NANS), tl.clamp(x, -1.0, 1.0, NANS), x != y, x == x


def test_nan_propagates_when_asked(device):
    x, y = torch.tensor([NAN, 1, NAN, -INF, 2, 0, 5, -3]), torch.tensor([1, NAN, NAN, INF, 2, -1, 6, -4])
    expected = [x.maximum(y), x.minimum(y), x.clamp(-1, 1), x != y, x == x]
    check(device, extremes, [x, y], expected, tl.PropagateNan.ALL)


@triton.jit
def logic(x, y):
    tl.static_assert((x != 0).dtype == tl.int1)
    return x & y, x | y, x ^ y, ~x, x == y, tl.where(x, 3, 4), x.to(tl.float32), x.to(tl.int32) + y


def test_booleans(device):
    x, y = random(32, torch.bool), random(32, torch.bool)
    check(device, logic, [x, y], [x & y, x | y, x ^ y, ~x, x == y, 4 - x.int(), x.float(), x.int() + y])


@triton.jit
def promotions(small, unsigned, half, single):
    mixed = (small + unsigned, small * half, half + single, small / 1, unsigned + 1, half * 0.1)
    tl.static_assert((mixed[0].dtype == tl.uint32) & (mixed[1].dtype == tl.float16) & (mixed[3].dtype == tl.float32))
    return mixed + (tl.cdiv(unsigned, 7),)


def test_mixed_types_follow_tritons_promotion(device):
    small, large = random(16, torch.int8) | 1, torch.randint(2**31, 2**32 - 100, (16,))
    half, single = random(16, torch.float16), random(16)
    unsigned = [(small + large).to(torch.uint32), (large + 1).to(torch.uint32), ((large + 6) // 7).to(torch.uint32)]
    tenth = torch.tensor(0.1, dtype=torch.float16)
    expected = [unsigned[0], small * half, half + single, small.float(), unsigned[1], half * tenth, unsigned[2]]
    check(device, promotions, [small, large.to(torch.uint32), half, single], expected)


@triton.jit
def collatz_step(x, limit):
    if x > limit:
        return limit, 0
    elif x % 2 == 0:
        return x // 2, 1
    else:
        return 3 * x + 1, 2


@triton.jit
def double_pairs(first, second):
    return 2 * first, 2 * second


@triton.jit
def mapped(x):
    following, branch = tl.map_elementwise(collatz_step, x, tl.full([1], 20, tl.int32))
    return (following, branch) + tl.map_elementwise(double_pairs, x, pack=2)


def test_map_elementwise_branches_per_element(device):
    x = torch.randint(0, 30, (512,), dtype=torch.int32)
    branch = torch.where(x > 20, 0, 1 + x % 2)
    following = torch.where(x > 20, 20, torch.where(x % 2 == 0, x // 2, 3 * x + 1))
    check(device, mapped, [x], [following, branch, 2 * x])


@triton.jit
def funnel_shift(x):
    return (tl.inline_asm_elementwise("shf.l.wrap.b32 $0, $1, $1, 8;", "=r,r", [x], tl.int32, is_pure=True, pack=1),)


@limit("inline assembly")
def test_inline_assembly(device):
    x = torch.randint(0, 2**20, (128,), dtype=torch.int32)
    check(device, funnel_shift, [x], [x << 8])


@triton.jit
def assembled(x, y, CODE: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr):
    return (tl.inline_asm_elementwise(CODE, CONSTRAINTS, [x, y], x.dtype, is_pure=True, pack=PACK),)


@pytest.mark.parametrize(
    "dtype, code, pack, meaning",
    [
        (torch.float16, "mul.rn.f16x2 $0, $1, $2;", 2, lambda x, y: x * y),
        (torch.float32, "sub.f32 $0, $2, $1;", 1, lambda x, y: y - x),
    ],
    ids=["pairs", "swapped"],
)
def test_one_instruction_of_float_arithmetic_runs_everywhere(device, dtype, code, pack, meaning):
    x, y = random(256, dtype), random(256, dtype)
    check(device, assembled, [x, y], [meaning(x, y)], code, "=r,r,r", pack)
