"""Turns a launch that is being traced into a call of ``tle::launch``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, MockTensor
from triton.tools.tensor_descriptor import TensorDescriptor

from tle.runtime.bound_kernel import BoundKernel
from tle.runtime.launch import launch_device, needs_tle
from tle.runtime.targets import target_for
from tle.torch_compile.operator import Deferred, operator_arguments, substitute, written_parameters
from tle.tuning.tuning import Tuner
from tle_codegen.errors import CompileError, LaunchError, collect_warnings, suppress_refusals

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: The sizes with which a kernel is read, if the autotuner is going to derive them.
_TRIAL_SIZES = (1, 16, 128)


def layers_of(kernel: Any) -> Iterator[Any]:
    """The autotuners and heuristics from the outside in, and last the function."""
    yield kernel
    if not isinstance(kernel, JITFunction):
        yield from layers_of(kernel.fn)


class Tracer:
    """For ``wrap_triton``, whose values are fake tensors and symbolic numbers. Dynamo's are variables."""

    def call(self, function: Any, meta: dict[str, Any]) -> Any:
        return function(meta)

    def is_function(self, grid: Any) -> bool:
        return callable(grid)

    def closure(self, function: Any) -> Any:
        if not isinstance(function, FunctionType):
            return function
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        return Deferred.closure(function.__code__, function.__globals__, function.__defaults__, cells)

    def example(self, value: Any) -> Any:
        """The value in terms of fake tensors, symbolic numbers and constants."""
        if isinstance(value, TensorDescriptor):
            parts = value.base, list(value.shape), list(value.strides), value.block_shape, value.padding
            return Deferred(TensorDescriptor, parts)
        return value

    def device(self, values: Sequence[Any]) -> torch.device:
        return launch_device(getattr(value, "base", value) for value in values)

    def constants(self, values: Sequence[Any]) -> Sequence[Any]:
        return values

    def emit(self, *arguments: Any) -> None:
        torch.ops.tle.launch(*arguments)

    def is_ours(self, kernel: Any, values: Sequence[Any], keywords: Sequence[str]) -> bool:
        *layers, function = layers_of(kernel)
        tuned = [name for layer in layers for config in getattr(layer, "configs", ()) for name in config.kwargs]
        return not function.is_gluon() and (
            self.device(values).type != "cuda"
            or isinstance(kernel, Tuner)
            or needs_tle(function, self.constants(values), [*keywords, *tuned])
        )

    def trace(self, kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        *layers, function = layers_of(kernel)
        given = {**dict(zip(function.arg_names, args)), **kwargs}
        defaults = {parameter.name: parameter.default for parameter in function.params if parameter.has_default}
        candidates = list(self._candidates(layers, given, function))
        if not self.is_function(grid):
            grid = self.example(grid)
        elif any(map(_makes_configs, layers)):
            grid = self.closure(grid)
        else:
            grids = [(tuned, self.example(self.call(grid, defaults | meta))) for tuned, meta in candidates]
            grid = Deferred(_grid_by_config, (grids,)) if len(grids) > 1 else grids[0][1]
        examples = [self._examples(function, meta) for _, meta in candidates]
        written = _written(function, examples, target_for(self.device(list(given.values()))))
        self.emit(*operator_arguments(kernel, grid, {name: examples[0][name] for name in given}, written))

    def _candidates(
        self, layers: Sequence[Any], meta: dict[str, Any], function: JITFunction
    ) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each way in which the function may be launched: what the autotuners set, and all of its keywords."""
        if not layers:
            yield {}, meta
        elif isinstance(layers[0], Heuristics):
            for name, compute in layers[0].values.items():
                meta = {**meta, name: self.call(compute, meta)}
            yield from self._candidates(layers[1:], meta, function)
        else:
            for chosen in _choices(layers[0], meta, function):
                for tuned, final in self._candidates(layers[1:], meta | chosen, function):
                    yield {name: chosen[name] for name in function.arg_names if name in chosen} | tuned, final

    def _examples(self, function: JITFunction, meta: Mapping[str, Any]) -> dict[str, Any]:
        """A constexpr or an option cannot stay symbolic, since what the kernel writes may depend on it."""
        run_time = {parameter.name for parameter in function.params if not parameter.is_constexpr}
        examples = {name: self.example(value) for name, value in meta.items()}
        return {name: value if name in run_time else substitute(value, _guarded) for name, value in examples.items()}


def _guarded(value: Any) -> Any:
    return guard_scalar(value) if isinstance(value, _SYMBOLS) else value


def _makes_configs(layer: Any) -> bool:
    return isinstance(layer, Tuner) and layer.settings.derives


def _choices(tuner: Autotuner, meta: Mapping[str, Any], function: JITFunction) -> list[dict[str, Any]]:
    choices = [config.all_kwargs() for config in tuner.configs]
    if _makes_configs(tuner):
        constexprs = [each for each in function.params if each.is_constexpr and not each.has_default]
        names = {*(each.name for each in constexprs), *tuner.settings.named_tiles} - {*meta, *tuner.computed}
        choices += [dict.fromkeys(names, size) for size in _TRIAL_SIZES]
    return choices


def _grid_by_config(grids: Sequence[tuple[dict[str, Any], Any]]) -> Callable[[Mapping[str, Any]], Any]:
    def grid(meta: Mapping[str, Any]) -> Any:
        matching = [each for each in grids if all(meta[name] == value for name, value in each[0].items())]
        if not matching:
            raise LaunchError("under torch.compile, `early_config_prune` may only choose among the configurations")
        return max(matching, key=lambda each: len(each[0]))[1]

    return grid


class _Pointer(MockTensor):
    """What the front end needs of a tensor. A real or a fake one would be asked for its address."""

    device = torch.device("cpu")

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.dtype)
        self.tensor = tensor


def _typed(value: Any) -> Any:
    """A value that has the type of a traced one, and that no kernel is specialised for."""
    if isinstance(value, torch.Tensor):
        return _Pointer(value)
    return {torch.SymInt: 3, torch.SymFloat: 0.5, torch.SymBool: True}.get(type(value), value)


def _typed_argument(value: Any) -> Any:
    if isinstance(value, Deferred):
        tensor, block_shape = value.parts[0], value.parts[1 if len(value.parts) == 2 else 3]
        block_shape = substitute(list(block_shape), _guarded)
        return TensorDescriptor(_Pointer(tensor), block_shape, [16] * (len(block_shape) - 1) + [1], block_shape)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_typed_argument, value))
    return _typed(value)


def _written(
    function: JITFunction, examples: Sequence[Mapping[str, Any]], target: str
) -> dict[str, torch.Tensor] | None:
    """What any candidate writes. If the front end refuses them all, the launch is left to say why."""
    found: list[dict[str, torch.Tensor]] = []
    for arguments in examples:
        with suppress_refusals(CompileError), collect_warnings():
            launch = BoundKernel(
                function, (), {name: _typed_argument(each) for name, each in arguments.items()}, target
            )
            pointers = {name: launch.values[name] for name in written_parameters(launch.graph)}
            found.append({name: each.tensor for name, each in pointers.items() if isinstance(each, _Pointer)})
    return {name: tensor for each in found for name, tensor in each.items()} if found else None
