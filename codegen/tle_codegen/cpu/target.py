"""Compiles a kernel for the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from tle_codegen import ir, native
from tle_codegen.cpu.launcher import CpuLauncher
from tle_codegen.errors import CompileError
from tle_codegen.linalg import to_linalg
from tle_codegen.location import Location
from tle_codegen.passes import form_threads, interleave_threads, resolve_buffers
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


class CpuTarget(Target):
    name = "cpu"
    replaceable_stages = ("linalg",)

    def fingerprint(self) -> str:
        return f"{native.describe_host()} {native.identity()}"

    def compile(self, source: KernelSource, options: Options) -> Artifact:
        aliasing = AliasAssumptions.of(options)
        function = resolve_buffers(interleave_threads(form_threads(source.function, aliasing)))
        text = replacement_in(options) or to_linalg(function)
        with _blaming(source.location):
            code = native.compile_for_cpu(text)
        names = _function_names(function)
        sites = [site._replace(location=_named(site.location, names)) for site in code.sites]
        buffers = [_report(op) for op in function.walk() if op.name == "tle.alloc"]
        spaces = {buffer.space: sum(each.bytes for each in buffers if each.space == buffer.space) for buffer in buffers}
        return Artifact(
            asm={"linalg": code.linalg, "llvm": code.llvm},
            memory={**spaces, "scratch": code.scratch_bytes},
            buffers=buffers,
            binary=code.binary,
            metadata={"sites": sites},
            aliasing=aliasing,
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
