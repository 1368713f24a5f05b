"""Object code that has been loaded into the process."""

from __future__ import annotations

import ctypes
import enum
import threading
import weakref
from typing import NamedTuple

from tle_codegen.native.library import call, launch_function, library


class Cause(enum.IntEnum):
    ASSERTION = 0
    FAULT = 1
    OUT_OF_MEMORY = 2


class Failure(NamedTuple):
    cause: Cause
    #: An index into the kernel's failure sites; None if the program had reached none.
    site: int | None
    program: tuple[int, int, int]


class LoadedKernel:
    def __init__(self, binary: bytes) -> None:
        self._handle, _ = call("tle_load", binary, len(binary))
        self._launch = launch_function()
        # At exit a daemon thread may still be running the code.
        weakref.finalize(self, library().tle_unload, self._handle).atexit = False

    def run(self, request: bytes) -> Failure | None:
        """Runs a grid, without the GIL. Signal handlers run meanwhile, and an exception from one stops the launch.

        ``request`` is four int32 (the grid and the number of threads), then each argument in the low bytes of eight.
        """
        if self._launch(self._handle, request, threading.get_ident() == threading.main_thread().ident):
            return None
        fields = (ctypes.c_int32 * 5)()
        library().tle_last_failure(fields)
        cause, site, x, y, z = fields
        return Failure(Cause(cause), site if site >= 0 else None, (x, y, z))
