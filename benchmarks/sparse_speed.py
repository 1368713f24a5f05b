"""Selection, decode and training on the best device present.

    python benchmarks/sparse_speed.py [REGEX] [--threads N]

On a GPU the peers are cuDNN, DeepGEMM and FlashMLA, each if it can be imported. On the CPU the peer is the fastest of
several forms in PyTorch.
"""

from __future__ import annotations

import argparse
import random
import re
import statistics
from collections.abc import Callable
from functools import partial

import sparse_steps as steps
import torch
import triton
from cpu_speed import best_times
from triton.testing import do_bench, do_bench_cudagraph

TOPK, TOLERANCE = 2048, 1e-2
ON_GPU: dict[str, Callable[[], steps.Step]] = {
    **{f"Backward, {heads} heads": partial(steps.backward, 4096, heads, TOPK) for heads in (128, 64)},
    **{f"Scores, 4096 x {keys}": partial(steps.indexer, 4096, keys) for keys in (8192, 65536)},
    **{
        f"Top-k, {rows} x {keys}": partial(steps.top_k, rows, keys, TOPK)
        for rows, keys in ((4096, 8192), (4096, 65536), (64, 131072))
    },
    "`select_keys`, 4096 x 65536": partial(steps.indexer, 4096, 65536, TOPK),
    **{
        f"fp8 decode, {batch} x {tokens} x {heads} heads": partial(steps.decode, batch, tokens, heads, TOPK)
        for batch, tokens, heads in ((128, 2, 128), (128, 2, 64), (8, 1, 128))
    },
    "Loss and its gradients, 128 heads": partial(steps.loss, 4096, 128, TOPK),
}
ON_CPU: dict[str, Callable[[], steps.Step]] = {
    "Scores, 32 x 8192": partial(steps.indexer, 32, 8192),
    "Top-k, 256 x 8192": partial(steps.top_k, 256, 8192, TOPK),
    "Top-k, 32 x 65536": partial(steps.top_k, 32, 65536, TOPK),
    "`select_keys`, 32 x 8192": partial(steps.indexer, 32, 8192, TOPK),
    "Quantising 8192 tokens, and back": partial(steps.quantise, 8192),
    "fp8 decode, 4 x 2 x 128 heads": partial(steps.decode, 4, 2, 128, TOPK),
    "Backward, 8 queries, 128 heads": partial(steps.backward, 8, 128, TOPK),
    "Loss and its gradients, 8 queries": partial(steps.loss, 8, 128, TOPK),
    "Merging two results for 64 queries": partial(steps.merge, 64),
}


def on_gpu(title: str, step: steps.Step, rounds: int) -> dict[str, float]:
    """Decode is replayed as a CUDA graph, as servers run it. The kernels take turns, as the card's clock swings."""
    runs = {"TLE": step.ours, **step.peers}
    timer = partial(do_bench_cudagraph, rep=10) if "decode" in title else partial(do_bench, warmup=10, rep=50)
    orders = [random.sample(list(runs), len(runs)) for _ in range(rounds)]
    times = [{name: timer(runs[name], return_mode="median") for name in order} for order in orders]
    return {name: statistics.median(taken[name] for taken in times) for name in runs}


def on_cpu(title: str, step: steps.Step, rounds: int) -> dict[str, float]:
    ours, *forms = best_times([step.ours, *step.forms], rounds)
    return {"TLE": ours * 1e3, "PyTorch": min(forms) * 1e3}


def checked(step: steps.Step, has_gpu: bool) -> tuple[float, str]:
    """The relative error, and on a GPU the MiB that the step holds beside its inputs and its result."""
    expected, extra = step.expected().double(), ""
    if has_gpu:
        torch.cuda.reset_peak_memory_stats()
    result = step.ours()
    if has_gpu:
        extra = f"{(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20:.0f}"
    return float((step.comparable(result) - expected).norm() / expected.norm()), extra


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="", metavar="REGEX", help="run only the steps whose names match")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="with 0, only check the results")
    options, has_gpu = parser.parse_args(), torch.cuda.is_available()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    device = torch.cuda.get_device_name() if has_gpu else f"{options.threads} threads"
    print(f"{device}, Triton {triton.__version__}, torch {torch.__version__}\n")
    print("| Step | TLE, ms | TFLOP/s | Peer | Against the peer | Error | Extra MiB |\n" + "|---" * 7 + "|")
    for title, make in (ON_GPU if has_gpu else ON_CPU).items():
        if not re.search(options.only, title):
            continue
        with torch.device("cuda" if has_gpu else "cpu"):
            step = make()
        error, extra = checked(step, has_gpu)
        if not error < TOLERANCE:
            raise SystemExit(f"{title} is wrong, with a relative error of {error:.1e}")
        if options.rounds:
            times = (on_gpu if has_gpu else on_cpu)(title, step, options.rounds)
            ours = times.pop("TLE")
            rate = f"{step.operations / ours / 1e9:.3g}" if step.operations else ""
            peer = [f"{name}, {time:.3f} ms | {time / ours:.2f}x" for name, time in times.items()] or [" | "]
            print(f"| {title} | {ours:.3f} | {rate} | {peer[0]} | {error:.0e} | {extra} |", flush=True)


if __name__ == "__main__":
    main()
