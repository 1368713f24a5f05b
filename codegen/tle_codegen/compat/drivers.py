"""Triton's GPU drivers."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from triton import knobs
from triton.backends import backends
from triton.runtime import driver

Properties = dict[str, int]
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


def extend_device_properties(extend: Callable[[Properties], Properties]) -> None:
    """Passes what ``driver.active.utils.get_device_properties`` returns through ``extend``. It starts no driver."""

    def patch(instance: Any) -> None:
        stock = instance.utils.get_device_properties
        instance.utils.get_device_properties = lambda device: extend(stock(device))

    def patch_new_instances(kind: Any) -> None:
        construct = kind.__init__

        @functools.wraps(construct)
        def construct_and_patch(self: Any) -> None:
            construct(self)
            patch(self)

        kind.__init__ = construct_and_patch

    for backend in backends.values():
        patch_new_instances(backend.driver)
    if driver._active is not None:
        patch(driver._active)
