"""Gives an estimated launch its results, in the most faithful way that takes seconds."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from tle.estimation.records import Results
from tle.runtime.artifacts import cached_artifact, source_key
from tle.runtime.overlap import OverlapGuard
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.timing import LaunchTiming
from tle_codegen.errors import CompileError, SetupError, collect_warnings, suppress_refusals, warn
from tle_codegen.target import Grid, KernelSource, Launcher, get_target

#: Limits on a launch's accesses, and on the cycles that its cube and vector pipes work, summed over all cores.
#: They are counts, so that a launch gets the same treatment on every machine.
MAX_SIMULATED_ACCESSES, MAX_SIMULATED_CYCLES, MAX_NATIVE_CYCLES = 30_000, 2e6, 4e7
_NATIVE: WeakKeyDictionary[KernelSource, Launcher] = WeakKeyDictionary()


def compute_results(
    kernel: Kernel, source: KernelSource, grid: Grid, arguments: Mapping[str, Any], timing: LaunchTiming
) -> Results:
    cycles = sum(spent for load, spent in timing.busy.items() if load.pipe in ("M", "V"))
    if timing.accesses <= MAX_SIMULATED_ACCESSES and cycles <= MAX_SIMULATED_CYCLES:
        kernel.run(grid, arguments)
        return Results.SIMULATED
    written = {name: _tensor(value) for name, value in arguments.items() if name in timing.outputs}
    floats = {name: tensor for name, tensor in written.items() if tensor.is_floating_point()}
    # Nothing marks an integer as missing, and the next launch may take it for an index.
    is_markable = floats and None not in timing.outputs and not written.keys() - floats.keys() - timing.inputs
    if cycles <= MAX_NATIVE_CYCLES or not is_markable:
        with suppress_refusals(CompileError, SetupError):
            _native(source)(grid, [*arguments.values()])
            return Results.NATIVE
        kernel.run(grid, arguments)
        return Results.SIMULATED
    for tensor in floats.values():
        once = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride())]
        tensor.detach().as_strided(once, tensor.stride()).fill_(torch.nan)
    names = ", ".join(f"`{name}`" for name in floats)
    warn(
        f"this launch is too large to compute here, so it was only timed. Its results are missing, and NaN now fills "
        f"{names}; launch it outside tle.estimate to compute them",
        source.location,
    )
    return Results.MISSING


def _tensor(argument: Any) -> torch.Tensor:
    tensor: torch.Tensor = argument if isinstance(argument, torch.Tensor) else argument.base
    return tensor


def _native(source: KernelSource) -> Launcher:
    """The same IR on the CPU target, whose fallbacks say nothing about the chip."""
    if source not in _NATIVE:
        cpu, key = get_target("cpu"), source_key(source, {})
        with collect_warnings():
            artifact = cached_artifact(key and f"{key}estimate{cpu.fingerprint()}", partial(cpu.compile, source, {}))
        _NATIVE[source] = OverlapGuard(cpu.load(artifact, source), artifact.aliasing.disjoint, cpu, source, {})
    return _NATIVE[source]
