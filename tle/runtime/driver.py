"""A Triton driver for machines with no GPU.

Launches do not pass through it. It answers what ``triton.autotune``, ``triton.testing.do_bench`` and host code
ask of ``triton.runtime.driver.active``.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
import triton.testing
from triton.backends import Backend, backends
from triton.backends.compiler import BaseBackend, GPUTarget
from triton.backends.driver import DriverBase

from tle.runtime.targets import default_device_type, npu_name, runs_on_host, target_for
from tle_codegen.errors import SetupError
from tle_codegen.ir.ops import VECTOR_UNITS
from tle_codegen.target import get_target


class HostEvent:
    """``torch.cuda.Event``, for launches that have finished when they return."""

    def __init__(self, enable_timing: bool = True) -> None:
        self.seconds = 0.0

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: HostEvent) -> float:
        return (end.seconds - self.seconds) * 1e3


def with_core_counts(properties: dict[str, int]) -> dict[str, int]:
    """Adds what host code written for Ascend sizes its grids by."""
    cores = properties["multiprocessor_count"]
    return {"num_aicore": cores, "num_vectorcore": VECTOR_UNITS * cores, **properties}


def _architecture(device: torch.device) -> str:
    return npu_name() if device.type == "npu" and runs_on_host(device) else target_for(device)


def _device_properties(device: object = None) -> dict[str, int]:
    target = get_target(_architecture(_Driver().get_active_torch_device()))
    generous = {"max_shared_mem": 2**30, "max_num_regs": 2**16, "warpSize": 32}
    return with_core_counts({"multiprocessor_count": target.cores or torch.get_num_threads(), **generous})


def _run_once(launch: Callable[[], object], quantiles: Sequence[float] | None = None, **options: object) -> Any:
    """The checker's and the simulator's own time says nothing of a kernel's, so all candidates tie."""
    launch()
    return [1.0] * len(quantiles) if quantiles else 1.0


class _Driver(DriverBase):
    utils = SimpleNamespace(
        get_device_properties=_device_properties,
        get_arch=lambda: _Driver().get_current_target().arch,
        get_aicore_num=lambda: _device_properties()["num_aicore"],
        get_aivector_core_num=lambda: _device_properties()["num_vectorcore"],
    )

    @classmethod
    def is_active(cls) -> bool:
        return not any(backend.driver.is_active() for backend in backends.values() if backend.driver is not cls)

    def get_active_torch_device(self) -> torch.device:
        kind = default_device_type()
        return torch.device(kind) if kind == "cpu" else torch.device(kind, self.get_current_device())

    def get_current_device(self) -> int:
        return 0 if default_device_type() == "cpu" else int(self.get_device_interface().current_device())

    def get_current_stream(self, device: object = None) -> int:
        return 0 if default_device_type() == "cpu" else self.get_device_interface().current_stream(device).npu_stream

    def get_current_target(self) -> GPUTarget:
        device = self.get_active_torch_device()
        return GPUTarget(device.type, _architecture(device), 1)

    def get_device_interface(self) -> Any:
        if default_device_type() == "cpu":
            return SimpleNamespace(Event=HostEvent, synchronize=lambda: None)
        return torch.get_device_module(default_device_type())

    def get_benchmarker(self) -> Callable[..., Any]:
        def benchmark(*args: Any, **options: Any) -> Any:
            is_interpreted = target_for(self.get_active_torch_device()).startswith(("check", "sim"))
            return (_run_once if is_interpreted else triton.testing.do_bench)(*args, **options)

        return benchmark

    def get_empty_cache_for_benchmark(self) -> None:
        """Timings are taken with warm caches."""

    def clear_cache(self, cache: None) -> None:
        """Timings are taken with warm caches."""

    def launcher_cls(self, *args: object) -> NoReturn:
        raise SetupError("this kernel was compiled for a GPU, and there is none here to run it on")

    def map_python_to_cpp_type(self, type: str) -> str:
        return type


class _Backend(BaseBackend):
    """The autotuner keys its cache by this back end's hash."""

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend in ("cpu", "npu")

    def hash(self) -> str:
        return get_target(target_for(_Driver().get_active_torch_device())).fingerprint()

    def _refuse(self, *args: object) -> NoReturn:
        raise RuntimeError(f"triton.compile has no {self.target.backend} target; use tle.compile")

    parse_options = add_stages = load_dialects = get_module_map = _refuse


BACKEND = Backend(_Backend, _Driver)
