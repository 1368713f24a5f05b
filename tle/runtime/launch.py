"""Our ``JITFunction.run``: it takes the launches that are ours, and leaves the rest to Triton."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from triton.compiler.errors import CompilationError
from triton.runtime.jit import JITFunction

from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.dependencies import adopts_after_refusal, uses_tle
from tle.runtime.dispatcher import Dispatcher
from tle.runtime.options import ASCEND_OPTIONS
from tle.runtime.targets import device_target, device_without_tensors, host_target, runs_on_host
from tle_codegen.compat.jit import JITCallable
from tle_codegen.compat.language import Symbol
from tle_codegen.target import Grid

_stock_run = JITFunction.run
_HOST = torch.device("cpu")
_PLAIN_TYPES = {int, float, bool, str, type(None)}


class Launch(NamedTuple):
    """A launch that is about to run."""

    kernel: JITFunction
    grid: Grid
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    compiled: CompiledKernel


_observers: list[Callable[[Launch], bool]] = []


@contextmanager
def observe_launches(observer: Callable[[Launch], bool]) -> Iterator[None]:
    """Shows each of our launches, from any thread, to ``observer``. The launch runs only if it returns true."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def is_observed() -> bool:
    return bool(_observers)


def _device_of(values: Iterable[Any]) -> torch.device | None:
    """The device of the first tensor that is not on the host; else the host, if there is any tensor."""
    found = None
    for value in values:
        if type(value) in _PLAIN_TYPES:
            continue
        if not isinstance(value, torch.Tensor):
            # Tuples hold tensors, and so do tensor descriptors and reinterpreted tensors.
            device = _device_of(value if isinstance(value, tuple) else [getattr(value, "base", None)])
        else:
            device = _HOST if value.is_cpu else value.device
        if device is not None and device is not _HOST:
            return device
        found = found or device
    return found


def launch_device(values: Iterable[Any]) -> torch.device:
    return _device_of(values) or device_without_tensors() or _HOST


def _passes_tle(values: Iterable[Any]) -> bool:
    """Whether an argument is one of our constants, or a helper that uses TLE."""
    for value in values:
        if type(value) in _PLAIN_TYPES or type(value) is torch.Tensor:
            continue
        if isinstance(value, tuple) and _passes_tle(value):
            return True
        if isinstance(value, Symbol) or (isinstance(value, JITCallable) and uses_tle(value)):
            return True
    return False


def needs_tle(kernel: JITFunction, values: Iterable[Any], keywords: Iterable[str]) -> bool:
    """Whether a launch on a GPU has anything that Triton would not know."""
    options = ASCEND_OPTIONS.intersection(keywords)
    return uses_tle(kernel) or _passes_tle(values) or any(name not in kernel.arg_names for name in options)


def run(kernel: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    values = (*args, *kwargs.values())
    device = launch_device(values)
    if kernel.is_gluon() or (device is not _HOST and device.type == "cuda" and not needs_tle(kernel, values, kwargs)):
        try:
            return _stock_run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        except CompilationError:
            if kernel.is_gluon() or not adopts_after_refusal(kernel):
                raise
    if device is _HOST or runs_on_host(device):
        return _run_on(Dispatcher.of(kernel, host_target()), grid, warmup, args, kwargs)
    dispatcher = Dispatcher.of(kernel, device_target(device), device.index)
    backend = torch.get_device_module(device.type)
    if backend.current_device() == device.index:
        return _run_on(dispatcher, grid, warmup, args, kwargs)
    with backend.device(device):
        return _run_on(dispatcher, grid, warmup, args, kwargs)


def _run_on(dispatcher: Dispatcher, grid: Any, warmup: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for hook in dispatcher.kernel.pre_run_hooks:
        hook(*args, **kwargs)
    compiled, arguments = dispatcher.lookup(args, kwargs)
    if not warmup:
        sizes = compiled._checked_grid(grid(arguments) if callable(grid) else grid)
        if not _observers or all([see(Launch(dispatcher.kernel, sizes, args, kwargs, compiled)) for see in _observers]):
            compiled._launch(sizes, tuple(arguments.values()))
    return compiled
