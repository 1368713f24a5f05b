"""A torch device written in Python has no allocator, generator or compiler. The host's take their place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _device

from tle.npu_stand_in import tensors, torch_module

_PINNING_FACTORIES = "tensor empty zeros ones full arange rand randn randint empty_like zeros_like ones_like full_like"
_ACCELERATOR_FUNCTIONS = """synchronize empty_cache current_stream set_stream memory_stats memory_allocated
    memory_reserved max_memory_allocated max_memory_reserved reset_peak_memory_stats reset_accumulated_memory_stats"""


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator("cpu" if torch.device(device).type == "npu" else device)


def _without_pinning(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @functools.wraps(factory)
    def create(*args: Any, pin_memory: bool = False, **kwargs: Any) -> torch.Tensor:
        return factory(*args, **kwargs)

    torch.jit._builtins._register_builtin(create, f"aten::{factory.__name__}")
    return create


def _clone_storage(storage: Any) -> torch.UntypedStorage:
    if storage.device.type == "npu":
        return tensors.npu_storage(storage.host_bytes.untyped_storage()[: storage.nbytes()].clone())
    return torch.storage._StorageBase.clone(storage)


def _load_storage(storage: Any, place: str) -> Any:
    return tensors.npu_storage(storage) if place.startswith("npu") else None


def _without_inductor_for_npu(compile_graph: Callable[..., Any]) -> Callable[..., Any]:
    def choose(backend: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        return (
            graph.forward if any(map(tensors.is_on_npu, values)) else compile_graph(backend, graph, inputs, **options)
        )

    return choose


def install() -> None:
    _device._device_constructors()  # It caches the functions that `torch.set_default_device` acts on.
    factories = {name: _without_pinning(getattr(torch, name)) for name in _PINNING_FACTORIES.split()}
    vars(torch).update(factories, Generator=_Generator)
    functions = {name: getattr(torch_module, name) for name in _ACCELERATOR_FUNCTIONS.split()}
    vars(torch.accelerator).update(functions, get_memory_info=torch_module.mem_get_info)
    torch.UntypedStorage.clone = _clone_storage  # type: ignore[method-assign]
    torch.serialization.register_package(0, lambda storage: None, _load_storage)
    inductor: Any = torch._TorchCompileInductorWrapper
    inductor.__call__ = _without_inductor_for_npu(inductor.__call__)
