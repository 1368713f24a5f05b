"""Each access to global memory, as loops around the copy of a strided box."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from functools import cached_property

from tle_codegen import ir
from tle_codegen.analysis.pointers.masks import Condition, conditions_of
from tle_codegen.analysis.pointers.sources import pointer_sources
from tle_codegen.analysis.pointers.strides import Irregular, StrideAnalysis, Strides, describe

_CAUSES = {
    **dict.fromkeys(["tt.load", "tle.to_tensor", *ir.ops.ATOMICS], "is read from memory"),
    **dict.fromkeys(["arith.remsi", "arith.remui"], "is a remainder"),
    **dict.fromkeys(["arith.divsi", "arith.divui"], "is a quotient"),
    **dict.fromkeys(["arith.extsi", "arith.extui", "tt.addptr"], "is made of integers so narrow that they may wrap"),
    **dict.fromkeys(["arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui"], "is clamped"),
    **dict.fromkeys(ir.ops.CONTROL_FLOW, "changes its pattern in a loop or branch"),
    "arith.select": "is chosen element by element",
    "arith.muli": "is a product of two tensors",
    "tt.reshape": "merges axes that are not evenly spaced",
}


class AccessKind(enum.Enum):
    CONTIGUOUS = "contiguous"
    STRIDED = "strided"
    ROW_GATHER = "row gather"
    SCALAR = "scalar fallback"


@dataclass(frozen=True)
class Access:
    """What one op touches.

    Fix an index on each axis of ``looped``, which says why that is needed. On the other axes the pointers are then
    evenly spaced, and each condition either has one value or bounds one axis: the elements that are on form a box.
    """

    op: ir.Operation
    pointers: ir.Value
    mask: ir.Value | None
    #: Kernel arguments, and pointers that were loaded or made from integers.
    sources: tuple[ir.Value, ...]
    strides: Strides
    conditions: tuple[Condition, ...]
    looped: dict[int, str]

    @property
    def base(self) -> ir.Value | None:
        """The kernel argument that every pointer is derived from, if there is just one."""
        return self.sources[0] if len(self.sources) == 1 and self.sources[0].op is None else None

    @property
    def box_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.pointers.shape) if size > 1 and axis not in self.looped]

    @property
    def kind(self) -> AccessKind:
        if self.looped:
            return AccessKind.ROW_GATHER if self.box_axes else AccessKind.SCALAR
        return AccessKind.STRIDED if self.box_axes and self.strides[self.box_axes[-1]] != 1 else AccessKind.CONTIGUOUS

    @property
    def reason(self) -> str:
        if self.looped:
            return "; ".join(f"along axis {axis}, {reason}" for axis, reason in sorted(self.looped.items()))
        if not self.box_axes:
            return "one element"
        return f"strides [{', '.join(map(describe, self.strides))}]" + (", masked to a box" if self.conditions else "")


class PointerAnalysis:
    """The accesses of one function."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function

    @cached_property
    def strides(self) -> StrideAnalysis:
        return StrideAnalysis(self.function)

    @cached_property
    def sources(self) -> dict[ir.Value, tuple[ir.Value, ...]]:
        return pointer_sources(self.function)

    def accesses(self) -> list[Access]:
        return [access for op in self.function.walk() if (access := self.access(op))]

    def access(self, op: ir.Operation) -> Access | None:
        """``None`` for an op that touches no global memory."""
        pointers = ir.ops.pointers_read(op) or ir.ops.pointers_written(op)
        if pointers is None:
            return None
        mask = getattr(op.named, "mask", None)
        conditions = conditions_of(mask, self.strides) if mask else ()
        strides = self.strides[pointers]
        looped: dict[int, str] = {}
        # The last axis gets the first chance to stay in the box, since it is the one that is contiguous on chip.
        for axis, stride in reversed(list(enumerate(strides))):
            if isinstance(stride, Irregular):
                looped[axis] = _explain(stride.cause)
            elif obstacle := _mask_obstacle(conditions, axis, looped):
                looped[axis] = obstacle
        return Access(op, pointers, mask, self.sources[pointers], strides, conditions, looped)


def _mask_obstacle(conditions: tuple[Condition, ...], axis: int, looped: dict[int, str]) -> str | None:
    for condition in conditions:
        if axis not in condition.bounds:
            continue
        if condition.bounds[axis] is None:
            return f"{_subject(condition.value, 'the mask')} may turn off any element"
        if any(other > axis and other not in looped for other in condition.bounds):
            return f"{_subject(condition.value, 'the mask')} gives each row a length of its own"
    return None


def _explain(cause: ir.Value) -> str:
    op = cause.op or cause.owner.parent
    assert isinstance(op, ir.Operation)
    return f"{_subject(cause, 'an index')} {_CAUSES.get(op.name, f'comes from {op.name}, which is not linear')}"


def _subject(value: ir.Value, unnamed: str) -> str:
    line = f" (line {value.op.location.line})" if value.op and value.op.location else ""
    return (f"`{value.name}`" if value.name else unnamed) + line
