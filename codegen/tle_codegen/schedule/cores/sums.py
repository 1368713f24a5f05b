"""Leaves a dot only the accumulators that the cube can hold: zero, an earlier product, or a loop's sum of products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.errors import Note
from tle_codegen.passes.threads.fusion import Unsuited

#: The attribute of a loop whose sums may hold anything if it has no trips.
UNUSED_IF_EMPTY = "unused_if_empty"


def bytes_of(value: ir.Value) -> int:
    return math.prod(value.shape) * value.element.bytes


def separate_addends(function: ir.Function, capacity: int) -> ir.Function:
    """A vector core adds any other accumulator. ``capacity`` is the bytes that the cube has for sums."""
    return _Addends(function, capacity).run(function)


class _Addends(ir.Rewriter):
    def __init__(self, function: ir.Function, capacity: int) -> None:
        super().__init__()
        self.users, self.capacity = function.users(), capacity
        #: For each loop whose dots all add to sums that nothing else in it uses, the positions of those sums.
        self.sums: dict[ir.Operation, list[int]] = {}
        for op in (op for op in function.walk() if op.name == "scf.for"):
            loop = ir.Loop.of(op)
            chains = [self._chain(*pair) for pair in zip(loop.carried, loop.yielded)]
            if sum(map(len, chains)) == sum(inner.name == "tt.dot" for inner in op.walk()):
                self.sums[op] = [position for position, chain in enumerate(chains) if chain]
                if sum(bytes_of(op.results[position]) for position in self.sums[op]) > capacity:
                    raise Unsuited(Note("the sums of this loop do not fit on the cube", op.location))
        self.on_cube = {ir.Loop.of(op).carried[position] for op, sums in self.sums.items() for position in sums}

    def _next_dot(self, value: ir.Value) -> ir.Operation | None:
        """The dot beside a value that has it as its accumulator, if nothing else uses it."""
        (user, *others), block = self.users.get(value, [None]), value.op.parent if value.op else value.owner
        is_sole = user and not others and user.parent is block and user.operands.count(value) == 1
        return user if user and is_sole and user.name == "tt.dot" and user.operands[2] is value else None

    def _chain(self, value: ir.Value, yielded: ir.Value) -> list[ir.Operation]:
        dots = []
        while dot := self._next_dot(value):
            dots.append(dot)
            value = dot.result
        users = self.users.get(value, [])
        return dots if value is yielded and len(users) == 1 and users[0].operands.count(value) == 1 else []

    def _add(self, product: ir.Value, addend: ir.Value) -> ir.Value:
        if ir.constant_of(addend) == 0:
            return product
        return self.binary("addf" if addend.element.is_float else "addi", addend, product)

    def _starts_sum(self, dot: ir.Operation) -> bool:
        addend = dot.operands[2]
        return not (addend in self.on_cube or (addend.defined_by("tt.dot") and self._next_dot(addend)))

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        operands = self.mapped(op.operands)
        if op.name == "tt.dot":
            first = op
            while not self._starts_sum(first) and (earlier := first.operands[2].op):
                first = earlier
            if self._starts_sum(op):
                operands[2] = self.constant(0, op.result.type)
            product = self.clone(op, operands).result
            is_last = not self._next_dot(op.result) and self._starts_sum(first)
            return [self._add(product, self[first.operands[2]]) if is_last else product]
        sums = self.sums.get(op, [])
        for position in sums:
            operands[3 + position] = self.constant(0, op.results[position].type)
        new = self.clone(op, operands)
        results = list(new.results)
        # To store zeros after a loop with no trips, the cube would need room for a second sum.
        if 2 * sum(bytes_of(results[position]) for position in sums) > self.capacity:
            new.attrs[UNUSED_IF_EMPTY] = True
        for position in sums:
            if UNUSED_IF_EMPTY in new.attrs:
                has_run = self.splat(self.compare("slt", *operands[:2]), results[position].shape)
                results[position] = self.select(has_run, results[position], operands[3 + position])
            results[position] = self._add(results[position], self[op.operands[3 + position]])
        return results
