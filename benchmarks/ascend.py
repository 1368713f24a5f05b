"""TLE on Ascend, with no NPU.

speed       Estimates the operators, a matmul and causal attention at real sizes on a 910B4, after checking a small
            launch of each in the simulator. It fails if one is wrong, or misses its goal.
published   Puts the estimates of published kernels beside their measured times.
resources   Puts TLE's use of memory and syncs beside that of triton-ascend, which it installs.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ascend_published
import ascend_resources
import ascend_speed_kernels as kernels
import sparse_steps
import torch
import triton
from ascend_problems import Problem, check, floats

import tle
from tle.estimation.api import timing_only
from tle_codegen.ascend.chips import find_chip

CHIP = find_chip("Ascend910B4")
#: Huawei's operator with 16 heads and 4,096 queries, measured on a 910B4-1, from the profiles in msopmodeling 1.0.9.
VENDOR_SPARSE_SECONDS = 12_983e-6
OPERATOR, BY_HAND = "sparse_mla, 128 heads", "staged by hand, 128 heads"


@dataclass
class Case:
    name: str
    #: Takes whether to make the real size, whose floats hold anything, or a small one.
    make: Callable[[bool], Problem]
    #: The share of the cube's peak that it should reach.
    goal: float | None = None


def sparse_attention(is_real: bool, heads: int, by_hand: bool = False) -> Problem:
    """4,096 queries that each choose 2,048 of 8,192 keys."""
    queries, topk, length, scale = (4096 if is_real else 3), (2048 if is_real else 1024), 8192, 576**-0.5
    q, kv = floats(is_real, queries, heads, 576), floats(is_real, length, 1, 576)
    indices = ((torch.randperm(length)[:topk] + torch.randint(length, (queries, 1, 1))) % length).int()

    def staged() -> torch.Tensor:
        programs = CHIP.cube_cores if is_real else 1
        out, keys = q.new_empty(queries, heads, 512), q.new_empty(programs, kernels.KEY_SLOTS.value, topk, 576)
        scores = torch.empty(programs, kernels.SCORE_SLOTS.value, heads, topk)
        weights = q.new_empty(scores.shape)
        kernels.staged_sparse_attention[(programs,)](q, kv, indices, out, keys, scores, weights, queries, scale, topk)
        return out

    def expected() -> torch.Tensor:
        chosen = kv[indices[:, 0].long(), 0].float()
        return (q.float() @ chosen.mT * scale).softmax(-1) @ chosen[..., :512]

    run = staged if by_hand else lambda: tle.ops.sparse_mla(q, kv, indices, scale)[0]
    return Problem(run, expected, 2 * queries * heads * topk * (576 + 512))


def matmul(is_real: bool) -> Problem:
    m, k, n = (4096, 4096, 4096) if is_real else (200, 1000, 300)
    a, b = floats(is_real, m, k, dtype=torch.float16), floats(is_real, k, n, dtype=torch.float16)

    def run() -> torch.Tensor:
        out = a.new_empty(m, n)
        kernels.matmul[triton.cdiv(n, 256), triton.cdiv(m, 128)](a, b, out, m, n, k, 128, 256, 256)
        return out

    return Problem(run, lambda: a.float() @ b.float(), 2 * m * k * n)


def causal_attention(is_real: bool, block_m: int = 128, block_n: int = 512) -> Problem:
    """Only the scores at and below the diagonal count as work."""
    heads, length, scale = (16 if is_real else 1), (8192 if is_real else 1024), 128**-0.5
    q, k, v = (floats(is_real, heads, length, 128, dtype=torch.float16) for _ in range(3))

    def run() -> torch.Tensor:
        out = torch.empty_like(q)
        kernels.causal_attention[length // block_m, heads](q, k, v, out, length, scale, block_m, block_n, 128)
        return out

    def expected() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)

    return Problem(run, expected, 2 * heads * length * (length + 1) * 128)


def step(
    make: Callable[..., sparse_steps.Step], real: tuple[int, ...], small: tuple[int, ...], is_real: bool
) -> Problem:
    with timing_only(CHIP.name) if is_real else nullcontext():  # Making the inputs launches kernels too.
        made = make(*real if is_real else small)
    return Problem(made.ours if is_real else lambda: made.comparable(made.ours()), made.expected, made.operations)


CASES = [
    Case(OPERATOR, partial(sparse_attention, heads=128), goal=0.35),
    Case(BY_HAND, partial(sparse_attention, heads=128, by_hand=True)),
    Case("sparse_mla, 16 heads", partial(sparse_attention, heads=16)),
    Case("matmul, 4096 cubed", matmul, goal=0.70),
    Case("causal attention, 16 heads of 128, length 8192", causal_attention, goal=0.30),
    Case("mqa_logits, 512 x 8192", partial(step, sparse_steps.indexer, (512, 8192), (2, 256))),
    Case("topk_indices, 512 x 8192", partial(step, sparse_steps.top_k, (512, 8192, 2048), (2, 256, 64))),
    Case(
        "fp8 decode, 32 x 2 x 128 heads",
        partial(step, sparse_steps.decode, (32, 2, 128, 2048, 2048), (2, 1, 16, 64, 128)),
    ),
    Case("backward, 512 queries, 128 heads", partial(step, sparse_steps.backward, (512, 128, 2048), (2, 16, 64, 128))),
    Case(
        "indexer_loss and its gradients, 512 queries",
        partial(step, sparse_steps.loss, (512, 128, 2048), (2, 16, 64, 128)),
    ),
    Case("quantize_kv and back, 8192 tokens", partial(step, sparse_steps.quantise, (8192,), (128,))),
    Case("merge_attention, 512 queries", partial(step, sparse_steps.merge, (512,), (2,))),
]


def speed(options: argparse.Namespace) -> list[str]:
    """Prints a table, and returns the goals that were missed."""
    print(f"Estimates for {CHIP.name}; nothing here is measured\n")
    print("| Kernel | Time (us) | Share of the cube's peak | Goal | Busiest pipe |\n" + "|---" * 5 + "|")
    seconds, misses = {}, []
    for case in (case for case in CASES if re.search(options.only, case.name)):
        try:
            if not options.no_check:
                check(case.name, case.make(False), CHIP.name)
            problem = case.make(True)
            with timing_only(CHIP.name) as estimate:
                problem.run()
        except tle.CompileError as error:
            misses.append(f"{case.name} does not compile: {error.message.splitlines()[0]}")
            continue
        seconds[case.name], busy = estimate.seconds, estimate.busy
        share, busiest = problem.flops / estimate.seconds / CHIP.rates["dot"], max(busy, key=busy.__getitem__)
        cells = [f"{estimate.seconds * 1e6:,.0f}", f"{share:.1%}", f"{case.goal:.0%}" if case.goal else ""]
        print("|", " | ".join([case.name, *cells, f"{busiest}, {busy[busiest]:.0%}"]), "|", flush=True)
        if options.report:
            print(f"\n{estimate}\n")
        if share < (case.goal or 0):
            misses.append(f"{case.name} misses its goal")
    print(f"\nWith 16 heads, Huawei's operator was measured at {VENDOR_SPARSE_SECONDS * 1e6:,.0f} us on a 910B4-1.\n")
    if seconds.get(OPERATOR, 0) > seconds.get(BY_HAND, float("inf")):
        misses.append("sparse_mla is slower than the form that is staged by hand")
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["speed", "published", "resources"], help="default: all")
    parser.add_argument("--only", default="", metavar="REGEX", help="estimate only the cases whose names match")
    parser.add_argument("--report", action="store_true", help="also print each estimate by source line")
    parser.add_argument("--no-check", action="store_true", help="leave out the small launches in the simulator")
    parser.add_argument("--peer-env", type=Path, default=Path(__file__).parents[1] / "build" / ascend_resources.PEER)
    parser.add_argument("--repeats", type=int, default=5, help="compile time is the best of this many")
    options = parser.parse_args()
    torch.manual_seed(0)
    misses = speed(options) if options.part in (None, "speed") else []
    if options.part in (None, "published"):
        ascend_published.compare(options)
    if options.part in (None, "resources"):
        ascend_resources.compare(options.peer_env, options.repeats)
    if misses:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main()
