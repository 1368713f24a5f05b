"""A mask as a conjunction of conditions, some of which bound one axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tle_codegen import ir
from tle_codegen.analysis.axes import operand_axes
from tle_codegen.analysis.integers import never_wraps
from tle_codegen.analysis.pointers.strides import StrideAnalysis

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_MAX_DEPTH = 32


@dataclass(frozen=True)
class Bound:
    """``moving <relation> limit``, where only ``moving`` changes along the axis, by ``step`` from element to element.

    The elements that pass are adjacent, unless ``moving`` wraps around, which ``may_wrap`` says is not ruled out.
    """

    moving: ir.Value
    relation: str
    limit: ir.Value
    signed: bool
    step: int
    may_wrap: bool

    @property
    def rising_relation(self) -> str:
        """The relation once both sides are negated, if need be, so that the step is positive."""
        return self.relation if self.step > 0 else _MIRRORED[self.relation]


@dataclass(frozen=True)
class Condition:
    """One term of a mask. The shaping ops of ``path`` lead from the mask back to ``value``.

    ``bounds`` has an entry for each axis of the mask along which the term varies: a bound if it is one, else ``None``.
    """

    value: ir.Value
    path: tuple[ir.Operation, ...]
    bounds: dict[int, Bound | None]


def conditions_of(mask: ir.Value, strides: StrideAnalysis) -> tuple[Condition, ...]:
    """The terms that must all hold for an element to be on."""
    axes = {axis: axis for axis, size in enumerate(mask.shape) if size > 1}
    return tuple(_terms(mask, (), axes, strides, set(), _MAX_DEPTH))


def _terms(
    value: ir.Value,
    path: tuple[ir.Operation, ...],
    axes: dict[int, int],
    strides: StrideAnalysis,
    seen: set[tuple[ir.Value, tuple[ir.Operation, ...]]],
    depth: int,
) -> Iterator[Condition]:
    """``axes`` maps the axes of the whole mask to those of ``value``."""
    if (value, path) in seen or ir.constant_of(value) == 1:
        return
    seen.add((value, path))
    op = value.op if depth else None
    if op and op.name in ("arith.andi", "arith.muli"):
        for operand in op.operands:
            yield from _terms(operand, path, axes, strides, seen, depth - 1)
    elif op and (inner := operand_axes(op)) is not None:
        moved = {outer: moved for outer, axis in axes.items() if (moved := inner[axis]) is not None}
        yield from _terms(op.operands[0], (*path, op), moved, strides, seen, depth - 1)
    else:
        bounds = {outer: _bound(value, axis, strides) for outer, axis in axes.items() if strides[value][axis] != 0}
        yield Condition(value, path, bounds)


def _bound(value: ir.Value, axis: int, strides: StrideAnalysis) -> Bound | None:
    negation = value.defined_by("arith.xori")
    negated = negation is not None and ir.constant_of(negation.operands[1]) == 1
    comparison = (negation.operands[0] if negation and negated else value).defined_by("arith.cmpi")
    if comparison is None:
        return None
    (moving, limit), predicate = comparison.operands, comparison.attrs["predicate"]
    signed, relation = not predicate.startswith("u"), _NEGATED[predicate[-2:]] if negated else predicate[-2:]
    if relation == "ne":
        return None
    if strides[moving][axis] == 0:
        moving, limit, relation = limit, moving, _MIRRORED[relation]
    step = strides[moving][axis]
    if strides[limit][axis] != 0 or not isinstance(step, int):
        return None
    # Within this reach the elements wrap at most once, which the first and the last of them reveal.
    if abs(step) * value.shape[axis] >= 1 << (min(moving.element.bits, 32) - 1):
        return None
    return Bound(moving, relation, limit, signed, step, may_wrap=not never_wraps(moving, axis, signed))
