"""Compiles as the Ascend target does, and loads the result into the simulator."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.origins import Origins
from tle_codegen.ascend.target import AscendTarget
from tle_codegen.errors import CheckError, CompileError, KernelError, LaunchError, Note
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher, Parameter, Target

from .faults import Fault, Stop, Unknown
from .kernel import Kernel
from .memory import Buffer

_DEFAULT_CHIP = "Ascend910B4"


def create_target(name: str) -> Target:
    chip = find_chip(name.partition(":")[2] or _DEFAULT_CHIP)
    if chip.register_based:
        raise ValueError(f"the simulator runs code for 910B and 910_93 chips, not for {chip.name}")
    return SimulatorTarget(chip.name)


class SimulatorTarget(AscendTarget):
    def __init__(self, chip_name: str) -> None:
        super().__init__(chip_name)
        self.name = f"sim:{chip_name}"

    def load_kernel(self, artifact: Artifact, source: KernelSource) -> Launcher:
        with _reported_in(source):
            kernel = Kernel(FinalIR(artifact.metadata["generic"]), artifact.metadata["abi"], self.chip)

        def launch(grid: Grid, arguments: Sequence[Any]) -> None:
            with _reported_in(source):
                kernel.run(grid, _bind(source.parameters, arguments))

        return launch


def _bind(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any]:
    """A pointer may reach all of its tensor's storage. Tensors that share storage share a memory."""
    memories: dict[int, np.ndarray] = {}

    def buffer(name: str, tensor: Any) -> Buffer:
        storage = (tensor if isinstance(tensor, torch.Tensor) else tensor.base).untyped_storage()
        start, size = storage.data_ptr(), storage.nbytes()
        memory = memories.setdefault(start, np.frombuffer((ctypes.c_uint8 * size).from_address(start), np.uint8))
        return Buffer.whole(f"`{name}`", memory, tensor.data_ptr() - start)

    return [
        buffer(parameter.name, argument) if parameter.type.startswith("*") else argument
        for parameter, argument in zip(parameters, arguments)
    ]


@contextmanager
def _reported_in(source: KernelSource) -> Iterator[None]:
    try:
        yield
    except Stop as stop:
        raise _kernel_error(stop, Origins(source.function)) from None


def _kernel_error(stop: Stop, origins: Origins) -> KernelError:
    location = origins.location(stop.op.location if stop.op else None)
    notes = [Note(message, op and origins.location(op.location)) for message, op in stop.notes]
    if isinstance(stop, Fault):
        return CheckError(stop.kind, str(stop), location, notes)
    if isinstance(stop, Unknown):
        return CompileError(f"the simulator does not know {stop}, which the vendor compiler emitted", location, notes)
    return LaunchError(f"assertion failed: {stop}", location, notes)
