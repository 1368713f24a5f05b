"""The calls of CANN's runtime library that load and launch a kernel."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from tle_codegen.errors import LaunchError, SetupError
from tle_codegen.location import Location

#: ``torch_npu`` links it, so it is in the process by the time there is a tensor on an NPU.
LIBRARY = "libascendcl.so"

_OPTION_LAZY_LOAD = 1
_OPTION_MAGIC = 2
_MAGIC_FOR_VECTOR_CORES = 0x41415246
_MAGIC_FOR_AI_CORES = 0x43554245
_ATTRIBUTE_BATCH_SCHEDULING = 1


class _Option(ctypes.Structure):
    """An option of a load, or an attribute of a launch."""

    _fields_ = (("kind", ctypes.c_int), ("value", c_uint32 * 4))


class _Options(ctypes.Structure):
    _fields_ = (("options", POINTER(_Option)), ("count", c_size_t))


_SIGNATURES: dict[str, list[Any]] = {
    "aclrtBinaryLoadFromData": [c_char_p, c_size_t, POINTER(_Options), POINTER(c_void_p)],
    "aclrtBinaryGetFunction": [c_void_p, c_char_p, POINTER(c_void_p)],
    "aclrtGetHardwareSyncAddr": [POINTER(c_void_p)],
    "aclrtLaunchKernelWithHostArgs": [c_void_p, c_uint32, c_void_p, c_void_p, c_char_p, c_size_t, c_void_p, c_size_t],
}


@cache
def open_library(path: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
        for name, arguments in _SIGNATURES.items():
            getattr(library, name).argtypes = arguments
    except (OSError, AttributeError) as error:
        raise SetupError(f"CANN's runtime is missing or too old ({error}): source CANN 9.1's set_env.sh") from None
    library.aclGetRecentErrMsg.restype = c_char_p
    return library


class Runtime:
    """Acts on the current device. A failed call raises :class:`LaunchError` at ``location``."""

    def __init__(self, location: Location) -> None:
        self._library = open_library(LIBRARY)
        self._location = location

    def load_function(self, binary: bytes, name: str, vector_only: bool) -> int:
        magic = _MAGIC_FOR_VECTOR_CORES if vector_only else _MAGIC_FOR_AI_CORES
        options = (_Option * 2)(_Option(_OPTION_LAZY_LOAD, (0,)), _Option(_OPTION_MAGIC, (magic,)))
        module = self._query("aclrtBinaryLoadFromData", binary, len(binary), _Options(options, len(options)))
        return self._query("aclrtBinaryGetFunction", module, name.encode())

    def flag_address(self) -> int:
        """Where the device keeps the flags between cores."""
        return self._query("aclrtGetHardwareSyncAddr")

    def launch(self, function: int, block_count: int, stream: int, arguments: bytes, starts_together: bool) -> None:
        """With ``starts_together``, no block starts until there are cores for all."""
        config = None
        if starts_together:
            config = ctypes.pointer(_Options(ctypes.pointer(_Option(_ATTRIBUTE_BATCH_SCHEDULING, (1,))), 1))
        self._call(
            "aclrtLaunchKernelWithHostArgs", function, block_count, stream, config, arguments, len(arguments), None, 0
        )

    def _query(self, name: str, *arguments: Any) -> int:
        result = c_void_p()
        self._call(name, *arguments, result)
        return result.value or 0

    def _call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self._library, name)(*arguments):
            detail = (self._library.aclGetRecentErrMsg() or b"no details").decode(errors="replace")
            raise LaunchError(f"{name} failed with CANN error {code}: {detail.strip()}", self._location)
