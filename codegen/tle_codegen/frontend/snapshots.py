"""Comparing compile-time values. Neither ``==`` nor ``repr`` will do: 1 equals 1.0, and a class may define either."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from numbers import Number
from types import BuiltinMethodType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import triton.language as tl

from tle_codegen.compat.jit import BOUND_METHODS

#: A value of one of these types is its own snapshot.
EXACT_TYPES = frozenset({int, str, type(None)})


class _Identity:
    """Equal only for the very same object, which it keeps alive so that no other gets its address."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        return type(self.value).__qualname__

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def snapshot(value: Any, enclosing: tuple[int, ...] = ()) -> Hashable:
    """The value as it is now. Data counts by its types and contents, and every other object by its identity."""
    kind = type(value)
    if kind in EXACT_TYPES:
        return value  # type: ignore[no-any-return]
    if kind is bool:
        return kind, value
    if isinstance(value, tuple):
        return kind, *[item if type(item) in EXACT_TYPES else snapshot(item, enclosing) for item in value]
    if kind is tl.constexpr:
        return kind, snapshot(value.value, enclosing)
    if kind is float:
        return kind, struct.pack("d", value)  # tells 0.0 from -0.0, and makes a NaN equal itself
    if kind is tl.dtype:
        return kind, value.name
    if isinstance(value, Number | str | bytes | range):
        return kind, value, repr(value)
    if isinstance(value, BuiltinMethodType):
        return kind, value.__name__, _Identity(value.__self__)
    if id(value) in enclosing:
        return "cycle", enclosing.index(id(value))
    parts = _parts(value)
    return _Identity(value) if parts is None else (kind, snapshot(parts, (*enclosing, id(value))))


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What a container holds, or the fields of an object that compares by value, as a dataclass does."""
    kind: Any = type(value)
    if isinstance(value, list | set | frozenset | tl.tuple):
        return tuple(value)
    if isinstance(value, dict):
        return tuple(value.items())
    if isinstance(value, (MethodType, *BOUND_METHODS)):
        return value.__self__, value.__func__
    # A class with another `__new__` may keep its state where Python cannot see it.
    if kind is not SimpleNamespace and (kind.__eq__ is object.__eq__ or kind.__new__ is not object.__new__):
        return None
    slots = [name for base in kind.__mro__ for name, slot in vars(base).items() if type(slot) is MemberDescriptorType]
    return *getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)
