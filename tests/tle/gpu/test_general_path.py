"""What the general path makes of buffers, slices and odd sizes."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from gpu.interpreted import interpret_on_cpu, lowered
from gpu.random_tiles import Program
from helpers import Output, line_of, random
from suite.test_regressions import transposed_each_trip
from tle_codegen.check import run_function
from tle_codegen.target import KernelSource, Parameter, get_target

FLOATS = torch.empty(16)
MOVES = {"tt.gather", "tt.split", "tt.reduce"}


def op_names(kernel, *args, **kwargs):
    function = tle.compile(kernel, *args, target="check", **kwargs)._source.function
    return [op.name for op in lowered(function).walk()]


@pytest.fixture
def gpu(monkeypatch):
    """A GPU if there is one, and otherwise the general path in the interpreter."""
    interpret_on_cpu(monkeypatch)
    monkeypatch.setattr("tle.runtime.launch.uses_tle", lambda kernel: True)
    return "cuda" if torch.cuda.is_available() else "cpu"


def source_of(program):
    pointer = {"f32": "*fp32", "f16": "*fp16"}.get(str(program.element), f"*{program.element}")
    parameters = map(Parameter, ("source", "destination", "zero"), (pointer, pointer, "i32"))
    return KernelSource(program.function.name, program.location, list(parameters), lambda: program.function)


@pytest.mark.parametrize("seed", range(100))
def test_random_tiles_keep_their_bits(gpu, seed):
    program = Program(seed)
    expected, actual = program.arguments(), program.arguments(gpu)
    run_function(program.function, [1], expected, diagnose=False)
    if gpu == "cuda":
        target = get_target(tle.runtime.targets.target_for(torch.device("cuda", 0)))
        target.load(target.compile(source_of(program), {}), source_of(program))((1, 1, 1), actual)
    else:
        run_function(lowered(program.function), [1], actual, diagnose=False)
    assert torch.equal(actual[1].cpu().view(torch.uint8), expected[1].view(torch.uint8))


@pytest.mark.parametrize("seed", [40, 45, 65, 70])
@pytest.mark.parametrize("target", ["cuda:80", "hip:gfx950"])
def test_gathers_of_any_shape_compile(target, seed):
    assert "tt.gather" in get_target(target).compile(source_of(Program(seed)), {}).asm["ttgir"]


@triton.jit
def tile_at(base, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return base + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def rotated_half(x, out):
    rows = tl.load(tile_at(x, 8, 96))
    scaled = rows * tl.max(rows, 1)[:, None]
    tl.store(tile_at(out, 8, 40), dsa.extract_slice(scaled, [0, 50], [8, 40], [1, 1]))


@triton.jit
def row_by_row(x, out):
    rows = tl.load(tile_at(x, 8, 64))
    for row in range(8):
        tl.store(tile_at(out + row * 64, 1, 64), dsa.extract_slice(rows, [7 - row, 0], [1, 64], [1, 1]))


def test_a_slice_of_a_loaded_tile_is_loaded():
    names = op_names(rotated_half, FLOATS, FLOATS)
    assert names.count("tt.load") == 2
    assert [name for name in names if name in MOVES] == ["tt.reduce"]
    assert not MOVES.intersection(op_names(row_by_row, FLOATS, FLOATS))


@triton.jit
def reversed_in_place(x):
    rows = tl.load(tile_at(x, 8, 64))
    for row in range(8):
        tl.store(tile_at(x + row * 64, 1, 64), dsa.extract_slice(rows, [7 - row, 0], [1, 64], [1, 1]))


def test_a_load_is_not_repeated_after_a_store(gpu):
    x = random((8, 64), device=gpu)
    expected = x.flip(0)
    reversed_in_place[(1,)](x)
    assert torch.equal(x, expected)


@triton.jit
def swapped_halves(x, out):
    rows = tl.load(tile_at(x, 8, 96))
    swapped = dsa.insert_slice(rows, -dsa.extract_slice(rows, [0, 48], [8, 40], [1, 1]), [0, 0])
    swapped = dsa.insert_slice(swapped, dsa.extract_slice(rows, [0, 0], [8, 48], [1, 1]), [0, 48])
    tl.store(tile_at(out, 8, 96), swapped + rows, tl.arange(0, 96)[None, :] < 90)


def test_an_assembled_tile_is_stored_in_pieces(gpu):
    names = op_names(swapped_halves, FLOATS, FLOATS)
    assert names.count("tt.store") == 3
    assert not {*MOVES, "tt.barrier"}.intersection(names)
    x = random((8, 96), device=gpu)
    expected = x + torch.cat([-x[:, 48:88], x[:, 40:48], x[:, :42], torch.zeros_like(x[:, :6])], 1)
    swapped_halves[(1,)](x, x)
    assert torch.equal(x, expected)


@triton.jit
def part_of_a_scan(x, out, step, START: tl.constexpr, SIZE: tl.constexpr, STRIDE: tl.constexpr):
    sums = tl.cumsum(tl.load(x + tl.arange(0, 128)))
    start = step * SIZE if START is None else START
    tl.store(out + tl.arange(0, SIZE), dsa.extract_slice(sums, [start], [SIZE], [STRIDE]))


@pytest.mark.parametrize(
    ("start", "size", "stride", "moves"),
    [
        (0, 100, 1, set()),
        (64, 64, 1, {"tt.split"}),
        (1, 64, 2, {"tt.split"}),
        (None, 8, 1, {"tt.reduce"}),
        (30, 70, 1, {"tt.gather"}),
    ],
)
def test_each_slice_takes_the_cheapest_way(start, size, stride, moves):
    assert MOVES.intersection(op_names(part_of_a_scan, FLOATS, FLOATS, 3, start, size, stride)) == moves


@triton.jit
def large_shift(x, out, start, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.load(tile_at(x, ROWS, COLUMNS), volatile=True)
    part = dsa.extract_slice(rows, [0, start], [ROWS, COLUMNS - 8], [1, 1])
    tl.store(tile_at(out, ROWS, COLUMNS - 8), part + dsa.extract_element(rows, [ROWS - 1, start]))


@pytest.mark.parametrize("shape", [(64, 256), (1, 16384)], ids=str)
def test_large_tiles_move_by_halves(gpu, shape):
    x, out = random(shape, device=gpu), Output((shape[0], shape[1] - 8), device=gpu)
    large_shift[(1,)](x, out.tensor, 5, *shape)
    out.check(x[:, 5:-3] + x[-1, 5])


@triton.jit
def product(a, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    # In the padding these are 0 / 0.
    left, right = tl.load(tile_at(a, M, K)), tl.load(tile_at(b, K, N))
    left, right = left * left / left, right * right / right
    tl.store(tile_at(out, M, N), tl.dot(left, right, input_precision="ieee"))


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 5, 7), (20, 24, 48), (16, 16, 144)], ids=str)
def test_padding_stays_out_of_a_dot(gpu, sizes):
    rows, columns, depth = sizes
    a, b, out = random((rows, depth), device=gpu), random((depth, columns), device=gpu), Output(sizes[:2], device=gpu)
    product[(1,)](a, b, out.tensor, *sizes)
    out.check(a.double() @ b.double(), atol=1e-4, rtol=1e-4)


@triton.jit
def cropped_product(a, b, out):
    left = dsa.extract_slice(tl.load(tile_at(a, 16, 60), volatile=True), [0, 0], [16, 48])
    right = dsa.extract_slice(tl.load(tile_at(b, 60, 16), volatile=True), [0, 0], [48, 16])
    tl.store(tile_at(out, 16, 16), tl.dot(left, right, input_precision="ieee"))


def test_what_a_slice_crops_stays_out_of_a_dot(gpu):
    a, b, out = random((16, 60), device=gpu), random((60, 16), device=gpu), Output((16, 16), device=gpu)
    cropped_product[(1,)](a, b, out.tensor)
    out.check(a[:, :48].double() @ b[:48].double(), atol=1e-4, rtol=1e-4)


@triton.jit
def stray_row(x, out, row):
    starts = tl.cumsum(tl.full([6], 64, tl.int32)) - 64
    rows = tl.load(x + starts[:, None] + tl.arange(0, 64)[None, :])
    tl.store(tile_at(out, 1, 64), dsa.extract_slice(rows, [row, 0], [1, 64]))


def test_an_offset_out_of_range_loads_nothing_new(gpu):
    x, out = random((6, 64), device=gpu), Output((1, 64), device=gpu)
    stray_row[(1,)](x, out.tensor, 7)
    out.check(x[5:])


@triton.jit
def scaled_product(a, scales, b, out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    left, left_scales = tl.load(tile_at(a, M, K // 2)), tl.load(tile_at(scales, M, K // 32))
    tl.store(tile_at(out, M, N), tl.dot_scaled(left, left_scales, "e2m1", tl.load(tile_at(b, K, N)), None, "bf16"))


@pytest.mark.parametrize("depth", [32, 96])
def test_a_tiny_scaled_dot(gpu, depth):
    ones = torch.full((3, depth // 2), 0x22, dtype=torch.uint8, device=gpu)
    doubling = torch.full((3, depth // 32), 128, dtype=torch.uint8, device=gpu)
    b, out = random((depth, 5), torch.bfloat16, gpu), Output((3, 5), device=gpu)
    scaled_product[(1,)](ones, doubling, b, out.tensor, 3, 5, depth)
    out.check(2 * b.float().sum(0).expand(3, 5), atol=1e-4, rtol=1e-4)
    assert "mma" in tle.compile(scaled_product, ones, doubling, b, FLOATS, 3, 5, depth, target="cuda:80").asm["ptx"]


def test_a_deep_dot_is_split_rather_than_padded():
    names = op_names(product, FLOATS, FLOATS, FLOATS, 16, 16, 576)
    assert (names.count("tt.dot"), names.count("tt.load")) == (2, 4)
    assert not MOVES.intersection(names)


@triton.jit
def checked_sum(left, right):
    tl.device_assert(right > 0)
    return left + right


@triton.jit
def odd_effects(x, counters, out):
    lanes = tl.arange(0, 5)
    values = tl.load(x + lanes)
    tl.device_assert(values > 0)
    tl.atomic_add(counters + lanes, 100 // values)
    tl.atomic_cas(counters + 5 + lanes, tl.full([5], 77, tl.int32), values)
    tl.store(out + tl.arange(0, 6), tl.histogram(values, 6))
    tl.store(out + 6, tl.reduce(values, 0, checked_sum))


def test_padding_has_no_effects(gpu):
    x = torch.tensor([1, 2, 2, 5, 4], dtype=torch.int32, device=gpu)
    counters, out = Output(10, torch.int32, gpu), Output(7, torch.int32, gpu)
    odd_effects[(1,)](x, counters.tensor, out.tensor, debug=True)
    counters.check(torch.cat([77 + 100 // x, x]))
    out.check([0, 1, 2, 0, 1, 1, 14])


@triton.jit
def greatest_divisor(left, right):
    if right == 0:
        return left
    elif left % right == 0:
        return right
    else:
        return 1


@triton.jit
def branching(x, out):
    tl.store(out, tl.reduce(tl.load(x + tl.arange(0, 6)), 0, greatest_divisor))


def test_a_combiner_may_branch(gpu):
    x, out = torch.tensor([0, 7, 7, 0, 7, 7], dtype=torch.int32, device=gpu), Output(1, torch.int32, gpu)
    branching[(1,)](x, out.tensor)
    out.check([7])
    assert "scf.if" not in tle.compile(branching, x, x, target="cuda:80").asm["ttir"]
    assert "tt.assert" in tle.compile(odd_effects, x, x, x, target="cuda:80", debug=True).asm["ttir"]


@triton.jit
def until_negative(x, out):
    lanes = tl.arange(0, 1024)
    total, row = tl.zeros([1024], tl.float32), tl.load(x + lanes)
    while tl.min(row) >= 0:
        total += 1
        row = tl.load(x + lanes) - total
    tl.store(out + lanes, total)


def test_a_while_may_carry_a_tensor_that_only_its_test_reads(gpu):
    x, out = torch.full((1024,), 2.5, device=gpu), Output(1024, device=gpu)
    until_negative[(1,)](x, out.tensor)
    out.check(torch.full((1024,), 3))
    assert "scf.while" in tle.compile(until_negative, x, x, target="cuda:80").asm["ttgir"]


@triton.jit
def transposed_into_dot(x, n):
    state = tl.load(tile_at(x, 16, 16))
    for _ in range(n):
        state = tl.dot(tl.trans(state), state)
    tl.store(tile_at(x, 16, 16), state)


def test_only_a_loop_that_hands_back_a_transpose_becomes_a_while():
    assert "scf.for" not in op_names(transposed_each_trip, torch.int32, torch.int32, 2, 9, 8)
    assert "scf.for" in op_names(transposed_into_dot, FLOATS, 3)


@triton.jit
def printed(x):
    tl.device_print('"x" \\', tl.load(x + tl.arange(0, 6)))


def test_an_odd_tensor_is_printed_in_blocks():
    ttir = tle.compile(printed, FLOATS, target="cuda:80").asm["ttir"]
    prints = [line for line in ttir.splitlines() if "tt.print" in line]
    assert ["(from [0])" in prints[0], "<4xf32>" in prints[0], "(from [4])" in prints[1], len(prints)] == [1, 1, 1, 2]


@triton.jit
def impure(x):
    lanes = tl.arange(0, 6)
    tl.store(x + lanes, tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r,r", [lanes], tl.int32, False, 1))


def test_side_effects_are_not_padded():
    with pytest.raises(tle.CompileError, match="side effects") as raised:
        tle.compile(impure, FLOATS, target="cuda:80")
    assert raised.value.line == line_of(impure, "inline_asm")


@triton.jit
def promised(x, starts, out, n):
    tl.assume(n > 0)
    lanes = tl.max_contiguous(tl.multiple_of(tl.load(starts + tl.arange(0, 1536)), 512), 512)
    values = tl.load(x + lanes, cache_modifier=".cg")
    tl.store(out + tl.arange(0, 1536), values * (n // 4), cache_modifier=".cs")


def test_promises_and_cache_modifiers_reach_the_gpu():
    asm = tle.compile(promised, FLOATS, FLOATS.int(), FLOATS, 7, target="cuda:80").asm
    assert "llvm.intr.assume" in asm["ttir"]
    assert "ld.global.cg.v4" in asm["ptx"]
    assert "st.global.cs.v4" in asm["ptx"]
