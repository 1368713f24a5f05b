"""Compiled kernels on disk, in Triton's cache directory."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path

import triton
from triton.runtime.cache import get_cache_manager

import tle_codegen
from tle_codegen.errors import Note, collect_warnings, issue
from tle_codegen.target import Artifact

_FILE_NAME = "kernel.tle"
_DIGEST_SIZE = hashlib.sha256().digest_size


@cache
def compiler_key() -> str:
    """Entries are keyed by our own code, so that one from another version is never used."""
    digest = hashlib.sha256(triton.__version__.encode())
    for package in (Path(__file__).parents[1], Path(tle_codegen.__file__).parent):
        for file in sorted(package.rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _read(path: str | None) -> tuple[Artifact, list[Note]] | None:
    content = Path(path).read_bytes() if path else b""
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == digest else None


def cached_artifact(key: str, compile: Callable[[], Artifact], refresh: bool = False) -> Artifact:
    """The stored artifact, or a new one if it is missing or damaged. Either way its warnings are issued."""
    manager = get_cache_manager(hashlib.sha256(f"{compiler_key()}{key}".encode()).hexdigest())
    entry = None if refresh or triton.knobs.compilation.always_compile else _read(manager.get_file(_FILE_NAME))
    if entry is None:
        with collect_warnings() as warnings:
            entry = compile(), warnings
        payload = pickle.dumps(entry)
        manager.put(hashlib.sha256(payload).digest() + payload, _FILE_NAME, binary=True)
    artifact, warnings = entry
    issue(warnings)
    return artifact
