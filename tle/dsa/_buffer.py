"""On-chip buffers: making them, viewing them, and passing between them and tensors."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle_codegen import ir
from tle_codegen.compat.language import Composite, Symbol, unwrap
from tle_codegen.compat.shapes import MAX_ELEMENTS
from tle_codegen.errors import CapacityError
from tle_codegen.frontend.semantic import Semantic


class AddressSpace(Symbol, enum.Enum):
    """An on-chip memory. The names are Ascend's, and every target gives them a meaning."""

    UB = "UB"
    L1 = "L1"
    L0A = "L0A"
    L0B = "L0B"
    L0C = "L0C"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


UB, L1, L0A, L0B, L0C = AddressSpace
#: A GPU's name for L1.
SHARED = L1


@dataclass(frozen=True, eq=False)
class Buffer(Composite):
    """Mutable on-chip storage, or a view of some. It has ``shape``, ``dtype``, ``space`` and ``strides``."""

    handle: ir.Value
    dtype: tl.dtype
    _strides: tuple[int, ...] = field(compare=False)

    def __str__(self) -> str:
        return f"a {self.dtype} buffer of shape {list(self.handle.shape)} in {self.space}"

    def __getattr__(self, name: str) -> NoReturn:
        if name == "reshape":
            advice = "reshape what to_tensor reads, or give the buffer to tle.gpu.alloc as its `alias`"
            raise AttributeError(f"TLE does not provide FlagTree's `reshape` of a buffer; {advice}")
        raise AttributeError(self.not_a_tensor)

    def __iter__(self) -> NoReturn:
        """Triton's reductions take whatever is no tensor for a tuple of them."""
        raise TypeError(self.not_a_tensor)

    @property
    def not_a_tensor(self) -> str:
        return f"expected a tensor, not {self}; a buffer is read with to_tensor and sliced with subview"

    @property
    def shape(self) -> Any:
        return tl.tuple([tl.constexpr(size) for size in self.handle.shape])

    @property
    def strides(self) -> Any:
        return tl.tuple([tl.constexpr(stride) for stride in self._strides])

    @property
    def type(self) -> Any:
        type = super().type
        type.shape, type.element_ty, type.space = self.shape, self.dtype, self.space
        type.storage, type.layout, type.alloc_shape = self.space, self._strides, self.shape  # as FlagTree names them
        return type

    @property
    def space(self) -> AddressSpace:
        assert isinstance(self.handle.type, ir.BufferType)
        return AddressSpace(self.handle.type.space.name)

    @builtin
    def to_tensor(self, writable: bool = True, target_shape: Any = None, _semantic: Any = None) -> tl.tensor:
        """The same as :func:`tle.dsa.to_tensor`."""
        return to_tensor(self, writable, target_shape, _semantic=_semantic)

    @builtin
    def subview(self, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> Buffer:
        """The same as :func:`tle.dsa.subview`."""
        return subview(self, offsets, sizes, strides, _semantic=_semantic)

    @builtin
    def slot(self, stage: Any, _semantic: Any = None) -> Buffer:
        """The view at one index of the first dimension, which is dropped."""
        sizes = self.handle.shape[1:]
        return subview(self, (stage, *(0 for _ in sizes)), sizes, _semantic=_semantic)


def stored_dtype(dtype: tl.dtype) -> tl.dtype:
    """A boolean takes a byte, in a buffer as in global memory."""
    return tl.int8 if dtype.is_bool() else dtype


def stored(semantic: Semantic, value: Any, dtype: tl.dtype) -> tl.tensor:
    """A tensor or a number, as a buffer of ``dtype`` holds it."""
    value = semantic.to_tensor(value)
    if dtype.is_fp8() and value.dtype.is_int():  # Triton has no direct cast.
        value = semantic.cast(value, tl.float32)
    return semantic.cast(semantic.cast(value, dtype), stored_dtype(dtype))


def as_buffer(name: str, value: Any) -> Buffer:
    if not isinstance(value, Buffer):
        advice = "; tle.dsa.to_buffer makes one from a tensor" if isinstance(value, tl.tensor) else ""
        raise TypeError(f"`{name}` must be a buffer, not {describe(value)}{advice}")
    return value


@builtin
def alloc(shape: Any, dtype: tl.dtype, mem_addr_space: AddressSpace = AddressSpace.UB, _semantic: Any = None) -> Buffer:
    """A new buffer with undefined contents.

    Args:
        shape: Compile-time sizes. They need not be powers of two.
        dtype: Any number type of Triton.
        mem_addr_space: ``UB``, ``L1``, ``L0A``, ``L0B`` or ``L0C``. ``SHARED`` is ``L1``.
    """
    sizes = check.constants("shape", shape)
    if not isinstance(dtype, tl.dtype) or not (dtype.is_int() or dtype.is_floating()):
        raise TypeError(f"`dtype` must be a number type such as tl.float32, not {describe(dtype)}")
    if not isinstance(mem_addr_space, AddressSpace):
        spaces = ", ".join(space.name for space in AddressSpace)
        raise TypeError(f"the address space must be one of tle.dsa.ascend's {spaces}, not {describe(mem_addr_space)}")
    builder = _semantic.builder
    type = ir.BufferType(sizes, stored_dtype(dtype).to_ir(builder), ir.Space(mem_addr_space.name))
    if math.prod(sizes) > MAX_ELEMENTS:
        limit = MAX_ELEMENTS * type.element.bytes
        message = f"this buffer needs {type.bytes:,} bytes of {type.space.name}; no target has more than {limit:,}"
        raise CapacityError(message, space=type.space.name, required=type.bytes, limit=limit)
    strides = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
    return Buffer(builder.value("tle.alloc", [], type), dtype, strides)


@builtin
def subview(src: Buffer, offsets: Any, sizes: Any, strides: Any = None, _semantic: Any = None) -> Buffer:
    """A view that shares the storage of ``src``.

    Args:
        src: A buffer, or another view.
        offsets: Where the view starts. These may be run-time values.
        sizes: Its compile-time shape. With fewer sizes than offsets, the leading dimensions are indexed and dropped.
        strides: Its compile-time step along each dimension; 1 by default.
    """
    whole = as_buffer("src", src).handle.shape
    sizes = check.constants("sizes", sizes)
    check.entries("sizes", sizes, min(len(sizes), len(whole)))
    steps = (1,) * len(sizes) if strides is None else check.constants("strides", strides, len(sizes))
    dropped = (1,) * (len(whole) - len(sizes))
    starts = check.offsets(_semantic, "offsets", offsets, whole, dropped + sizes, dropped + steps)
    scaled = tuple(old * step for old, step in zip(src._strides[len(dropped) :], steps))
    return Buffer(_semantic.builder.subview(src.handle, starts, sizes, steps), src.dtype, scaled)


@builtin
def to_tensor(memref: Buffer, writable: bool = True, target_shape: Any = None, _semantic: Any = None) -> tl.tensor:
    """The buffer's value now. Later writes do not change it, and nothing done to it changes the buffer.

    Args:
        memref: A buffer or a view.
        writable: Has no effect: the compiler copies only where it must.
        target_shape: Reshapes the result.
    """
    shape = as_buffer("memref", memref).handle.shape
    tensor = tl.tensor(
        _semantic.builder.to_tensor(memref.handle), tl.block_type(stored_dtype(memref.dtype), list(shape))
    )
    tensor = _semantic.cast(tensor, memref.dtype)
    if target_shape is None:
        return tensor
    sizes = check.constants("target_shape", target_shape)
    if math.prod(sizes) != math.prod(shape):
        raise ValueError(f"`target_shape` {list(sizes)} does not have the number of elements of {memref}")
    return _semantic.reshape(tensor, list(sizes), False)


@builtin
def to_buffer(
    tensor: tl.tensor, space: AddressSpace | None = None, bind_buffer: Buffer | None = None, _semantic: Any = None
) -> Buffer:
    """A buffer that holds the tensor.

    Args:
        tensor: The value to write.
        space: Where the new buffer lives; ``UB`` by default.
        bind_buffer: An existing buffer or view, of the tensor's shape and dtype, to write into instead.
    """
    shape = unwrap(check.block_tensor("tensor", tensor).shape)
    if bind_buffer is None:
        buffer = alloc(shape, tensor.dtype, AddressSpace.UB if space is None else space, _semantic=_semantic)
    else:
        buffer = as_buffer("bind_buffer", bind_buffer)
        if (buffer.handle.shape, buffer.dtype) != (shape, tensor.dtype):
            raise TypeError(f"cannot write {describe(tensor)} into {buffer}: shape and dtype must be the same")
        if space not in (None, buffer.space):
            raise ValueError(f"`space` is {describe(space)}, but `bind_buffer` is in {buffer.space}")
    _semantic.builder.op("tle.write", [stored(_semantic, tensor, buffer.dtype).handle, buffer.handle])
    return buffer
