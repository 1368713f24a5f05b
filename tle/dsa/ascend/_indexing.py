"""The vendor's gathers and scatters. Each is a masked load or store through a tensor of pointers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle_codegen.frontend.semantic import Semantic


class _Addresses:
    """The pointers and the mask of a tile, built up axis by axis."""

    def __init__(self, semantic: Semantic, base: tl.tensor, shape: Sequence[int]) -> None:
        self.semantic = semantic
        self.shape = list(shape)
        self.pointers = semantic.splat(base, self.shape)
        self.mask = semantic.full(self.shape, True, tl.int1)

    def wide(self, value: Any) -> tl.tensor:
        return self.semantic.cast(self.semantic.to_tensor(value), tl.int64)

    def along(self, vector: tl.tensor, axis: int) -> tl.tensor:
        spread = self.semantic.builder.along(self.wide(vector).handle, axis, self.shape)
        return tl.tensor(spread, tl.block_type(tl.int64, self.shape))

    def positions(self, axis: int, start: Any, end: Any) -> tl.tensor:
        """``start, start + 1, ...`` along an axis. Elements from ``end`` on are turned off."""
        positions = self.semantic.add(
            self.along(self.semantic.arange(0, self.shape[axis]), axis), self.wide(start), False
        )
        self._keep(self.semantic.less_than(positions, self.wide(end)))
        return positions

    def indexed(self, index: tl.tensor, boundary: Any) -> tl.tensor:
        """Turns off the elements whose index is not in ``0 .. boundary``."""
        self._keep(self.semantic.greater_equal(index, self.wide(0)))
        self._keep(self.semantic.less_than(index, self.wide(boundary)))
        return index

    def move(self, positions: tl.tensor, stride: Any) -> None:
        self.pointers = self.semantic.add(self.pointers, self.semantic.mul(positions, self.wide(stride), False), False)

    def _keep(self, condition: tl.tensor) -> None:
        self.mask = self.semantic.and_(self.mask, condition)


def _integer_tensor(index: Any) -> tl.tensor:
    if not check.block_tensor("index", index).dtype.is_int():
        raise TypeError(f"`index` must hold integers, not {describe(index)}")
    return index


def _per_axis(rank: int, **arguments: Any) -> list[tuple[Any, ...]]:
    return list(zip(*(check.entries(name, values, rank) for name, values in arguments.items())))


def _element_addresses(
    semantic: Semantic, base: tl.tensor, index: Any, boundary: Any, dim: int, **per_axis: Any
) -> _Addresses:
    shape = _integer_tensor(index).handle.shape
    addresses, indexed_axis = _Addresses(semantic, base, shape), check.axis("dim", dim, len(shape))
    for axis, (stride, start, end) in enumerate(_per_axis(len(shape), **per_axis)):
        positions = addresses.positions(axis, start, end)
        if axis == indexed_axis:
            positions = semantic.add(addresses.indexed(addresses.wide(index), boundary), addresses.wide(start), False)
        addresses.move(positions, stride)
    return addresses


@builtin
def gather_out_to_ub(
    src: tl.tensor,
    index: tl.tensor,
    index_boundary: Any,
    dim: int,
    src_stride: Any,
    end_offset: Any,
    start_offset: Any,
    other: Any = None,
    _semantic: Any = None,
) -> tl.tensor:
    """Like ``torch.gather`` from global memory, for the tile of ``index`` from ``start_offset`` up to ``end_offset``.

    Each element reads at ``start_offset`` plus its own position, with its index as the position along ``dim``.
    An element past the tile's end, or whose index is not in ``0 .. index_boundary``, gets ``other`` or zero.
    """
    per_axis = {"src_stride": src_stride, "start_offset": start_offset, "end_offset": end_offset}
    addresses = _element_addresses(_semantic, check.scalar_pointer("src", src), index, index_boundary, dim, **per_axis)
    return tl.load(addresses.pointers, addresses.mask, 0 if other is None else other, _semantic=_semantic)


@builtin
def scatter_ub_to_out(
    ptr: tl.tensor,
    value: Any,
    index: tl.tensor,
    index_boundary: Any,
    dim: int,
    dst_stride: Any,
    end_offset: Any,
    start_offset: Any,
    _semantic: Any = None,
) -> None:
    """Like ``torch.scatter``: stores ``value``, a tensor or a scalar, where :func:`gather_out_to_ub` would read."""
    per_axis = {"dst_stride": dst_stride, "start_offset": start_offset, "end_offset": end_offset}
    addresses = _element_addresses(_semantic, check.scalar_pointer("ptr", ptr), index, index_boundary, dim, **per_axis)
    tl.store(addresses.pointers, value, addresses.mask, _semantic=_semantic)


@builtin
def index_put(
    ptr: tl.tensor,
    index: tl.tensor,
    value: tl.tensor,
    dim: int,
    index_boundary: Any,
    end_offset: Any,
    start_offset: Any,
    dst_stride: Any,
    _semantic: Any = None,
) -> None:
    """Stores each slice of ``value`` along ``dim`` at the position that ``index`` gives it.

    The other dimensions go from ``start_offset`` up to ``end_offset``. A slice is left out if it lies past that
    extent of ``dim``, or if its index is not in ``0 .. index_boundary``.
    """
    shape = check.block_tensor("value", value).handle.shape
    indexed_axis = check.axis("dim", dim, len(shape))
    if _integer_tensor(index).numel != shape[indexed_axis]:
        raise ValueError(f"`index` is {describe(index)}, but `value` has {shape[indexed_axis]} slices along `dim`")
    addresses, vector = (
        _Addresses(_semantic, check.scalar_pointer("ptr", ptr), shape),
        _semantic.reshape(index, [shape[indexed_axis]], False),
    )
    per_axis = _per_axis(len(shape), dst_stride=dst_stride, start_offset=start_offset, end_offset=end_offset)
    for axis, (stride, start, end) in enumerate(per_axis):
        positions = addresses.positions(axis, start, end)
        addresses.move(
            addresses.indexed(addresses.along(vector, axis), index_boundary) if axis == indexed_axis else positions,
            stride,
        )
    tl.store(addresses.pointers, value, addresses.mask, _semantic=_semantic)


@builtin
def index_select_simd(
    src: tl.tensor, dim: int, index: tl.tensor, src_shape: Any, src_offset: Any, read_shape: Any, _semantic: Any = None
) -> tl.tensor:
    """Like ``torch.index_select`` from a contiguous tensor of ``src_shape`` in global memory.

    The other dimensions take ``read_shape`` elements from ``src_offset`` on; the entries of both for ``dim`` are
    ignored. Elements outside ``src_shape`` are zero.
    """
    rank = len(check.entries("src_shape", src_shape, None))
    indexed_axis = check.axis("dim", dim, rank)
    if len(_integer_tensor(index).shape) != 1:
        raise TypeError(f"`index` must have one dimension, not be {describe(index)}")
    sizes = list(check.entries("read_shape", read_shape, rank))
    sizes[indexed_axis] = index.handle.shape[0]
    addresses = _Addresses(_semantic, check.scalar_pointer("src", src), check.constants("read_shape", tuple(sizes)))
    stride = addresses.wide(1)
    for axis, (size, start) in reversed(list(enumerate(_per_axis(rank, src_shape=src_shape, src_offset=src_offset)))):
        is_indexed = axis == indexed_axis
        addresses.move(
            addresses.indexed(addresses.along(index, axis), size)
            if is_indexed
            else addresses.positions(axis, start, size),
            stride,
        )
        stride = _semantic.mul(stride, addresses.wide(size), False)
    return tl.load(addresses.pointers, addresses.mask, 0, _semantic=_semantic)
