"""Compiles as the Ascend target does, and loads the result into the simulator."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.ascend.target import AscendTarget
from tle_codegen.errors import CheckError, CompileError, KernelError, LaunchError, Note
from tle_codegen.machine import Feature
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher, Target

from .faults import Fault, Stop, Unknown
from .kernel import Kernel

_DEFAULT_CHIP = "Ascend910B4"
#: What takes the place of ``Kernel.run`` while launches are estimated.
runner: ContextVar[Callable[[Kernel, KernelSource, Grid, Mapping[str, Any]], None] | None] = ContextVar(
    "runner", default=None
)


def create_target(name: str) -> Target:
    chip = find_chip(name.partition(":")[2] or _DEFAULT_CHIP)
    if chip.has(Feature.VECTOR_REGISTERS):
        raise ValueError(f"the simulator runs code for 910B and 910_93 chips, not for {chip.name}")
    return SimulatorTarget(chip.name)


class SimulatorTarget(AscendTarget):
    #: A custom op's routine is machine code, so its portable body runs instead.
    calls_vendor_routines = False

    def __init__(self, chip_name: str) -> None:
        super().__init__(chip_name)
        self.name = f"sim:{chip_name}"

    def fingerprint(self) -> str:
        return f"sim:{super().fingerprint()}"

    def load_kernel(self, artifact: Artifact, source: KernelSource) -> Launcher:
        with _reported_in(source):
            kernel = Kernel(FinalIR(artifact.metadata["generic"]), artifact.metadata["abi"], self.chip)

        def launch(grid: Grid, arguments: Sequence[Any]) -> None:
            named = dict(zip((parameter.name for parameter in source.parameters), arguments))
            with _reported_in(source):
                if run := runner.get():
                    run(kernel, source, grid, named)
                else:
                    kernel.run(grid, named)

        return launch


@contextmanager
def _reported_in(source: KernelSource) -> Iterator[None]:
    try:
        yield
    except Stop as stop:
        raise _kernel_error(stop, SourceMap(source.function)) from None


def _kernel_error(stop: Stop, source_map: SourceMap) -> KernelError:
    location = source_map.location(stop.op.location if stop.op else None)
    notes = [Note(message, source_map.location(op.location) if op else None) for message, op in stop.notes]
    if isinstance(stop, Fault):
        return CheckError(stop.kind, str(stop), location, notes)
    if isinstance(stop, Unknown):
        return CompileError(f"the simulator does not know {stop}, which the vendor compiler emitted", location, notes)
    return LaunchError(f"assertion failed: {stop}", location, notes)
