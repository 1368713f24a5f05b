"""Puts the model's estimates beside times that others have measured on the chips.

The sources are pto-isa 3186c38 (``kernels/manual``), tilelang-ascend 95acbd7 (``bench_sfa``), and the medians of the
profiles of Huawei's operators in msopmodeling 1.0.9. Those that say "A3" are taken to be of an Ascend910_9382.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import ascend_published_kernels as kernels
import torch
from ascend_problems import Problem, check, floats

from tle.estimation.api import timing_only
from tle_codegen.ascend.chips import Chip, find_chip

A3, B2, B4 = map(find_chip, ["Ascend910_9382", "Ascend910B2", "Ascend910B4-1"])


class Case(NamedTuple):
    name: str
    chip: Chip
    #: Takes the chip, and whether to make the real size or a small one.
    make: Callable[[Chip, bool], Problem]
    microseconds: float
    #: Whether its time played no part in choosing between the sources of the model's figures.
    is_held_out: bool = True


class SparseForm(NamedTuple):
    heads: int
    keys: int
    #: How many gathered rows leave UB in one copy.
    batch: int
    #: Of TileLang's forms, how many steps each stage does before the next one starts. None stands for Huawei's form.
    together: int | None = None


def matmul(m: int, k: int, n: int, dtypes: tuple[torch.dtype, torch.dtype], chip: Chip, is_real: bool) -> Problem:
    m, k, n = (m, k, n) if is_real else (256, 512, 256)
    a, b = floats(is_real, m, k, dtype=dtypes[0]), floats(is_real, n, k, dtype=dtypes[0])

    def run() -> torch.Tensor:
        out = torch.empty(m, n, dtype=dtypes[1])
        kernels.matmul[(chip.cube_cores,)](a, b, out, m, n, k)
        return out

    return Problem(run, lambda: a.float() @ b.float().T)


def add(columns: int, chip: Chip, is_real: bool) -> Problem:
    x, y = (floats(is_real, 4096 if is_real else 8, columns) for _ in range(2))

    def run() -> torch.Tensor:
        kernels.add[(chip.vector_cores,)](x, y, out := torch.empty_like(x), x.numel(), 8192)
        return out

    return Problem(run, lambda: x.float() + y.float())


def rms_norm(columns: int, chip: Chip, is_real: bool) -> Problem:
    x, gain = floats(is_real, 4096 if is_real else 8, columns), floats(is_real, columns)

    def run() -> torch.Tensor:
        kernels.rms_norm[(chip.vector_cores,)](
            x, gain, out := torch.empty_like(x), len(x), columns, 1 if columns > 2048 else 4
        )
        return out

    return Problem(run, lambda: torch.rms_norm(x.float(), [columns], gain.float(), 1e-6))


def top_values(rows: int, chip: Chip, is_real: bool) -> Problem:
    x = floats(is_real, rows if is_real else 4, 1024, dtype=torch.float32)

    def run() -> torch.Tensor:
        kernels.top_values[(chip.vector_cores,)](x, out := x.new_empty(len(x), 1000), len(x), 1024, 1000)
        return out

    return Problem(run, lambda: x.topk(1000).values)


def _rings(programs: int, *slots: tuple[int, torch.dtype]) -> list[torch.Tensor]:
    return [torch.empty(programs, kernels.SLOTS.value, size, dtype=dtype) for size, dtype in slots]


def flash_attention(length: int, chip: Chip, is_real: bool) -> Problem:
    length = length if is_real else 512
    q, k, v = (floats(is_real, length, 128, dtype=torch.float16) for _ in range(3))

    def run() -> torch.Tensor:
        slots = (128 * 256, torch.float32), (128 * 256, q.dtype), (128 * 128, torch.float32), (128, torch.float32)
        out, rings = torch.empty_like(q), _rings(length // 128, *slots)
        kernels.flash_attention[(length // 128,)](q, k, v, out, *rings, length, 128**-0.5, multibuffer=False)
        return out

    return Problem(run, lambda: (q.float() @ k.float().T * 128**-0.5).softmax(1) @ v.float())


def sparse_attention(form: SparseForm, queries: int, heads: int, chip: Chip, is_real: bool) -> Problem:
    """Each query chooses 2,048 of 2,560 keys."""
    queries, heads, topk = (queries, heads, 2048) if is_real else (1, form.heads, 4 * form.keys)
    q, kv, scale = floats(is_real, queries, heads, 576), floats(is_real, 20, 128, 576), 576**-0.5
    pages, indices = torch.randperm(20).int(), torch.rand(queries, 2560).topk(topk).indices.int()

    def run() -> torch.Tensor:
        groups, scores = queries * heads // form.heads, form.heads * form.keys
        slots = (
            (form.keys * 576, q.dtype),
            (scores, torch.float32),
            (scores, q.dtype),
            (form.heads * 512, torch.float32),
        )
        out, programs = q.new_empty(queries, heads, 512), min(groups, chip.cube_cores)
        arguments = q, kv, pages, indices, out, *_rings(programs, *slots), groups, scale, heads, topk, *form[:3]
        if form.together:
            kernels.tilelang_sparse_attention[(programs,)](*arguments, form.together, multibuffer=False)
        else:
            kernels.huawei_sparse_attention[(programs,)](*arguments, multibuffer=False)
        return out

    def expected() -> torch.Tensor:
        chosen = kv[pages].flatten(0, 1)[indices].float()
        return (q.float() @ chosen.mT * scale).softmax(-1) @ chosen[..., :512]

    return Problem(run, expected)


def cases() -> Iterator[Case]:
    for size, time, is_held_out in (1536, 38.8, False), (3072, 206.7, True), (6144, 1506, False), (7680, 3168, True):
        make = partial(matmul, size, size, size, (torch.float16, torch.float32))
        yield Case(f"pto-isa's matmul, {size} cubed", A3, make, time, is_held_out)
    for shape, time in ((4096, 7168, 4608), 1187), ((4096, 2048, 7168), 515):
        make = partial(matmul, *shape, (torch.bfloat16, torch.bfloat16))
        yield Case(f"Huawei's matmul, {' x '.join(map(str, shape))}", B4, make, time, False)
    for columns, time in (7168, 138), (2048, 45):
        yield Case(f"Huawei's add, 4096 x {columns}", B4, partial(add, columns), time, False)
    for columns, time in (7168, 150), (1536, 41):
        yield Case(f"Huawei's RMS norm, 4096 x {columns}", B4, partial(rms_norm, columns), time)
    for length, time in (1024, 21.0), (2048, 32.5), (4096, 88.9), (8192, 292.6), (16384, 909), (32768, 3263):
        yield Case(f"pto-isa's attention, length {length}", B2, partial(flash_attention, length), time)
    for rows, time in (2304, 161), (3456, 239), (4800, 324):
        yield Case(f"pto-isa's top-k, {rows} rows", A3, partial(top_values, rows), time)
    for name, form, time, is_held_out in [
        ("1, row by row", SparseForm(64, 64, 1, 1), 602, True),
        ("2, batched", SparseForm(16, 64, 32, 1), 347, True),
        ("3, pipelined", SparseForm(16, 64, 32, 2), 127, True),
        ("4, 256 keys a step", SparseForm(16, 256, 32, 1), 109, False),
    ]:
        yield Case(
            f"TileLang's sparse attention {name}", A3, partial(sparse_attention, form, 1, 128), time, is_held_out
        )
    for queries, time in (1, 86.8), (8, 89.4), (4096, 12983):
        make = partial(sparse_attention, SparseForm(16, 512, 32), queries, 16)
        yield Case(f"Huawei's sparse attention, {queries} x 16 heads", B4, make, time, False)


def compare(options: argparse.Namespace) -> None:
    print("| Kernel | Chip | Measured (us) | Estimated (us) | Error | Held out |\n" + "|---" * 6 + "|")
    for case in (case for case in cases() if re.search(options.only, case.name)):
        if not options.no_check:
            check(case.name, case.make(case.chip, False), case.chip.name)
        problem = case.make(case.chip, True)
        with timing_only(case.chip.name) as estimate:
            problem.run()
        time, chip = estimate.seconds * 1e6, case.chip.name.removeprefix("Ascend")
        cells = [f"{case.microseconds:,.0f}", f"{time:,.0f}", f"{time / case.microseconds - 1:+.0%}"]
        print("|", " | ".join([case.name, chip, *cells, "yes" if case.is_held_out else "no"]), "|", flush=True)
        if options.report:
            print(f"\n{estimate}\n")
    print()
