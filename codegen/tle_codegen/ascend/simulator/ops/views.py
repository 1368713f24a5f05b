"""Planned addresses, views of them, and scalar loads and stores."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tle_codegen import mlir_text as mlir
from tle_codegen.ascend.chips import BLOCK_BYTES

from ..elements import ELEMENTS, element_of
from ..faults import Unknown
from ..host import host_address
from ..machine import Core
from ..memory import Memref, dense_strides, remembered, round_up
from ..program import Step, acting, decodes

#: In a list of static offsets, sizes or strides, this stands for the next operand.
_DYNAMIC = -(2**63)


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
    known = [() if _DYNAMIC in group else tuple(group) for group in groups]

    def geometry(operands: tuple[int, ...]) -> list[tuple[int, ...]]:
        value_at = (static + operands).__getitem__
        return [values or tuple(map(value_at, group)) for values, group in zip(known, sources)]

    return geometry


@decodes("hivm.hir.pointer_cast")
def _pointer_cast(op: mlir.Op) -> Step:
    type_ = _result_type(op)
    element, (addresses, _) = element_of(type_), op.operand_groups()
    if len(addresses) != 1 or type_.layout is not None:
        raise Unknown("a pointer cast with several addresses or with a layout")

    def run(core: Core, address: int, *dynamic_sizes: int) -> Memref:
        if view := core.planned_views.get(key := (op, address, dynamic_sizes)):
            return view
        sizes = _filled(type_.shape, iter(dynamic_sizes))
        if type_.space.body == "gm":
            return Memref.dense(core.block.launch.global_memory.at(address), element, sizes)
        size = round_up(math.prod(sizes) * element.bits, 8 * BLOCK_BYTES) // 8
        core.planned_views[key] = Memref.dense(core.local_buffer(type_.space.body, address, size), element, sizes)
        return core.planned_views[key]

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

    return Step(remembered(view))


@decodes("memref.reinterpret_cast")
def _reinterpret_cast(op: mlir.Op) -> Step:
    geometry = _geometry(op)
    if op.attributes["static_offsets"][0] == _DYNAMIC and len(op.operands) == 2:
        _, sizes, strides = geometry((0,))
        return Step(remembered(lambda source, offset: Memref(source.buffer, source.element, offset, sizes, strides)))

    def reinterpret(source: Memref, *operands: int) -> Memref:
        (offset,), sizes, strides = geometry(operands)
        return Memref(source.buffer, source.element, offset, sizes, strides)

    return Step(remembered(reinterpret))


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

    return Step(remembered(subview))


@decodes("memref.collapse_shape")
def _collapse_shape(op: mlir.Op) -> Step:
    groups = op.attributes["reassociation"]

    def collapse(source: Memref) -> Memref:
        innermost = [max([axis for axis in group if source.sizes[axis] != 1] or group) for group in groups]
        sizes = [math.prod([source.sizes[axis] for axis in group]) for group in groups]
        return source.laid_out(sizes, [source.strides[axis] for axis in innermost])

    return Step(remembered(collapse))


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

    return Step(remembered(expand))


@decodes("memref.extract_strided_metadata")
def _metadata(op: mlir.Op) -> Step:
    return Step(remembered(lambda view: (view.laid_out((), (), -view.offset), view.offset, *view.sizes, *view.strides)))


@decodes("memref.dim")
def _dim(op: mlir.Op) -> Step:
    return Step(lambda view, axis: view.sizes[axis])


def _one_element(view: Memref, indices: tuple[int, ...]) -> Memref:
    # To the scalar unit an i1 is a byte, although the vector unit packs them.
    return (view.typed(ELEMENTS["ui8"]) if view.element.bits == 1 else view).at(indices)


@decodes("memref.load")
def _load(op: mlir.Op) -> Step:
    element = element_of(op.results[0].type)
    is_plain = element.dtype.kind in "fi"

    def run(core: Core, view: Memref, *indices: int) -> Any:
        window = is_plain and core.window(op, view, False)
        if window and (value := window.load(view.offset_of(indices))) is not None:
            return value
        core.issue(op, "S")
        stored = core.read(_one_element(view, indices))
        return stored[()] if element.is_float else element.scalar(stored)

    return acting(run)


@decodes("memref.store")
def _store(op: mlir.Op) -> Step:
    is_plain = element_of(op.operands[0].type).dtype.kind in "fi"

    def run(core: Core, value: Any, view: Memref, *indices: int) -> None:
        window = is_plain and not view.buffer.is_global and core.window(op, view, True)
        if not (window and window.store(view.offset_of(indices), value)):
            core.issue(op, "S")
            core.write(_one_element(view, indices), value)

    return acting(run)
