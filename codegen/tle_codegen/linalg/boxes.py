"""The elements of an access that are on, as a box whose edges are computed at run time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tle_codegen import ir
from tle_codegen.analysis.pointers import Access, Bound, ElementBuilder
from tle_codegen.analysis.pointers.elements import Index

#: Further than the elements of any bound reach, and small enough to compute with.
_FAR = 1 << 40


@dataclass
class ActiveBox:
    """``starts`` is always a valid index, even if the box is empty."""

    starts: list[ir.Value]
    sizes: list[ir.Value]
    #: Unless all of these hold, no element is on.
    guards: list[ir.Value] = field(default_factory=list)
    #: Unless all of these hold, an integer of the mask wraps around, and the box means nothing.
    premises: list[ir.Value] = field(default_factory=list)


def active_box(elements: ElementBuilder, access: Access, row: Index, extents: Sequence[ir.Value]) -> ActiveBox:
    """The box inside the one that starts at ``row``, which is 0 on each axis that is not looped over."""
    builder, shape = elements.builder, access.pointers.shape
    sizes = list(extents)
    box = ActiveBox(list(row), sizes)
    lows: dict[int, ir.Value] = {}
    for condition in access.conditions:
        first = elements.index_in(condition, row)
        bounds = {axis: bound for axis, bound in condition.bounds.items() if bound and axis not in access.looped}
        if not bounds:
            box.guards.append(elements.element_at(condition.value, first))
        for axis, bound in bounds.items():
            moving, size = elements.element_at(bound.moving, first), shape[axis]
            low, high = _passing(
                builder, bound, _distance(builder, bound, moving, elements.element_at(bound.limit, first)), size
            )
            if low is not None:
                lows[axis] = builder.binary("maxsi", lows[axis], low) if axis in lows else low
            if high is not None:
                whole = ir.constant_of(sizes[axis]) == size
                sizes[axis] = high if whole else builder.binary("minsi", sizes[axis], high)
            if bound.may_wrap:
                last = elements.index_in(condition, [*row[:axis], builder.constant(size - 1), *row[axis + 1 :]])
                box.premises += _does_not_wrap(builder, bound, moving, elements.element_at(bound.moving, last), size)
    for axis, low in lows.items():
        sizes[axis] = builder.binary("maxsi", builder.binary("subi", sizes[axis], low), 0)
        box.starts[axis] = builder.binary("minsi", low, shape[axis] - 1)
    return box


def _distance(builder: ir.Builder, bound: Bound, first: ir.Value, limit: ir.Value) -> ir.Value:
    """How far the limit lies beyond the first element in the direction of the step, as an ``i64``, without overflow."""
    near, far = (first, limit) if bound.step > 0 else (limit, first)
    if first.element != ir.I64:
        return builder.binary("subi", *(builder.int_cast(side, ir.I64, bound.signed) for side in (far, near)))
    ahead = builder.compare("slt" if bound.signed else "ult", near, far)
    gap = builder.select(ahead, builder.binary("subi", far, near), builder.binary("subi", near, far))
    gap = builder.select(builder.compare("ult", gap, _FAR), gap, builder.constant(_FAR, ir.I64))
    return builder.select(ahead, gap, builder.binary("subi", builder.constant(0, ir.I64), gap))


def _passing(
    builder: ir.Builder, bound: Bound, distance: ir.Value, size: int
) -> tuple[ir.Value | None, ir.Value | None]:
    """The first element that passes and the first after it that does not, where those are not the ends of the axis."""
    step, relation = abs(bound.step), bound.rising_relation

    def count_before(inclusive: bool) -> ir.Value:
        reach = builder.clamp(builder.binary("addi", distance, int(inclusive)), 0, step * size)
        return builder.int_cast(builder.binary("divsi", builder.binary("addi", reach, step - 1), step), ir.I32)

    low = count_before(relation == "gt") if relation in ("gt", "ge", "eq") else None
    return low, count_before(relation != "lt") if relation in ("lt", "le", "eq") else None


def _does_not_wrap(builder: ir.Builder, bound: Bound, first: ir.Value, last: ir.Value, size: int) -> list[ir.Value]:
    low, high = (first, last) if bound.step > 0 else (last, first)
    ordered = builder.compare("sle" if bound.signed else "ule", low, high)
    # A narrower integer that wrapped before it was widened leaves the ends too far apart.
    return [ordered, builder.compare("eq", builder.binary("subi", high, low), abs(bound.step) * (size - 1))]
