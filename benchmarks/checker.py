"""The checker against Triton's interpreter, and its growth at ten times the size: ``python benchmarks/checker.py``.

Each runs in a process of its own, on one core. Times are the least CPU time of several launches, and memory is the
peak that a launch allocates.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl

REPEATS = 3


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask) + tl.load(y + offsets, mask), mask)


@triton.jit
def softmax_kernel(x, out, columns, BLOCK: tl.constexpr):
    indices = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * columns + indices
    row = tl.load(x + offsets, indices < columns, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, weights / tl.sum(weights, 0), indices < columns)


@triton.jit
def matmul_kernel(a, b, out, n, k, BLOCK: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inner = tl.arange(0, BLOCK_K)
    left, right = a + rows * k + inner[None, :], b + inner[:, None] * n + columns
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, k, BLOCK_K):
        left_tile = tl.load(left, inner[None, :] < k - start, other=0.0)
        total = tl.dot(left_tile, tl.load(right, inner[:, None] < k - start, other=0.0), total)
        left += BLOCK_K
        right += BLOCK_K * n
    tl.store(out + rows * n + columns, total)


class Workload(NamedTuple):
    launch: Callable[[], object]
    out: torch.Tensor
    expected: torch.Tensor


def add(scale: int, block: int) -> Workload:
    n = scale * 200_000
    x, y, out = torch.randn(n), torch.randn(n), torch.empty(n)
    return Workload(lambda: add_kernel[(triton.cdiv(n, block),)](x, y, out, n, BLOCK=block), out, x + y)


def softmax(scale: int, block: int) -> Workload:
    x = torch.randn(scale * 100, block - 24)
    out = torch.empty_like(x)
    return Workload(lambda: softmax_kernel[(len(x),)](x, out, x.shape[1], BLOCK=block), out, x.softmax(1))


def matmul(scale: int, block: int) -> Workload:
    m, n, k = scale * 256, 256, 500
    a, b, out = torch.randn(m, k), torch.randn(k, n), torch.empty(m, n)
    grid = (m // block, n // block)
    return Workload(lambda: matmul_kernel[grid](a, b, out, n, k, BLOCK=block, BLOCK_K=block // 2), out, a @ b)


CASES = [(add, 1024), (add, 16384), (softmax, 1024), (matmul, 64), (matmul, 128)]


def measure(workload: Workload) -> tuple[float, int]:
    seconds = []
    for _ in range(1 + REPEATS):  # the first launch compiles
        workload.out.fill_(float("nan"))
        started = time.process_time()
        workload.launch()
        seconds.append(time.process_time() - started)
    torch.testing.assert_close(workload.out, workload.expected, rtol=1e-4, atol=1e-4)
    tracemalloc.start()
    workload.launch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(seconds[1:]), peak


def measure_in_process(scales: list[int], **environment: str) -> list[list[tuple[float, int]]]:
    command = [sys.executable, __file__, *map(str, scales)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **environment}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    if scales := sys.argv[1:]:
        if "TRITON_INTERPRET" not in os.environ:
            import tle  # noqa: F401 (importing it takes over launches on CPU tensors)
        print(json.dumps([[measure(make(int(scale), block)) for scale in scales] for make, block in CASES]))
        return
    ours, peers = measure_in_process([1, 10], TLE_TARGET="check"), measure_in_process([1], TRITON_INTERPRET="1")
    print("| Kernel | Block | Checker, ms | Interpreter, ms | Speed-up | Time at 10x | Memory at 10x |")
    print("|---" * 7 + "|")
    for (make, block), ((seconds, peak), (seconds_10x, peak_10x)), ((peer, _),) in zip(CASES, ours, peers):
        figures = f"{seconds * 1e3:.0f} | {peer * 1e3:.0f} | {peer / seconds:.1f}x"
        print(f"| {make.__name__} | {block} | {figures} | {seconds_10x / seconds:.1f}x | {peak_10x / peak:.1f}x |")


if __name__ == "__main__":
    main()
