"""The Ascend target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from tle_codegen.ascend import audit, failures
from tle_codegen.ascend.abi import KernelAbi
from tle_codegen.ascend.chips import MAX_BLOCKS, find_chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.lowering import Lowered, lower
from tle_codegen.ascend.memory import planned_buffers, used_memory
from tle_codegen.ascend.options import flags_of, settings_of
from tle_codegen.ascend.origins import Origins
from tle_codegen.ascend.toolchain import Outcome, Toolchain
from tle_codegen.errors import LaunchError
from tle_codegen.target import Artifact, Grid, KernelSource, Launcher, Options, Target

_MAX_PROGRAMS = 2**31 - 1


class AscendTarget(Target):
    backend = "npu"

    def __init__(self, chip_name: str) -> None:
        self.chip = find_chip(chip_name)
        self.name = self.chip.name
        self.capacities = self.chip.capacities

    @cached_property
    def toolchain(self) -> Toolchain:
        return Toolchain.find(self.chip)

    def fingerprint(self) -> str:
        return f"{self.chip.name}:{self.toolchain.fingerprint()}"

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        origins = Origins(source.function)
        settings = settings_of(options, self.chip, source.location)
        lowered = lower(source.function, self.chip, settings)
        outcome, final = self._run_vendor(lowered, origins)
        abi = KernelAbi.read(final, source.function.name, self.chip, folded=settings.get("fold_grid", False))
        abi = replace(abi, workspace_bytes=abi.workspace_bytes + lowered.shared_bytes)
        memory, buffers = used_memory(final), planned_buffers(final, origins)
        return Artifact(
            asm={"linalg": lowered.linalg, "hivm": self.toolchain.readable(outcome.final_ir)},
            memory=memory | ({"workspace": abi.workspace_bytes} if abi.workspace_bytes else {}),
            buffers=buffers,
            remarks=lowered.remarks,
            binary=outcome.binary,
            metadata={"generic": outcome.final_ir, "abi": abi, "settings": settings},
        )

    def _run_vendor(self, lowered: Lowered, origins: Origins) -> tuple[Outcome, FinalIR]:
        flags = flags_of(lowered.settings)
        outcome = self.toolchain.compile(lowered.linalg, [*flags, *failures.DUMP_FLAGS])
        if not outcome.final_ir or (self.toolchain.makes_binaries and not outcome.binary):
            raise failures.overflow_of(outcome, origins) or failures.rejection_of(
                outcome, origins, self.toolchain.save_reproducer(lowered.linalg, flags, outcome.log)
            )
        final = FinalIR(outcome.final_ir)
        for fault in audit.faults_in(final, self.chip.register_based):
            reproducer = self.toolchain.save_reproducer(lowered.linalg, flags, outcome.log)
            raise failures.vendor_error(*fault, origins, reproducer, [])
        return outcome, final

    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        direct = self.load_kernel(artifact, source)

        @cache
        def folded() -> Launcher:
            return self.load_kernel(self.compile(source, {**artifact.metadata["settings"], "fold_grid": True}), source)

        def launch(grid: Grid, arguments: Sequence[Any]) -> None:
            if math.prod(grid) > _MAX_PROGRAMS:
                raise LaunchError(f"the grid {grid} has over {_MAX_PROGRAMS} programs", source.location)
            (direct if artifact.metadata["abi"].block_count(grid) <= MAX_BLOCKS else folded())(grid, arguments)

        return launch

    def load_kernel(self, artifact: Artifact, source: KernelSource) -> Launcher:
        """Loads one compiled form of a kernel, for grids that it can take."""
        from tle_codegen.ascend import device  # It needs torch_npu, which compiling does not.

        return device.load(artifact, source)
