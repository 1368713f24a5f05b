"""A stand-in for ``torch_npu``, so that host code for Ascend runs on a machine with no NPU."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

import torch
from triton.compiler import errors
from triton.runtime import driver

from tle.npu_stand_in import cann, host_services, launches, missing, tensors, torch_module, vendor_package
from tle.runtime import targets
from tle.runtime.driver import BACKEND
from tle_codegen.errors import SetupError, ToolchainError

#: Holds a module ``torch_npu`` whose import installs the stand-in, for child processes.
_IMPORTABLE = Path(__file__).with_name("importable")


def install() -> bool:
    """Lasts until the process ends. Returns false, and changes nothing, if a real ``torch_npu`` is there."""
    if targets.npu_stand_in:
        return True
    found = importlib.util.find_spec("torch_npu")
    if found and Path(found.origin or "").parent != _IMPORTABLE:
        return False
    if not hasattr(torch._C, "_acc"):
        raise SetupError(f"the stand-in for torch_npu needs torch 2.10 or later, and this is {torch.__version__}")
    tensors.register_device(torch_module)
    host_services.install()
    sys.modules.update(vendor_package.modules())
    lazy_modules = {"torch_npu.contrib.transfer_to_npu": vendor_package.transfer_to_npu, **cann.LAZY_MODULES}
    sys.meta_path.append(missing.MissingModules(lazy_modules))
    targets.npu_stand_in = launches.on_host_memory
    targets.default_device_type.cache_clear()
    driver.set_active(BACKEND.driver())
    vars(errors).setdefault("MLIRCompilationError", ToolchainError)  # triton-ascend's name for it
    sys.path.append(str(_IMPORTABLE))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_IMPORTABLE)]))
    return True
