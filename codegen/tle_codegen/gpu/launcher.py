"""Launching a compiled kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from tle_codegen.compat import gpu as stock
from tle_codegen.errors import CapacityError, LaunchError
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher

_MOST_ROWS = 65535


class GpuLauncher:
    """Runs a kernel on the current stream. ``kernel`` is Triton's own object, with ``n_regs`` and ``n_spills``.

    A launch whose tensors share memory where the compiler took them not to gets a second, more careful kernel.
    """

    def __init__(self, artifact: Artifact, source: KernelSource, compile_careful: Callable[[], Artifact]) -> None:
        self._source = source
        self._compile_careful = compile_careful
        self._distinct: list[tuple[int, int]] = artifact.metadata["distinct"]
        self._watched = sorted({position for pair in self._distinct for position in pair})
        self.kernel = self._load(artifact)
        self._launch = stock.launcher_of(self.kernel)

    def __call__(self, grid: Grid, args: Sequence[Any]) -> None:
        if grid[1] > _MOST_ROWS or grid[2] > _MOST_ROWS:
            message = f"on a GPU, the second and third sizes of a grid are at most {_MOST_ROWS}, and this is {grid}"
            raise LaunchError(message, self._source.location)
        (self._launch_carefully if self._overlap(args) else self._launch)(grid, args)

    @cached_property
    def _launch_carefully(self) -> Launcher:
        return stock.launcher_of(self._load(self._compile_careful()))

    def _load(self, artifact: Artifact) -> Any:
        types = [parameter.type for parameter in self._source.parameters]
        try:
            return stock.load_kernel(self._source.name, artifact.metadata["output"], types)
        except OutOfResources as error:
            raise CapacityError(
                f"{self._source.name} needs too much of this GPU's {error.name}: {error.required}, of {error.limit}",
                self._source.location,
                space=error.name,
                required=error.required,
                limit=error.limit,
            ) from None

    def _overlap(self, args: Sequence[Any]) -> bool:
        extents = {position: extent_of(args[position]) for position in self._watched}
        for first, second in self._distinct:
            (start, end), (other_start, other_end) = extents[first], extents[second]
            if start < other_end and other_start < end:
                return True
        return False


def extent_of(tensor: Any) -> tuple[int, int]:
    """The addresses from a tensor's first byte to past its last. A bare address may lead anywhere."""
    if not isinstance(tensor, torch.Tensor):
        return extent_of(tensor.base) if hasattr(tensor, "base") else (0, 1 << 64)
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return start, start + (last + 1) * tensor.itemsize
