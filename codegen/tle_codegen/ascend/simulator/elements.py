"""Element types: how their values are stored, and what NumPy computes them in."""

from __future__ import annotations

from typing import Any

import numpy as np

from tle_codegen import mlir_text as mlir

from .faults import Unknown


class Element:
    def __init__(self, name: str, dtype: Any, bits: int | None = None) -> None:
        self.name = name
        self.dtype = self.storage = np.dtype(dtype)
        self.bits = bits or 8 * self.dtype.itemsize
        self.is_float = self.dtype.kind == "f"

    def decode(self, stored: Any) -> Any:
        return stored

    def encode(self, values: Any) -> Any:
        """Floats round to nearest even, and integers wrap."""
        return np.asarray(values).astype(self.storage, copy=False)

    def rounded(self, values: Any) -> Any:
        """What storing and loading the values would give."""
        return self.decode(self.encode(values))

    def scalar(self, value: Any) -> Any:
        """The simulator's form of a scalar: a NumPy float, or a Python integer, signed unless it is one bit wide."""
        if self.is_float:
            return self.rounded(value)[()]
        return int(value) & 1 if self.bits == 1 else signed(int(value), self.bits)

    def get(self, stored: np.ndarray, index: int) -> Any:
        """One element as a scalar. This and ``put`` are for floats and signed integers."""
        return stored[index] if self.is_float else stored.item(index)

    def put(self, stored: np.ndarray, index: int, scalar: Any) -> None:
        stored[index] = scalar


class _BFloat16(Element):
    """NumPy has no such type, so values are computed as float32 and stored as its upper half."""

    def __init__(self) -> None:
        super().__init__("bf16", np.float32, bits=16)
        self.storage = np.dtype(np.uint16)
        self._values = self.decode(np.arange(1 << 16, dtype=np.uint16))

    def decode(self, stored: Any) -> Any:
        return np.asarray(np.left_shift(stored, 16, dtype=np.uint32)).view(np.float32)

    def encode(self, values: Any) -> Any:
        floats = np.asarray(values, np.float32)
        bits = floats.view(np.uint32) if floats.ndim else floats.view(np.uint32).item()
        rounded = np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 & 0xFFFF, np.uint16)
        is_nan = floats != floats
        if is_nan.any() if floats.ndim else is_nan:  # Rounding would turn some NaNs into numbers.
            rounded[is_nan & (bits & 0xFFFF != 0)] = 0x7FFF
        return rounded

    def get(self, stored: np.ndarray, index: int) -> Any:
        return self._values[stored.item(index)]

    def put(self, stored: np.ndarray, index: int, scalar: Any) -> None:
        stored[index] = int.from_bytes(scalar.data, "little") >> 16


def signed(value: int, bits: int) -> int:
    half = 1 << bits - 1
    return (value + half & 2 * half - 1) - half


def unsigned(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


ELEMENTS = {
    element.name: element
    for element in [
        Element("i1", np.bool_, bits=1),
        Element("index", np.int64),
        *(Element(f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64)),
        *(Element(f"ui{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)),
        *(Element(f"f{bits}", f"float{bits}") for bits in (16, 32, 64)),
        _BFloat16(),
    ]
}


def element_of(type_: mlir.Type) -> Element:
    """The element of a scalar or memref type."""
    scalar = type_.element if isinstance(type_, mlir.ShapedType) and type_.kind == "memref" else type_
    if not isinstance(scalar, mlir.ScalarType) or scalar.name not in ELEMENTS:
        raise Unknown(f"the type {scalar}")
    return ELEMENTS[scalar.name]
