"""The table of expansions, and the rewriter that applies them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tle_codegen import ir
from tle_codegen.linalg.element_loops import ElementRewriter
from tle_codegen.linalg.ops import LOWERINGS
from tle_codegen.linalg.profile import Profile

#: Emits the replacement of an op, given its new operands. ``None`` leaves the op as it is.
Expansion = Callable[["Expander", ir.Operation, list[ir.Value]], ir.Value | Sequence[ir.Value] | None]
EXPANSIONS: dict[str, Expansion] = {}
_Function = TypeVar("_Function", bound=Expansion)


def expands(*names: str) -> Callable[[_Function], _Function]:
    def register(expansion: _Function) -> _Function:
        EXPANSIONS.update(dict.fromkeys(names, expansion))
        return expansion

    return register


class Expander(ElementRewriter):
    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self.profile = profile
        # An op that has a lowering of its own too is expanded only into a narrower form of itself.
        self.expansions = {
            name: expansion
            for name, expansion in EXPANSIONS.items()
            if name not in profile.lowerings or name in LOWERINGS
        }

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        expansion = self.expansions.get(op.name)
        results = expansion(self, op, self.mapped(op.operands)) if expansion else None
        if results is None:
            return super().rewrite(op)
        return [results] if isinstance(results, ir.Value) else results

    def cast(self, name: str, value: ir.Value, element: ir.ElementType, **attrs: object) -> ir.Value:
        return self.value(name, [value], ir.shaped(value.shape, element), **attrs)

    def float_cast(self, value: ir.Value, element: ir.ElementType) -> ir.Value:
        if value.element == element:
            return value
        if value.element.bits == element.bits:
            value = self.float_cast(value, ir.F32)
        return self.cast("arith.extf" if value.element.bits < element.bits else "arith.truncf", value, element)
