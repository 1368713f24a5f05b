"""Compiled kernels on disk.

An entry is keyed by the IR that the front end made, so it cannot be stale whatever Python the kernel's source ran.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import triton

import tle_codegen
from tle_codegen import disk_cache
from tle_codegen.errors import collect_warnings, issue
from tle_codegen.ir.digest import digest_of
from tle_codegen.target import Artifact, KernelSource, Options

_FILE_NAME = "kernel.tle"


@cache
def compiler_key() -> str:
    """Entries are keyed by our own code, so that one from another version is never used."""
    digest = hashlib.sha256(triton.__version__.encode())
    for package in (Path(__file__).parents[1], Path(tle_codegen.__file__).parent):
        for file in sorted(package.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def source_key(source: KernelSource, options: Options) -> str | None:
    """A digest of all that a target is given; ``None`` if a hint or an option holds an object that has none."""
    named = [op.attrs.get(name) for op in source.function.walk() for name in ("bitcode", "libpath")]
    libraries = sorted({*map(str, filter(None, named)), *map(str, dict(options.get("extern_libs", ())).values())})
    contents = [Path(path).read_bytes() for path in libraries if Path(path).is_file()]
    return digest_of(source.function, source.parameters, dict(options), contents)


def cached_artifact(key: str | None, compile: Callable[[], Artifact], refresh: bool = False) -> Artifact:
    """The stored artifact, or else a new one. Either way its warnings are issued."""
    if key is None:
        return compile()
    key = compiler_key() + key
    entry = None if refresh or triton.knobs.compilation.always_compile else disk_cache.load(key, _FILE_NAME)
    if entry is None:
        with collect_warnings() as warnings:
            entry = compile(), warnings
        disk_cache.store(key, _FILE_NAME, entry)
    artifact, warnings = entry
    issue(warnings)
    return artifact
