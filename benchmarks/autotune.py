"""Compares `tle.autotune(configs=[])` with a sweep over hand-listed configurations, for softmax and matmul.

The two winners are checked against PyTorch and then timed in turns. This fails if the derived one is more than 10%
slower. It runs on the machine's GPU if there is one, and otherwise on the CPU.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from triton.runtime.errors import OutOfResources

import tle
from tle.testing import do_bench

ALLOWED_RATIO = 1.10
ROUNDS = 7
Settings = dict[str, int]


@triton.jit
def softmax(x, out, m, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    inside = (rows < m) & (columns < n)
    values = tl.load(x + rows * n + columns, inside, other=float("-inf"))
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(out + rows * n + columns, weights / tl.sum(weights, 1)[:, None], inside)


@triton.jit
def matmul(
    a, b, out, m, n, k, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP: tl.constexpr
):
    per_group = GROUP * tl.cdiv(n, BLOCK_N)
    first = tl.program_id(0) // per_group * GROUP
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - first, GROUP)
    position = tl.program_id(0) % per_group
    rows = (first + position % height) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = position // height * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    depth = tl.arange(0, BLOCK_K)
    lhs, rhs = a + rows * k + depth[None, :], b + depth[:, None] * n + columns
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        left = tl.load(lhs, (rows < m) & (depth[None, :] < k - start), other=0.0)
        right = tl.load(rhs, (depth[:, None] < k - start) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
        lhs += BLOCK_K
        rhs += BLOCK_K * n
    tl.store(out + rows * n + columns, total.to(out.dtype.element_ty), (rows < m) & (columns < n))


@dataclass
class Case:
    name: str
    kernel: Any
    grid: Callable[[Settings], tuple[int]]
    args: tuple[Any, ...]
    out: torch.Tensor
    expected: torch.Tensor
    sweep: list[Settings]

    def run(self, settings: Settings) -> None:
        self.kernel[self.grid](*self.args, **settings)

    def time(self, settings: Settings, milliseconds: int) -> float:
        return do_bench(lambda: self.run(settings), 5, milliseconds, return_mode="median", device=self.out.device)

    def check(self, settings: Settings) -> None:
        self.out.fill_(float("nan"))
        self.run(settings)
        torch.testing.assert_close(self.out, self.expected, rtol=1e-2, atol=1e-2 * self.expected.abs().mean().item())


def product(**choices: Any) -> list[Settings]:
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


def softmax_case(device: str) -> Case:
    m, n = (16384, 3000) if device == "cuda" else (2048, 1000)
    x = torch.randn(m, n, device=device)
    out, columns = torch.empty_like(x), [triton.next_power_of_2(n)]
    if device == "cuda":
        sweep = product(ROWS=(1, 2, 4), COLUMNS=columns, num_warps=(2, 4, 8, 16))
    else:
        sweep = product(ROWS=(1, 2, 4, 8, 16, 32, 64, 128), COLUMNS=columns)
    name = f"softmax {m} x {n} float32"
    return Case(name, softmax, lambda meta: (triton.cdiv(m, meta["ROWS"]),), (x, out, m, n), out, x.softmax(1), sweep)


def matmul_case(device: str) -> Case:
    size, dtype = (4096, torch.float16) if device == "cuda" else (1024, torch.float32)
    a, b = torch.randn(2, size, size, device=device, dtype=dtype)
    out = torch.empty_like(a)
    if device == "cuda":
        tiles = product(BLOCK_M=(64, 128, 256), BLOCK_N=(128, 256), BLOCK_K=(32, 64), GROUP=[8], num_stages=(3, 4))
        areas = [(tile, tile["BLOCK_M"] * tile["BLOCK_N"]) for tile in tiles]
        sweep = [
            tile | {"num_warps": warps} for tile, area in areas for warps in (4, 8) if 2048 <= area / warps <= 4096
        ]
    else:
        sweep = product(BLOCK_M=(32, 64, 128, 256), BLOCK_N=(32, 64, 128, 256), BLOCK_K=(32, 64, 128, 256), GROUP=[8])

    def grid(meta: Settings) -> tuple[int]:
        return (triton.cdiv(size, meta["BLOCK_M"]) * triton.cdiv(size, meta["BLOCK_N"]),)

    name = f"matmul {size}^3 {str(dtype).removeprefix('torch.')}"
    return Case(name, matmul, grid, (a, b, out, size, size, size), out, a @ b, sweep)


def best_of_sweep(case: Case) -> Settings:
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda settings: case.kernel.warmup(*case.args, grid=case.grid, **settings), case.sweep))
    times = []
    for settings in case.sweep:
        with contextlib.suppress(OutOfResources):
            times.append((case.time(settings, 30), settings))
    finalists = [settings for _, settings in sorted(times, key=lambda entry: entry[0])[:4]]
    return min(finalists, key=lambda settings: case.time(settings, 150))


def compare(case: Case) -> float:
    tuner = tle.autotune(configs=[], key=[], cache_results=False)(case.kernel)
    started = time.perf_counter()
    tuner[case.grid](*case.args)
    seconds = time.perf_counter() - started
    derived, swept = tuner.best_config.all_kwargs(), best_of_sweep(case)
    case.check(derived)
    case.check(swept)
    rounds = [(case.time(derived, 60), case.time(swept, 60)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds))
    print(f"{case.name}: derived / swept = {ours / theirs:.3f}")
    print(f"  derived {ours:8.4f} ms  {derived}, from {len(tuner.trials)} candidates in {seconds:.1f} s")
    print(f"  swept   {theirs:8.4f} ms  {swept}, from {len(case.sweep)} candidates", flush=True)
    return ours / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print(torch.cuda.get_device_name() if device == "cuda" else f"CPU, {torch.get_num_threads()} threads")
    ratios = [compare(make_case(device)) for make_case in (softmax_case, matmul_case)]
    return int(max(ratios) > ALLOWED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
