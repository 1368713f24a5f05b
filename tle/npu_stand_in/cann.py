"""The functions of CANN's own Python packages by which host code asks about the chip."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tle.npu_stand_in.missing import missing_names
from tle.runtime.targets import npu_name
from tle_codegen.ascend.chips import find_chip


def get_soc_spec(key: str) -> int:
    chip = find_chip(npu_name())
    known = {f"{memory}_SIZE": size for memory, size in chip.memories.items()} | {"CORE_NUM": chip.cube_cores}
    if key not in known:
        raise NotImplementedError(f"TLE's stand-in for `get_soc_spec` has no {key!r}, only {', '.join(known)}")
    return known[key]


def set_current_compile_soc_info(soc_version: str, core_type: str = "AiCore") -> None:
    if (soc_version, core_type) != (npu_name(), "AiCore"):
        raise NotImplementedError(f"TLE's stand-in describes only the AiCore of its own chip, {npu_name()}")


_PLATFORM = {"get_soc_spec": get_soc_spec, "set_current_compile_soc_info": set_current_compile_soc_info}
LAZY_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "acl": lambda: missing_names("acl") | {"get_soc_name": npu_name},
    "tbe": dict,
    "tbe.common": dict,
    "tbe.common.platform": lambda: missing_names("tbe.common.platform") | _PLATFORM,
}
