"""Atomics. DMA can add, or take a maximum or minimum, but returns nothing. All else happens under a lock."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.lowering.boxes import move_element
from tle_codegen.ascend.optimisations.loops import divides_itself

#: The attribute of a lock that only the vector core that stores has to take.
FIRST_CORE_ONLY = "first_core_only"
_ATOMICS = {name.replace("tt.", "memory.") for name in ir.ops.ATOMICS}
_BY_DMA = ("add", "fadd", "max", "min")
_UPDATES = {
    "and": "andi", "or": "ori", "xor": "xori", "add": "addi", "fadd": "addf",
    "max": "maxsi", "min": "minsi", "umax": "maxui", "umin": "minui",
}  # fmt: skip


def is_done_by_dma(update: ir.Operation) -> bool:
    """Whether DMA can do a ``tt.atomic_rmw`` whose result is unused."""
    return update.attrs["kind"] in _BY_DMA and 1 < update.result.element.bits <= 32


def lower_atomics(function: ir.Function, context: AscendContext) -> ir.Function:
    """Turns atomics into DMA updates, or into loads and stores under a lock. Runs on lowered IR.

    The vendor's lock admits the blocks once each, in the order of their indices. So it is taken before the first
    statement that holds an atomic, and given back after the last.
    """
    first_core_only = function.contains("tt.dot") and (context.on_single_core or not divides_itself(function))
    return _Atomics(function, first_core_only).run(function)


class _Atomics(ir.Rewriter):
    def __init__(self, function: ir.Function, first_core_only: bool) -> None:
        super().__init__()
        self.attrs = {FIRST_CORE_ONLY: True} if first_core_only else {}
        used = function.users()
        atomics = [op for op in function.walk() if op.name in _ATOMICS or op.name == "memory.update_box"]
        self.locked = {
            op
            for op in atomics
            if op.name != "memory.update_box"
            and not (op.name == "memory.atomic_rmw" and op.result not in used and is_done_by_dma(op))
        }
        self.statements = [[op, *op.ancestors()][-1] for op in atomics] if self.locked else []
        self.lock: list[ir.Value] = []

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.statements[:1]:
            self.lock = self.op("ascend.lock", [], [ir.I64], **self.attrs).results
        results = self._lower(op) if op.name in _ATOMICS else super().rewrite(op)
        if op in self.statements[-1:]:
            self.op("ascend.unlock", self.lock, **self.attrs)
        return results

    def _lower(self, op: ir.Operation) -> Sequence[ir.Value]:
        base, offset, *values = self.mapped(op.operands)
        if op not in self.locked:
            move_element(self, "memory.update_box", base, offset, values[0], **op.attrs)
            return [self.poison(op.result.type)]
        old = [self.value("memory.load", [base, offset], result.type) for result in op.results]
        if op.name != "memory.atomic_load":
            self.op("memory.store", [base, offset, self._updated(op, old, values)])
        return old

    def _updated(self, op: ir.Operation, old: list[ir.Value], values: list[ir.Value]) -> ir.Value:
        if op.name == "memory.atomic_cas":
            expected, new = values
            return self.select(self.compare("eq", self._bits(old[0]), self._bits(expected)), new, old[0])
        update = _UPDATES.get(op.attrs.get("kind", "xchg"))
        return self.binary(update, old[0], values[0]) if update else values[0]

    def _bits(self, scalar: ir.Value) -> ir.Value:
        integer = {16: ir.I16, 32: ir.I32}.get(scalar.element.bits, ir.I64)
        return self.value("tt.bitcast", [scalar], integer) if scalar.element.is_float else scalar
