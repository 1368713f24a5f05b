"""Global memory: which tensor an address belongs to, and whether it lies inside.

A pointer is a real address, with the number of the argument that it was derived from in its top bits. So running off
one tensor is caught even where another begins. A pointer made from an integer has no such tag, and may point into any
live tensor.
"""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from tle_codegen import ir
from tle_codegen.check.actor import Actor
from tle_codegen.check.numbers import TAG_SHIFT, Array
from tle_codegen.check.pages import Pages
from tle_codegen.check.plan import Plan
from tle_codegen.check.races import Cells, Shadow, Visit

#: An axis of a tensor: its stride and its size.
_Axis = tuple[int, int]


class Storage:
    """One allocation, which several arguments may view."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._keep_alive = storage
        self.address, self.size = storage.data_ptr(), storage.nbytes()
        self.bytes = np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))
        self.may_race = False
        self.pages = Pages()
        self._shadow: Shadow | None = None
        self.cell_size = 0

    def elements(self, dtype: np.dtype) -> Array:
        return self.bytes[: self.size - self.size % dtype.itemsize].view(dtype)

    def shadow(self, element_size: int) -> Shadow:
        """It covers the pages touched so far. Its cells are as small as the smallest element accessed so far."""
        if self._shadow is None:
            self._shadow, self.cell_size = Shadow(0), element_size
        elif element_size < self.cell_size:
            self._shadow.split_cells(self.cell_size // element_size)
            self.cell_size = element_size
        self._shadow.reserve(self.pages.bytes // self.cell_size)
        return self._shadow


class Region:
    """The pointers from ``start`` up to ``end``: those into one argument, or untagged ones into one storage."""

    def __init__(self, name: str, tensor: torch.Tensor, storage: Storage, tag: int) -> None:
        self.name, self.tensor, self.storage = name, tensor, storage
        self.base = storage.address + (tag << TAG_SHIFT)
        self.start = tensor.data_ptr() + (tag << TAG_SHIFT)
        self._axes = _merged_axes(tensor)
        self.end = self.start + ((_reach(self._axes) + 1) * tensor.element_size() if tensor.numel() else 0)
        self.has_gaps = len(self._axes) > 1

    def holds(self, pointers: Array, element_size: int) -> Array:
        inside = (pointers >= self.start) & (pointers <= self.end - element_size)
        if self.has_gaps:
            own_size = self.tensor.element_size()
            for byte in range(0, element_size, own_size):
                inside &= _is_element((pointers + (byte - self.start)) // own_size, self._axes)
        return inside

    def describe(self, pointer: int) -> str:
        return f"element {(pointer - self.start) // self.tensor.element_size()} of {self.name}"

    def describe_extent(self) -> str:
        strides = "" if self.tensor.is_contiguous() else f" and strides {self.tensor.stride()}"
        return f"shape {tuple(self.tensor.shape)}{strides}"


def _merged_axes(tensor: torch.Tensor) -> list[_Axis]:
    """The fewest axes that give the tensor's elements, by rising stride. The first has stride 1."""
    axes = [(1, 1)]
    for stride, size in sorted(axis for axis in zip(tensor.stride(), tensor.shape) if axis[1] > 1):
        inner_stride, inner_size = axes[-1]
        if stride % inner_stride == 0 and stride <= inner_stride * inner_size:
            axes[-1] = inner_stride, inner_size + (size - 1) * stride // inner_stride
        else:
            axes.append((stride, size))
    return axes


def _reach(axes: list[_Axis]) -> int:
    return sum((size - 1) * stride for stride, size in axes)


