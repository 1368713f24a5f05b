"""The insides of ``triton.jit`` functions: their source, and how arguments specialise them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from triton.backends.compiler import BaseBackend
from triton.compiler.code_generator import BoundJITMethod
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import (
    BoundConstexprFunction,
    JITCallable,
    JITFunction,
    create_function_from_signature,
    mangle_type,
)

from tle_codegen.errors import SetupError
from tle_codegen.location import Location

__all__ = [
    "BOUND_METHODS",
    "Binder",
    "InterpretedFunction",
    "JITCallable",
    "Path",
    "Specialization",
    "definition_of",
    "interpreter_error",
    "leaves",
    "make_binder",
    "specialize",
    "type_of_argument",
    "without_constant_ones",
]

#: Takes a launch's arguments. Returns them by name, each one's ``(type, key)``, and the other keywords.
Binder = Callable[..., tuple[dict[str, Any], list[tuple[Any, Any]], dict[str, Any]]]
Path = tuple[int, ...]
#: Triton's own kinds of bound method. Each has ``__self__`` and ``__func__``.
BOUND_METHODS = (BoundJITMethod, BoundConstexprFunction)


def definition_of(function: JITCallable) -> Location:
    """Where the ``def`` stands, after any decorators. ``function.src`` starts there, with this column removed."""
    for offset, line in enumerate(function.raw_src):
        if match := re.match(r"([ \t]*)def\s+\w+\s*\(", line):
            first_line = function.starting_line_number + offset
            return Location(function.fn.__code__.co_filename, first_line, len(match[1]), function.__name__)
    raise ValueError(f"{function.__name__} is not defined by a def statement")


class _IgnoresAlignment:
    supports_native_tensor_specialization = False

    @staticmethod
    def get_int_specialization(argument: object, **flags: object) -> str:
        return ""

    get_tensor_specialization = get_int_specialization


def make_binder(kernel: JITFunction, specializes_alignment: bool) -> Binder:
    backend = BaseBackend if specializes_alignment else _IgnoresAlignment
    binder: Binder = create_function_from_signature(kernel.signature, kernel.params, backend)
    return binder


class Specialization(NamedTuple):
    """What the code generator knows of a launch's arguments. A path is a parameter's index, then tuple indices."""

    signature: dict[str, Any]
    constants: dict[Path, Any]
    attrs: dict[Path, list[tuple[str, int]]]


def leaves(types: Sequence[Any], values: Sequence[Any], path: Path = ()) -> Iterator[tuple[Path, str, Any]]:
    """The path, type and value of each argument, with tuples opened."""
    for index, (type, value) in enumerate(zip(types, values)):
        if isinstance(type, tuple):
            yield from leaves(type, value, (*path, index))
        else:
            yield (*path, index), type, value


def specialize(arguments: Mapping[str, Any], keys: Sequence[tuple[Any, Any]]) -> Specialization:
    types = [type for type, _ in keys]
    constants = {path: value for path, type, value in leaves(types, list(arguments.values())) if type == "constexpr"}
    aligned = [
        path for path, type, key in leaves(types, [key for _, key in keys]) if type != "constexpr" and key == "D"
    ]
    return Specialization(dict(zip(arguments, types)), constants, {path: [("tt.divisibility", 16)] for path in aligned})


def without_constant_ones(
    kernel: JITFunction, arguments: Mapping[str, Any], keys: Sequence[tuple[Any, Any]]
) -> list[tuple[Any, Any]]:
    """Triton makes a constant of each integer argument that is 1. These keys leave it a run-time value."""

    def general(kind: Any, value: Any) -> Any:
        if isinstance(kind, tuple):
            return getattr(kind, "_make", tuple)(map(general, kind, value))
        return "i32" if kind == "constexpr" and type(value) is int else kind

    return [
        (kind if parameter.is_constexpr else general(kind, value), key)
        for parameter, value, (kind, key) in zip(kernel.params, arguments.values(), keys)
    ]


def type_of_argument(value: object) -> Any:
    """The type that a run-time argument has in a signature; ``None`` if Triton has none for it."""
    try:
        return mangle_type(value)
    except (TypeError, OverflowError):
        return None


def interpreter_error(function: InterpretedFunction, action: str) -> SetupError:
    code = function.fn.__code__
    return SetupError(
        f"`{code.co_name}` ({code.co_filename}:{code.co_firstlineno}) was defined under TRITON_INTERPRET=1, so it "
        f"belongs to Triton's interpreter and cannot {action}. Unset TRITON_INTERPRET before Triton is imported; "
        "TLE runs kernels on CPU tensors without it."
    )
