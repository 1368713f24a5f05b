"""The NVIDIA and AMD targets."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator

import triton

from tle_codegen import ir
from tle_codegen.compat import gpu as stock
from tle_codegen.compat.gpu_worker import Job, Output, TritonFailure, compile_module
from tle_codegen.errors import CapacityError, CompileError, Note
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.gpu.failures import explain
from tle_codegen.gpu.hints import apply_hints
from tle_codegen.gpu.hopper import partition, watchdog
from tle_codegen.gpu.hopper.audit import broken_assumptions
from tle_codegen.gpu.hopper.probe import probe_function, probe_holds
from tle_codegen.gpu.launcher import GpuLauncher
from tle_codegen.gpu.lowering import lower, untuned, without_stages
from tle_codegen.gpu.plan import Plan
from tle_codegen.gpu.ttir import print_ttir
from tle_codegen.target import AliasAssumptions, Artifact, KernelSource, Launcher, Options, Target

_TEXT_STAGES = ("ttir", "ttgir", "llir", "ptx", "amdgcn")
#: With more elements of a tile in each thread, generating code is slow enough to check first that it will fit.
_MAX_QUICK_ELEMENTS = 128


def _shared_bytes(output: Output) -> int:
    return int(json.loads(output.files["json"])["shared"])


class GpuTarget(Target):
    specializes_alignment = True

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.name = str(architecture)
        self.backend = architecture.backend
        self.capacities = {"shared": architecture.shared_bytes, "registers": architecture.register_bytes}
        self.replaceable_stages = ("ttir", "ttgir", "llir", "ptx" if self.backend == "cuda" else "amdgcn")
        defaults = stock.stock_options(architecture.stock, {})
        self.default_dot_precision = defaults["default_dot_input_precision"]
        self.default_imprecise_depth = defaults["max_num_imprecise_acc_default"]
        self._has_probed = False
        if self.backend == "hip":
            self.libdevice = "tle_codegen.compat.gpu_amd_libdevice"

    def fingerprint(self) -> str:
        return f"{self.name}-{stock.settings_key(self.architecture.stock)}-{watchdog.is_on()}"

    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        return GpuLauncher(artifact, source)

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        plan = Plan(self.architecture, dict(options), aliasing=AliasAssumptions.of(options))
        self._stock_options(plan, source)
        try:
            function, output = self._build(plan, source)
        except CapacityError as error:
            if not plan.is_tuned:
                raise
            plan = untuned(plan, options, error)
            function, output = self._build(plan, source)
        output = apply_hints(function, output, plan, lambda advised: self._run_triton(advised, plan, source))
        return Artifact(
            asm={stage: output.files[stage].decode() for stage in _TEXT_STAGES if stage in output.files},
            memory={"shared": _shared_bytes(output)},
            buffers=plan.buffers,
            remarks=plan.remarks,
            binary=output.files["cubin" if self.backend == "cuda" else "hsaco"],
            metadata={"output": output},
            aliasing=plan.aliasing,
        )

    def _build(self, plan: Plan, source: KernelSource) -> tuple[ir.Function, Output]:
        function = lower(source.function, plan)
        try:
            return function, self._run_triton(function, plan, source)
        except CapacityError:
            if "num_stages" in plan.options or plan.is_tuned:
                raise
        function = without_stages(function, plan)
        return function, self._run_triton(function, plan, source)

    def _stock_options(self, plan: Plan, source: KernelSource) -> dict[str, object]:
        try:
            return stock.stock_options(self.architecture.stock, plan.options)
        except (AssertionError, TypeError, ValueError) as error:
            raise CompileError(f"invalid launch option for {self.name}: {error}", source.location) from None

    def _run_triton(self, function: ir.Function, plan: Plan, source: KernelSource) -> Output:
        output = self._compile_ttir(function, plan, source)
        self._check_shared_memory(_shared_bytes(output), plan, source)
        if plan.is_tuned and (fault := next(self._audit(function, output, plan, source), None)):
            raise CompileError(
                f"Triton {triton.__version__} would give wrong results for this kernel on {self.name}: {fault}. "
                "Please report this, and use another release of Triton meanwhile",
                source.location,
            )
        return output

    def _audit(self, function: ir.Function, output: Output, plan: Plan, source: KernelSource) -> Iterator[str]:
        if "ir_override" not in plan.options:  # The author answers for a stage that replaces Triton's.
            yield from broken_assumptions(function, output, plan.threads, plan.arena_bytes)
        if not self._has_probed:
            fresh = Plan(self.architecture, {})
            probe = self._compile_ttir(partition(probe_function(), fresh), fresh, source)
            if not probe_holds(probe.files["llir"].decode()):
                yield "it does not give each thread the elements that TLE expects"
            else:
                self._has_probed = True

    def _compile_ttir(self, function: ir.Function, plan: Plan, source: KernelSource) -> Output:
        options = self._stock_options(plan, source)
        # Triton adds these later, but checks the layouts that our passes give against them at once.
        attributes = {
            "ttg.num-warps": options["num_warps"],
            "ttg.num-ctas": options["num_ctas"],
            "ttg.threads-per-warp": self.architecture.warp_size,
            "ttg.target": self.name,
        }
        text = print_ttir(function, attributes)
        largest = max((math.prod(value.shape) for op in function.walk() for value in op.operands), default=1)
        limit = self.architecture.shared_bytes if largest > _MAX_QUICK_ELEMENTS * plan.threads else None
        try:
            return compile_module(Job(function.name, text, self.architecture.stock, options, limit))
        except TritonFailure as failure:
            raise explain(failure, function, self.name) from None

    def _check_shared_memory(self, required: int, plan: Plan, source: KernelSource) -> None:
        limit = self.architecture.shared_bytes
        if required > limit:
            raise CapacityError(
                f"{source.name} needs {required:,} bytes of shared memory, and {self.name} has {limit:,}; "
                "use smaller tiles or fewer stages",
                source.location,
                [Note(f"{buffer.name} holds {buffer.bytes:,} bytes", buffer.location) for buffer in plan.buffers],
                space="shared",
                required=required,
                limit=limit,
            )
