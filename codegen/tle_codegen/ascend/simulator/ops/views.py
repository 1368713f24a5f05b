"""Planned addresses, views of them, and scalar loads and stores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from tle_codegen import mlir_text as mlir
from tle_codegen.ascend.chips import BLOCK_BYTES

from ..elements import ELEMENTS, element_of
from ..faults import Unknown
from ..host import host_address
from ..machine import Core
from ..memory import Memref, dense_strides, round_up
from ..program import Step, acting, decodes

#: In a list of static offsets, sizes or strides, this stands for the next operand.
_DYNAMIC = -(2**63)
_CACHED_LAYOUTS = 16


def _result_type(op: mlir.Op) -> mlir.ShapedType:
    type_ = op.results[0].type
    assert isinstance(type_, mlir.ShapedType)
    return type_


def _filled(static: Sequence[int | None], operands: Iterator[int]) -> list[int]:
    return [next(operands) if value in (None, _DYNAMIC) else value for value in static]


def _geometry(op: mlir.Op) -> Callable[[tuple[int, ...]], list[tuple[int, ...]]]:
    """A view's offsets, sizes and strides, as a function of the operands that stand for some of them."""
    groups = [op.attributes[key] for key in ("static_offsets", "static_sizes", "static_strides")]
    static = tuple(value for group in groups for value in group)
    positions, dynamic = itertools.count(), itertools.count(len(static))
    sources = [[next(dynamic) if static[at := next(positions)] == _DYNAMIC else at for _ in group] for group in groups]

    def geometry(operands: tuple[int, ...]) -> list[tuple[int, ...]]:
        value_at = (static + operands).__getitem__
        return [tuple(map(value_at, group)) for group in sources]

    return geometry


@decodes("hivm.hir.pointer_cast")
def _pointer_cast(op: mlir.Op) -> Step:
    type_ = _result_type(op)
    element, (addresses, _) = element_of(type_), op.operand_groups()
    if len(addresses) != 1 or type_.layout is not None:
        raise Unknown("a pointer cast with several addresses or with a layout")

    def run(core: Core, address: int, *dynamic_sizes: int) -> Memref:
        sizes = _filled(type_.shape, iter(dynamic_sizes))
        if type_.space.body == "gm":
            buffer = core.block.launch.global_memory.at(address)
        else:
            size = round_up(math.prod(sizes) * element.bits, 8 * BLOCK_BYTES) // 8
            buffer = core.local_buffer(type_.space.body, address, size)
        return Memref.dense(buffer, element, sizes)

    return Step(run, takes_core=True)


@decodes("memref.extract_aligned_pointer_as_index")
def _pointer(op: mlir.Op) -> Step:
    return Step(lambda view: host_address(view.buffer))


@decodes("memref.cast")
def _cast(op: mlir.Op) -> Step:
    return Step(lambda view: view, "{0}")


@decodes("hivm.hir.bitcast")
def _bitcast(op: mlir.Op) -> Step:
    element = element_of(_result_type(op))
    return Step(lambda view: view.typed(element))


@decodes("memref.view")
def _view(op: mlir.Op) -> Step:
    type_ = _result_type(op)
    element = element_of(type_)

    def view(source: Memref, shift: int, *sizes: int) -> Memref:
        buffer = source.buffer._replace(base=source.buffer.base + shift)
        return Memref.dense(buffer, element, _filled(type_.shape, iter(sizes)))

    return Step(view)


@decodes("memref.reinterpret_cast")
def _reinterpret_cast(op: mlir.Op) -> Step:
    geometry = _geometry(op)

    def reinterpret(source: Memref, *operands: int) -> Memref:
        (offset,), sizes, strides = geometry(operands)
        return Memref(source.buffer, source.element, offset, sizes, strides)

    return Step(reinterpret)


def _kept_axes(op: mlir.Op) -> list[int]:
    """A subview may drop axes of size 1. Which of several it keeps changes no address."""
    sizes = [None if size == _DYNAMIC else size for size in op.attributes["static_sizes"]]
    remaining = list(_result_type(op).shape)
    kept = []
    for axis in reversed(range(len(sizes))):
        if remaining and (sizes[axis] == remaining[-1] or sizes[axis] != 1):
            kept.append(axis)
            remaining.pop()
    return kept[::-1]


@decodes("memref.subview")
def _subview(op: mlir.Op) -> Step:
    geometry, kept, layout = _geometry(op), _kept_axes(op), _result_type(op).layout
    declared = layout.strides if isinstance(layout, mlir.Strided) else [None] * len(kept)

    def subview(source: Memref, *operands: int) -> Memref:
        offsets, sizes, steps = geometry(operands)
        strides = [known or source.strides[axis] * steps[axis] for axis, known in zip(kept, declared)]
        return source.at(offsets).laid_out([sizes[axis] for axis in kept], strides)

    return Step(subview)


@decodes("memref.collapse_shape")
def _collapse_shape(op: mlir.Op) -> Step:
    groups = op.attributes["reassociation"]

    @lru_cache(_CACHED_LAYOUTS)
    def collapsed(sizes: tuple[int, ...], strides: tuple[int, ...]) -> tuple[list[int], list[int]]:
        innermost = [max([axis for axis in group if sizes[axis] != 1] or group) for group in groups]
        return [math.prod([sizes[axis] for axis in group]) for group in groups], [strides[axis] for axis in innermost]

    return Step(lambda source: source.laid_out(*collapsed(source.sizes, source.strides)))


@decodes("memref.expand_shape")
def _expand_shape(op: mlir.Op) -> Step:
    groups = op.attributes["reassociation"]

    def expand(source: Memref, *operands: int) -> Memref:
        sizes = _filled(op.attributes["static_output_shape"], iter(operands))
        strides = [
            stride * factor
            for stride, group in zip(source.strides, groups)
            for factor in dense_strides([sizes[axis] for axis in group])
        ]
        return source.laid_out(sizes, strides or dense_strides(sizes))

    return Step(expand)


@decodes("memref.extract_strided_metadata")
def _metadata(op: mlir.Op) -> Step:
    return Step(lambda view: (view.laid_out((), (), -view.offset), view.offset, *view.sizes, *view.strides))


@decodes("memref.dim")
def _dim(op: mlir.Op) -> Step:
    return Step(lambda view, axis: view.sizes[axis])


def _one_element(view: Memref, *indices: Any) -> Memref:
    # To the scalar unit an i1 is a byte, although the vector unit packs them.
    return (view.typed(ELEMENTS["ui8"]) if view.element.bits == 1 else view).at(indices)


@decodes("memref.load")
def _load(op: mlir.Op) -> Step:
    scalar = element_of(op.results[0].type).scalar

    def run(core: Core, *place: Any) -> Any:
        core.issue(op, "S")
        return scalar(core.read(_one_element(*place)))

    return acting(run)


@decodes("memref.store")
def _store(op: mlir.Op) -> Step:
    def run(core: Core, value: Any, *place: Any) -> None:
        core.issue(op, "S")
        core.write(_one_element(*place), value)

    return acting(run)
