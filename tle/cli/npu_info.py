"""The lines of ``tle info`` that say what keeps kernels from running on an NPU."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable

import torch

from tle_codegen import packages
from tle_codegen.ascend import installation
from tle_codegen.ascend.chips import Chip, chip_of_device, find_chip
from tle_codegen.ascend.device import acl
from tle_codegen.ascend.toolchain import Toolchain
from tle_codegen.errors import SetupError


def _triton() -> str:
    if conflict := packages.triton_ascend_conflict():
        raise SetupError(conflict)
    return "has no triton-ascend beside it"


def _compiler() -> str:
    folder, version = installation.find_compiler()
    return f"{version}, in {folder}"


def import_torch_npu() -> str:
    if importlib.util.find_spec("torch_npu") is None:
        raise SetupError(packages.torch_npu_conflict())
    try:
        return str(getattr(importlib.import_module("torch_npu"), "__version__", "imports"))
    except Exception as error:
        fix = packages.version_of("torch-npu") and packages.torch_npu_conflict()
        raise SetupError(f"importing torch_npu fails with: {error}\n{fix or 'source the set_env.sh of CANN'}") from None


def _chip() -> Chip | None:
    return chip_of_device(torch.npu.get_device_name()) if hasattr(torch, "npu") and torch.npu.is_available() else None


def _cann() -> str:
    last_stage = Toolchain.find(_chip() or find_chip("Ascend910B4")).last_stage()
    acl.open_library(acl.LIBRARY)
    return f"{last_stage}, version {installation.version_of(str(last_stage)) or 'unknown, and so maybe too old'}"


PROBES: dict[str, Callable[[], str]] = {
    "stock Triton": _triton,
    "AscendNPU-IR": _compiler,
    "torch_npu": import_torch_npu,
    "CANN": _cann,
}
