"""Chains of casts and narrow arithmetic on values that they round, truncate and wrap. No step may be optimised away."""

from random import Random

import pytest
import torch
import triton
import triton.language as tl

from helpers import Output, kernel_from
from tiles import check

INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32]
LANES, CHAINS = 64, 6
STARTS = {
    "rows + columns": lambda x: x,
    "rows": lambda x: x[:, :1],
    "columns": lambda x: x[:1],
    "tl.arange(0, 1)[:, None]": lambda x: x[:1, :1],
    "0": lambda x: x[0, 0],
}
ON_INTEGERS = {
    "x + x": lambda x: x + x,
    "x * x": lambda x: x * x,
    "x - 100": lambda x: x - 100,
    "x << 3": lambda x: x << 3,
    "x >> 1": lambda x: x >> 1,
    "x // 3": lambda x: x.div(3, rounding_mode="trunc"),
    "x % 7": lambda x: x.fmod(7),
    "tl.abs(x)": torch.abs,
    "(x << 7 != 0).to(x.dtype)": lambda x: (x << 7 != 0).to(x.dtype),
    "tl.where(x > 5, x, x ^ 9)": lambda x: torch.where(x > 5, x, x ^ 9),
}
ON_FLOATS = {"tl.abs(x)": torch.abs, "tl.where(x > 5, x, -x)": lambda x: torch.where(x > 5, x, -x)}


def cast_to(dtype):
    return f"x.to({str(dtype).replace('torch', 'tl')})", lambda x: x.to(dtype)


def is_defined(x, dtype):
    """Whether the cast has one right result. From a wide integer to a narrow float, targets may round twice."""
    if dtype.is_floating_point:
        return x.double().abs().max() < (60000 if dtype is not torch.float32 else 2**62)
    limits = torch.iinfo(dtype)
    return not x.is_floating_point() or (limits.min <= x.double().min() and x.double().max() < limits.max)


def draw_chain(random, x):
    """Its statements, and its result."""
    start = random.choice([*STARTS])
    steps, x, length = [f"x = tl.load(source + {start})"], STARTS[start](x.view(8, 8)), random.randint(2, 5)
    spreading = random.randrange(length)
    for position in range(length):
        if position == spreading:
            steps.append("x = tl.broadcast_to(x, [8, 8])")
        casts = [cast_to(dtype) for dtype in INTEGERS + FLOATS if dtype != x.dtype and is_defined(x, dtype)]
        others = list((ON_FLOATS if x.is_floating_point() else ON_INTEGERS).items())
        text, step = random.choice(casts if random.random() < 0.7 else others)
        steps.append(f"x = {text}")
        x = step(x)
    return steps, x.expand(8, 8).flatten()


@pytest.mark.parametrize("seed", range(4))
def test_chains(device, tmp_path, seed):
    random = Random(seed)
    scale = random.choice([100, 100, 20000])
    fractions = torch.rand(LANES, generator=torch.Generator().manual_seed(seed))
    source = (scale * (fractions - random.choice([0, 0.5]))).to(random.choice([*FLOATS, torch.int16, torch.int32]))
    lines, expected = ["rows, columns = tl.arange(0, 8)[:, None] * 8, tl.arange(0, 8)[None, :]"], []
    for number in range(CHAINS):
        steps, result = draw_chain(random, source)
        lines += [*steps, f"tl.store(out{number} + rows + columns, x)"]
        expected.append(result)
    parameters = ", ".join(f"out{number}" for number in range(CHAINS))
    text = "\n    ".join([f"@triton.jit\ndef kernel(source, {parameters}):", *lines])
    outputs = [Output(LANES, result.dtype, device) for result in expected]
    kernel_from(text, tmp_path)[(1,)](source.to(device), *(output.tensor for output in outputs))
    for number, (output, result) in enumerate(zip(outputs, expected)):
        assert torch.equal(output.tensor.cpu(), result), f"out{number} of\n{text}"


@triton.jit
def there_and_back(x, wide):
    narrow = wide.to(tl.int8)
    return (
        x.to(tl.int8).to(tl.float32),
        x.to(tl.float16).to(tl.int32).to(tl.float16),
        narrow.to(tl.int32),
        (narrow + narrow).to(tl.float32),
        wide.to(tl.int16).to(tl.int32),
    )


def test_a_round_trip_through_an_integer_truncates(device):
    x, wide = 200 * torch.rand(LANES) - 100, torch.randint(-(2**20), 2**20, (LANES,), dtype=torch.int32)
    narrow = wide.to(torch.int8)
    expected = [x.trunc(), x.half().trunc(), narrow.int(), (narrow + narrow).float(), wide.short().int()]
    check(device, there_and_back, [x, wide], expected)


@triton.jit
def narrowed_each_trip(halves, shorts, steps, trips):
    lanes = tl.arange(0, 64)
    half, short = tl.load(halves + lanes), tl.load(shorts + lanes)
    for _ in range(trips):
        half = (half.to(tl.float32) + tl.load(steps + lanes)).to(tl.float16)
        short = (short.to(tl.int32) * 1000 >> 2).to(tl.int16)
    tl.store(halves + lanes, half)
    tl.store(shorts + lanes, short)


def test_a_carried_value_is_narrowed_in_every_trip(device):
    half, short = torch.full((LANES,), 2048, dtype=torch.float16), torch.arange(LANES, dtype=torch.int16)
    steps = torch.rand(LANES)
    results = half.clone().to(device), short.clone().to(device)
    narrowed_each_trip[(1,)](*results, steps.to(device), 5)
    for _ in range(5):
        half, short = (half.float() + steps).half(), (short.int() * 1000 >> 2).short()
    assert torch.equal(results[0].cpu(), half)
    assert torch.equal(results[1].cpu(), short)
