"""``tle.compile`` and ``tle.jit``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, MockTensor

from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.dispatcher import Dispatcher
from tle_codegen.compat.jit import InterpretedFunction, interpreter_error


def compile(kernel: Any, /, *args: Any, target: str, **kwargs: Any) -> CompiledKernel:
    """Compiles a kernel for any target, with no device.

    Args:
        kernel: A ``@triton.jit`` function. Of an autotuned one, the first configuration fills in what ``kwargs`` lacks.
        args: Example arguments. Only their types and alignment matter, so a torch dtype can stand for a tensor.
        target: ``"cpu"``, ``"cuda:90"``, ``"hip:gfx950"``, ``"Ascend910B4"`` and the like.
        kwargs: More arguments, and launch options such as ``num_warps``.
    """
    kernel, kwargs = unwrapped(kernel, args, kwargs)
    examples = {name: MockTensor.wrap_dtype(value) for name, value in kwargs.items()}
    return Dispatcher.of(kernel, target).lookup([MockTensor.wrap_dtype(value) for value in args], examples)[0]


def unwrapped(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[JITFunction, dict[str, Any]]:
    """The function under any heuristics and autotuner, and the keywords that they would give it."""
    kwargs = dict(kwargs)
    while isinstance(kernel, Autotuner | Heuristics):
        if isinstance(kernel, Heuristics):
            for name, choose in kernel.values.items():
                kwargs[name] = choose({**dict(zip(kernel.arg_names, args)), **kwargs})
        elif kernel.configs:
            kwargs = {**kernel.configs[0].all_kwargs(), **kwargs}
        kernel = kernel.fn
    if isinstance(kernel, InterpretedFunction):
        raise interpreter_error(kernel, "be compiled or analysed")
    if not isinstance(kernel, JITFunction):
        raise TypeError(f"expected a @triton.jit function, not {kernel!r}")
    return kernel, kwargs


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    """``triton.jit``, for a kernel that TLE compiles even on a GPU although it names nothing of TLE's.

    Such a kernel may have tensors of any size, and block pointers on every Triton version.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = triton.jit(function, **options)
        kernel.opts_into_tle = True
        return kernel

    return decorate(fn) if fn else decorate
