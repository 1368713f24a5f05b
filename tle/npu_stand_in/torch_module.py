"""``torch.npu``: one device, on which all work has finished when its call returns."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from tle.npu_stand_in.graphs import NPUGraph, graph, graph_pool_handle, is_current_stream_capturing  # noqa: F401
from tle.npu_stand_in.missing import Missing
from tle.runtime.driver import HostEvent
from tle.runtime.targets import npu_name
from tle_codegen.ascend.chips import find_chip

_MEMORY_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
#: The numbers by which ``torch_npu`` names chips.
_SOC_VERSIONS = {
    **dict(zip(("Ascend910B" + model for model in ("1", "2", "2C", "3", "4", "4-1")), itertools.count(220))),
    **dict(zip((f"Ascend910_93{model}" for model in (91, 92, 81, 82, 72, 62)), itertools.count(250))),
}
#: Functions whose answer is the same whatever their arguments.
_ANSWERS: dict[str, Any] = {
    "is_available is_initialized is_bf16_supported is_jit_compile_false": True,
    "_is_in_bad_fork can_device_access_peer": False,
    "device_count": 1,
    "current_device _exchange_device _maybe_exchange_device utilization": 0,
    "memory_allocated max_memory_allocated memory_reserved max_memory_reserved memory_cached max_memory_cached": 0,
    "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
    "get_amp_supported_dtype": (torch.float16, torch.bfloat16),
    """init _lazy_init synchronize set_device empty_cache ipc_collect reset_peak_memory_stats set_option
    reset_max_memory_allocated reset_max_memory_cached reset_accumulated_memory_stats set_compile_mode
    set_per_process_memory_fraction set_op_timeout_ms get_device_capability""": None,
}


def _answering(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


globals().update({name: _answering(answer) for names, answer in _ANSWERS.items() for name in names.split()})

config = SimpleNamespace(allow_internal_format=False)
matmul = SimpleNamespace(allow_hf32=False)
conv = SimpleNamespace(allow_hf32=False)
default_generators = (torch.default_generator,)
manual_seed = manual_seed_all = torch.default_generator.manual_seed
seed = seed_all = torch.default_generator.seed
initial_seed = torch.default_generator.initial_seed


def __getattr__(name: str) -> Any:
    """Torch probes a device's module for optional functions, so most names that it lacks must not exist."""
    if name[0].isupper() or name.startswith("graph_task_"):
        return Missing(f"torch.npu.{name}")
    raise AttributeError(f"TLE's stand-in for torch_npu has no `torch.npu.{name}`")


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(new_state)


def memory_stats(device: Any = None) -> dict[str, int]:
    return {f"{kind}_bytes.all.{when}": 0 for kind in ("allocated", "reserved") for when in ("current", "peak")}


def get_device_name(device_name: Any = None) -> str:
    return npu_name()


def get_soc_version() -> int:
    return _SOC_VERSIONS[npu_name()]


def get_device_properties(device_name: Any = None) -> SimpleNamespace:
    chip = find_chip(npu_name())
    cores = {"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores}
    return SimpleNamespace(name=chip.name, total_memory=_MEMORY_BYTES, multi_processor_count=chip.vector_cores, **cores)


def get_device_limit(device: Any) -> dict[str, int]:
    return {name: count for name, count in vars(get_device_properties()).items() if name.endswith("_core_num")}


class device(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


device_of = device


class Event(HostEvent):
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        super().__init__()

    def record(self, stream: Stream | None = None) -> None:
        super().record()

    query = _answering(True)
    wait = synchronize = reset = _answering(None)


ExternalEvent = Event
_stream_ids = itertools.count()


class Stream(torch.Stream):
    def __new__(cls, device: Any = None, priority: int = 0, **options: Any) -> Stream:
        kind = torch._C._autograd.DeviceType.PrivateUse1.value
        return super().__new__(cls, stream_id=next(_stream_ids), device_index=0, device_type=kind)

    def __init__(self, *args: Any, **options: Any) -> None:
        self.npu_stream = self.stream_id

    def __enter__(self) -> Stream:
        _entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _entered.pop()

    def record_event(self, event: Any = None) -> Any:
        event = event or Event()
        event.record(self)
        return event

    query = _answering(True)
    wait_event = wait_stream = synchronize = _answering(None)


_default_stream = Stream()
_entered = [_default_stream]
default_stream = _answering(_default_stream)


def current_stream(device: Any = None) -> Stream:
    return _entered[-1]


def set_stream(stream: Stream) -> None:
    _entered[-1] = stream


def stream(stream: Stream | None) -> AbstractContextManager[Any]:
    return stream or nullcontext()


StreamContext = stream
