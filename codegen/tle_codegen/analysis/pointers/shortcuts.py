"""Better patterns that an access has whenever its tile does not cross a multiple of some divisor.

``(start + arange) % size`` is evenly spaced, and ``(start + arange) // size`` is uniform, in all tiles but a few.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers.access import Access, PointerAnalysis
from tle_codegen.analysis.pointers.strides import Stride, StrideAnalysis

_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_TRANSPARENT = ir.ops.ELEMENTWISE | ir.ops.SHAPING | {"tle.extract_slice"}


class Shortcut(NamedTuple):
    """``access`` is right if each of the ``divisions`` has one quotient, and a dividend that does not wrap around."""

    access: Access
    divisions: list[ir.Operation]


class _HopefulStrides(StrideAnalysis):
    def __init__(self, function: ir.Function) -> None:
        self.divisions: set[ir.Operation] = set()
        super().__init__(function)

    def _linear(self, op: ir.Operation, strides: Sequence[Stride]) -> Stride | None:
        if op.name not in _DIVISIONS:
            return super()._linear(op, strides)
        dividend, divisor = op.operands
        steps = [(step, size) for step, size in zip(self[dividend], dividend.shape) if step != 0]
        (step, size), *others = steps or [(0, 0)]
        if others or self.uniform(divisor) is None or not isinstance(step, int) or dividend.element.bits < 32:
            return None
        constant = ir.constant_of(divisor)
        if not 0 < step * (size - 1) < (1 << 31 if constant is None else min(constant, 1 << 31)):
            return None
        self.divisions.add(op)
        return step if "rem" in op.name else 0


class ShortcutAnalysis(PointerAnalysis):
    """Its own accesses hold only under the premises of :meth:`shortcut`."""

    @cached_property
    def strides(self) -> _HopefulStrides:
        return _HopefulStrides(self.function)

    def shortcut(self, sure: Access) -> Shortcut | None:
        """For an access that must otherwise go lane by lane along its last axis."""
        hoped = self.access(sure.op) if sure.looped else None
        if hoped is None or not hoped.box_axes or hoped.box_axes[-1] not in sure.looped:
            return None
        pending = [value for value in (sure.pointers, sure.mask) if value]
        seen: dict[ir.Value, None] = {}
        while pending:
            value = pending.pop()
            if value.shape and value not in seen:
                if value.op is None or value.op.name in ir.ops.CONTROL_FLOW:
                    return None
                seen[value] = None
                pending += value.op.operands if value.op.name in _TRANSPARENT else ()
        return Shortcut(hoped, [value.op for value in seen if value.op and value.op in self.strides.divisions])
