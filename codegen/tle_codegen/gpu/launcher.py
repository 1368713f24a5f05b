"""Launching a compiled kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from tle_codegen.compat import gpu as stock
from tle_codegen.errors import CapacityError, LaunchError, attempt, fall_back
from tle_codegen.gpu.context import WITHOUT_TMA
from tle_codegen.gpu.tensor_maps import HostDescriptor, Requirement, TensorMap
from tle_codegen.passes.meshes import Mesh
from tle_codegen.schedule.persistence import GRID_ARGUMENTS, persistent_launch
from tle_codegen.target import OVERLAPPING, Artifact, Grid, KernelSource, Launcher, Target

_MAX_ROWS = 65535
#: For so many different sizes and strides, a kernel keeps its tensor maps.
_KEPT_MAPS = 256


class GpuLauncher:
    """Runs a kernel on the current stream. ``kernel`` is Triton's own object, with ``n_regs`` and ``n_spills``."""

    def __init__(self, artifact: Artifact, source: KernelSource, target: Target) -> None:
        self._source, self._artifact, self._target = source, artifact, target
        self._maps: list[TensorMap] = artifact.metadata["tensor_maps"]
        self._descriptors: list[HostDescriptor] = artifact.metadata["descriptors"]
        self._requirements: list[Requirement] = artifact.metadata["requirements"]
        #: How many programs of a persistent kernel are launched.
        self._resident = stock.multiprocessors() if artifact.metadata["is_persistent"] else 0
        self._mesh: Mesh | None = artifact.metadata["mesh"]
        self.kernel = self._load(artifact)
        self._origin = stock.mapped_address(torch.cuda.current_device()) if self._maps else 0
        self._launch = stock.launcher_of(self.kernel)
        #: The arguments that the tensor maps are made from.
        self._positions = sorted(set().union(*(each.formula.arguments() for each in self._requirements)))
        self._encoded = lru_cache(_KEPT_MAPS)(self._encode)

    def __call__(self, grid: Grid, args: Sequence[Any]) -> None:
        if grid[1] > _MAX_ROWS or grid[2] > _MAX_ROWS:
            message = f"on a GPU, the second and third sizes of a grid are at most {_MAX_ROWS}, and this is {grid}"
            raise LaunchError(message, self._source.location)
        launched, extended = persistent_launch(grid, args, self._resident) if self._resident else (grid, args)
        if self._requirements:
            maps = self._encoded(*[int(extended[position]) for position in self._positions])
            if isinstance(maps, str):
                with attempt(self._target.name):
                    fall_back(f"this launch does not use TMA, because {maps}", self._source.location)
                return self._without_tma(grid, args)
            extended = [*extended, *[each.rebuilt(args) for each in self._descriptors], *maps]
        if self._mesh and not self._mesh.cluster_size:
            return self._launch_cooperatively(self._mesh, launched, extended)
        return self._launch(launched, extended)

    def _launch_cooperatively(self, mesh: Mesh, grid: Grid, args: Sequence[Any]) -> None:
        workspace = torch.zeros(mesh.workspace_bytes(grid), dtype=torch.uint8, device="cuda")
        try:
            self._launch(grid, [*args, workspace.data_ptr()])
        except RuntimeError as error:
            if "cooperative launch" not in str(error):
                raise
            raise mesh.too_many(grid, "this GPU cannot run so many at once") from None

    def _encode(self, *numbers: int) -> list[Any] | str:
        """The tensor maps for a launch and their origin, or why there are none."""
        arguments = dict(zip(self._positions, numbers))
        for subject, formula, allowed in self._requirements:
            if (value := formula.evaluate(arguments)) not in allowed:
                return f"it cannot take {subject}" + f", which is {value}" * (formula.bits > 1)
        return [*(each.encode(self._origin, arguments) for each in self._maps), *[self._origin] * bool(self._maps)]

    @cached_property
    def _without_tma(self) -> Launcher:
        """It may take only those tensors for disjoint that the runtime has checked for this kernel."""
        pointers = [position for position, (_, type) in enumerate(self._source.parameters) if type.startswith("*")]
        unchecked = tuple(pair for pair in combinations(pointers, 2) if pair not in self._artifact.aliasing.disjoint)
        options = self._artifact.metadata["options"] | {WITHOUT_TMA: True, OVERLAPPING: unchecked}
        with attempt(self._target.name):
            return self._target.load(self._target.compile(self._source, options), self._source)

    def _load(self, artifact: Artifact) -> Any:
        types = [parameter.type for parameter in self._source.parameters]
        types += ["i32"] * len(GRID_ARGUMENTS) * bool(self._resident)
        types += [f"tensordesc<{types[each.position][1:]}{list(each.block)}>" for each in self._descriptors]
        types += ["nvTmaDesc"] * len(self._maps) + ["i64"] * bool(self._maps)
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
