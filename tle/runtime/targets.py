"""Which target a launch runs on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch
from triton.runtime import driver

from tle_codegen.compat.drivers import with_any_cache
from tle_codegen.errors import LaunchError
from tle_codegen.target import KernelSource, Launcher, get_target

_chosen: ContextVar[str | None] = ContextVar("tle_target", default=None)
#: While the stand-in for ``torch_npu`` is installed: makes a launcher for CPU tensors take the stand-in's too.
npu_stand_in: Callable[[Launcher, KernelSource], Launcher] | None = None


@cache
def _runnable_on_host(name: str) -> str:
    if name.partition(":")[0] not in ("cpu", "check", "sim"):
        raise ValueError(
            f"launches on CPU tensors run on 'cpu', 'check', 'sim' or 'sim:<chip>', not on {name!r}. "
            "Other tensors run on their own device, and tle.compile compiles for any target."
        )
    get_target(name)
    return name


@contextmanager
def target(name: str) -> Iterator[None]:
    """Chooses how this thread runs launches on CPU tensors. The default is ``TLE_TARGET``, or else ``"cpu"``.

    Args:
        name: ``"cpu"`` for native code, ``"check"`` for the checker, or ``"sim"`` for Huawei's compiler and the
            simulator. ``"sim:Ascend910B4"`` names the chip.
    """
    token = _chosen.set(_runnable_on_host(name))
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen_target() -> str | None:
    return _chosen.get() or os.environ.get("TLE_TARGET")


def host_target() -> str:
    return _chosen.get() or _runnable_on_host(os.environ.get("TLE_TARGET") or "cpu")


def runs_on_host(device: torch.device) -> bool:
    return device.type == "cpu" or (device.type == "npu" and npu_stand_in is not None)


def npu_name() -> str:
    """The chip that the stand-in for ``torch_npu`` claims to be: the simulator's."""
    return get_target(host_target() if host_target().startswith("sim") else "sim").name.removeprefix("sim:")


@cache
def default_device_type() -> str:
    """The best kind of device on this machine."""
    if torch.cuda.is_available() and not npu_stand_in:
        return "cuda"
    return "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu"


def device_without_tensors() -> torch.device | None:
    """Where a launch with no tensor arguments runs; ``None`` for the host."""
    if chosen_target() or default_device_type() == "cpu":
        return None
    return torch.device(default_device_type(), torch.get_device_module(default_device_type()).current_device())


@cache
def device_target(device: torch.device) -> str:
    if device.type == "npu":
        from tle_codegen.ascend.chips import chip_of_device  # Other devices need not load the Ascend target.

        return chip_of_device(torch.get_device_module("npu").get_device_name(device)).name
    if device.type != "cuda":
        raise LaunchError(f"kernels run on CPU, CUDA and NPU tensors, not on {device.type!r} ones")
    with torch.cuda.device(device):
        gpu = with_any_cache(lambda: driver.active.get_current_target())
    return f"{gpu.backend}:{gpu.arch}"


def target_for(device: torch.device) -> str:
    """The target that a launch on this device's tensors would get now."""
    return host_target() if runs_on_host(device) else device_target(device)
