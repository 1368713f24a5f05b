"""Times kernels written with buffers and slices, as for an NPU, against plain Triton written for a GPU."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl

import tle.dsa.ascend as dsa
from tle.testing import do_bench

ELEMENTS = 1 << 26
ROUNDS = 3


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    offsets = start + tl.arange(0, BLOCK)
    left, right = dsa.alloc([BLOCK], tl.float32, dsa.UB), dsa.alloc([BLOCK], tl.float32, dsa.UB)
    dsa.copy(x + offsets, left, [n - start])
    dsa.copy(y + offsets, right, [n - start])
    dsa.add(left, right, left)
    dsa.copy(left, out + offsets, [n - start])


@triton.jit
def plain_add(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) + tl.load(y + offsets, offsets < n), offsets < n)


@triton.jit
def rotary(x, sines, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """RMS norm, and then each half of a row is mixed with the other."""
    HALF: tl.constexpr = WIDTH // 2
    columns = tl.arange(0, WIDTH)[None, :]
    offsets = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH + columns
    rows = tl.load(x + offsets).to(tl.float32)
    rows *= tl.rsqrt(tl.sum(rows * rows, 1) / WIDTH)[:, None]
    turned = dsa.insert_slice(tl.zeros_like(rows), -dsa.extract_slice(rows, [0, HALF], [ROWS, HALF]), [0, 0])
    turned = dsa.insert_slice(turned, dsa.extract_slice(rows, [0, 0], [ROWS, HALF]), [0, HALF])
    tl.store(out + offsets, rows + turned * tl.load(sines + columns))


@triton.jit
def plain_rotary(x, sines, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    HALF: tl.constexpr = WIDTH // 2
    columns = tl.arange(0, 64)[None, :]
    offsets, inside = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH + columns, columns < HALF
    low, high = tl.load(x + offsets, inside, 0).to(tl.float32), tl.load(x + HALF + offsets, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(low * low + high * high, 1) / WIDTH)[:, None]
    low, high = low * scale, high * scale
    tl.store(out + offsets, low - high * tl.load(sines + columns, inside), inside)
    tl.store(out + HALF + offsets, high + low * tl.load(sines + HALF + columns, inside), inside)


@triton.jit
def gather(x, index, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    chosen, tile = tl.load(index + rows), tl.zeros([ROWS, WIDTH], x.dtype.element_ty)
    for row in range(ROWS):
        tile = dsa.insert_slice(tile, tl.load(x + dsa.extract_element(chosen, [row]) * WIDTH + columns), [row, 0])
    tl.store(out + rows[:, None] * WIDTH + columns, tile)


@triton.jit
def plain_gather(x, index, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    tl.store(out + rows * WIDTH + columns, tl.load(x + tl.load(index + rows) * WIDTH + columns))


@triton.jit
def scatter(x, index, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """Each row is divided by its maximum on the way."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    chosen, tile = tl.load(index + rows), tl.load(x + rows[:, None] * WIDTH + columns).to(tl.float32)
    tile /= tl.max(tile, 1)[:, None]
    for row in range(ROWS):
        pointers = out + dsa.extract_element(chosen, [row]) * WIDTH + columns
        tl.store(pointers, dsa.extract_slice(tile, [row, 0], [1, WIDTH]))


@triton.jit
def plain_scatter(x, index, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    tile = tl.load(x + rows * WIDTH + columns).to(tl.float32)
    tl.store(out + tl.load(index + rows) * WIDTH + columns, tile / tl.max(tile, 1)[:, None])


class Case(NamedTuple):
    name: str
    ours: Callable[[], object]
    plain: Callable[[], object]
    out: torch.Tensor


def cases(device: str) -> Iterator[Case]:
    x, y, out = torch.randn(3, ELEMENTS, device=device)
    plain = partial(plain_add[(ELEMENTS // 1024,)], x, y, out, ELEMENTS, 1024)
    for block in (1024, 1536):
        ours = partial(add[(triton.cdiv(ELEMENTS, block),)], x, y, out, ELEMENTS, block)
        yield Case(f"add through UB buffers of {block}", ours, plain, out)
    x, out = x.bfloat16(), out.bfloat16()
    index = torch.randperm(ELEMENTS // 512, device=device, dtype=torch.int32)
    for name, kernels, extra, rows, width in (
        ("norm and rotary, width 128", (rotary, plain_rotary), y, 32, 128),
        ("norm and rotary, width 96", (rotary, plain_rotary), y, 32, 96),
        ("rows inserted in a loop", (gather, plain_gather), index, 16, 512),
        ("rows extracted in a loop", (scatter, plain_scatter), index, 16, 512),
    ):
        ours, plain = (partial(kernel[(ELEMENTS // rows // width,)], x, extra, out, rows, width) for kernel in kernels)
        yield Case(name, ours, plain, out)


def result_of(run: Callable[[], object], out: torch.Tensor) -> torch.Tensor:
    out.zero_()
    run()
    return out.clone()


def launch_microseconds(kernel: triton.JITFunction, count: int = 2000) -> float:
    x, y, out = torch.randn(3, 1024, device="cuda")
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(count):
        kernel[(1,)](x, y, out, 1024, 1024)
    return (time.perf_counter() - started) / count * 1e6


def report(name: str, rounds: list[list[float]]) -> None:
    ours, plain = map(statistics.median, zip(*rounds))
    print(f"{name:32} {ours:7.1f} us   plain Triton {plain:7.1f} us   {plain / ours:.2f}x", flush=True)


def main() -> None:
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}")
    for name, *runs, out in cases("cuda"):
        torch.testing.assert_close(*(result_of(run, out) for run in runs), rtol=2e-2, atol=2e-2)
        report(name, [[1e3 * do_bench(run, 10, 40, return_mode="median") for run in runs] for _ in range(ROUNDS)])
    report(
        "a launch, on the host", [[launch_microseconds(kernel) for kernel in (add, plain_add)] for _ in range(ROUNDS)]
    )


if __name__ == "__main__":
    main()
