"""The operator ``tle::launch``. Tensors and integers pass through the graph, and a site holds all else of a launch."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from tle.runtime.compiled_kernel import CompiledKernel
from tle_codegen.analysis.graph import AccessGraph
from tle_codegen.errors import LaunchError


@dataclass(frozen=True)
class Deferred:
    """A value that ``make(*parts)`` builds when the graph runs."""

    make: Callable[..., Any]
    parts: tuple[Any, ...]

    @classmethod
    def descriptor(cls, tensor: Any, block_shape: Any) -> Deferred:
        return cls(TensorDescriptor.from_tensor, (tensor, block_shape))

    @classmethod
    def closure(cls, code: CodeType, scope: dict[str, Any], defaults: Any, cells: Sequence[Any]) -> Deferred:
        def make(defaults: Any, *cells: Any) -> FunctionType:
            return FunctionType(code, scope, None, defaults, tuple(map(CellType, cells)))

        return cls(make, (defaults, *cells))


class _Slot(NamedTuple):
    """An item of one of the operator's lists."""

    kind: str
    position: int


def substitute(value: Any, change: Callable[[Any], Any], builds: bool = False) -> Any:
    """``value`` with each leaf changed. With ``builds``, what was deferred is then made."""
    if isinstance(value, Deferred):
        parts = substitute(value.parts, change, builds)
        return value.make(*parts) if builds else Deferred(value.make, parts)
    if isinstance(value, dict):
        return {name: substitute(item, change, builds) for name, item in value.items()}
    if isinstance(value, tuple | list) and not isinstance(value, _Slot):
        return getattr(value, "_make", type(value))([substitute(item, change, builds) for item in value])
    return change(value)


def written_parameters(graph: AccessGraph) -> set[str]:
    if graph.refusals:
        return {argument.name for argument in graph.arguments if argument.is_pointer}
    return {access.base for access in graph.accesses if access.writes}


@dataclass
class _Site:
    kernel: Any
    #: The grid and the arguments by name, with slots.
    launch: tuple[Any, dict[str, Any]]
    #: The parameters of the IR that the graph knows to be written; ``None`` for all.
    written: set[str] | None
    verified: WeakSet[CompiledKernel] = field(default_factory=WeakSet, compare=False)

    def verify(self, compiled: CompiledKernel) -> None:
        """The graph may have reused the memory of a tensor that it takes to be only read."""
        if self.written is not None and (others := written_parameters(compiled.accesses) - self.written):
            message = f"{compiled.name} writes `{min(others)}`, which it did not when torch.compile traced it"
            raise LaunchError(f"{message}; call torch.compiler.reset()", compiled._source.location)
        self.verified.add(compiled)


_sites: dict[str, _Site] = {}


def operator_arguments(
    kernel: Any, grid: Any, arguments: Mapping[str, Any], written: Mapping[str, torch.Tensor] | None
) -> tuple[str, list[torch.Tensor], list[torch.Tensor], list[Any]]:
    """``written`` has the tensors that the launch may write, by the names of the IR's parameters; ``None`` for all."""
    lists: dict[str, list[Any]] = {"written": [], "read": [], "scalars": []}

    def to_slot(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            # A view of what is written must see those writes, and so has to stay a view of it in the graph.
            is_written = written is None or any(torch._C._is_alias_of(value, each) for each in written.values())  # type: ignore[attr-defined]
            kind = "written" if is_written else "read"
        elif isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            kind = "scalars"
        else:
            return value
        if not any(value is each for each in lists[kind]):
            lists[kind].append(value)
        return _Slot(kind, [value is each for each in lists[kind]].index(True))

    site = _Site(kernel, substitute((grid, dict(arguments)), to_slot), None if written is None else set(written))
    # The name is part of the key of Inductor's cache, so it is the same in every process.
    name = getattr(kernel, "base_fn", kernel).__name__
    text = re.sub("0x[0-9a-f]+", "", repr((kernel.arg_names, site.launch)))
    name += "." + hashlib.sha256(text.encode()).hexdigest()[:12]
    while _sites.setdefault(name, site) != site:
        name += "+"
    return name, lists["written"], lists["read"], lists["scalars"]


def _launch(name: str, written: list[torch.Tensor], read: list[torch.Tensor], scalars: list[Any]) -> None:
    if name not in _sites:
        raise LaunchError(f"the launch {name} was traced in another process; trace the model again in this one")
    site, lists = _sites[name], {"written": written, "read": read, "scalars": scalars}
    grid, arguments = substitute(
        site.launch, lambda value: lists[value.kind][value.position] if type(value) is _Slot else value, builds=True
    )
    # Autotuners give their hooks and pruners the positional arguments only.
    leading = []
    for parameter in site.kernel.arg_names:
        if parameter not in arguments:
            break
        leading.append(arguments.pop(parameter))
    compiled = site.kernel.run(*leading, grid=grid, warmup=False, **arguments)
    if isinstance(compiled, CompiledKernel) and compiled not in site.verified:
        site.verify(compiled)


_library = torch.library.Library("tle", "FRAGMENT")
_library.define(
    "launch(str site, Tensor(a!)[] written, Tensor[] read, Scalar[] scalars) -> ()",
    tags=[torch.Tag.needs_exact_strides],
)
_library.impl("launch", _launch, "CompositeExplicitAutograd")
# As in eager code, autograd does not see a launch.
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")
torch.library.register_fake("tle::launch", lambda *arguments: None, lib=_library)
