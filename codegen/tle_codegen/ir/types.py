"""The types of TLE IR. Integers are signless, as in MLIR: the op says how their bits are read."""

from __future__ import annotations

import enum
import math
import sys
from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True)
class ScalarType:
    name: str
    bits: int
    is_float: bool = False
    # The rest describes a float.
    #: As a launch's signature spells it, and as ``tt.dot_scaled`` does.
    triton_name: str = field(default="", compare=False)
    format: str = field(default="", compare=False)
    #: The bits of the significand, with the hidden one.
    precision: int = field(default=0, compare=False)
    largest: float = field(default=0, compare=False)
    #: The bits of infinity and of NaN, for which MLIR has no literal. A type without an infinity makes it NaN.
    special_bits: tuple[int, int] = field(default=(0, 0), compare=False)

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    def wrap(self, value: int) -> int:
        """The integer with the low bits of ``value``: signed, except that ``i1`` is 0 or 1."""
        if self.bits == 1:
            return value & 1
        half = 1 << (self.bits - 1)
        return (value + half) % (2 * half) - half


I1, I8, I16, I32, I64 = (ScalarType(f"i{bits}", bits) for bits in (1, 8, 16, 32, 64))
F64 = ScalarType("f64", 64, True, "fp64", "", 53, sys.float_info.max, (0x7FF0 << 48, 0x7FF8 << 48))
F32 = ScalarType("f32", 32, True, "fp32", "", 24, 2.0**128 - 2.0**104, (0x7F800000, 0x7FC00000))
BF16 = ScalarType("bf16", 16, True, "bf16", "bf16", 8, 2.0**128 - 2.0**120, (0x7F80, 0x7FC0))
F16 = ScalarType("f16", 16, True, "fp16", "fp16", 11, 65504.0, (0x7C00, 0x7E00))
F8E4M3FN = ScalarType("f8E4M3FN", 8, True, "fp8e4nv", "e4m3", 4, 448.0, (0x7F, 0x7F))
F8E4M3FNUZ = ScalarType("f8E4M3FNUZ", 8, True, "fp8e4b8", "", 4, 240.0, (0x80, 0x80))
F8E5M2 = ScalarType("f8E5M2", 8, True, "fp8e5", "e5m2", 3, 57344.0, (0x7C, 0x7E))
F8E5M2FNUZ = ScalarType("f8E5M2FNUZ", 8, True, "fp8e5b16", "", 3, 57344.0, (0x80, 0x80))

#: The one table of dtypes. What else lists them is derived from it.
SCALARS = {type.name: type for type in list(globals().values()) if isinstance(type, ScalarType)}
FLOATS = [type for type in SCALARS.values() if type.is_float]
FLOAT8S = [type for type in FLOATS if type.bits == 8]


@dataclass(frozen=True)
class PointerType:
    """An address in global memory."""

    pointee: ScalarType | PointerType
    bits = 64
    bytes = 8
    is_float = False

    def __str__(self) -> str:
        return f"!tt.ptr<{self.pointee}>"


ElementType: TypeAlias = ScalarType | PointerType


@dataclass(frozen=True)
class TensorType:
    """An immutable array of rank 1 or more, with any positive sizes."""

    shape: tuple[int, ...]
    element: ElementType

    def __str__(self) -> str:
        return f"tensor<{'x'.join(map(str, self.shape))}x{self.element}>"


class Space(enum.Enum):
    """An on-chip memory."""

    UB = "UB"
    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class BufferType:
    """Mutable on-chip storage, or a view of some. A view's offsets and strides belong to its op, not to its type."""

    shape: tuple[int, ...]
    element: ScalarType
    space: Space

    def __str__(self) -> str:
        return f"!tle.buffer<{'x'.join(map(str, self.shape))}x{self.element}, {self.space.name}>"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element.bytes


@dataclass(frozen=True)
class DescriptorType:
    """A strided tensor in global memory, which is accessed in blocks of this shape."""

    shape: tuple[int, ...]
    pointee: ElementType

    def __str__(self) -> str:
        return f"!tle.descriptor<{'x'.join(map(str, self.shape))}x{self.pointee}>"

    @property
    def element(self) -> PointerType:
        """To the queries about effects, a descriptor is a block of pointers."""
        return PointerType(self.pointee)

    @property
    def parts(self) -> list[Type]:
        """The types of the base, of whether the padding is NaN, of the sizes and of the strides."""
        return [self.element, I1, *[I32] * len(self.shape), *[I64] * len(self.shape)]


@dataclass(frozen=True)
class PipeType:
    def __str__(self) -> str:
        return "!tle.pipe"


@dataclass(frozen=True)
class ForeignType:
    """A type of another compiler's, which our passes hand on untouched."""

    text: str
    #: As with floats, analyses have nothing to say about such values.
    is_float = True
    bits = 64

    def __str__(self) -> str:
        return self.text


Type: TypeAlias = ScalarType | PointerType | TensorType | BufferType | DescriptorType | PipeType
_SHAPED = (TensorType, BufferType, DescriptorType)


def shape_of(type: Type) -> tuple[int, ...]:
    """The sizes of a tensor, a buffer or a descriptor; ``()`` for anything else."""
    return type.shape if isinstance(type, _SHAPED) else ()


def element_of(type: Type) -> ElementType:
    """The element type of a tensor, a buffer or a descriptor; a scalar or pointer type is its own."""
    assert not isinstance(type, PipeType)
    return type.element if isinstance(type, _SHAPED) else type


def shaped(shape: tuple[int, ...] | list[int], element: ElementType) -> Type:
    """A tensor type, or the element type itself for an empty shape."""
    return TensorType(tuple(shape), element) if shape else element


def pointee_of(type: Type) -> ElementType:
    """What a pointer, or each pointer of a tensor, points to."""
    pointer = element_of(type)
    assert isinstance(pointer, PointerType)
    return pointer.pointee
