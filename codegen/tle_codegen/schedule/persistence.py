"""Makes a grid persistent: a few programs stay on the chip, and take the launch's programs in turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tle_codegen import ir
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.target import Grid

#: The arguments that a persistent function has after the kernel's own.
GRID_ARGUMENTS = ("grid_x", "grid_y", "grid_z")


def why_not_persistent(function: ir.Function, loops: Sequence[ir.Operation]) -> str | None:
    """``loops`` take most of the time. A fixed order shares them out evenly only if they are equally long."""
    if any(map(may_synchronise, function.walk())):
        return "programs may wait for each other"
    sources = (op for op in function.walk() if op.name == "tt.get_program_id")
    varying = ir.flow.reachable((op.result for op in sources), ir.flow.dependents(function))
    nests = (outer for loop in loops for outer in (loop, *loop.ancestors()) if outer.name != "scf.if")
    if any(not varying.isdisjoint(ir.flow.control_operands(loop)) for loop in nests):
        return "programs may differ in how long they run"
    return None


def persist(function: ir.Function) -> ir.Function:
    """The function then needs :func:`persistent_launch`."""
    return _Persister().run(function)


def persistent_launch(grid: Grid, args: Sequence[Any], resident: int) -> tuple[Grid, Sequence[Any]]:
    """The grid and the arguments for a chip that holds ``resident`` programs at once."""
    return (min(math.prod(grid), resident), 1, 1), (*args, *grid)


class _Persister(ir.Rewriter):
    def run(self, function: ir.Function) -> ir.Function:
        self.block = ir.Block([*(arg.type for arg in function.args), *[ir.I32] * len(GRID_ARGUMENTS)])
        self.location, own = function.location, self.block.args[: len(function.args)]
        self.sizes = self.block.args[len(own) :]
        for size, name in zip(self.sizes, GRID_ARGUMENTS):
            size.name = name
        ir.inherit(function.args, own)
        x, y, z = (self.int_cast(size, ir.I64) for size in self.sizes)
        first, step = (self.value(f"tt.{name}", [], ir.I32, axis=0) for name in ("get_program_id", "get_num_programs"))

        def run_program(number: ir.Value) -> None:
            row = self.binary("divui", number, x)
            ids = self.binary("remui", number, x), self.binary("remui", row, y), self.binary("divui", row, y)
            self.ids = [self.int_cast(each, ir.I32) for each in ids]
            self.inline(function.body, own)

        count = self.binary("muli", self.binary("muli", x, y), z)
        loop = self.for_(self.int_cast(first, ir.I64), count, self.int_cast(step, ir.I64), [], run_program)
        loop.attrs["parallel"] = True
        self.op("tt.return")
        return ir.Function(function.name, self.block, function.location)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("tt.get_program_id", "tt.get_num_programs"):
            return [(self.ids if op.name == "tt.get_program_id" else self.sizes)[op.attrs["axis"]]]
        return super().rewrite(op)
