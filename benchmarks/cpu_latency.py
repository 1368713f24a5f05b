"""What a warm launch and a cold compile cost on the CPU target.

python benchmarks/cpu_latency.py
"""

from __future__ import annotations

import time
import timeit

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


def compile_seconds(kernel: triton.JITFunction, *args: object) -> float:
    """The CPU time from Python source to object code."""
    start = time.process_time()
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        tle.compile(kernel, *args, target="cpu")
    return time.process_time() - start


def main() -> None:
    x, half, indices = torch.empty(1), torch.empty(1, dtype=torch.bfloat16), torch.empty(1, dtype=torch.int32)
    compiles = {
        "add, the first of its process": (kernels.add, x, x, x, 5000, 1024),
        "matmul": (kernels.matmul, x, x, x, 1024, 1024, 1024, 128, 128, 128),
        "sparse attention": (kernels.sparse_attention, half, half, indices, half, 0.1, 8192, 2048, 128, 512, 64, 64),
        **{
            f"{steps} steps of load, max, exp and store": (kernels.long_kernel, x, x, steps, 256) for steps in (20, 200)
        },
    }
    print("| What | Time |\n|---|---|")
    for title, arguments in compiles.items():
        print(f"| Cold compile: {title} | {compile_seconds(*arguments):.2f} s |", flush=True)
    for programs in (1, 8):
        print(f"| Warm launch: add, grid of {programs} | {launch_microseconds(programs):.1f} us |")


if __name__ == "__main__":
    main()
