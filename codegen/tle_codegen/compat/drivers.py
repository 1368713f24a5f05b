"""Triton's GPU drivers."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from triton import knobs

Result = TypeVar("Result")


@contextmanager
def temporary_cache() -> Iterator[None]:
    """Gives Triton an empty cache directory, in the whole process."""
    with tempfile.TemporaryDirectory(prefix="tle-") as folder, knobs.cache.scope():
        knobs.cache.dir = folder
        yield


def with_any_cache(work: Callable[[], Result]) -> Result:
    """Triton's drivers build their C modules in the cache directory, and fail if they cannot write there."""
    try:
        return work()
    except OSError:
        with temporary_cache():
            return work()
