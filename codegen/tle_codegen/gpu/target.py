"""The NVIDIA and AMD targets."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import triton

from tle_codegen import ir
from tle_codegen.compat import gpu as stock
from tle_codegen.compat.gpu_worker import Job, Output, TritonFailure, compile_module
from tle_codegen.errors import CapacityError, CompileError, InternalError, Note, ToolchainError, attempt
from tle_codegen.gpu.addressed import addressed_buffers
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.failures import explain
from tle_codegen.gpu.hints import apply_hints
from tle_codegen.gpu.hopper import watchdog
from tle_codegen.gpu.hopper.arena import shortage
from tle_codegen.gpu.hopper.audit import broken_assumptions
from tle_codegen.gpu.hopper.probe import probe_function, probe_holds
from tle_codegen.gpu.hopper.roles import partition_roles
from tle_codegen.gpu.launcher import GpuLauncher
from tle_codegen.gpu.lowering import PASSES
from tle_codegen.gpu.resources import resource_remarks
from tle_codegen.gpu.ttir import print_ttir
from tle_codegen.passes.meshes import Mesh
from tle_codegen.pipeline import Pass, dumping_passes, run_passes
from tle_codegen.target import AliasAssumptions, Artifact, KernelSource, Launcher, Options, Target

_TEXT_STAGES = ("ttir", "ttgir", "llir", "ptx", "amdgcn")
#: With more elements of a tile in each thread, generating code is slow enough to check first that it will fit.
_MAX_QUICK_ELEMENTS = 128
#: The optimiser in Triton 3.9's LLVM ends so on a few loops with a switch.
_BROKEN_BY_LLVM = "PHI node has multiple entries for the same basic block"
_NO_STAGES = "loops are not pipelined, as their stages do not fit in shared memory"


def _shared_bytes(output: Output) -> int:
    return int(json.loads(output.files["json"])["shared"])


def _compile_job(job: Job, context: GpuContext, function: ir.Function) -> Output:
    try:
        return compile_module(job)
    except TritonFailure as failure:
        if _BROKEN_BY_LLVM not in failure.log:
            raise
    context.fall_back("LLVM's optimiser fails on this kernel, so only the assembler optimises it", function.location)
    return compile_module(replace(job, optimises=False))


def _next_limits(error: CapacityError, context: GpuContext, lowered: ir.Function | None) -> dict[str, Any]:
    """Our stages go first, to make room for Triton's scratch. Then our shared memory goes, and then Triton's stages."""
    if context.uses_shared_memory:
        if error.space == "shared" and (scratch := error.required - context.arena_bytes) > context.scratch_bytes:
            return {"scratch_bytes": scratch}
        if context.derives_roles:
            return {"without_roles": f"with them, {error.message.partition(';')[0]}"}
        lines = sorted({note.location.line for note in error.notes if note.location and "scratch" in note.message})
        cause = f", with Triton's scratch for line {' and '.join(map(str, lines))}" if lines else ""
        return {"obstacle": f"in shared memory, {error.message.replace(';', f'{cause};', 1)}", "shortage": error}
    if lowered and context.may_pipeline and "num_stages" not in context.options and lowered.contains("scf.for"):
        return {"may_pipeline": False}
    return {}


class GpuTarget(Target):
    specializes_alignment = True

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = self.machine = architecture
        self.name = str(architecture)
        self.backend = architecture.stock.backend
        self.capacities = architecture.memories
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
        return GpuLauncher(artifact, source, self)

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        try:
            stock.stock_options(self.architecture.stock, options)
        except (AssertionError, TypeError, ValueError) as error:
            raise CompileError(f"invalid launch option for {self.name}: {error}", source.location) from None
        obstacle = "`num_ctas` is over 1" if (options.get("num_ctas") or 1) > 1 else None
        if obstacle and (buffers := addressed_buffers(source.function)):
            assert buffers[0].op
            raise CompileError(f"a buffer cannot have pointers into it if {obstacle}", buffers[0].op.location)
        return self._attempt(source.function, options, obstacle=obstacle)

    def _attempt(self, function: ir.Function, options: Options, **limits: Any) -> Artifact:
        """A lack of capacity leads to another attempt with more ``limits``, as do roles that Triton fails on."""
        aliasing = AliasAssumptions.of(options)
        context = GpuContext(architecture=self.architecture, options=dict(options), aliasing=aliasing, **limits)
        lowered = None
        try:
            with attempt():
                if not context.may_pipeline:
                    context.fall_back(_NO_STAGES, function.location)
                lowered = run_passes(PASSES, function, context)
                compile = partial(self._run_triton, context=context)
                output = apply_hints(lowered, compile(lowered), context, compile)
        except CapacityError as error:
            if further := _next_limits(error, context, lowered):
                return self._attempt(function, options, **limits | further)
            raise context.shortage or error from None
        except ToolchainError:
            if not (lowered and any(op.attrs.get("warp_specialize") for op in lowered.walk())):
                raise
            return self._attempt(function, options, **limits | {"may_specialise": False})
        return Artifact(
            asm={stage: output.files[stage].decode() for stage in _TEXT_STAGES if stage in output.files},
            memory={"shared": _shared_bytes(output)},
            buffers=context.buffers,
            remarks=[*context.remarks, *(Note(text, function.location) for text in resource_remarks(output))],
            binary=output.files["cubin" if self.backend == "cuda" else "hsaco"],
            metadata={
                "output": output,
                "is_persistent": context.is_persistent,
                "mesh": Mesh.of(function),
                "options": dict(options),
                "descriptors": context.descriptors,
                "tensor_maps": context.tensor_maps,
                "requirements": context.requirements,
            },
            aliasing=context.aliasing,
        )

    def _run_triton(self, function: ir.Function, context: GpuContext) -> Output:
        output = self._compile_ttir(function, context)
        if _shared_bytes(output) > self.capacities["shared"]:
            raise self._shortage(output, function, context)
        if context.arena_bytes and (fault := next(self._audit(function, output, context), None)):
            raise InternalError(
                f"Triton {triton.__version__} would give wrong results for this kernel on {self.name}: {fault}. "
                "Please report this, and use another release of Triton meanwhile",
                function.location,
            )
        return output

    def _audit(self, function: ir.Function, output: Output, context: GpuContext) -> Iterator[str]:
        if "ir_override" not in context.options:  # The author answers for a stage that replaces Triton's.
            yield from broken_assumptions(function, output, context.threads, context.arena_bytes)
        if context.uses_shared_memory and not self._has_probed:
            fresh = GpuContext(architecture=self.architecture)
            with dumping_passes(None):
                probe = self._compile_ttir(partition_roles(probe_function(), fresh), fresh)
            self._has_probed = probe_holds(probe.files["llir"].decode())
            if not self._has_probed:
                yield "it does not give each thread the elements that TLE expects"

    def _compile_ttir(self, function: ir.Function, context: GpuContext, may_overflow: bool = False) -> Output:
        options = stock.stock_options(self.architecture.stock, context.options_for_triton)
        # Triton adds these later, but checks the layouts that our passes give against them at once.
        attributes = {
            "ttg.num-warps": options["num_warps"],
            "ttg.num-ctas": options["num_ctas"],
            "ttg.threads-per-warp": self.architecture.warp_size,
            "ttg.target": self.name,
        }
        largest = max((math.prod(value.shape) for op in function.walk() for value in op.operands), default=1)
        limit = self.capacities["shared"] if may_overflow or largest > _MAX_QUICK_ELEMENTS * context.threads else None
        job = partial(Job, function.name, target=self.architecture.stock, options=options, shared_limit=limit)
        stages = [
            Pass("print_ttir", lambda function, _: print_ttir(function, attributes)),
            Pass("triton", lambda text, _: _compile_job(job(text), context, function)),
        ]
        try:
            output: Output = run_passes(stages, function, context, ir.Level.LOWERED)
        except TritonFailure as failure:
            raise explain(failure, function, context) from None
        return output

    def _shortage(self, output: Output, function: ir.Function, context: GpuContext) -> CapacityError:
        """The error for a kernel that is too large, with what each line takes."""
        notes = [
            Note(f"{each.name} holds {f'{each.copies} x ' * (each.copies > 1)}{each.bytes:,} bytes", each.location)
            for each in context.buffers
            if each.placement == "shared" or not context.uses_shared_memory
        ]
        if context.uses_shared_memory:
            if "cubin" in output.files:
                output = self._compile_ttir(function, context, may_overflow=True)
            places = {(op.location.file, op.location.line): op.location for op in function.walk() if op.location}
            for file, line, offset in json.loads(output.files["json"]).get("scratch", ()):
                if offset >= context.arena_bytes:
                    size = _shared_bytes(output) - offset
                    notes.append(
                        Note(f"Triton's scratch for this takes up to {size:,} bytes", places.get((file, line)))
                    )
        return shortage(function, context, _shared_bytes(output), list(dict.fromkeys(notes)))
