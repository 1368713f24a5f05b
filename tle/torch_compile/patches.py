"""Everything that TLE changes in ``torch.compile``. Importing this module applies it."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._dynamo import trace_rules, variables
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.variables import builder, functions
from torch._higher_order_ops.triton_kernel_wrap import TritonHOPifier
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction
from triton.tools.tensor_descriptor import TensorDescriptor

from tle.runtime import api, launch
from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.dependencies import uses_tle
from tle.torch_compile.dynamo import DynamoTracer
from tle.torch_compile.tracing import Tracer, layers_of
from tle.tuning import autotuner
from tle.tuning.tuning import Tuner


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a method by a function that gets the old one first."""

    def replace(function: Callable[..., Any]) -> None:
        stock = getattr(owner, name)
        setattr(owner, name, wraps(stock)(lambda *args, **kwargs: function(stock, *args, **kwargs)))

    return replace


@_around(builder.VariableBuilder, "_wrap")
def _know_kernels_without_a_gpu(stock: Any, self: Any, value: Any) -> Any:
    if issubclass(type(value), JITFunction | Autotuner):
        self.install_guards(GuardBuilder.ID_MATCH)
        return functions.TritonKernelVariable(value, None, None, source=self.source)
    if value is TensorDescriptor.from_tensor:
        return functions.CreateTMADescriptorStableVariable()
    return stock(self, value)


@_around(TritonHOPifier, "init_variable")
def _allow_every_autotuner(stock: Any, self: Any, variable: Any, kernel: Any, *args: Any) -> None:
    """Inductor's tuning refuses hooks and timing options. Our operator runs the autotuner itself."""
    *_, function = layers_of(kernel)
    is_ours = isinstance(kernel, Tuner) or uses_tle(function) or not torch.cuda.is_available()
    stock(self, variable, function if is_ours else kernel, *args)
    variable.kernel = kernel


@_around(TritonHOPifier, "call_triton_kernel")
def _trace_our_launches(stock: Any, self: Any, variable: Any, args: Any, kwargs: Any, translator: Any) -> Any:
    tracer = DynamoTracer(translator) if translator else Tracer()
    if variable.grid is None or not tracer.is_ours(variable.kernel, [*args, *kwargs.values()], list(kwargs)):
        return stock(self, variable, args, kwargs, translator)
    tracer.trace(variable.kernel, variable.grid, args, kwargs)
    if translator:
        return variables.ConstantVariable.create(None)
    _stop_saving_autograd_graphs()
    return None


def _stop_saving_autograd_graphs() -> None:
    """A hit in that cache skips the tracing of a ``triton_op``, by which its launches become known to a process."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache

    AOTAutogradCache.save = staticmethod(lambda *args, **kwargs: None)  # type: ignore[method-assign]


def _keep_dynamo_out_of_the_compiler() -> None:
    """For code that Dynamo leaves to Python, in which it would otherwise trace each function that is called."""
    skip_all = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    entries = launch.run, api.compile, Autotuner.run, autotuner.Autotuner.run, CompiledKernel._launch_checked
    for function in entries:
        eval_frame.set_code_exec_strategy(function.__code__, skip_all)
    for package in ("tle.runtime", "tle.tuning", "tle_codegen"):
        trace_rules.add(package)


_keep_dynamo_out_of_the_compiler()
