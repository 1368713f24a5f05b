"""Passes on MLIR text, and code generation for the CPU. An error is a ``CompileError`` at its op's location."""

from __future__ import annotations

import ctypes
import json
from typing import NamedTuple

from tle_codegen.location import Location
from tle_codegen.native.library import call, location_of


class FailureSite(NamedTuple):
    """A place where a program can fail."""

    #: ``"access"`` for an access to global memory; for an assertion, its ``tle.kind`` or else ``"assert"``.
    kind: str
    message: str
    location: Location | None


class ObjectCode(NamedTuple):
    binary: bytes
    linalg: str
    llvm: str
    #: The memory that one program needs for its buffers and tiles.
    scratch_bytes: int
    sites: list[FailureSite]


def run_passes(text: str, pipeline: str, *, generic: bool = False, locations: bool = False) -> str:
    """``pipeline`` is spelled as for ``tle-opt --pass-pipeline``, without the enclosing ``builtin.module(...)``."""
    return call("tle_run_passes", text.encode(), pipeline.encode(), generic, locations)[1]["mlir"].decode()


def describe_host() -> str:
    """This machine's architecture, processor and features."""
    return call("tle_describe_host")[1]["host"].decode()


def compile_for_cpu(text: str, processor: str = "") -> ObjectCode:
    """Runs ``tle-to-linalg`` and compiles for this machine, or for an older ``processor`` such as ``x86-64``."""
    cancelled = ctypes.c_bool()

    def cancel() -> None:
        cancelled.value = True

    _, outputs = call("tle_compile", text.encode(), processor.encode(), ctypes.byref(cancelled), cancel=cancel)
    manifest = json.loads(outputs["manifest"])
    sites = [FailureSite(site["kind"], site["message"], location_of(site["frames"])) for site in manifest["sites"]]
    return ObjectCode(
        outputs["object"], outputs["linalg"].decode(), outputs["llvm"].decode(), manifest["scratch"], sites
    )
