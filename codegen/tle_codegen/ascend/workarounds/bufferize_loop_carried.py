"""Passes tensors into and out of loops and branches through buffers. Runs on lowered IR.

The vendor compiler cannot plan the memory of tensors that a ``while`` carries. Those of a ``for`` or an ``if`` it can,
unless it pads the rows of one side and not of the other, or one side is a view.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import Home, home_of
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault

#: For each value that is handed on, its buffer, or ``None`` if it is handed on as it is.
Slots = list[ir.Value | None]


def bufferize_loop_carried(function: ir.Function, context: AscendContext) -> ir.Function:
    """Buffers cost copies, so only a ``while`` always gets them. Other ops do in the fallback form."""
    return _Carrier(context).run(function)


class _Carrier(ir.Rewriter):
    def __init__(self, context: AscendContext) -> None:
        super().__init__()
        self.handlers = {"scf.while": self._while} if Fault.WHILE_TENSORS in context.faults else {}
        if context.form.buffered:
            self.handlers |= {"scf.for": self._for, "scf.if": self._if, "arith.select": self._select}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in self.handlers and any(value.shape for value in op.operands + op.results):
            return self.handlers[op.name](op)
        return super().rewrite(op)

    def _while(self, op: ir.Operation) -> list[ir.Value]:
        test, body = op.regions
        into_test = self._slots(test.args)
        is_passed_on = test.terminator.operands[1:]
        into_body = [
            into_test[test.args.index(passed)] if passed in test.args else own
            for passed, own in zip(is_passed_on, self._slots(body.args))
        ]
        inits = self._send(self.mapped(op.operands), into_test)
        regions = [self._region(test, into_test, [None, *into_body]), self._region(body, into_body, into_test)]
        return self._finish(op, inits, regions, into_body)

    def _for(self, op: ir.Operation) -> list[ir.Value]:
        slots = self._slots(op.results)
        operands = self._send(self.mapped(op.operands), [None] * 3 + slots)
        return self._finish(op, operands, [self._region(op.regions[0], [None, *slots], slots)], slots)

    def _if(self, op: ir.Operation) -> list[ir.Value]:
        slots = self._slots(op.results)
        return self._finish(op, self.mapped(op.operands), [self._region(side, [], slots) for side in op.regions], slots)

    def _select(self, op: ir.Operation) -> list[ir.Value]:
        """A select between whole tensors would become a choice between their addresses."""
        condition, *sides = self.mapped(op.operands)
        if condition.shape:
            return self.clone(op).results
        slots = self._slots(op.results)
        self.if_(condition, lambda: self._send(sides[:1], slots), lambda: self._send(sides[1:], slots))
        return self._receive(slots, [])

    def _region(self, old: ir.Block, incoming: Slots, outgoing: Slots) -> ir.Block:
        with self.inside(ir.Block(arg.type for arg, slot in zip(old.args, incoming) if not slot)) as new:
            ir.inherit((arg for arg, slot in zip(old.args, incoming) if not slot), new.args)
            received = self._receive(incoming, new.args)
            values = self.inline(old, received)
            unchanged = set(zip(received, incoming))
            self.op(old.terminator.name, self._send(values, outgoing, unchanged))
        return new

    def _finish(
        self, old: ir.Operation, operands: list[ir.Value], regions: list[ir.Block], slots: Slots
    ) -> list[ir.Value]:
        types = [result.type for result, slot in zip(old.results, slots) if not slot]
        new = self.op(old.name, operands, types, regions, **old.attrs)
        new.hints = dict(old.hints)
        return self._receive(slots, new.results)

    def _slots(self, values: Sequence[ir.Value]) -> Slots:
        slots = [
            self.value("tle.alloc", [], ir.BufferType(value.shape, value.element, ir.Space.UB))
            if value.shape and isinstance(value.element, ir.ScalarType) and home_of(value) is not Home.L0C
            else None
            for value in values
        ]
        for slot, value in zip(slots, values):
            ir.inherit([value], filter(None, [slot]))
        return slots

    def _send(
        self, values: Sequence[ir.Value], slots: Slots, unchanged: Collection[tuple[ir.Value, ir.Value | None]] = ()
    ) -> list[ir.Value]:
        """Writes the values that have buffers, and gives the others."""
        for value, slot in zip(values, slots):
            if slot and (value, slot) not in unchanged:
                self.op("tle.write", [value, slot])
        return [value for value, slot in zip(values, slots) if not slot]

    def _receive(self, slots: Slots, others: Sequence[ir.Value]) -> list[ir.Value]:
        rest = iter(others)
        return [self.to_tensor(slot) if slot else next(rest) for slot in slots]
