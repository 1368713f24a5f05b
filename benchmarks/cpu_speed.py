"""The CPU target against PyTorch eager on the same cores, with Triton's interpreter beside them.

python benchmarks/cpu_speed.py [--threads N] [--interpreter] [case ...]
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cpu_kernels as kernels
import torch
import torch.nn.functional as F

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"
if not INTERPRETING:
    import tle

Run = Callable[[], torch.Tensor]


class Case(NamedTuple):
    title: str
    ours: Run
    #: Ways to do it in PyTorch: first the usual one, then others that spare allocations or suit the cache.
    peers: Sequence[Run]
    tolerance: float = 1e-5


def launching(kernel, grid, out: torch.Tensor, *args, **constants) -> Run:
    def run() -> torch.Tensor:
        kernel[grid](*args, **constants)
        return out

    return run


def add() -> Case:
    n, block = 1 << 24, 4096
    x, y, out, theirs = torch.randn(n), torch.randn(n), torch.empty(n), torch.empty(n)
    ours = launching(kernels.add, (n // block,), out, x, y, out, n, BLOCK=block)
    return Case("add, 16M elements", ours, [lambda: x + y, lambda: torch.add(x, y, out=theirs)])


def softmax() -> Case:
    x = torch.randn(4096, 1024)
    out, theirs = torch.empty_like(x), torch.empty_like(x)
    ours = launching(kernels.softmax, (4096,), out, x, out, 1024, BLOCK=1024)
    return Case("softmax, 4096 x 1024", ours, [lambda: x.softmax(1), lambda: torch.softmax(x, 1, out=theirs)])


def add_rms_norm() -> Case:
    size, eps = 4096, 1e-6
    x, residual, weight = torch.randn(size, size), torch.randn(size, size), torch.randn(size)
    out, theirs = torch.empty_like(x), torch.empty_like(x)

    def in_place() -> torch.Tensor:
        total = torch.add(x, residual, out=theirs)
        scale = (torch.linalg.vector_norm(total, dim=1, keepdim=True).square() / size + eps).rsqrt()
        return total.mul_(scale).mul_(weight)

    ours = launching(kernels.add_rms_norm, (size,), out, x, residual, weight, out, size, eps, BLOCK=size)
    peers = [lambda: F.rms_norm(x + residual, [size], weight, eps), in_place]
    return Case("add and RMS norm, 4096 x 4096", ours, peers)


def matmul() -> Case:
    size, block = 1024, 128
    a, b, out, theirs = (torch.randn(size, size) for _ in range(4))
    grid = (size // block, size // block)
    ours = launching(
        kernels.matmul, grid, out, a, b, out, size, size, size, BLOCK_M=block, BLOCK_N=block, BLOCK_K=block
    )
    return Case("matmul, 1024 cubed", ours, [lambda: a @ b, lambda: torch.mm(a, b, out=theirs)])


def sparse_attention() -> Case:
    queries, heads, keys, topk, d_v, d_rope = 64, 128, 8192, 2048, 512, 64
    dtype = torch.float32 if INTERPRETING else torch.bfloat16  # the interpreter has no bf16 arithmetic
    q, kv = torch.randn(queries, heads, d_v + d_rope).to(dtype), torch.randn(keys, d_v + d_rope).to(dtype)
    indices = torch.stack([torch.randperm(keys)[:topk] for _ in range(queries)]).int()
    out, theirs, scale = torch.empty(queries, heads, d_v, dtype=dtype), torch.empty(queries, heads, d_v), 1 / 24

    def gather_and_multiply(compute: torch.dtype, chunk: int) -> torch.Tensor:
        table = kv.to(compute)
        for start in range(0, queries, chunk):
            part = slice(start, start + chunk)
            rows = table.index_select(0, indices[part].flatten()).view(chunk, topk, -1)
            weights = torch.bmm(q[part].to(compute), rows.mT).mul_(scale).softmax(-1)
            theirs[part] = torch.bmm(weights, rows[..., :d_v])
        return theirs

    peers = [lambda chunk=chunk: gather_and_multiply(torch.float32, chunk) for chunk in (queries, 4, 1)]
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():  # without it PyTorch's bf16 product takes minutes
        peers.append(lambda: gather_and_multiply(torch.bfloat16, 4))
    arguments = q, kv, indices, out, scale, keys, topk
    plain = launching(kernels.sparse_attention, (queries,), out, *arguments, heads, d_v, d_rope, BLOCK=64)
    # The interpreter cannot run TLE's buffers, so it gets the same algorithm in plain Triton.
    ours = plain if INTERPRETING else lambda: tle.ops.sparse_mla(q, kv[:, None], indices[:, None], scale)[0]
    return Case("sparse_mla, 64 queries x 128 heads, topk 2048", ours, peers, tolerance=5e-3)


CASES = {case.__name__: case for case in (add, softmax, add_rms_norm, matmul, sparse_attention)}


def clock() -> float:
    """With one thread, CPU time is the same measure as wall time, and other processes disturb it less."""
    return time.thread_time() if torch.get_num_threads() == 1 else time.perf_counter()


def best_times(runs: Sequence[Run], rounds: int) -> list[float]:
    """Each one's best time in seconds. They take turns, so that a change in the machine's load meets them all."""
    best = [float("inf")] * len(runs)
    for _ in range(rounds):
        for number, run in enumerate(runs):
            time.sleep(0.05)  # lets the threads of the other library stop spinning
            deadline = clock() + 0.1
            while (start := clock()) < deadline:
                run()
                best[number] = min(best[number], clock() - start)
    return best


def interpreter_time(name: str) -> float:
    command = [sys.executable, __file__, name, f"--threads={torch.get_num_threads()}"]
    return float(subprocess.check_output(command, env={**os.environ, "TRITON_INTERPRET": "1"}, text=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--interpreter", action="store_true", help="also time Triton's interpreter, which is slow")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    if INTERPRETING:
        case = CASES[options.cases[0]]()
        start = clock()
        case.ours()
        print(clock() - start)
        return

    print(f"{options.threads} threads, {torch.backends.cpu.get_cpu_capability()}, PyTorch {torch.__version__}\n")
    print("| Kernel | TLE | PyTorch, as usual | PyTorch, at its best | Interpreter | Relative error |")
    print("|---|---|---|---|---|---|")
    for name in options.cases:
        case = CASES[name]()
        expected = case.peers[0]().float()
        error = float((case.ours().float() - expected).norm() / expected.norm())
        assert error < case.tolerance, f"{name} is wrong: relative error {error}"
        ours, *peers = best_times([case.ours, *case.peers], options.rounds)
        others = [peers[0], min(peers), interpreter_time(name) if options.interpreter else None]
        cells = [f"{seconds * 1e3:.1f} ms ({seconds / ours:.2f}x)" if seconds else "" for seconds in others]
        print(f"| {case.title} | {ours * 1e3:.1f} ms | {' | '.join(cells)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
