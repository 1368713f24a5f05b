"""Comparing compile-time values. Neither ``==`` nor ``repr`` will do: 1 equals 1.0, and a class may define either."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from enum import Enum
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
    kind: Any = type(value)
    if kind is tl.constexpr:
        return kind, snapshot(value.value, enclosing)
    if kind in EXACT_TYPES or kind is bool:
        return (kind, value) if kind is bool else value
    if isinstance(value, tuple):
        if EXACT_TYPES.issuperset(map(type, value)):  # the common case, with no call for each item
            return kind, value
        parts = [kind]
        for item in value:  # A comprehension would cost every launch a call.
            parts.append(item if type(item) in EXACT_TYPES else snapshot(item, enclosing))
        return tuple(parts)
    if kind is float:
        return kind, struct.pack("d", value)  # tells 0.0 from -0.0, and makes a NaN equal itself
    if kind is tl.dtype:
        return kind, value.name
    if isinstance(value, Enum):
        return _Identity(value)
    if isinstance(value, Number | str | bytes | range):
        return kind, value, repr(value), snapshot(_fields(value), enclosing)
    if isinstance(value, BuiltinMethodType):
        return kind, value.__name__, _Identity(value.__self__)
    if id(value) in enclosing:
        return "cycle", enclosing.index(id(value))
    contents = _contents(value)
    return _Identity(value) if contents is None else (kind, snapshot(contents, (*enclosing, id(value))))


def _contents(value: Any) -> tuple[Any, ...] | None:
    """What a container holds, or the fields of an object that compares by value, as a dataclass does."""
    kind: Any = type(value)
    if isinstance(value, tl.tuple):
        return tuple(value), value.type.fields
    if isinstance(value, list | set | frozenset):
        return tuple(value), _fields(value)
    if isinstance(value, dict):
        return tuple(value.items()), _fields(value)
    if isinstance(value, (MethodType, *BOUND_METHODS)):
        return value.__self__, value.__func__
    # A class with another `__new__` may keep its state where Python cannot see it.
    if kind is not SimpleNamespace and (kind.__eq__ is object.__eq__ or kind.__new__ is not object.__new__):
        return None
    return _fields(value)


def _fields(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if kind in (list, dict):
        return ()
    slots = [name for base in kind.__mro__ for name, slot in vars(base).items() if type(slot) is MemberDescriptorType]
    return *getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)
