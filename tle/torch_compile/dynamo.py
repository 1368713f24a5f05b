"""Reads a launch out of Dynamo's variables, and writes the operator into its graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.variables import functions, lists

from tle.torch_compile.operator import Deferred, substitute
from tle.torch_compile.tracing import Tracer


class DynamoTracer(Tracer):
    """``translator`` is Dynamo's for the frame."""

    def __init__(self, translator: Any) -> None:
        self._translator = translator
        self._proxies: dict[int, Any] = {}

    def _variable(self, value: Any) -> Any:
        if isinstance(value, variables.VariableTracker):
            return value.realize()
        return variables.VariableTracker.build(self._translator, value)

    def call(self, function: Any, meta: dict[str, Any]) -> Any:
        items = {self._variable(name): self._variable(value) for name, value in meta.items()}
        return self._variable(function).call_function(self._translator, [variables.ConstDictVariable(items)], {})

    def is_function(self, grid: Any) -> bool:
        return not isinstance(grid.realize(), lists.BaseListVariable)

    def closure(self, function: Any) -> Any:
        function = function.realize()
        if not isinstance(function, functions.NestedUserFunctionVariable):
            return self.example(function)
        load = self._translator.output.side_effects.load_cell
        cells = [self.example(load(cell)) for cell in getattr(function.closure, "items", ())]
        return Deferred.closure(function.get_code(), function.f_globals, self.example(function.defaults), cells)

    def example(self, value: Any) -> Any:
        if not isinstance(value, variables.VariableTracker):
            return value
        value = value.realize()
        if isinstance(value, variables.TensorVariable | variables.SymNodeVariable):
            example = value.as_proxy().node.meta["example_value"]
            self._proxies[id(example)] = value.as_proxy()
            return example
        if isinstance(value, functions.TMADescriptorStableVariable):
            return Deferred.descriptor(self.example(value.tensor), self.example(value.block_shape))
        if isinstance(value, functions.TritonKernelVariable):
            return value.kernel
        if issubclass(kind := value.python_type(), tuple | list):
            items = [self.example(item) for item in value.unpack_var_sequence(self._translator)]
            return getattr(kind, "_make", list if kind is list else tuple)(items)
        return value.guard_as_python_constant()

    def _leaves(self, values: Sequence[Any]) -> list[Any]:
        """Installs no guard, since the launch may not be ours."""
        found: list[Any] = []
        for value in map(self._variable, values):
            if isinstance(value, lists.BaseListVariable):
                found += self._leaves(value.items)
            elif isinstance(value, variables.TensorVariable):
                found.append(value.as_proxy().node.meta["example_value"])
            elif isinstance(value, functions.TMADescriptorStableVariable):
                found += self._leaves([value.tensor])
            else:
                found.append(getattr(value, "kernel", getattr(value, "value", None)))
        return found

    def device(self, values: Sequence[Any]) -> torch.device:
        return super().device(self._leaves(values))

    def constants(self, values: Sequence[Any]) -> Sequence[Any]:
        return self._leaves(values)

    def emit(self, *arguments: Any) -> None:
        proxies = substitute(arguments, lambda value: self._proxies.get(id(value), value))
        self._translator.output.create_proxy("call_function", torch.ops.tle.launch.default, proxies, {})
