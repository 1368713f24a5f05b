"""Copies between global memory and buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle.dsa._buffer import Buffer, stored, stored_dtype
from tle_codegen import ir
from tle_codegen.frontend.block_pointers import BlockPointer
from tle_codegen.frontend.builder import cache_attrs
from tle_codegen.frontend.semantic import Semantic


class _Side(NamedTuple):
    """One end of a copy: a buffer or a tensor of pointers, and which of its elements exist."""

    handle: ir.Value
    dtype: tl.dtype
    inside: ir.Value | None = None


@builtin
def copy(
    src: Any,
    dst: Any,
    shape: Any = None,
    inter_no_alias: bool | None = None,
    *,
    mask: Any = None,
    other: Any = None,
    eviction_policy: str = "",
    _semantic: Any = None,
    _generator: Any = None,
) -> None:
    """Copies the box from index 0 up to ``shape``. Outside the box nothing is read or written.

    Args:
        src: A buffer, a block pointer or any tensor of pointers, gathered rows included.
        dst: The same. Both sides have one rank and dtype. Elements of a block pointer past its tensor's shape
            are off, as if by ``mask``.
        shape: One extent for each dimension; by default, everything. A run-time extent is clamped to
            0 .. size, and a constant one out of range is an error.
        inter_no_alias: The promise that the copies of different iterations do not overlap.
        mask: Broadcast to the box. An element that it turns off touches no global memory.
        other: What such an element of a buffer gets. Without it, the element keeps its contents.
        eviction_policy: ``"evict_first"`` or ``"evict_last"``, as for ``tl.load``.
    """
    builder = _semantic.builder
    source, destination = _side(_semantic, "src", src), _side(_semantic, "dst", dst)
    shapes = source.handle.shape, destination.handle.shape
    if len(shapes[0]) != len(shapes[1]) or source.dtype != destination.dtype:
        raise TypeError(f"cannot copy {describe(src)} to {describe(dst)}: rank and dtype must be the same")
    if shape is None and shapes[0] != shapes[1]:
        raise ValueError(f"`src` has shape {list(shapes[0])} and `dst` has {list(shapes[1])}; give the `shape` to copy")
    if eviction_policy not in ("", "evict_first", "evict_last"):
        raise ValueError(f"`eviction_policy` must be 'evict_first' or 'evict_last', not {describe(eviction_policy)}")
    box, extents = _box(_semantic, shape, tuple(map(min, *shapes)))

    masks = [_cut(builder, side.inside, box) for side in (source, destination) if side.inside]
    if mask is not None:
        condition = _semantic.to_tensor(mask)
        if not condition.dtype.is_bool():
            raise TypeError(f"`mask` must be boolean, not {describe(mask)}")
        masks.append(_spread(builder, "mask", condition.handle, box, shapes))
    fill = None
    if other is not None:
        if not masks:
            raise ValueError("`other` fills the elements that `mask` turns off, and there is no `mask`")
        if not isinstance(dst, Buffer):
            raise ValueError("`other` is for copies into a buffer; a masked element never touches global memory")
        fill = _spread(builder, "other", stored(_semantic, other, destination.dtype).handle, box, shapes)

    transfer = ir.Copy(_cut(builder, source.handle, box), _cut(builder, destination.handle, box), extents)
    with _generator.advised({} if inter_no_alias is None else {"inter_no_alias": bool(inter_no_alias)}):
        if isinstance(src, Buffer) or isinstance(dst, Buffer):
            op = builder.copy(transfer._replace(mask=_all(builder, masks), other=fill))
            op.attrs |= cache_attrs("none", eviction_policy or "normal")
        else:
            _copy_between_pointers(builder, transfer, masks)


def _side(semantic: Semantic, name: str, value: Any) -> _Side:
    if isinstance(value, Buffer):
        return _Side(value.handle, value.dtype)
    inside = None
    if isinstance(value, BlockPointer):
        value, mask = value.locate(semantic, tuple(range(len(value.shape))))
        inside = mask and mask.handle
    if not (isinstance(value, tl.tensor) and value.type.is_block() and value.dtype.is_ptr()):
        advice = ""
        if isinstance(value, tl.tensor):
            advice = "; add tl.arange(...) to it" if value.dtype.is_ptr() else "; use to_buffer to write a value"
        raise TypeError(
            f"`{name}` must be a buffer, a block pointer or a tensor of pointers, not {describe(value)}{advice}"
        )
    if name == "dst" and value.dtype.is_const():
        raise ValueError("cannot copy to a constant pointer")
    dtype = value.dtype.element_ty
    if dtype.is_bool():
        value = semantic.cast(value, tl.pointer_type(stored_dtype(dtype)))
    return _Side(value.handle, dtype, inside)


def _box(semantic: Semantic, shape: Any, limits: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[ir.Value, ...]]:
    """The compile-time shape that the copy can reach, and its extents if some are not known yet."""
    if shape is None:
        return limits, ()
    builder, box, extents = semantic.builder, [], []
    given = check.entries("shape", shape, len(limits))
    for axis, (extent, limit) in enumerate(zip(given, limits)):
        if isinstance(extent, int) and not 0 <= extent <= limit:
            raise IndexError(f"out of range: `shape[{axis}]` is {extent}, and the smaller side has size {limit} there")
        box.append(max(extent, 1) if isinstance(extent, int) else limit)
        extents.append(builder.clamp(check.index(semantic, "shape", extent), 0, limit))
    is_whole = all(isinstance(extent, int) and extent > 0 for extent in given)
    return tuple(box), () if is_whole else tuple(extents)


def _cut(builder: ir.Builder, value: ir.Value, box: Sequence[int]) -> ir.Value:
    if value.shape == tuple(box):
        return value
    origin = [builder.constant(0)] * len(box)
    return (builder.subview if ir.is_buffer(value) else builder.extract_slice)(value, origin, box)


def _spread(
    builder: ir.Builder, name: str, value: ir.Value, box: tuple[int, ...], sides: Sequence[tuple[int, ...]]
) -> ir.Value:
    """A value that broadcasts to the box, or to either side of the copy, with the box's shape."""
    if not value.shape:
        return builder.splat(value, box)
    given = value.shape
    while len(value.shape) < len(box):
        value = builder.expand_dims(value, 0)
    if len(given) > len(box) or any(size not in (1, *fits) for size, *fits in zip(value.shape, box, *sides)):
        raise ValueError(f"`{name}` has shape {list(given)}, which does not broadcast to the copy's {list(box)}")
    return builder.broadcast(_cut(builder, value, tuple(map(min, value.shape, box))), box)


def _all(builder: ir.Builder, masks: Sequence[ir.Value]) -> ir.Value | None:
    combined = None
    for mask in masks:
        combined = builder.binary("andi", combined, mask) if combined else mask
    return combined


def _copy_between_pointers(builder: ir.Builder, transfer: ir.Copy, masks: Sequence[ir.Value]) -> None:
    box = transfer.src.shape
    within = [
        builder.along(builder.compare("slt", builder.arange(0, size), builder.splat(extent, [size])), axis, box)
        for axis, (size, extent) in enumerate(zip(box, transfer.extents))
    ]
    mask = _all(builder, [*masks, *within]) or builder.constant(1, ir.shaped(box, ir.I1))
    values = builder.value("tt.load", [transfer.src, mask], ir.shaped(box, ir.pointee_of(transfer.src.type)))
    builder.op("tt.store", [transfer.dst, values, mask])
