"""Better patterns that an access has in all tiles but a few.

With ``index = start + arange``, the elements of ``index % n``, ``minimum(index, n)`` and ``where(index < n, index, 0)``
are evenly spaced, and those of ``index // n`` are equal, unless the tile crosses a *kink* of that op.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.pointers.access import Access, PointerAnalysis
from tle_codegen.analysis.pointers.elements import ElementBuilder
from tle_codegen.analysis.pointers.strides import Irregular, Stride, StrideAnalysis

_DIVISIONS = ("arith.divsi", "arith.divui", "arith.remsi", "arith.remui")
_CLAMPS = ("arith.minsi", "arith.minui", "arith.maxsi", "arith.maxui")
_TRANSPARENT = ir.ops.ELEMENTWISE | ir.ops.SHAPING | {"tle.extract_slice"}
_MAX_INT32 = (1 << 31) - 1


class Kink(NamedTuple):
    """An op that is linear between certain values of an operand that is evenly ``rising`` along one axis."""

    op: ir.Operation
    rising: ir.Value
    signed: bool

    def avoided(self, elements: ElementBuilder) -> list[ir.Value]:
        """Emits the conditions under which the op is linear in this tile. Its first and last element tell."""
        builder, op, sign = elements.builder, self.op, "s" if self.signed else "u"
        corners = [elements.zero] * len(self.rising.shape), [builder.constant(size - 1) for size in self.rising.shape]
        first, last = ends = [elements.element_at(self.rising, corner) for corner in corners]
        rises = [
            builder.compare(f"{sign}le", first, last),
            builder.compare("ule", builder.binary("subi", last, first), _MAX_INT32),
        ]
        if op.name in _DIVISIONS:
            divisor = elements.element_at(op.operands[1], corners[0])
            return [*rises, builder.compare("eq", *(builder.binary(f"div{sign}i", end, divisor) for end in ends))]
        if op.name in _CLAMPS:
            return rises + [
                builder.compare("eq", elements.element_at(op.result, at), end) for at, end in zip(corners, ends)
            ]
        return rises + [elements.element_at(op.operands[0], corner) for corner in corners]


class Shortcut(NamedTuple):
    """``access`` is right if all of the ``kinks`` are avoided."""

    access: Access
    kinks: list[Kink]


class _HopefulStrides(StrideAnalysis):
    def __init__(self, function: ir.Function) -> None:
        self.kinks: dict[ir.Value, Kink] = {}
        super().__init__(function)

    def _elementwise(self, op: ir.Operation, axis: int) -> Stride | Irregular:
        kink = self._kink(op)
        if kink is None:
            return super()._elementwise(op, axis)
        self.kinks[op.result] = kink
        return 0 if op.name.startswith("arith.div") else self[kink.rising][axis]

    def _kink(self, op: ir.Operation) -> Kink | None:
        signed = not op.name.endswith("ui")
        if op.name in _DIVISIONS + _CLAMPS:
            index, limit = op.operands
        elif op.name == "arith.select" and (test := op.operands[0].defined_by("arith.cmpi")):
            (index, limit), signed = test.operands, test.attrs["predicate"][0] == "s"
            if index is not op.operands[1] or test.attrs["predicate"] in ("eq", "ne"):
                return None
        else:
            return None
        steps = [(step, size) for step, size in zip(self[index], index.shape) if step != 0]
        if len(steps) != 1 or self.uniform(limit) is None or index.element.bits < 32:
            return None
        ((step, size),) = steps
        period = ir.constant_of(limit) if op.name in _DIVISIONS else None
        fits = isinstance(step, int) and 0 < step * (size - 1) < min(period or _MAX_INT32, _MAX_INT32)
        return Kink(op, index, signed) if fits else None


class ShortcutAnalysis(PointerAnalysis):
    """Its own accesses hold only under the premises of :meth:`shortcut`."""

    @cached_property
    def strides(self) -> _HopefulStrides:
        return _HopefulStrides(self.function)

    def shortcut(self, sure: Access) -> Shortcut | None:
        """For an access that must otherwise go element by element along its last axis."""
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
        return Shortcut(hoped, [self.strides.kinks[value] for value in seen if value in self.strides.kinks])
