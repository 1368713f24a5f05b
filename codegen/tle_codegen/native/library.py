"""Loads ``libtle.so``, whose C interface is ``mlir_ext/Tools/Api.h``."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from tle_codegen.errors import CompileError, SetupError
from tle_codegen.location import Location

#: Holds the library and ``tle-opt``.
BIN = Path(__file__).with_name("bin")

_Sink = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_size_t)
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "tle_run_passes": (None, [c_char_p, c_char_p, c_bool, c_bool, _Sink]),
    "tle_describe_host": (None, [_Sink]),
    "tle_compile": (None, [c_char_p, c_char_p, _Sink]),
    "tle_load": (c_void_p, [c_char_p, c_size_t, _Sink]),
    "tle_unload": (None, [c_void_p]),
    "tle_launch": (c_bool, [c_void_p, c_char_p]),
    "tle_last_failure": (None, [c_void_p]),
    "tle_stop_on_interrupt": (None, []),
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
    return loaded


def call(name: str, *arguments: object) -> tuple[Any, dict[str, bytes]]:
    """Calls a function that takes a sink. Returns its result and its outputs, or raises the error that it gave."""
    outputs: dict[str, bytes] = {}

    def receive(output: bytes, data: int, size: int) -> None:
        outputs[output.decode()] = ctypes.string_at(data, size)

    result = getattr(library(), name)(*arguments, _Sink(receive))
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
