"""The Ascend target."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from tle_codegen import ir, native
from tle_codegen.ascend import failures, memory, toolchain
from tle_codegen.ascend.abi import KernelAbi
from tle_codegen.ascend.audit import checks as audit
from tle_codegen.ascend.audit.flags import unbalanced_flags
from tle_codegen.ascend.chips import MAX_BLOCKS, find_chip
from tle_codegen.ascend.fallbacks import Form, fallbacks
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ascend.lowering.dots import with_negative_arguments
from tle_codegen.ascend.options import settings_of
from tle_codegen.ascend.passes import Lowered, lower
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.ascend.toolchain import Toolchain
from tle_codegen.errors import CompileError, LaunchError, attempt, warn
from tle_codegen.interrupts import run_in_parallel
from tle_codegen.location import Location
from tle_codegen.machine import Feature
from tle_codegen.passes import expand_descriptors
from tle_codegen.target import OVERLAPPING, Artifact, Grid, KernelSource, Launcher, Options, Target, replacement_in

_MAX_PROGRAMS = 2**31 - 1


class AscendTarget(Target):
    backend = "npu"
    calls_vendor_routines = True
    replaceable_stages = ("linalg",)

    def __init__(self, chip_name: str) -> None:
        self.chip = find_chip(chip_name)
        self.name = self.chip.name
        self.capacities = self.chip.memories
        self.cores = self.chip.cube_cores

    @cached_property
    def toolchain(self) -> Toolchain:
        return Toolchain.find(self.chip)

    def fingerprint(self) -> str:
        return f"{self.chip.name}:{self.toolchain.fingerprint()}:{native.identity()}"

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        function, settings = expand_descriptors(source.function), settings_of(options, self.chip, source.location)
        if negative := options.get("negative_arguments"):
            function = with_negative_arguments(function, negative)
        edited = replacement_in(options)
        if edited and settings[OVERLAPPING]:
            if function.contains("tt.dot", "tt.dot_scaled"):
                raise CompileError("the Linalg that replaces this kernel's has no syncs for that", source.location)
            settings["inject_barrier_all"] = True
        tried: list[Lowered] = []
        try:
            tried.append(lowered := lower(function, self.chip, settings, Form()))
            lowered.linalg = edited or lowered.linalg
            return self._compile(function, settings, lowered)
        except CompileError as failure:
            if edited or not (artifact := self._try_otherwise(function, settings, failure, tried)):
                raise
            return artifact

    def _try_otherwise(
        self, function: ir.Function, settings: dict[str, Any], failure: CompileError, tried: list[Lowered]
    ) -> Artifact | None:
        """The ways round the vendor compiler's weak spots. If none works, its first failure says most."""
        if self.chip.has(Feature.A5_COMPILER) and isinstance(failure, failures.VendorError):
            plainer = {**settings, "enable_auto_vectorize_v2": False}
            with suppress(CompileError):
                return self._compile(function, plainer, lower(function, self.chip, plainer, Form()))
        deadline = time.monotonic() + toolchain.TIMEOUT_SECONDS
        for form in fallbacks(function, failure):
            with suppress(CompileError):
                lowered = lower(function, self.chip, settings, form)
                if lowered in tried or time.monotonic() > deadline:
                    continue
                tried.append(lowered)
                artifact = self._compile(function, settings, lowered)
                for message in form.warnings():
                    warn(message, failure.location)
                return artifact
        return None

    def _compile(self, function: ir.Function, settings: dict[str, Any], lowered: Lowered) -> Artifact:
        source_map = SourceMap(function)
        flags = lowered.flags + _link_flags(function)
        outcome = self.toolchain.compile(lowered.linalg, [*flags, *failures.DUMP_FLAGS])
        reproducer = partial(self.toolchain.save_reproducer, lowered.linalg, flags, outcome.log)
        if outcome.status != 0 or not outcome.final_ir:
            raise failures.overflow_of(outcome, source_map) or failures.rejection_of(outcome, source_map, reproducer())
        readers = self.toolchain.readable, FinalIR
        readable, final = run_in_parallel([partial(read, outcome.final_ir) for read in readers], len(readers))
        for fault in audit.faults_in(final, self.chip):
            raise failures.vendor_error(*fault, source_map, reproducer(), [])
        for op in () if self.chip.has(Feature.A5_COMPILER) or lowered.has_own_syncs else unbalanced_flags(final):
            what = "does not pair the sets and waits of the flag that the cores use here"
            raise failures.vendor_error(what, op.location, source_map, reproducer(), [], failures.FlagError)
        buffers = memory.planned_buffers(final, source_map)
        if unplanned := failures.failed_ir(outcome):
            memory.warn_of_lost_copies(unplanned, buffers, source_map)
        abi = KernelAbi.read(final, function.name, self.chip, settings.get("fold_grid", False), lowered.shared_bytes)
        return Artifact(
            asm={"linalg": lowered.linalg, "hivm": readable},
            memory=memory.used_memory(final) | ({"workspace": abi.workspace_bytes} if abi.workspace_bytes else {}),
            buffers=buffers,
            remarks=lowered.remarks,
            binary=outcome.binary,
            aliasing=lowered.aliasing,
            metadata={
                "generic": outcome.final_ir,
                "abi": abi,
                "settings": settings,
                "barrier": _barrier(function),
                "multiplies": function.contains("tt.dot", "tt.dot_scaled"),
            },
        )

    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        abi, barrier = artifact.metadata["abi"], artifact.metadata["barrier"]
        integers = [position for position, parameter in enumerate(source.parameters) if parameter.type[0] == "i"]
        possible_strides = integers if artifact.metadata["multiplies"] else []
        forms: dict[tuple[bool, tuple[int, ...]], Launcher] = {(False, ()): self.load_kernel(artifact, source)}

        def form_for(grid: Grid, arguments: Sequence[Any]) -> Launcher:
            """A grid that must be folded, or a stride that is negative, needs another compile."""
            folded = abi.block_count(grid) > MAX_BLOCKS
            negative = tuple(position for position in possible_strides if arguments[position] < 0)
            if (folded, negative) not in forms:
                options = {**artifact.metadata["settings"], "negative_arguments": negative}
                options |= {"fold_grid": True} if folded else {}
                with attempt(self.name):
                    compiled = self.compile(source, options)
                forms[folded, negative] = self.load_kernel(compiled, source)
            return forms[folded, negative]

        def launch(grid: Grid, arguments: Sequence[Any]) -> None:
            programs = math.prod(grid)
            if programs > _MAX_PROGRAMS:
                raise LaunchError(f"the grid {grid} has over {_MAX_PROGRAMS} programs", source.location)
            if barrier and programs > abi.resident_blocks:
                message = f"this barrier waits for all {programs} programs, but {self.chip.name} runs only"
                raise LaunchError(f"{message} {abi.resident_blocks} at once", barrier)
            form_for(grid, arguments)(grid, arguments)

        return launch

    def load_kernel(self, artifact: Artifact, source: KernelSource) -> Launcher:
        """Loads one compiled form of a kernel, for grids that it can take."""
        from tle_codegen.ascend import device  # It needs torch_npu, which compiling does not.

        return device.load(artifact, source)


def _link_flags(function: ir.Function) -> list[str]:
    libraries = {op.attrs["bitcode"] for op in function.walk() if op.name == "tle.custom"} - {None}
    return [f"--link-aicore-bitcode={','.join(sorted(libraries))}"] if libraries else []


def _barrier(function: ir.Function) -> Location | None:
    """Where the kernel waits for all its programs."""
    barriers = (op for op in function.walk() if op.name == "tle.sync_block_all")
    return next((op.location for op in barriers if op.attrs["mode"] != "all_sub_vector"), None)
