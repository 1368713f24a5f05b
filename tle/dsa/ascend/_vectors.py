"""The vendor's operations on whole tensors."""

from __future__ import annotations

import enum
from typing import Any

import triton
import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer, as_buffer, to_buffer
from tle.dsa._scopes import sub_vec_id
from tle.dsa._slices import extract_slice, insert_slice
from tle_codegen import ir
from tle_codegen.compat.language import Symbol
from tle_codegen.frontend import arithmetic


@builtin
def sort(
    ptr: tl.tensor, dim: int = -1, descending: bool = False, _semantic: Any = None, _generator: Any = None
) -> tl.tensor:
    """The tensor ``ptr`` sorted along ``dim``, which may have any size. Where NaNs end up is unspecified."""
    shape = check.block_tensor("ptr", ptr).handle.shape
    axis = check.axis("dim", dim, len(shape))
    if shape[axis] == 1:
        return ptr
    swapped = [
        len(shape) - 1 if each == axis else axis if each == len(shape) - 1 else each for each in range(len(shape))
    ]
    rows = _semantic.permute(ptr, swapped)
    sizes, origin = rows.handle.shape, (0,) * len(shape)
    sorts_last = arithmetic.limits(ptr.dtype)[not descending]
    padded = _semantic.full(list(map(triton.next_power_of_2, sizes)), sorts_last, ptr.dtype)
    padded = rows if padded.type == rows.type else insert_slice(padded, rows, origin, _semantic=_semantic)
    ordered = _generator.call_JitFunction(tl.sort, [padded], {"descending": tl.constexpr(int(bool(descending)))})
    return _semantic.permute(extract_slice(ordered, origin, sizes, _semantic=_semantic), swapped)


@builtin
def flip(ptr: tl.tensor, dim: int = -1, _semantic: Any = None) -> tl.tensor:
    """The tensor ``ptr`` reversed along ``dim``, which may have any size."""
    shape = check.block_tensor("ptr", ptr).handle.shape
    axis, builder = check.axis("dim", dim, len(shape)), _semantic.builder
    last = builder.constant(shape[axis] - 1, ir.shaped([shape[axis]], ir.I32))
    indices = builder.along(builder.binary("subi", last, builder.arange(0, shape[axis])), axis, shape)
    return tl.tensor(builder.create_gather(ptr.handle, indices, axis), ptr.type)


@builtin
def cast(
    input: Any,
    dtype: tl.dtype,
    fp_downcast_rounding: str | None = None,
    bitcast: bool = False,
    overflow_mode: str | None = None,
    _semantic: Any = None,
) -> tl.tensor:
    """``tl.cast``. With ``overflow_mode="saturate"``, a number too large for an integer ``dtype`` becomes its limit."""
    return arithmetic.cast(input, dtype, fp_downcast_rounding, bitcast, overflow_mode, _semantic=_semantic)


class FixpipeDMAMode(Symbol, enum.Enum):
    """How :func:`fixpipe` lays a product out: as it is (``NZ2ND``), or transposed (``NZ2DN``)."""

    NZ2ND = enum.auto()
    NZ2DN = enum.auto()
    NZ2NZ = enum.auto()


class FixpipeDualDstMode(Symbol, enum.Enum):
    """Whether :func:`fixpipe` gives each vector core half of the rows, or half of the columns."""

    NO_DUAL = enum.auto()
    ROW_SPLIT = enum.auto()
    COLUMN_SPLIT = enum.auto()


@builtin
def fixpipe(
    src: tl.tensor,
    dst: Buffer,
    dma_mode: FixpipeDMAMode = FixpipeDMAMode.NZ2ND,
    dual_dst_mode: FixpipeDualDstMode = FixpipeDualDstMode.NO_DUAL,
    _semantic: Any = None,
) -> None:
    """Writes the result of a dot into the buffer ``dst``, converted to its dtype."""
    as_buffer("dst", dst)
    if len(check.block_tensor("src", src).shape) != 2:
        raise TypeError(f"`src` must be a matrix, not {describe(src)}")
    if dma_mode not in (FixpipeDMAMode.NZ2ND, FixpipeDMAMode.NZ2DN) or not isinstance(
        dual_dst_mode, FixpipeDualDstMode
    ):
        modes = f"{describe(dma_mode)} and {describe(dual_dst_mode)}"
        raise ValueError(f"`dma_mode` must be NZ2ND or NZ2DN, and `dual_dst_mode` a FixpipeDualDstMode, not {modes}")
    if dual_dst_mode is not FixpipeDualDstMode.NO_DUAL:
        axis = 0 if dual_dst_mode is FixpipeDualDstMode.ROW_SPLIT else 1
        sizes, offsets = list(src.handle.shape), [0, 0]
        if sizes[axis] % ir.ops.VECTOR_UNITS:
            raise ValueError(f"cannot split dimension {axis} of {describe(src)} in half")
        sizes[axis] //= ir.ops.VECTOR_UNITS
        offsets[axis] = _semantic.mul(sub_vec_id(_semantic=_semantic), sizes[axis], False)
        src = extract_slice(src, offsets, sizes, _semantic=_semantic)
    if dma_mode is FixpipeDMAMode.NZ2DN:
        src = _semantic.permute(src, (1, 0))
    to_buffer(_semantic.cast(src, dst.dtype), bind_buffer=dst, _semantic=_semantic)
