"""Compiles a kernel for the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tle_codegen import ir, linalg, native, passes
from tle_codegen.cpu.launcher import CpuLauncher
from tle_codegen.errors import CompileError
from tle_codegen.location import Location
from tle_codegen.passes.meshes import Mesh, meshes_to_workspace
from tle_codegen.pipeline import Pass, run_passes
from tle_codegen.target import (
    AliasAssumptions,
    Artifact,
    BufferReport,
    KernelSource,
    Launcher,
    Options,
    Target,
    replacement_in,
)


@dataclass(kw_only=True)
class CpuContext(linalg.LinalgContext):
    buffers: list[BufferReport] = field(default_factory=list)
    function_names: dict[str, str] = field(default_factory=dict)


def _survey(function: ir.Function, context: CpuContext) -> None:
    """Notes what the reports need, while the IR still says it."""
    context.buffers = [_report(op) for op in function.walk() if op.name == "tle.alloc"]
    context.function_names = _function_names(function)


PASSES = [
    passes.EXPAND_DESCRIPTORS,
    passes.FORM_THREADS,
    passes.INTERLEAVE_THREADS,
    passes.RESOLVE_BUFFERS,
    Pass("survey", _survey, needs=ir.Level.RESOLVED),
    Pass(
        "meshes_to_workspace",
        lambda function, _: meshes_to_workspace(function, finds_deadlocks=True),
        removes=ir.ops.MESH_BARRIERS,
        when=lambda function, context: Mesh.of(function),
    ),
    linalg.CARRY_OFFSETS,
    linalg.EXPAND,
    linalg.LOWER_ACCESSES,
    linalg.POINTERS_TO_OFFSETS,
    passes.SIMPLIFY,
    linalg.EMIT,
    Pass("compile_for_cpu", lambda text, context: native.compile_for_cpu(replacement_in(context.options) or text)),
]


class CpuTarget(Target):
    name = "cpu"
    replaceable_stages = ("linalg",)

    def fingerprint(self) -> str:
        return f"{native.describe_host()} {native.identity()}"

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        context = CpuContext(options=dict(options), aliasing=AliasAssumptions.of(options))
        with _blaming(source.location):
            code = run_passes(PASSES, source.function, context)
        sites = [site._replace(location=_named(site.location, context.function_names)) for site in code.sites]
        buffers = context.buffers
        spaces = {buffer.space: sum(each.bytes for each in buffers if each.space == buffer.space) for buffer in buffers}
        return Artifact(
            asm={"linalg": code.linalg, "llvm": code.llvm},
            memory={**spaces, "scratch": code.scratch_bytes},
            buffers=buffers,
            binary=code.binary,
            metadata={"sites": sites, "mesh": Mesh.of(source.function)},
            aliasing=context.aliasing,
        )

    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        return CpuLauncher(artifact, source)


def create_target(name: str) -> Target:
    if name != CpuTarget.name:
        raise ValueError(f"unknown target {name!r}; the CPU target is called {CpuTarget.name!r}")
    return CpuTarget()


@contextmanager
def _blaming(kernel: Location) -> Iterator[None]:
    """Gives the kernel's own line to an error that has none."""
    try:
        yield
    except CompileError as error:
        error.location = error.location or kernel
        raise


def _report(alloc: ir.Operation) -> BufferReport:
    buffer = alloc.result
    assert isinstance(buffer.type, ir.BufferType)
    return BufferReport(
        buffer.name or "buffer", alloc.location, buffer.type.space.name, buffer.type.bytes, "scratch memory"
    )


def _function_names(function: ir.Function) -> dict[str, str]:
    """The Python function that each ``file:line`` is in, which MLIR's locations do not say."""
    names = {}
    for op in function.walk():
        location = op.location
        while location:
            names[str(location)], location = location.function, location.caller
    return names


def _named(location: Location | None, names: Mapping[str, str]) -> Location | None:
    if location is None:
        return None
    return replace(location, function=names.get(str(location), ""), caller=_named(location.caller, names))
