"""A base for passes that replace one value by several."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from tle_codegen import ir


class OneToNRewriter(ir.Rewriter):
    """Lets loops and branches carry the ``parts`` of the values that a subclass splits."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[ir.Value, Sequence[ir.Value]] = {}

    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        """The types of the values that stand for ``old``, or ``None`` if it stays one value."""
        raise NotImplementedError

    def parts_of(self, old: ir.Value) -> Sequence[ir.Value]:
        return self.parts[old]

    def rewrite_control_flow(self, op: ir.Operation) -> None:
        """Rewrites a control-flow op or a terminator."""
        operands = [
            part
            for value, receiver in zip(op.operands, ir.flow.successor_inputs(op))
            for part in (self.parts_of(value) if receiver and self.part_types(receiver) else [self[value]])
        ]
        regions = [self.rewrite_region(region) for region in op.regions]
        new = self.op(op.name, operands, self._new_types(op.results), regions, **op.attrs)
        new.hints = dict(op.hints)
        self._gather(op.results, new.results)

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        with self.inside(ir.Block(self._new_types(old.args))) as new:
            self._gather(old.args, new.args)
            self.rewrite_ops(old.ops)
        return new

    def _new_types(self, values: Sequence[ir.Value]) -> list[ir.Type]:
        return [type for value in values for type in self.part_types(value) or [value.type]]

    def _gather(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> None:
        remaining = iter(new)
        for value in old:
            if types := self.part_types(value):
                self.parts[value] = list(islice(remaining, len(types)))
            else:
                self.bind([value], [next(remaining)])
                ir.inherit([value], [self[value]])
