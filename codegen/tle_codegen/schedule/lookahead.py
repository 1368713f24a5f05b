"""Running part of a loop's body for an iteration that is still to come."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice, is_defined_inside


def can_run_early(op: ir.Operation) -> bool:
    """A division by zero in an iteration that does not exist is harmless on a GPU."""
    return (op.name == "tt.load" and not op.attrs.get("volatile")) or (ir.ops.is_pure(op) and op.name != "tt.dot")


class Slice(NamedTuple):
    """The ops of a loop's body, and the values that it carries, on which some values depend."""

    loop: ir.Loop
    ops: list[ir.Operation]
    carried: list[ir.Value]

    @classmethod
    def of(cls, op: ir.Operation, values: Iterable[ir.Value]) -> Slice:
        def is_inside(value: ir.Value) -> bool:
            return is_defined_inside(value, op) and not value.defined_by("tle.alloc")

        loop, needed = ir.Loop.of(op), set(filter(is_inside, backward_slice(values, is_inside)))
        ops = [inner for inner in loop.body.ops if not needed.isdisjoint(inner.results)]
        return cls(loop, ops, [value for value in loop.carried if value in needed])


class Lookahead(ir.Rewriter):
    """An iteration's state is whether it exists, its index, and the carried values of a slice."""

    def first_state(self, early: Slice) -> list[ir.Value]:
        loop = early.loop
        inits = [loop.inits[loop.carried.index(value)] for value in early.carried]
        return [self.compare("slt", self[loop.lower], self[loop.upper]), *self.mapped([loop.lower, *inits])]

    def run_ahead(self, early: Slice, state: Sequence[ir.Value]) -> list[ir.Value]:
        """Emits the slice for one iteration, and returns the next state. Past the loop's end, loads are masked off."""
        loop, (exists, index, *carried) = early.loop, state
        self.bind([loop.index, *early.carried], [index, *carried])
        for op in early.ops:
            if op.name == "tt.load":
                self.location = op.location
                mask = self.masked(next(iter(op.operands[1:]), None), exists, op.result.shape)
                operands = [self[op.operands[0]], mask, *self.mapped(op.operands[2:])]
                self.bind(op.results, self.clone(op, operands).results)
            else:
                self.rewrite_ops([op])
        has_next = self.compare("ugt", self.binary("subi", self[loop.upper], index), self[loop.step])
        following = [self[loop.yielded[loop.carried.index(value)]] for value in early.carried]
        return [self.binary("andi", exists, has_next), self.binary("addi", index, self[loop.step]), *following]

    def masked(self, mask: ir.Value | None, exists: ir.Value, shape: tuple[int, ...]) -> ir.Value:
        everywhere = self.splat(exists, shape)
        return self.binary("andi", self[mask], everywhere) if mask else everywhere
