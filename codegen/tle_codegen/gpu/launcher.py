"""Launching a compiled kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tle_codegen.compat import gpu as stock
from tle_codegen.target import Artifact, Grid, KernelSource


class GpuLauncher:
    """Runs a kernel on the current stream. ``kernel`` is Triton's own object, with ``n_regs`` and ``n_spills``."""

    def __init__(self, artifact: Artifact, source: KernelSource) -> None:
        types = [parameter.type for parameter in source.parameters]
        self.kernel = stock.restore_kernel(source.name, artifact.metadata["output"], types)
        stock.load_kernel(self.kernel)

    def __call__(self, grid: Grid, args: Sequence[Any]) -> None:
        stock.launch(self.kernel, grid, args)
