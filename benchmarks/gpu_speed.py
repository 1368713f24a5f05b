"""TLE's kernels on a Hopper GPU, against plain Triton in the same run, and FlashMLA if `flash_mla` can be imported.

python benchmarks/gpu_speed.py [--rounds N] [GROUP ...]
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import baseline_triton
import gpu_jobs
import gpu_sparse_jobs
import torch
import triton
import triton.language as tl
from gpu_jobs import Case, Run, normal, sample
from sparse_steps import flash_mla
from triton.testing import do_bench, do_bench_cudagraph

import tle
from tle.ops._kernels.addressing import Selector, View, Work
from tle.ops._kernels.portable import sparse_attention
from tle.ops._kernels.softmax import Results
from tle_codegen.gpu import Architecture

TOPK, WIDTH, VALUES, PAGE = 2048, 576, 512, 128
SCALE = WIDTH**-0.5
FLASH_MLA = "FlashMLA"
TOLERANCE, REPEATS = 5e-3, 200


def portable(q: torch.Tensor, kv: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """The kernel that the operator runs on other targets."""
    (queries, heads, _), constant = q.shape, tl.constexpr
    out, statistic = q.new_empty(queries, heads, VALUES), q.new_empty(2, queries, heads, dtype=torch.float32)
    parts = [part[..., columns] for part in (q, kv[:, 0]) for columns in (slice(VALUES), slice(VALUES, None))]
    selector = Selector(View(indices, (0, TOPK, 1)), TOPK, queries, len(kv))
    work = Work(selector, constant(heads), queries, None, tiles=queries * heads // 64)
    views = [View(part, (0, *part.stride())) for part in parts]
    results = Results(out, *statistic, None, constant(True))
    arguments = *views, None, work, results, SCALE * math.log2(math.e), VALUES, WIDTH - VALUES
    sparse_attention[(work.tiles,)](*arguments, BLOCK_H=64, BLOCK_N=64, STAGES=2)
    return out


def paged(q: torch.Tensor, kv: torch.Tensor, indices: torch.Tensor) -> Run:
    """The same problem as one packed sequence, with its keys in shuffled pages and their rope apart."""
    table = torch.randperm(len(kv) // PAGE, device="cuda")
    cache = kv.view(-1, PAGE, 1, WIDTH)[table.argsort()]
    query, query_rope, key, key_rope = (part.contiguous() for whole in (q, cache) for part in whole.split(VALUES, -1))
    lengths = torch.tensor([[len(q)], [len(kv)]], dtype=torch.int32, device="cuda")
    attend = partial(
        tle.ops.sparse_flash_attention,
        block_table=table[None].int(),
        actual_seq_lengths_query=lengths[0].clone(),
        actual_seq_lengths_kv=lengths[1].clone(),
        query_rope=query_rope,
        key_rope=key_rope,
        layout_query="TND",
        layout_kv="PA_BSND",
        sparse_mode=0,
    )
    return lambda: attend(query, key, key, indices, SCALE)[0]


def sparse(queries: int, heads: int, rows: int, is_main: bool = False, gain: int = 1) -> Case:
    """With a ``gain``, the scores are sharper, and their peaks keep growing for longer."""
    q, kv = normal(queries, heads, WIDTH) * gain, normal(rows, 1, WIDTH)
    indices = torch.rand(queries, 1, rows, device="cuda").topk(TOPK).indices.int()
    checked = sample(queries, 256)
    keys = kv[indices[checked, 0].long(), 0].double()
    expected = (q[checked].double() @ keys.mT * SCALE).softmax(-1) @ keys[..., :VALUES]
    others = {"sparse_mla": lambda: tle.ops.sparse_mla(q, kv, indices, SCALE)[0]}
    if flash_mla and queries >= 1024:  # That kernel is made for prefill.
        others[FLASH_MLA] = lambda: flash_mla.flash_mla_sparse_fwd(q, kv, indices, SCALE)[0]
    if is_main:
        others |= {
            "sparse_flash_attention, paged": paged(q, kv, indices),
            "portable kernel": partial(portable, q, kv, indices),
        }
    title = (
        f"sparse attention: {queries} queries, {heads} heads, s_kv {rows}, topk {TOPK}"
        + f", queries times {gain}" * (gain > 1)
    )
    peers = [lambda: baseline_triton.sparse_mla(q, kv, indices, SCALE)[0]]
    operations = 2 * queries * heads * TOPK * (WIDTH + VALUES)
    return Case(title, operations, checked, expected, peers, others, in_graph=queries < 1024, library=FLASH_MLA)


def prefill() -> Iterator[Case]:
    yield from (
        sparse(4096, 128, 8192, is_main=True),
        sparse(4096, 128, 8192, gain=6),
        sparse(4096, 128, 32768),
        sparse(4096, 64, 8192),
    )


def decode() -> Iterator[Case]:
    yield from (sparse(queries, 128, 32768) for queries in (1, 16, 128))


def error_of(run: Run, case: Case) -> float:
    """The largest relative error of any checked slice, so that one wrong tile cannot hide among the others."""
    difference, expected = (run()[case.checked] - case.expected).flatten(1), case.expected.flatten(1)
    error = (difference.norm(dim=1) / expected.norm(dim=1)).max().item()
    if not error < TOLERANCE:
        raise SystemExit(f"wrong result: relative error {error:.1e}")
    return error


def extra_bytes(run: Run) -> int:
    """What a call allocates at its peak, besides its first result."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    return -run().nbytes + torch.cuda.max_memory_allocated() - before


