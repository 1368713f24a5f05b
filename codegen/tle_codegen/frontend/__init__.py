"""From a ``@triton.jit`` function to TLE IR."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from functools import partial

from triton import knobs
from triton.runtime.jit import JITFunction

from tle_codegen import ir
from tle_codegen.compat.jit import Specialization, definition_of
from tle_codegen.compat.shapes import any_tensor_sizes
from tle_codegen.errors import CompileError
from tle_codegen.frontend.arguments import parameters_of, parse_type
from tle_codegen.frontend.builder import FP8_TYPES
from tle_codegen.frontend.generator import Compilation, Generator
from tle_codegen.frontend.inliner import inline_calls
from tle_codegen.frontend.local_pointers import resolve_local_pointers
from tle_codegen.frontend.meshes import open_cluster
from tle_codegen.frontend.ragged import pad_ragged_slices
from tle_codegen.frontend.reads import Reads
from tle_codegen.frontend.statements import MAX_STAGES
from tle_codegen.hints import HintManager
from tle_codegen.passes import simplify
from tle_codegen.passes.threads.boundaries import settle_scope_boundaries
from tle_codegen.target import KernelSource, Options, Target


@dataclass(frozen=True)
class _BuilderOptions:
    """What Triton's semantic layer and libdevice ask of a back end."""

    debug: bool
    num_warps: int
    default_dot_input_precision: str
    calls_vendor_routines: bool
    has_sort: bool
    runs_ptx: bool
    max_num_imprecise_acc_default: int
    #: The stages of a ``dsa.pipeline`` that does not say how many.
    default_stages: int
    arch: str = "sm90"
    instrumentation_mode: str = ""
    sanitize_overflow: bool = False
    supported_fp8_dtypes: tuple[str, ...] = FP8_TYPES
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")


def kernel_source(
    kernel: JITFunction, specialization: Specialization, target: Target, options: Options, reads: Reads
) -> KernelSource:
    """``reads`` is filled in when the IR is built."""
    debug = bool(options.get("debug")) or target.checks_assertions
    stages = options.get("num_stages")
    builder_options = _BuilderOptions(
        debug,
        options.get("num_warps") or 4,
        options.get("default_dot_input_precision", target.default_dot_precision),
        target.calls_vendor_routines,
        target.has_sort,
        target.backend == "cuda",
        options.get("max_num_imprecise_acc_default", target.default_imprecise_depth),
        min(max(stages, 1), MAX_STAGES) if isinstance(stages, int) and target.backend in ("cuda", "hip") else 2,
    )
    build = partial(_build, kernel, specialization, target, builder_options, reads)
    return KernelSource(kernel.__name__, definition_of(kernel), list(parameters_of(specialization)), build)


def _build(
    kernel: JITFunction, specialization: Specialization, target: Target, options: _BuilderOptions, reads: Reads
) -> ir.Function:
    if not kernel.__name__.isascii():
        raise CompileError("a kernel's name becomes a symbol on the device, so it must be ASCII", definition_of(kernel))
    modules = {"triton.language.extra.libdevice": importlib.import_module(target.libdevice)}
    generate = partial(
        Generator.generate, kernel, specialization, options=options, modules=modules, parse_type=parse_type
    )
    compilation, is_read = Compilation(reads), False
    with any_tensor_sizes():
        # A pipe's `is_closed` is a constant unless the kernel closes some pipe, which is known only afterwards.
        try:
            module, is_read = generate(compilation), not compilation.closes_pipes
        except CompileError:
            if not compilation.has_pipes:
                raise
        if not is_read:
            module = generate(compilation := Compilation(reads, closes_pipes=True))
    if target.checks_promises:
        module.keep_promises_about_indices()
    hints = HintManager(target.backend)
    function = inline_calls(module.kernel, definition_of(kernel), hints.advise)
    hints.warn_of_unused(compilation.hints)
    if function.contains("tt.dot"):
        reads.attribute(knobs.language, "fp32_default")
    for argument, parameter in zip(function.args, parameters_of(specialization), strict=True):
        argument.name = parameter.name
    function = settle_scope_boundaries(simplify(ir.verify(function)))
    _refuse_stale_indices(function)
    function = resolve_local_pointers(function, is_exact=target.checks_promises, guards_peers=target.backend == "cpu")
    return pad_ragged_slices(open_cluster(function, compilation.cluster_size))


def _refuse_stale_indices(function: ir.Function) -> None:
    for op in function.walk():
        for operand in op.operands:
            if operand.op and "stale_index" in operand.op.attrs:
                message = (
                    f"`{operand.op.attrs['stale_index']}` has no value after its loop; copy it to another variable"
                )
                raise CompileError(message, op.location)
