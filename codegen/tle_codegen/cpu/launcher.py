"""Runs a compiled kernel on CPU tensors."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import torch

from tle_codegen import native
from tle_codegen.errors import CheckError, KernelError, LaunchError
from tle_codegen.passes.meshes import Mesh
from tle_codegen.target import Artifact, Grid, KernelSource

_MAX_RESIDENT_PROGRAMS = 1024
_HALF_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def _encoding(type: str) -> tuple[str, Callable[[Any], int | float]]:
    """The ``struct`` format of an argument's eight bytes, and what turns the argument into a number for it."""
    if type.startswith("*"):
        return "Q", methodcaller("data_ptr")
    if type in _HALF_TYPES:
        return "q", lambda number: torch.tensor(number, dtype=_HALF_TYPES[type]).view(torch.int16).item()
    if type in ("fp32", "fp64"):
        return "f4x" if type == "fp32" else "d", float
    if type.startswith("u"):
        return "Q", lambda number: int(number) % 2**64
    return "q", int


class CpuLauncher:
    def __init__(self, artifact: Artifact, source: KernelSource) -> None:
        self._mesh: Mesh | None = artifact.metadata["mesh"]
        encodings = [_encoding(parameter.type) for parameter in source.parameters] + [_encoding("*i8")] * bool(
            self._mesh
        )
        self._pack = struct.Struct("4i" + "".join(format for format, _ in encodings)).pack
        self._converters = [converter for _, converter in encodings]
        self._scratch_bytes = artifact.memory["scratch"]
        self._kernel = native.LoadedKernel(artifact.binary)
        self._sites: list[native.FailureSite] = artifact.metadata["sites"]
        self._location = source.location

    def __call__(self, grid: Grid, arguments: Sequence[Any]) -> None:
        if self._mesh:
            workspace = torch.zeros(self._mesh.workspace_bytes(grid), dtype=torch.uint8, device="cpu")
            grid, arguments = self._mesh.programs(grid, _MAX_RESIDENT_PROGRAMS), [*arguments, workspace]
        numbers = [convert(argument) for convert, argument in zip(self._converters, arguments)]
        if failure := self._kernel.run(self._pack(*grid, torch.get_num_threads(), *numbers)):
            raise self._error(failure)

    def _error(self, failure: native.Failure) -> KernelError:
        kind, message, location = ("", "", self._location) if failure.site is None else self._sites[failure.site]
        program = f"program {failure.program}"
        if failure.cause == native.Cause.OUT_OF_MEMORY:
            return LaunchError(f"cannot allocate the {self._scratch_bytes} bytes that a program's tiles take", location)
        if failure.cause == native.Cause.FAULT:
            advice = 'run it under tle.target("check") to find the element'
            return LaunchError(f"{program} accessed invalid memory here or just before; {advice}", location)
        if kind == "deadlock":
            return CheckError("deadlock", f"{message} ({program})", location)
        return LaunchError(f"assertion failed in {program}: {message}", location)
