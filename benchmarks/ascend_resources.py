"""Puts TLE's Ascend output beside that of triton-ascend 3.2.0.

Both compile the same Triton source with the same `bishengir-compile`, and both results run in the simulator against
PyTorch. Nothing runs on an NPU, so this compares resources, not speed. It fails if TLE's output is wrong, takes more
UB at equal buffering, or has more scalar accesses.

triton-ascend replaces the `triton` package, so the first run installs it into an environment of its own.
"""

from __future__ import annotations

import json
import subprocess
import sys
import time
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import ascend_kernels
import torch
import triton
from triton.runtime.jit import mangle_type

import tle
from tle_codegen.ascend.abi import KernelAbi
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.memory import used_memory
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.toolchain import Toolchain

CHIP = find_chip("Ascend910B4")
PEER = "triton-ascend"
SYNC_OPS = ("set_flag", "wait_flag", "pipe_barrier", "sync_block_set", "sync_block_wait")


@dataclass
class Case:
    kernel: Any
    grid: tuple[int, int, int]
    arguments: dict[str, Any]
    constants: dict[str, int]
    expected: torch.Tensor


class Result(NamedTuple):
    ub: int
    l1: int
    workspace: int
    syncs: int
    scalar_accesses: int
    seconds: float


def cases() -> Iterator[Case]:
    x, y = torch.randn(2, 3000)
    arguments: dict[str, Any] = {"x": x, "y": y, "out": torch.empty(3000), "n": 3000}
    yield Case(ascend_kernels.add, (3, 1, 1), arguments, {"BLOCK": 1024}, x + y)

    x = torch.randn(4, 1000)
    arguments = {"x": x, "out": torch.empty_like(x), "n": 1000}
    yield Case(ascend_kernels.softmax, (4, 1, 1), arguments, {"BLOCK": 1024}, x.softmax(1))

    a, b = torch.randn(200, 150).half(), torch.randn(150, 250).half()
    arguments = {"a": a, "b": b, "out": torch.empty(200, 250).half(), "m": 200, "n": 250, "k": 150}
    tiles = {"BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64}
    yield Case(ascend_kernels.matmul, (2, 2, 1), arguments, tiles, a.float() @ b.float())

    table, indices = torch.randn(100, 512).half(), torch.randint(100, (64,), dtype=torch.int32)
    arguments = {"table": table, "indices": indices, "out": torch.empty(64, 512).half()}
    yield Case(ascend_kernels.row_gather, (2, 1, 1), arguments, {"ROWS": 32, "WIDTH": 512}, table[indices])

    q, k, v = torch.randn(3, 256, 64).half()
    arguments = {"q": q, "k": k, "v": v, "out": torch.empty_like(q), "length": 256, "scale": 0.125}
    expected = (q.float() @ k.float().T * 0.125).softmax(1) @ v.float()
    yield Case(ascend_kernels.attention, (4, 1, 1), arguments, {"BLOCK": 64, "DIM": 64}, expected)


def peer_python(environment: Path) -> Path:
    python = environment / "bin" / "python"
    if not any(environment.glob("lib/*/site-packages/triton_ascend-3.2.0.*")):
        venv.create(environment, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", f"{PEER}==3.2.0", "pybind11", "numpy"], check=True)
    return python


def compile_with_peer(python: Path, case: Case, multibuffer: bool, repeats: int) -> tuple[FinalIR, KernelAbi, float]:
    request = {
        "kernel": case.kernel.__name__,
        "types": [mangle_type(argument) for argument in case.arguments.values()],
        "constants": case.constants,
        "multibuffer": multibuffer,
        "chip": CHIP.name,
        "compiler": str(Toolchain.find(CHIP).directory / "bishengir-compile"),
        "repeats": repeats,
    }
    command = [python, Path(__file__).with_name("ascend_peer.py")]
    reply = json.loads(subprocess.check_output(command, input=json.dumps(request), text=True).splitlines()[-1])
    final = FinalIR(reply["final_ir"])
    return final, KernelAbi.read(final, case.kernel.__name__, CHIP, folded=False), reply["seconds"]


def compile_with_tle(case: Case, multibuffer: bool, repeats: int) -> tuple[FinalIR, KernelAbi, float]:
    times = []
    for _ in range(repeats):
        kernel = triton.jit(case.kernel.fn)  # A new function has nothing cached in memory.
        start = time.perf_counter()
        compiled = tle.compile(kernel, **case.arguments, **case.constants, target=CHIP.name, multibuffer=multibuffer)
        times.append(time.perf_counter() - start)
    metadata = compiled._artifact.metadata
    return FinalIR(metadata["generic"]), metadata["abi"], min(times)


def measure(case: Case, final: FinalIR, abi: KernelAbi, seconds: float) -> Result:
    out = case.arguments["out"].fill_(float("nan"))
    Kernel(final, abi, CHIP).run(case.grid, case.arguments)
    tolerance = 2e-3 if out.dtype == torch.float16 else 1e-5
    torch.testing.assert_close(out, case.expected.to(out.dtype), rtol=tolerance, atol=tolerance)

    memory, names = used_memory(final), [op.name for op in final.module.walk()]
    syncs = sum(name.removeprefix("hivm.hir.") in SYNC_OPS for name in names)
    scalar_accesses = names.count("memref.load") + names.count("memref.store")
    return Result(memory.get("UB", 0), memory.get("L1", 0), abi.workspace_bytes, syncs, scalar_accesses, seconds)


def compare(peer_environment: Path, repeats: int) -> None:
    python = peer_python(peer_environment)
    triton.knobs.compilation.always_compile = True
    torch.manual_seed(0)

    print(f"{CHIP.name}; each cell is TLE / {PEER}, and memory is in bytes\n")
    print("| Kernel | Multi-buffering | UB | L1 | Workspace | Syncs | Scalar accesses | Compile time (s) |")
    print("|---" * 8 + "|")
    losses = []
    for case in cases():
        for multibuffer in (False, True):
            ours = measure(case, *compile_with_tle(case, multibuffer, repeats))
            theirs = measure(case, *compile_with_peer(python, case, multibuffer, repeats))
            cells = [f"{round(mine, 2)} / {round(other, 2)}" for mine, other in zip(ours, theirs)]
            print("|", " | ".join([case.kernel.__name__, "on" if multibuffer else "off", *cells]), "|", flush=True)
            if ours.ub > theirs.ub or ours.scalar_accesses > theirs.scalar_accesses:
                losses.append(case.kernel.__name__)
    if losses:
        sys.exit(f"more UB or more scalar accesses than {PEER}: {', '.join(dict.fromkeys(losses))}")
