"""Buffers in shared memory, and copies to and from them."""

from __future__ import annotations

import math
from typing import Any

import triton.language as tl

from tle import dsa
from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer, stored_dtype
from tle.dsa._pointers import PointedBuffer, local_ptr
from tle.gpu._barriers import as_barrier
from tle_codegen.frontend.descriptors import Descriptor

smem = dsa.SHARED


def _bytes(sizes: tuple[int, ...], dtype: tl.dtype) -> int:
    return math.prod(sizes) * int(stored_dtype(dtype).primitive_bitwidth) // 8


@builtin
def alloc(
    shape: Any,
    dtype: tl.dtype,
    layout: None = None,
    scope: Any = smem,
    init_value: tl.tensor | None = None,
    nv_mma_shared_layout: bool = True,
    alias: Any = None,
    alias_offset_bytes: int = 0,
    _semantic: Any = None,
) -> Any:
    """A buffer in shared memory.

    Args:
        shape: Compile-time sizes.
        dtype: Any number type of Triton.
        layout: Always ``None``: the compiler chooses layouts.
        scope: Always ``smem``.
        init_value: A tensor to fill it with.
        nv_mma_shared_layout: Whether it is meant for a dot's operands. Its space is then ``L1``, and else ``UB``.
        alias: A buffer whose bytes this one shares, in row-major order.
        alias_offset_bytes: Where it starts among them.
    """
    if layout is not None or scope is not smem:
        raise NotImplementedError("TLE does not provide FlagTree's explicit layouts, or a `scope` other than `smem`")
    if alias is None:
        buffer = dsa.alloc(shape, dtype, smem if nv_mma_shared_layout else dsa.UB, _semantic=_semantic)
    else:
        owner, sizes = PointedBuffer.of(_semantic, "alias", alias), check.constants("shape", shape)
        (start,) = check.constants("alias_offset_bytes", alias_offset_bytes, 1, minimum=0)
        if start % _bytes((1,), dtype) or start + _bytes(sizes, dtype) > _bytes(owner._sizes, owner.dtype):
            raise ValueError(f"{list(sizes)} of {dtype} from byte {start} on are misaligned, or reach outside {alias}")
        first = _semantic.add(_semantic.cast(owner.flat()._first, tl.pointer_type(tl.int8)), start, False)
        buffer = PointedBuffer.dense(_semantic.cast(first, tl.pointer_type(dtype)), sizes)
    if init_value is not None:
        store_tensor(init_value, buffer, _semantic=_semantic)
    return buffer


@builtin
def to_tensor(buffer: Any, _semantic: Any = None) -> tl.tensor:
    """The buffer's value now."""
    if isinstance(buffer, PointedBuffer):
        return tl.load(local_ptr(buffer, _semantic=_semantic), _semantic=_semantic)
    return dsa.to_tensor(buffer, _semantic=_semantic)


@builtin
def store_tensor(tensor: tl.tensor, buffer: Any, _semantic: Any = None) -> None:
    """Writes a tensor into a buffer of its shape and dtype."""
    if isinstance(buffer, PointedBuffer):
        tl.store(local_ptr(buffer, _semantic=_semantic), tensor, _semantic=_semantic)
    else:
        dsa.to_buffer(tensor, bind_buffer=buffer, _semantic=_semantic)


@builtin
def copy(
    src: Any,
    dst: Any,
    shape: Any,
    offsets: Any = None,
    barrier: Any = None,
    mask: Any = None,
    _semantic: Any = None,
    _generator: Any = None,
) -> None:
    """Copies between a buffer and global memory.

    Args:
        src: A buffer, a tensor of pointers or a tensor descriptor.
        dst: The same.
        shape: That of both sides.
        offsets: Where a descriptor's block starts.
        barrier: Gets one arrival when the copy is complete. Other roles must wait for this barrier before they read.
        mask: For pointers, the elements to copy. The others of a buffer get zero.
    """
    sizes = check.constants("shape", shape)
    described, buffer = (src, dst) if isinstance(src, Descriptor) else (dst, src)
    if not isinstance(described, Descriptor):
        source, destination = (
            local_ptr(side, _semantic=_semantic) if isinstance(side, PointedBuffer) else side for side in (src, dst)
        )
        other = 0 if mask is not None and isinstance(dst, Buffer) else None
        if mask is not None and isinstance(dst, PointedBuffer):
            store_tensor(tl.load(source, mask, 0, _semantic=_semantic), dst, _semantic=_semantic)
        else:
            dsa.copy(source, destination, sizes, mask=mask, other=other, _semantic=_semantic, _generator=_generator)
    elif offsets is None or mask is not None or math.prod(sizes) != math.prod(described.handle.shape):
        block = list(described.handle.shape)
        raise ValueError(f"a copy through this descriptor needs `offsets`, no `mask`, and its block's shape {block}")
    elif described is src:
        loaded = src.load(offsets, _semantic=_semantic)
        store_tensor(_shaped(_semantic, loaded, PointedBuffer.sizes_of("dst", buffer)), buffer, _semantic=_semantic)
    else:
        dst.store(
            offsets, _shaped(_semantic, to_tensor(buffer, _semantic=_semantic), dst.handle.shape), _semantic=_semantic
        )
    if barrier is not None:
        size = _bytes(sizes, (dst if isinstance(dst, Buffer | PointedBuffer) else src).dtype)
        if as_barrier("barrier", barrier).expect_bytes != size:
            raise ValueError(f"this copies {size} bytes, and its barrier's `expect_bytes` is {barrier.expect_bytes}")
        _semantic.builder.op("tle.pipe_commit", [barrier.handle, barrier._index.handle], ends_copy=True)


def _shaped(semantic: Any, tensor: tl.tensor, shape: tuple[int, ...]) -> tl.tensor:
    if [size for size in tensor.handle.shape if size > 1] != [size for size in shape if size > 1]:
        raise ValueError(f"cannot copy {describe(tensor)} to the shape {list(shape)}")
    return tensor if tensor.handle.shape == shape else semantic.reshape(tensor, list(shape), False)


@builtin
def memory_space(input: tl.tensor, space: str, _semantic: Any = None) -> tl.tensor:
    """The same tensor. The compiler chooses where it is held."""
    return input
