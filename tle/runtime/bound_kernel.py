"""A kernel with the arguments of a launch, read by the front end but not compiled."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from tle.runtime.api import unwrapped
from tle.runtime.artifacts import source_key
from tle.runtime.dispatcher import Dispatcher
from tle.runtime.options import checked_options
from tle_codegen import ir
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.graph import AccessGraph
from tle_codegen.frontend.arguments import flatten_arguments
from tle_codegen.frontend.reads import Reads
from tle_codegen.passes import expand_descriptors


class BoundKernel:
    """``arguments`` are those of the Python function, and ``values`` those of the IR function, both by name."""

    def __init__(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], target: str = "check") -> None:
        kernel, kwargs = unwrapped(kernel, args, kwargs)
        dispatcher = Dispatcher.of(kernel, target)
        self.arguments, types, options = dispatcher.bind(args, kwargs)
        self.reads, self._options = Reads(), checked_options(kernel, options)
        self.source, types = dispatcher.read(self.arguments, types, self._options, self.reads)
        flat = flatten_arguments([type for type, _ in types], list(self.arguments.values()))
        self.values = {parameter.name: _tensor_under(value) for parameter, value in zip(self.source.parameters, flat)}

    @cached_property
    def function(self) -> ir.Function:
        """The IR as the analyses read it."""
        return expand_descriptors(self.source.function)

    @cached_property
    def graph(self) -> AccessGraph:
        return build_access_graph(self.function)

    @cached_property
    def source_key(self) -> str | None:
        return source_key(self.source, self._options)

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, torch.Tensor)}

    def grid_sizes(self, grid: Any, changed: Mapping[str, Any] | None = None) -> tuple[int, ...]:
        """The sizes of a launch's grid, as they would be with some arguments ``changed``."""
        return tuple(map(operator.index, grid({**self.arguments, **(changed or {})}) if callable(grid) else grid))


def _tensor_under(value: Any) -> Any:
    """Triton's ``reinterpret`` wraps a tensor."""
    return value if isinstance(value, torch.Tensor) else getattr(value, "base", value)