def _is_element(offsets: Array, axes: list[_Axis]) -> Array:
    """Which offsets some index leads to. Only axes that interleave leave more than one index to try."""
    *inner, (stride, size) = axes
    if not inner:
        return offsets < size
    nearest = np.minimum(offsets // stride, size - 1)
    found = _is_element(offsets - nearest * stride, inner)
    for back in range(1, min(_reach(inner) // stride + 1, size)):
        found |= (nearest >= back) & _is_element(offsets - (nearest - back) * stride, inner)
    return found


class Part(NamedTuple):
    """The ``selected`` of an access that fall into one region, at ``index`` among the elements of its storage."""

    region: Region
    selected: Cells
    index: Cells
    element_size: int

    def watch(self, thread: Actor, op: ir.Operation) -> tuple[Shadow, Visit]:
        storage = self.region.storage
        cells = storage.pages.pack(self.index, self.element_size)
        shadow = storage.shadow(self.element_size)
        parts = self.element_size // storage.cell_size
        if isinstance(cells, slice):
            cells = slice(cells.start * parts, cells.stop * parts)
        elif parts > 1:
            cells = (cells[:, None] * parts + np.arange(parts)).ravel()
        return shadow, Visit(thread, op, cells, self._describe)

    def _describe(self, cell: int) -> str:
        storage = self.region.storage
        return self.region.describe(self.region.base + storage.pages.unpack(cell * storage.cell_size))


class GlobalMemory:
    def __init__(self, plan: Plan, finds_races: bool) -> None:
        self._plan = plan
        self._finds_races = finds_races
        self._storages: dict[int, Storage] = {}
        self._arguments: dict[int, Region] = {}
        self._whole_storages: list[Region] = []

    def bind(self, parameter: ir.Value, argument: Any) -> Array:
        """The pointer that stands for an argument."""
        if isinstance(argument, int):
            return np.int64(argument)
        tensor = argument if isinstance(argument, torch.Tensor) else getattr(argument, "base", None)
        if not isinstance(tensor, torch.Tensor):
            return np.int64(argument.data_ptr())
        storage = self._storage_of(tensor)
        storage.may_race |= self._finds_races and parameter in self._plan.written_arguments
        tag = len(self._arguments) + 1
        self._arguments[tag] = Region(f"`{parameter.name}`", tensor, storage, tag)
        return np.int64(self._arguments[tag].start)

    def locate(self, thread: Actor, op: ir.Operation, verb: str, pointers: Array, element_size: int) -> list[Part]:
        """Where a vector of pointers points. One that is outside its tensor is reported, and left out."""
        if not pointers.size:
            return []
        first, last = int(pointers[0]), int(pointers[-1])
        is_run = last - first == (pointers.size - 1) * element_size
        is_run = is_run and not np.count_nonzero(pointers[1:] - pointers[:-1] != element_size)
        low, high = (first, last) if is_run else (int(pointers.min()), int(pointers.max()))
        region = self._region_of(low)
        is_within = region and region.start <= low and high + element_size <= region.end
        if region and is_within and (not region.has_gaps or region.holds(pointers, element_size).all()):
            start, misalignment = divmod(low - region.base, element_size)
            if is_run and not misalignment:
                return [Part(region, slice(None), slice(start, start + pointers.size), element_size)]
            return [_part(thread, op, region, slice(None), pointers, element_size)]
        return list(self._locate_each(thread, op, verb, pointers, element_size))

    def _locate_each(self, thread: Actor, op: ir.Operation, verb: str, pointers: Array, size: int) -> Iterator[Part]:
        selected = np.arange(pointers.size)
        while selected.size:
            pointer = int(pointers[selected[0]])
            region = self._region_of(pointer)
            if region is None:
                raise thread.error("out-of-bounds", op, f"this {verb} address {pointer:#x}, which is in no tensor")
            inside = region.holds(pointers[selected], size)
            if not inside[0]:
                message = f"this {verb} {region.describe(pointer)}, outside its {region.describe_extent()}"
                thread.report("out-of-bounds", op, message)
                others = np.abs(pointers[selected] - region.start) >> (TAG_SHIFT - 2) != 0
                selected = selected[(inside | others) & (selected != selected[0])]
                continue
            yield _part(thread, op, region, selected[inside], pointers, size)
            selected = selected[~inside]

    def _storage_of(self, tensor: torch.Tensor) -> Storage:
        storage = tensor.untyped_storage()
        known = self._storages.get(storage.data_ptr())
        if known is None or known.size < storage.nbytes():
            known = self._storages[storage.data_ptr()] = Storage(storage)
            known.may_race = self._finds_races and self._plan.writes_anywhere
        return known

    def _region_of(self, pointer: int) -> Region | None:
        # Rounding finds the tag even of a pointer that has run back past address 0.
        if tag := (pointer + (1 << (TAG_SHIFT - 2))) >> TAG_SHIFT:
            return self._arguments.get(tag)
        for region in self._whole_storages:
            if region.start <= pointer < region.end:
                return region
        for name, tensor in self._live_tensors():
            storage = tensor.untyped_storage()
            if 0 <= pointer - storage.data_ptr() < storage.nbytes():
                whole = torch.empty(0, dtype=tensor.dtype).set_(storage)
                self._whole_storages.append(Region(name, whole, self._storage_of(tensor), tag=0))
                return self._whole_storages[-1]
        return None

    def _live_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        yield from ((f"the storage of {region.name}", region.tensor) for region in self._arguments.values())
        yield from (("a tensor that is no argument", tensor) for tensor in self._other_tensors)

    @cached_property
    def _other_tensors(self) -> list[torch.Tensor]:
        """A table of addresses, as in a grouped matmul, points to tensors that the launch was never given."""
        tensors = (found for found in gc.get_objects() if type(found) in (torch.Tensor, torch.nn.Parameter))
        return [tensor for tensor in tensors if tensor.is_cpu and tensor.layout == torch.strided]


def _part(thread: Actor, op: ir.Operation, region: Region, selected: Cells, pointers: Array, size: int) -> Part:
    offsets = pointers[selected] - region.base
    if int(np.bitwise_or.reduce(offsets)) % size:
        place = region.describe(region.base + int(offsets[offsets % size != 0][0]))
        raise thread.error("out-of-bounds", op, f"the address of {place} is not aligned to the {size} bytes accessed")
    offsets >>= size.bit_length() - 1
    return Part(region, selected, offsets, size)
