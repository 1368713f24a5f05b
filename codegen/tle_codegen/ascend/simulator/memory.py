"""Memories, and the strided views through which a program reaches them."""

from __future__ import annotations

import functools
import math
import mmap
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.errors import KernelWarning

from .elements import ELEMENTS, Element
from .faults import Fault

#: Repeated, this is a NaN in every float format, and as an integer an index far out of range.
_POISON = 0x7FFF
#: Linux's flag, which Python names only from 3.13.
_MAP_NORESERVE = 0x4000
#: How many results ``remembered`` keeps for one view.
_MAX_REMEMBERED = 256
_F = TypeVar("_F", bound=Callable[..., Any])


def poisoned(size: int) -> np.ndarray:
    return np.full((size + 1) // 2, _POISON, np.uint16).view(np.uint8)[:size]


def reserved(size: int) -> np.ndarray:
    """Zeros of which only the pages that are touched take memory, as a sample of a large grid's blocks needs."""
    pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    return np.frombuffer(pages, np.uint8, size)


def poison(memory: np.ndarray) -> None:
    memory[: len(memory) // 2 * 2].view(np.uint16).fill(_POISON)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def dense_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))


class Buffer(NamedTuple):
    """The bytes ``start`` to ``end`` of a memory, which its views may not leave. Offsets count from ``base``."""

    name: str
    memory: np.ndarray
    start: int
    end: int
    base: int
    is_global: bool = False

    @classmethod
    def in_global_memory(cls, name: str, memory: np.ndarray, before: int = 0, after: int = 0) -> Buffer:
        """The memory may have bytes before the buffer, which can be read, and after it. An access to them warns."""
        return cls(name, memory, before, len(memory) - after, before, is_global=True)


def remembered(function: _F) -> _F:
    """For a function of a view's layout. A loop asks the same of its on-chip views in each iteration."""

    @functools.wraps(function)
    def look_up(view: Memref, *arguments: Any) -> Any:
        if (results := view._results) is None:
            return function(view, *arguments)
        if (result := results.get(key := (function, arguments))) is None:
            if len(results) == _MAX_REMEMBERED:
                results.clear()
            result = results[key] = function(view, *arguments)
        return result

    return cast(_F, look_up)


class Memref:
    """The offset and strides count elements. Those of type i1 are single bits, lowest first. A view never changes."""

    __slots__ = ("_results", "_span", "_stored", "buffer", "element", "offset", "sizes", "strides")

    def __init__(
        self, buffer: Buffer, element: Element, offset: int, sizes: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        self.buffer, self.element, self.offset = buffer, element, offset
        self.sizes, self.strides = sizes, strides
        self._span: tuple[int, int] | None = None
        self._stored: np.ndarray | None = None
        self._results: dict[Any, Any] | None = None if buffer.is_global else {}

    @classmethod
    def dense(cls, buffer: Buffer, element: Element, sizes: Sequence[int]) -> Memref:
        return cls(buffer, element, 0, tuple(sizes), dense_strides(sizes))

    def laid_out(self, sizes: Sequence[int], strides: Sequence[int], shift: int = 0) -> Memref:
        return self._laid_out(tuple(sizes), tuple(strides), shift)

    @remembered
    def _laid_out(self, sizes: tuple[int, ...], strides: tuple[int, ...], shift: int) -> Memref:
        return Memref(self.buffer, self.element, self.offset + shift, sizes, strides)

    def offset_of(self, indices: Sequence[int]) -> int:
        if len(indices) == 1:
            return self.offset + indices[0] * self.strides[0]
        return self.offset + sum(map(operator.mul, indices, self.strides))

    def at(self, indices: Sequence[int]) -> Memref:
        """The view of one element."""
        return Memref(self.buffer, self.element, self.offset_of(indices), (), ())

    def overlaps_itself(self) -> bool:
        """Whether two indices may name one element."""
        reach = 0
        for stride, size in sorted(zip(map(abs, self.strides), self.sizes)):
            if size > 1 and stride <= reach:
                return True
            reach += (size - 1) * stride
        return False

    @remembered
    def typed(self, element: Element) -> Memref:
        return Memref(self.buffer, element, self.offset, self.sizes, self.strides)

    @remembered
    def as_bits(self) -> Memref:
        """The same elements as unsigned integers."""
        return self if self.element.bits == 1 else self.typed(ELEMENTS[f"ui{self.element.bits}"])

    @remembered
    def as_bytes(self) -> Memref:
        """Of a dense view."""
        size = math.prod(self.sizes) * self.element.bits // 8
        return Memref.dense(self.buffer._replace(base=self.address), ELEMENTS["ui8"], [size])

    @property
    def address(self) -> int:
        return self.buffer.base + self.offset * self.element.bits // 8

    @property
    def block_elements(self) -> int:
        return 8 * BLOCK_BYTES // self.element.bits

    def span(self) -> tuple[int, int]:
        """The first byte that the view touches and the one after the last. Raises if they are outside the buffer."""
        if self._span:
            return self._span
        first = last = self.offset
        for size, stride in zip(self.sizes, self.strides):
            if size <= 0:
                if size < 0:
                    raise Fault("out-of-bounds", f"a view of {self.buffer.name} has the negative size {size}")
                return 0, 0
            if stride > 0:
                last += (size - 1) * stride
            else:
                first += (size - 1) * stride
        name, memory, start, end, base, is_global = self.buffer
        low, high = base + first * self.element.bits // 8, base + ((last + 1) * self.element.bits + 7) // 8
        if low < start or high > end:
            reach = f"bytes {low - start} to {high - start}"
            if not (is_global and low >= 0 and high <= len(memory)):
                raise Fault("out-of-bounds", f"an access reaches {reach} of {name}, which has {end - start}")
            advice = "An NPU may have unused memory there, as the stand-in has; the target 'check' names the line"
            warnings.warn(f"a kernel reaches outside {name}. {advice}", KernelWarning, stacklevel=1)
        self._span = low, high
        return self._span

    def read(self, span: tuple[int, int]) -> np.ndarray:
        """The values, which may share memory with the view."""
        if self.element.bits == 1:
            return self._unpacked(span)[1]
        return self.element.decode(self.stored())

    def write(self, span: tuple[int, int], values: Any) -> None:
        if span[0] < min(self.buffer.start, span[1]):
            raise Fault(
                "out-of-bounds", f"a write reaches {self.buffer.start - span[0]} bytes before {self.buffer.name}"
            )
        if self.element.bits == 1:
            bits, view = self._unpacked(span)
            view[...] = values
            self.buffer.memory[slice(*span)] = np.packbits(bits, bitorder="little")
        else:
            self.stored()[...] = self.element.encode(values)

    def holds(self, span: tuple[int, int], values: Any) -> bool:
        return np.array_equal(
            self.read(span), np.broadcast_to(self.element.rounded(values), self.sizes), equal_nan=True
        )

    def stored(self) -> np.ndarray:
        """A NumPy view of the elements, which must be whole bytes and within bounds."""
        if self._stored is None:
            self._stored = self._view(self.buffer.memory, self.address, self.element.storage)
        return self._stored

    def _unpacked(self, span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        bits = np.unpackbits(self.buffer.memory[slice(*span)], bitorder="little")
        return bits, self._view(bits, 8 * (self.buffer.base - span[0]) + self.offset, self.element.storage)

    def _view(self, memory: np.ndarray, start: int, dtype: np.dtype) -> np.ndarray:
        if not self.sizes:
            return np.ndarray((), dtype, memory.data, start)
        if 0 in self.sizes:
            return np.empty(self.sizes, dtype)
        return np.ndarray(self.sizes, dtype, memory.data, start, [stride * dtype.itemsize for stride in self.strides])
