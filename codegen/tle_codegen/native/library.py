"""Loads ``libtle.so``, whose C interface is ``mlir_ext/Tools/Api.h``."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from tle_codegen.errors import CompileError, SetupError
from tle_codegen.interrupts import run_interruptibly
from tle_codegen.location import Location

#: Holds the library and ``tle-opt``.
BIN = Path(__file__).with_name("bin")

_Sink = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_size_t)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "tle_run_passes": (None, [c_char_p, c_char_p, c_bool, c_bool, _Sink]),
    "tle_describe_host": (None, [_Sink]),
    "tle_compile": (None, [c_char_p, c_char_p, c_void_p, _Sink]),
    "tle_load": (c_void_p, [c_char_p, c_size_t, _Sink]),
    "tle_unload": (None, [c_void_p]),
    "tle_bind_python": (None, [c_void_p, c_void_p, c_void_p]),
    "tle_last_failure": (None, [c_void_p]),
}


@cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(BIN / "libtle.so"))
        for name, (result, arguments) in _SIGNATURES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise SetupError(
            f"the CPU and Ascend targets need TLE's native library, which cannot be loaded: {error}\n"
            "Reinstall triton-tle with a C++ compiler present and TLE_NATIVE unset; in a checkout, run `make`. "
            "The GPU targets and the checker work without it."
        ) from None
    python = ctypes.pythonapi
    loaded.tle_bind_python(python.PyEval_SaveThread, python.PyEval_RestoreThread, python.PyErr_CheckSignals)
    return loaded


@cache
def launch_function() -> Callable[[int, bytes, bool], bool]:
    """``tle_launch``, bound as Python's own C functions are: it is called with the GIL, and may raise."""
    return ctypes.PYFUNCTYPE(c_bool, c_void_p, c_char_p, c_bool)(("tle_launch", library()))


def call(name: str, *arguments: object, cancel: Callable[[], object] = lambda: None) -> tuple[Any, dict[str, bytes]]:
    """Calls a function that takes a sink. Returns its result and its outputs, or raises the error that it gave.

    It never runs on the main thread, where ctypes would swallow a ``KeyboardInterrupt`` that is raised in the sink.
    """
    outputs: dict[str, bytes] = {}

    def receive(output: bytes, data: int, size: int) -> None:
        outputs[output.decode()] = ctypes.string_at(data, size)

    function = getattr(library(), name)
    result = run_interruptibly(lambda: function(*arguments, _Sink(receive)), cancel)
    if "error" in outputs:
        error = json.loads(outputs["error"])
        raise CompileError(error["message"], location_of(error["frames"]))
    return result, outputs


def location_of(frames: Sequence[tuple[str, int, int]]) -> Location | None:
    """``frames`` go from the innermost call outwards."""
    return Location(*frames[0], caller=location_of(frames[1:])) if frames else None


@cache
def identity() -> str:
    """Changes whenever the library is rebuilt or reinstalled."""
    file = Path(library()._name).stat()
    return f"{file.st_size}:{file.st_mtime_ns}"
