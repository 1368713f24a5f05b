"""MLIR's spelling of types, literals and locations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers.sources import stored_type

_PLAIN_BYTES = frozenset(range(32, 127)) - frozenset(b'"\\')


@dataclass(frozen=True)
class MemRef:
    """A memref type. ``None`` is a number that is known at run time; without ``strides`` the layout is row-major."""

    shape: tuple[int | None, ...]
    element: ir.ScalarType
    strides: tuple[int | None, ...] | None = None
    offset: int | None = 0
    space: ir.Space | None = None

    def __str__(self) -> str:
        parts = [_sizes(self.shape) + str(self.element)]
        if self.strides is not None:
            parts.append(f"strided<[{join(map(_number, self.strides))}], offset: {_number(self.offset)}>")
        if self.space:
            parts.append(f"#tle.space<{self.space.name.lower()}>")
        return f"memref<{join(parts)}>"

    @property
    def static_strides(self) -> tuple[int, ...]:
        """The strides of a buffer or of a view of one, which are always known."""
        strides = row_major([size or 0 for size in self.shape]) if self.strides is None else self.strides
        return tuple(stride or 0 for stride in strides)

    def window(self, starts: Sequence[Mixed], sizes: Sequence[Mixed]) -> MemRef:
        """The type of a ``memref.subview`` with unit steps."""
        strides = self.static_strides if self.strides is None else self.strides
        terms = [(self.offset, 1), *((static(start), stride) for start, stride in zip(starts, strides) if start != 0)]
        known = [term * stride for term, stride in terms if term is not None and stride is not None]
        offset = sum(known) if len(known) == len(terms) else None
        return replace(self, shape=tuple(map(static, sizes)), strides=strides, offset=offset)


class Ref(NamedTuple):
    """An SSA value of the output. It formats as its name."""

    name: str
    type: str | MemRef

    def __str__(self) -> str:
        return self.name

    @property
    def memref(self) -> MemRef:
        assert isinstance(self.type, MemRef)
        return self.type


#: An entry of a list of offsets, sizes or strides.
Mixed = int | Ref


def static(entry: Mixed) -> int | None:
    return entry if isinstance(entry, int) else None


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def type_text(type: ir.Type) -> str | MemRef:
    """By now the only pointers are bases of accesses, and those are memrefs."""
    if isinstance(type, ir.PointerType):
        return MemRef((None,), stored_type(type.pointee))
    if isinstance(type, ir.BufferType):
        return MemRef(type.shape, type.element, space=type.space)
    return str(type)


def tensor_text(shape: Iterable[int | None], element: ir.ElementType) -> str:
    return f"tensor<{_sizes(shape)}{element}>"


def join(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def typed(refs: Sequence[Ref]) -> str:
    """``%a, %b : A, B``, or nothing for no values."""
    return f"{join(refs)} : {join(ref.type for ref in refs)}" if refs else ""


def dictionary(attributes: Sequence[str], keyword: str = "") -> str:
    """An attribute dictionary with a space before it, or nothing if it is empty."""
    return f"{' ' + keyword if keyword else ''} {{{join(attributes)}}}" if attributes else ""


def quoted(text: str) -> str:
    escaped = "".join(chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:02X}" for byte in text.encode(errors="replace"))
    return f'"{escaped}"'


def literal(number: int | float, type: ir.ScalarType) -> str:
    if type == ir.I1:
        return "true" if number else "false"
    if not type.is_float:
        return f"{number} : {type}"
    if math.isfinite(number):
        return f"{number:.17e} : {type}"
    infinity, nan = type.special_bits
    return f"{nan if math.isnan(number) else infinity | (number < 0) << (type.bits - 1):#x} : {type}"


def _number(number: int | None) -> str:
    return "?" if number is None else str(number)


def _sizes(shape: Iterable[int | None]) -> str:
    return "".join(f"{_number(size)}x" for size in shape)
