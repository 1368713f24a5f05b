"""Each option of ``tl.dot`` against stock Triton on Hopper: the instructions without a GPU, and the error with one."""

import re
from functools import cache
from typing import NamedTuple

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

import tle
import tle.dsa.ascend as dsa

E4M3, E5M2, F16, F32 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.float32
STEPS = 64
SPACES = {"shared": dsa.L1, "general": dsa.UB}
IN_REGISTERS = pytest.mark.falls_back(match="held in registers")
needs_hopper = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)


@triton.jit
def product(
    left, right, total, PRECISION: tl.constexpr, TF32: tl.constexpr, IMPRECISE: tl.constexpr, OUT: tl.constexpr
):  # fmt: skip
    """To ``tl.dot``, a precision that is a constexpr ``None`` counts as given."""
    if PRECISION is not None:
        result = tl.dot(left, right, total, input_precision=PRECISION, out_dtype=OUT)
    elif TF32 is not None:
        result = tl.dot(left, right, total, allow_tf32=TF32, out_dtype=OUT)
    else:
        result = tl.dot(left, right, total, max_num_imprecise_acc=IMPRECISE, out_dtype=OUT)
    return result


@triton.jit
def update(
    total, left, right, FORM: tl.constexpr, PRECISION: tl.constexpr, TF32: tl.constexpr, IMPRECISE: tl.constexpr
):
    if FORM == "acc":
        total = product(left, right, total, PRECISION, TF32, IMPRECISE, total.dtype)
    elif FORM == "sum":
        total += product(left, right, None, PRECISION, TF32, IMPRECISE, total.dtype)
    else:
        scales = tl.full([64, left.shape[1] // 32], 127, tl.uint8)
        total = tl.dot_scaled(left, scales, "e4m3", right, scales, "e4m3", total, fast_math=FORM == "fast")
    return total


@triton.jit
def plain(
    a, b, c, steps, K: tl.constexpr, FORM: tl.constexpr, PRECISION: tl.constexpr, TF32: tl.constexpr,
    IMPRECISE: tl.constexpr,
):  # fmt: skip
    rows = tl.arange(0, 64)
    tile = rows[:, None] * K + tl.arange(0, K)[None, :]
    total = tl.zeros([64, 64], c.dtype.element_ty)
    for step in range(steps):
        left, right = tl.load(a + step * 64 * K + tile), tl.load(b + step * 64 * K + tile)
        total = update(total, left, tl.trans(right), FORM, PRECISION, TF32, IMPRECISE)
    tl.store(c + rows[:, None] * 64 + rows[None, :], total)


@triton.jit
def buffered(
    a, b, c, steps, K: tl.constexpr, FORM: tl.constexpr, PRECISION: tl.constexpr, TF32: tl.constexpr,
    IMPRECISE: tl.constexpr, SPACE: tl.constexpr,
):  # fmt: skip
    rows = tl.arange(0, 64)
    tile = rows[:, None] * K + tl.arange(0, K)[None, :]
    left, right = dsa.alloc([64, K], a.dtype.element_ty, SPACE), dsa.alloc([64, K], b.dtype.element_ty, SPACE)
    total = tl.zeros([64, 64], c.dtype.element_ty)
    for step in range(steps):
        dsa.copy(a + step * 64 * K + tile, left)
        dsa.copy(b + step * 64 * K + tile, right)
        total = update(total, dsa.to_tensor(left), tl.trans(dsa.to_tensor(right)), FORM, PRECISION, TF32, IMPRECISE)
    tl.store(c + rows[:, None] * 64 + rows[None, :], total)


class Dot(NamedTuple):
    left: torch.dtype
    depth: int = 64
    form: str = "acc"
    precision: str | None = None
    tf32: bool | None = None
    imprecise: int | None = None
    right: torch.dtype | None = None
    result: torch.dtype = F32
    #: The value of ``TRITON_F32_DEFAULT``.
    default: str | None = None

    def __str__(self):
        return "-".join(str(value).removeprefix("torch.") for value in self if value is not None)

    @property
    def dtypes(self):
        return self.left, self.right or self.left, self.result

    @property
    def constants(self):
        return dict(zip(["K", "FORM", "PRECISION", "TF32", "IMPRECISE"], self[1:]))


#: The shared-memory path takes these, and leaves the others to Triton.
IN_PLACE = [
    Dot(F16, form="sum"),
    Dot(F16, form="sum", imprecise=64),
    Dot(torch.bfloat16, precision="ieee"),
    Dot(F32, 16),
    Dot(F32, 16, precision="tf32", default="ieee"),
    Dot(torch.int8, result=torch.int32),
    Dot(E4M3),
    Dot(E4M3, form="sum"),
    Dot(E4M3, imprecise=64),
    Dot(E5M2, form="sum", imprecise=64, right=E4M3),
]
LEFT_TO_TRITON = [
    Dot(F16, result=F16),
    Dot(F32, 16, tf32=False),
    Dot(F32, 16, default="tf32x3"),
    Dot(F32, 16, precision="bf16x3"),
    Dot(F32, 16, form="sum", precision="bf16x6"),
    Dot(E4M3, form="sum", imprecise=0),
    Dot(E4M3, imprecise=32),
    Dot(E4M3, form="scaled"),
]
#: Depths that stock Triton cannot take, which the general path pads or splits.
ODD = [Dot(E4M3, 96, imprecise=96), Dot(E4M3, 160, imprecise=160), Dot(E4M3, 160, imprecise=64)]
#: More for the device, where compiles cost CI nothing.
MORE = [
    *(Dot(F32, 32, form, precision) for form in ("acc", "sum") for precision in ("tf32", "tf32x3", "ieee")),
    *(Dot(E4M3, 128, form, imprecise=depth) for form in ("acc", "sum") for depth in (16, 48, 64, 127, 128)),
    Dot(F32, 32, tf32=True),
    Dot(E4M3, 32, imprecise=32),
    Dot(E4M3, 160, form="sum"),
    Dot(E4M3, 576, imprecise=128),
    Dot(E4M3, result=F16),
    Dot(E4M3, form="fast"),
    Dot(E5M2),
    Dot(F16, 160, form="sum"),
]


@pytest.fixture(autouse=True)
def default_precision(dot):
    with triton.knobs.language.scope():
        triton.knobs.language.fp32_default = dot.default
        yield


def fresh(kernel):
    """A kernel remembers its compiled forms, whatever ``TRITON_F32_DEFAULT`` has become since."""
    return triton.jit(kernel.fn)


def compiled(dot, path):
    return tle.compile(
        fresh(buffered), *dot.dtypes, STEPS, **dot.constants, SPACE=SPACES[path], num_stages=1, target="cuda:90"
    )


@cache
def stock_ptx(dot):
    pointers = {name: mangle_type(torch.empty(0, dtype=dtype)) for name, dtype in zip("abc", dot.dtypes)}
    signature = {**pointers, "steps": "i32", **dict.fromkeys(dot.constants, "constexpr")}
    aligned = {(position,): [["tt.divisibility", 16]] for position in range(4)}
    source = ASTSource(fresh(plain), signature, dot.constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": 1}).asm["ptx"]


def arithmetic(ptx):
    """The kinds of instruction that multiply or round, and how many float32 additions an element gets in a step."""
    kinds = re.findall(r"\b(?:wgmma\.mma_async|mma\.sync|fma|cvt\.\S*tf32)\.\S+", ptx)
    elements_per_thread = 64 * 64 // 128
    additions = len(re.findall(r"\badd(?:\.rn)?\.f32\b", ptx)) / elements_per_thread
    return {re.sub(r"\.m\d+n\d+k\d+", "", kind) for kind in kinds}, additions


@pytest.mark.parametrize("dot", IN_PLACE, ids=str)
def test_the_shared_memory_path_multiplies_and_adds_as_stock_triton_does(dot):
    kernel = compiled(dot, "shared")
    in_place = [buffer.name for buffer in kernel.buffers if "read in place by wgmma" in buffer.reason]
    assert in_place == ["left", "right"]
    assert arithmetic(kernel.asm["ptx"]) == arithmetic(stock_ptx(dot))


@pytest.mark.parametrize("dot", [dot for dot in IN_PLACE if dot.left.itemsize == 1], ids=str)
def test_the_general_path_does_too(dot):
    assert arithmetic(compiled(dot, "general").asm["ptx"]) == arithmetic(stock_ptx(dot))


@pytest.mark.parametrize(
    "dot", [dot if dot.form == "scaled" else pytest.param(dot, marks=IN_REGISTERS) for dot in LEFT_TO_TRITON], ids=str
)
def test_what_it_cannot_do_reaches_triton_with_its_options(dot):
    kernel = compiled(dot, "shared")
    assert not any("in place" in buffer.reason for buffer in kernel.buffers)
    assert arithmetic(kernel.asm["ptx"]) == arithmetic(stock_ptx(dot))


@pytest.mark.parametrize(("dot", "additions"), list(zip(ODD, [2, 2, 3])), ids=str)
def test_each_part_of_a_padded_or_split_dot_is_added_in_float32(dot, additions):
    assert arithmetic(compiled(dot, "general").asm["ptx"])[1] == additions


@pytest.mark.parametrize("dot", [Dot(torch.int8), Dot(F32, result=F16)], ids=str)
def test_an_accumulator_of_another_type_than_the_product_is_refused(dot):
    with pytest.raises(tle.CompileError, match=r"needs an accumulator of (int32|fp32)") as raised:
        compiled(dot, "shared")
    assert "tl.dot(left, right, total" in str(raised.value)


def operand(dot, dtype):
    """Positive numbers, so that the errors of a sum that truncates add up."""
    shape = STEPS, 64, dot.depth
    values = torch.rand(shape) if dtype.is_floating_point else torch.randint(-128, 128, shape)
    return values.to(dtype).cuda()


def with_zeros(tensor, depth):
    return torch.nn.functional.pad(tensor.float(), (0, depth - tensor.shape[-1])).to(tensor.dtype)


@needs_hopper
@pytest.mark.parametrize("path", SPACES)
@pytest.mark.parametrize("dot", IN_PLACE + LEFT_TO_TRITON + ODD + MORE, ids=str)
def test_the_error_is_no_more_than_stock_tritons(monkeypatch, dot, path):
    if dot not in IN_PLACE:
        monkeypatch.delenv("TLE_STRICT")  # The error is bounded whether or not the dot falls back.
    a, b = (operand(dot, dtype) for dtype in dot.dtypes[:2])
    ours, stock = (torch.zeros(64, 64, dtype=dot.result, device="cuda") for _ in range(2))
    fresh(buffered)[(1,)](a, b, ours, STEPS, **dot.constants, SPACE=SPACES[path])
    depth = triton.next_power_of_2(dot.depth)
    constants = dot.constants | {"K": depth}
    fresh(plain)[(1,)](with_zeros(a, depth), with_zeros(b, depth), stock, STEPS, **constants, num_stages=1)

    exact = (a.double() @ b.double().mT).sum(0)
    error, stock_error = (((result - exact).norm() / exact.norm()).item() for result in (ours, stock))
    print(f"{dot} on the {path} path: error {error:.1e}, and stock Triton's {stock_error:.1e}")
    assert error <= 1.5 * stock_error + (2**-23 if dot.result.is_floating_point else 0)
