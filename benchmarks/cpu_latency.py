"""What a warm launch and a cold compile cost on the CPU target.

python benchmarks/cpu_latency.py
"""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable
from functools import partial

import cpu_kernels as kernels
import torch
import triton

import tle


def launch_microseconds(programs: int) -> float:
    x, y, out = (torch.randn(programs * 128) for _ in range(3))

    def launch() -> None:
        kernels.add[(programs,)](x, y, out, programs * 128, BLOCK=128)

    seconds = min(timeit.repeat(launch, number=20, repeat=1000)) / 20
    assert torch.equal(out, x + y)
    return seconds * 1e6


def compile_seconds(work: Callable[[], object]) -> float:
    """The CPU time from Python source to object code."""
    start = time.process_time()
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        work()
    return time.process_time() - start


def main() -> None:
    x, half = torch.empty(1), torch.zeros(1, 128, 576, dtype=torch.bfloat16)
    indices = torch.zeros(1, 1, 128, dtype=torch.int32)
    compiling = partial(partial, tle.compile, target="cpu")
    compiles = {
        "add, the first of its process": compiling(kernels.add, x, x, x, 5000, 1024),
        "matmul": compiling(kernels.matmul, x, x, x, 1024, 1024, 1024, 128, 128, 128),
        "sparse_mla, with a tiny launch": partial(tle.ops.sparse_mla, half, half[:, :1], indices, 0.1),
        "20 steps of load, max, exp and store": compiling(kernels.long_kernel, x, x, 20, 256),
        "200 such steps": compiling(kernels.long_kernel, x, x, 200, 256),
    }
    print("| What | Time |\n|---|---|")
    for title, work in compiles.items():
        print(f"| Cold compile: {title} | {compile_seconds(work):.2f} s |", flush=True)
    for programs in (1, 8):
        print(f"| Warm launch: add, grid of {programs} | {launch_microseconds(programs):.1f} us |")


if __name__ == "__main__":
    main()