def report(case: Case, count: int) -> None:
    """The card runs at its power limit, so the kernels take turns, each for long enough to reach a steady clock."""

    def milliseconds(run: Run, duration: int) -> float:
        if case.in_graph:
            return do_bench_cudagraph(run, rep=10, return_mode="median")
        return do_bench(run, warmup=duration // 2, rep=duration, return_mode="median")

    peer = min(case.peers, key=lambda run: milliseconds(run, 60))
    runs = {"plain Triton": peer, **case.others}
    # The clock swings, and a fixed order can give one kernel the dip in every round.
    orders = [random.sample(list(runs), len(runs)) for _ in range(count)]
    rounds = [{name: milliseconds(runs[name], 160) for name in order} for order in orders]
    times = {name: statistics.median(taken[name] for taken in rounds) for name in runs}
    print(case.title + (", replayed as a CUDA graph" if case.in_graph else ""))
    for name, run in runs.items():
        first = run()
        if not (case.has_atomics or all(torch.equal(run(), first) for _ in range(REPEATS))):
            raise SystemExit(f"{name} gives different results from launch to launch")
        time, error, extra = times[name], error_of(run, case), extra_bytes(run) / 2**20
        speed = f"{time:7.3f} ms {case.operations / time / 1e9:4.0f} TFLOP/s {times['plain Triton'] / time:5.2f}x"
        if case.library in times:
            speed += f", {times[case.library] / time:4.2f}x of {case.library}"
        checks = f"error {error:.1e}, {extra:.1f} MiB extra" + f", {REPEATS} launches identical" * (
            not case.has_atomics
        )
        print(f"  {name:30} {speed}  {checks}", flush=True)


def main() -> None:
    jobs = gpu_jobs.matmul, gpu_jobs.scaled, gpu_jobs.experts, gpu_jobs.attention, gpu_jobs.pages
    steps = gpu_sparse_jobs.scores, gpu_sparse_jobs.quantised, gpu_sparse_jobs.backward
    groups = {group.__name__: group for group in (prefill, decode, *jobs, *steps)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups)} (default: all)")
    parser.add_argument("--rounds", type=int, default=15, help="how often each kernel is timed")
    options = parser.parse_args()
    names = options.groups or groups
    torch.manual_seed(0)
    random.seed(0)
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, torch {torch.__version__}")
    print(f"The H100's published peak is {Architecture.parse('cuda:90').rates['dot'] / 1e12:.0f} TFLOP/s.")
    cases = [case for name in names for case in groups[name]()]
    # The kernels compile side by side. FlashMLA calls the driver, so each thread needs the CUDA context first.
    with ThreadPoolExecutor(16, initializer=torch.cuda.synchronize) as pool:
        checks = [pool.submit(error_of, run, case) for case in cases for run in (*case.others.values(), *case.peers)]
    for check in checks:
        check.result()
    for case in cases:
        report(case, options.rounds)


if __name__ == "__main__":
    main()
