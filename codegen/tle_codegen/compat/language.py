"""Triton's protocol for builtins and for the values that kernels hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import triton.language as tl
from triton.compiler.code_generator import flatten_values_to_ir, unflatten_ir_values
from triton.language import core

from tle_codegen import ir

builtin = core.builtin
is_builtin = core.is_builtin
#: Triton 3.9 no longer exports this.
stock_advance = core.advance


def unwrap(value: Any) -> Any:
    """The Python value of a constexpr. Tuples and lists become tuples of such values; tensors stay as they are."""
    while isinstance(value, tl.constexpr):
        value = value.value
    return tuple(map(unwrap, value)) if isinstance(value, tl.tuple | tuple | list) else value


def is_kernel_value(value: object) -> bool:
    return isinstance(value, core.base_value)


def as_kernel_value(value: Any) -> Any:
    """Undoes :func:`unwrap`, for passing a value on to a jit function."""
    if isinstance(value, tuple):
        return tl.tuple([as_kernel_value(item) for item in value])
    return value if is_kernel_value(value) else tl.constexpr(value)


def flatten(values: Iterable[Any]) -> list[ir.Value]:
    """The IR values inside tensors, buffers and tuples."""
    handles: list[ir.Value] = flatten_values_to_ir(values)
    return handles


def unflatten(handles: Sequence[ir.Value], types: Iterable[Any]) -> list[Any]:
    return list(unflatten_ir_values(handles, types))


class Composite(core.base_value):
    """A kernel value of our own. It can pass through calls, tuples, loops and branches.

    A subclass is a dataclass. Each field holds an IR value, a kernel value, a tuple of those, or a constant.
    The constants are part of the type, unless their field has ``compare=False``.
    """

    @property
    def type(self) -> Any:
        return _CompositeType(self)

    @property
    def not_a_tensor(self) -> str:
        """The complaint when this stands where a tensor should."""
        return f"expected a tensor, not a {type(self).__name__}"

    def _flatten_ir(self, handles: list[ir.Value]) -> None:
        handles += _handles_in(self)

    def _set_name(self, builder: object, name: str) -> None:
        """Our code generator names values itself."""


def _fields(value: Any, only_compared: bool = False) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields if field.compare or not only_compared}


def _handles_in(part: Any) -> list[ir.Value]:
    if isinstance(part, Composite):
        part = tuple(_fields(part).values())
    if isinstance(part, tuple):
        return [handle for item in part for handle in _handles_in(item)]
    return [part] if isinstance(part, ir.Value) else flatten([part]) if is_kernel_value(part) else []


def _rebuilt(part: Any, handles: Iterator[ir.Value]) -> Any:
    if isinstance(part, Composite):
        changes = {name: _rebuilt(field, handles) for name, field in _fields(part).items()}
        return type(part)(**changes) if changes else part
    if isinstance(part, tuple):
        return tuple(_rebuilt(item, handles) for item in part)
    if is_kernel_value(part):
        return unflatten([next(handles) for _ in flatten([part])], [part.type])[0]
    return next(handles) if isinstance(part, ir.Value) else part


def _describe(part: Any, only_compared: bool) -> str:
    if isinstance(part, Composite) and dataclasses.is_dataclass(part):
        return type(part).__name__ + _describe(tuple(_fields(part, only_compared).values()), only_compared)
    if isinstance(part, tuple):
        return f"({', '.join(_describe(item, only_compared) for item in part)})"
    return str(part.type if isinstance(part, ir.Value | tl.tensor) else part)


class _CompositeType(core.base_type):
    def __init__(self, example: Composite) -> None:
        self.example = example

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CompositeType) and str(self) == str(other)

    def __str__(self) -> str:
        return _describe(self.example, only_compared=True)

    def __getattr__(self, name: str) -> NoReturn:
        """Triton asks what only a tensor's type can answer."""
        raise AttributeError(self.example.not_a_tensor)

    def mangle(self) -> str:
        return _describe(self.example, only_compared=False)

    def _flatten_ir_types(self, builder: object, out: list[ir.Type]) -> None:
        out += [handle.type for handle in _handles_in(self.example)]

    def _unflatten_ir(self, handles: list[ir.Value], cursor: int) -> tuple[Composite, int]:
        end = cursor + len(_handles_in(self.example))
        return _rebuilt(self.example, iter(handles[cursor:end])), end


class Global:
    """Kernels may read a subclass, or one of its instances, from a global variable."""

    __triton_builtin__ = True


def mark_as_builtin(function: Callable[..., Any]) -> None:
    """Unlike ``builtin``, this leaves the check on the caller to the function."""
    function.__triton_builtin__ = True  # type: ignore[attr-defined]


def aggregate_members(value: object) -> list[Any] | None:
    """The methods and constants of one of Triton's aggregate classes; ``None`` for anything else."""
    kind = value if isinstance(value, type) else type(value)  # Triton 3.6's tuples raise ValueError for an unknown name
    return list(getattr(kind, "hash_attrs", ())) if getattr(kind, "__triton_aggregate__", False) else None


class Symbol(Composite, Global):
    """A named constant, such as an address space."""

    def __eq__(self, other: object) -> bool:
        """Triton's generator cannot take the ``NotImplemented`` that the default gives for another symbol."""
        return self is unwrap(other)

    __hash__ = object.__hash__
