"""The Ascend target."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from tle_codegen import ir, native
from tle_codegen.ascend import toolchain
from tle_codegen.ascend.budget import TileBudget
from tle_codegen.ascend.chips import MAX_BLOCKS, find_chip
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.failures import VendorError
from tle_codegen.ascend.fallbacks import Form, fallbacks
from tle_codegen.ascend.faults import faults_of
from tle_codegen.ascend.lowering.dots import with_negative_arguments
from tle_codegen.ascend.lowering.roles import has_only_roles
from tle_codegen.ascend.options import settings_of
from tle_codegen.ascend.passes import PASSES
from tle_codegen.ascend.toolchain import Runs, Toolchain
from tle_codegen.errors import CapacityError, CompileError, LaunchError, Note, attempt
from tle_codegen.passes.threads.fusion import Unsuited
from tle_codegen.pipeline import run_passes
from tle_codegen.target import (
    OVERLAPPING,
    AliasAssumptions,
    Artifact,
    Grid,
    KernelSource,
    Launcher,
    Options,
    Target,
    replacement_in,
)

_MAX_PROGRAMS = 2**31 - 1
_SERIALIZED = "on Ascend the scopes of this kernel are serialised"
_UNSCHEDULED = "the vendor compiler divides this kernel between the cores, with less overlap; in stages of TLE's own"
#: How often the scheduler plans again after an overflow.
_MAX_REPLANS = 3


class AscendTarget(Target):
    backend = "npu"
    calls_vendor_routines = True
    has_sort = True
    replaceable_stages = ("linalg",)

    def __init__(self, chip_name: str) -> None:
        self.chip = self.machine = find_chip(chip_name)
        self.name = self.chip.name
        self.capacities = self.chip.memories
        self.cores = self.chip.cube_cores

    @cached_property
    def toolchain(self) -> Toolchain:
        return Toolchain.find(self.chip)

    def fingerprint(self) -> str:
        faults = ",".join(sorted(fault.name for fault in faults_of(self.toolchain.version)))
        return f"{self.chip.name}:{self.toolchain.fingerprint()}:{native.identity()}:{faults}"

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        function, settings = source.function, settings_of(options, self.chip, source.location)
        if negative := options.get("negative_arguments"):
            function = with_negative_arguments(function, negative)
        edited = replacement_in(options)
        if edited and settings[OVERLAPPING]:
            if function.contains("tt.dot", "tt.dot_scaled"):
                raise CompileError("the Linalg that replaces this kernel's has no syncs for that", source.location)
            settings["inject_barrier_all"] = True
        runs = Runs(is_patient=bool(edited))
        try:
            return self._best_form(function, settings, edited, runs)
        except (VendorError, CapacityError):
            finished = {key: outcome for key, outcome in runs.outcomes.items() if not outcome.unplanned}
            if len(finished) == len(runs.outcomes):
                raise
        return self._best_form(function, settings, edited, Runs(finished, is_patient=True))

    def _best_form(self, function: ir.Function, settings: dict[str, Any], edited: str | None, runs: Runs) -> Artifact:
        compile_as = partial(self._fitted, function, settings, edited, runs)
        try:
            return self._fastest_form(function, compile_as, edited)
        except (VendorError, CapacityError) as failure:
            if function.contains("tle.scope", "tle.concurrent") and not edited:
                cause = Note(
                    f"{_SERIALIZED}: on cores of their own, {failure.message.splitlines()[0]}", failure.location
                )
                with suppress(VendorError, CapacityError):
                    return self._fastest_form(function, partial(compile_as, serialized=True), edited, cause)
            raise

    def _fastest_form(
        self, function: ir.Function, compile_as: Callable[..., Artifact], edited: str | None, *causes: Note
    ) -> Artifact:
        try:
            return compile_as(Form(), causes)
        except (VendorError, CapacityError) as failure:
            deadline = time.monotonic() + toolchain.TIMEOUT_SECONDS
            for form in () if edited else fallbacks(function, failure, self.chip, faults_of(self.toolchain.version)):
                if time.monotonic() > deadline:
                    break
                with suppress(VendorError, CapacityError):
                    return compile_as(
                        form, [*causes, *(Note(cause, failure.location) for cause in form.causes(failure))]
                    )
            raise  # The first failure says most.

    def _fitted(self, *arguments: Any, **keywords: Any) -> Artifact:
        return TileBudget(self.chip.memories).fit(lambda budget: self._attempt(budget, *arguments, **keywords))

    def _attempt(
        self,
        budget: TileBudget,
        function: ir.Function,
        settings: dict[str, Any],
        replacement: str | None,
        runs: Runs,
        form: Form,
        causes: Sequence[Note] = (),
        serialized: bool = False,
        overflowed: tuple[str, ...] = (),
        fused: Note | None = None,
    ) -> Artifact:
        """Compiles one form: scheduled, with its threads on cores of their own, fused, or else serialised."""
        retry = partial(self._attempt, budget, function, settings, replacement, runs, form, fused=fused)
        context = AscendContext(
            options=settings,
            aliasing=AliasAssumptions.of(settings),
            chip=self.chip,
            toolchain=self.toolchain,
            faults=faults_of(self.toolchain.version),
            form=form,
            budget=budget,
            replacement=replacement,
            runs=runs,
            serialized=serialized or form.single_core,
            on_single_core=form.single_core,
            may_schedule=not budget.unscheduled,
            overflowed=overflowed,
            fused=fused,
        )
        may_fuse = not (fused or context.serialized or replacement) and has_only_roles(function)
        try:
            with attempt(self.name):
                for cause in filter(None, [*causes, budget.unscheduled]):
                    context.fall_back(*cause)
                return run_passes(PASSES, function, context)
        except Unsuited as unsuited:
            reason, location = unsuited.reason
        except (VendorError, CapacityError) as failure:
            if not (context.is_scheduled or may_fuse):
                raise
            if context.is_scheduled and isinstance(failure, CapacityError) and len(overflowed) < _MAX_REPLANS:
                return retry(causes, overflowed=(*overflowed, failure.space))
            reason, location = failure.message.splitlines()[0], failure.location
        if context.is_scheduled:
            budget.unscheduled = Note(f"{_UNSCHEDULED}, {reason}", location)
            return retry(causes)
        if may_fuse:
            return retry(causes, fused=Note(reason, location))
        if function.contains("tle.scope", "tle.concurrent"):
            causes = [*causes, Note(f"{_SERIALIZED}: {reason}", location)]
        elif function.contains("tle.sub_vec_id") and function.contains("tt.dot", "tt.dot_scaled"):
            causes = [*causes, Note(f"the work of the two vector cores is serialised: {reason}", location)]
        return retry(causes, serialized=True)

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

        return device.load(artifact, source, self.toolchain)
