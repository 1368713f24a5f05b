"""``tle info``: what is installed, and which targets work."""

from __future__ import annotations

import importlib.util
import platform
import textwrap
from contextlib import suppress

import torch
import triton
import triton.language as tl

import tle
from tle.cli import npu_info
from tle.runtime.targets import device_target


@triton.jit
def _probe(x, out):  # type: ignore[no-untyped-def]
    offsets = tl.arange(0, 48)
    buffer = tle.dsa.alloc([48], tl.float32, tle.dsa.ascend.UB)
    tle.dsa.copy(x + offsets, buffer)
    tle.dsa.add(buffer, buffer, buffer)
    tle.dsa.copy(buffer, out + offsets)


def _runs(target: str, device: str = "cpu") -> str:
    x = torch.arange(48.0, device=device)
    out = torch.zeros_like(x)
    with tle.target(target):
        _probe[(1,)](x, out)
    return "runs" if torch.equal(out, 2 * x) else "gives wrong results: please report this"


def _compiles(target: str) -> str:
    tle.compile(_probe, torch.float32, torch.float32, target=target)
    return "compiles"


def _device(kind: str, fix: str) -> str:
    if kind == "npu":
        with suppress(tle.SetupError):  # It has a line of its own.
            npu_info.import_torch_npu()
    if not (hasattr(torch, kind) and torch.get_device_module(kind).is_available()):
        raise tle.SetupError(fix)
    return f"{_runs('cpu', kind)} on {device_target(torch.device(kind, 0))}"


def _solver() -> str:
    if not importlib.util.find_spec("z3"):
        raise tle.SetupError("Z3 is missing; install the `check` extra")
    return "works"


def info() -> int:
    versions = ", ".join(f"{package.__name__} {package.__version__}" for package in (tle, triton, torch))
    print(f"{versions}, Python {platform.python_version()}\n")
    probes = {
        "cpu": lambda: _runs("cpu"),
        "check": lambda: _runs("check"),
        "sim": lambda: _runs("sim"),
        "GPU tensors": lambda: _device("cuda", "torch sees no GPU; it takes one, its driver and a GPU build of torch"),
        "NPU tensors": lambda: _device(
            "npu", "torch sees no NPU; it takes one, its driver, and all of the last four lines"
        ),
        "cuda:90": lambda: _compiles("cuda:90"),
        "hip:gfx950": lambda: _compiles("hip:gfx950"),
        "Ascend910B4": lambda: _compiles("Ascend910B4"),
        "bounds proofs": _solver,
        **npu_info.PROBES,
    }
    for name, probe in probes.items():
        try:
            status = probe()
        except (tle.SetupError, tle.CompileError, tle.LaunchError) as error:
            status = f"unavailable: {error}"
        print(f"{name:15}{textwrap.indent(status, ' ' * 15).lstrip()}")
    return 0
