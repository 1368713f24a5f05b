"""Refusing arguments that a kernel cannot take, or that a compiled kernel would misread."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import triton.language as tl

from tle_codegen.compat.jit import JITCallable, Path, type_of_argument
from tle_codegen.compat.language import unwrap
from tle_codegen.errors import LaunchError
from tle_codegen.frontend.advice import host_value_advice
from tle_codegen.frontend.reads import Read
from tle_codegen.frontend.snapshots import EXACT_TYPES, snapshot

#: Takes an argument. If it does not suit, returns what the kernel was compiled for and what came instead.
Check = Callable[[Any], str | None]


class Signature(NamedTuple):
    """What a compiled kernel takes its arguments to be."""

    types: Sequence[Any]
    checks: Sequence[Check]
    #: The pointers and integers that are multiples of 16.
    aligned: Sequence[Path]
    #: The value of each ``tl.constexpr`` parameter, by its position.
    constants: Mapping[int, Any]


class ArgumentError(LaunchError, TypeError):
    """An argument is refused. Stock Triton raises ``TypeError`` for that."""


def untyped_arguments(arguments: Mapping[str, Any]) -> Iterator[str]:
    """A complaint about each run-time argument for which Triton has no type."""
    for name, value in arguments.items():
        if isinstance(value, tuple):
            yield from untyped_arguments({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif type_of_argument(value) is None:
            yield f"`{name}` cannot be passed to a kernel: {host_value_advice(value) or _advice(value)}"


def _advice(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return "it is a NumPy array; convert it with torch.from_numpy(...)"
    if isinstance(value, list):
        return "it is a list; convert it with tuple(...)"
    if isinstance(value, int):
        return f"{value} does not fit in 64 bits"
    return (
        f"its type is {type(value).__name__}, and a run-time argument is a tensor, an int, a float, a bool, None or "
        "a tuple of those; for a compile-time value, annotate the parameter with `: tl.constexpr`"
    )


def is_integer_type(kind: Any) -> bool:
    return isinstance(kind, str) and kind[:1] in ("i", "u")


def integer_check(name: str, kind: str, is_annotated: bool) -> Check:
    """An annotation may reinterpret the sign, as a cast would, but no bit of a value is ever dropped."""
    bits, is_signed = int(kind[1:]), kind[0] == "i"
    low = -(2 ** (bits - 1)) if bits > 1 and (is_signed or is_annotated) else 0
    end = 2 ** (bits - 1) if bits > 1 and is_signed and not is_annotated else 2**bits

    def check(value: Any) -> str | None:
        number = value if type(value) is int else _number(value)
        if number is None or not low <= number < end or number != int(number):
            return f"`{name}` of type {kind}, which cannot hold {value!r}"
        return None

    return check


def _number(value: Any) -> Any:
    value = unwrap(value)
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    return value if isinstance(value, Real) else None


def check_for(name: str, kind: Any, example: Any, is_annotated: bool = False) -> Check:
    """The check of an argument that is to take the place of ``example``, whose type was ``kind``."""
    if kind == "constexpr":
        return _constant_check(name, example)
    if isinstance(kind, tuple):
        return _tuple_check(name, kind, example)
    if kind.startswith("*"):
        return _pointer_check(name, getattr(example, "dtype", None))
    if is_integer_type(kind):
        return integer_check(name, kind, is_annotated)
    if kind.startswith("tensordesc"):
        return lambda value: None if type_of_argument(value) == kind else f"`{name}` of type {kind}, not {value!r}"
    return lambda value: f"`{name}` of type {kind}, not {value!r}" if _number(value) is None else None


def _constant_check(name: str, example: Any) -> Check:
    state, shown = snapshot(unwrap(example)), repr(unwrap(example))
    return lambda value: None if snapshot(unwrap(value)) == state else f"the constant `{name}` = {shown}, not {value!r}"


def holds_object(constant: Any) -> bool:
    """Whether a constant may be the same object as before, and yet have other attributes."""
    constant = unwrap(constant)
    if isinstance(constant, tuple):
        return any(map(holds_object, constant))
    return type(constant) not in EXACT_TYPES and not isinstance(constant, tl.dtype | JITCallable)


def with_contents(name: str, check: Check, changed: Callable[[], Read | None]) -> Check:
    """Adds to the check of a constant that nothing which the kernel read has changed."""

    def check_contents(value: Any) -> str | None:
        read = changed()
        return check(value) or (f"the constant `{name}` before `{read.name}` changed" if read else None)

    return check_contents


def _tuple_check(name: str, kinds: tuple[Any, ...], example: Any) -> Check:
    fields = getattr(kinds, "_fields", None)
    checks = [check_for(f"{name}[{index}]", *parts) for index, parts in enumerate(zip(kinds, example))]

    def check(value: Any) -> str | None:
        if not isinstance(value, tuple) or len(value) != len(checks):
            return f"`{name}` a tuple of {len(checks)}, not {value!r}"
        if fields and getattr(value, "_fields", fields) != fields:
            return f"`{name}` with the fields {fields}, not {value._fields}"  # type: ignore[attr-defined]
        return next(filter(None, (each(item) for each, item in zip(checks, value))), None)

    return check


def _pointer_check(name: str, dtype: Any) -> Check:
    def check(value: Any) -> str | None:
        if dtype is not None and getattr(value, "dtype", dtype) != dtype:
            return f"`{name}` of {dtype}, not of {value.dtype}"
        is_address = hasattr(value, "data_ptr") or isinstance(value, int | None)
        return None if is_address else f"`{name}` a tensor, not {value!r}"

    return check


def misaligned(paths: Iterable[Path], values: Sequence[Any]) -> frozenset[Path]:
    """The paths, among ``paths``, of the pointers and integers that are not multiples of 16."""
    found = ((path, reduce(operator.getitem, path, values)) for path in paths)
    return frozenset(path for path, value in found if _address(value) % 16)


def _address(value: Any) -> int:
    return int(value.data_ptr() if hasattr(value, "data_ptr") else _number(value) or 0)
