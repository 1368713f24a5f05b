"""Launching a compiled kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from tle_codegen.compat import gpu as stock
from tle_codegen.errors import CapacityError, LaunchError
from tle_codegen.passes.meshes import Mesh
from tle_codegen.schedule.persistence import GRID_ARGUMENTS, persistent_launch
from tle_codegen.target import Artifact, Grid, KernelSource

_MAX_ROWS = 65535


class GpuLauncher:
    """Runs a kernel on the current stream. ``kernel`` is Triton's own object, with ``n_regs`` and ``n_spills``."""

    def __init__(self, artifact: Artifact, source: KernelSource) -> None:
        self._source = source
        #: How many programs of a persistent kernel are launched.
        self._resident = stock.multiprocessors() if artifact.metadata["is_persistent"] else 0
        self._mesh: Mesh | None = artifact.metadata["mesh"]
        self.kernel = self._load(artifact)
        self._launch = stock.launcher_of(self.kernel)

    def __call__(self, grid: Grid, args: Sequence[Any]) -> None:
        if grid[1] > _MAX_ROWS or grid[2] > _MAX_ROWS:
            message = f"on a GPU, the second and third sizes of a grid are at most {_MAX_ROWS}, and this is {grid}"
            raise LaunchError(message, self._source.location)
        if self._resident:
            grid, args = persistent_launch(grid, args, self._resident)
        if self._mesh and not self._mesh.cluster_size:
            self._launch_cooperatively(self._mesh, grid, args)
        else:
            self._launch(grid, args)

    def _launch_cooperatively(self, mesh: Mesh, grid: Grid, args: Sequence[Any]) -> None:
        workspace = torch.zeros(mesh.workspace_bytes(grid), dtype=torch.uint8, device="cuda")
        try:
            self._launch(grid, [*args, workspace.data_ptr()])
        except RuntimeError as error:
            if "cooperative launch" not in str(error):
                raise
            raise mesh.too_many(grid, "this GPU cannot run so many at once") from None

    def _load(self, artifact: Artifact) -> Any:
        types = [parameter.type for parameter in self._source.parameters]
        types += ["i32"] * len(GRID_ARGUMENTS) * bool(self._resident)
        output = artifact.metadata["output"]
        if self._mesh:
            output = stock.launched_together(output, self._mesh.cluster_size)
            types += [] if self._mesh.cluster_size else ["i64"]
        try:
            return stock.load_kernel(self._source.name, output, types)
        except OutOfResources as error:
            raise CapacityError(
                f"{self._source.name} needs too much of this GPU's {error.name}: {error.required}, of {error.limit}",
                self._source.location,
                space=error.name,
                required=error.required,
                limit=error.limit,
            ) from None
