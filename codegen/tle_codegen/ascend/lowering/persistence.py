"""Has one block for each core run all programs, so that the workspace does not grow with the grid."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir

#: With fewer rounds, a last one that is not full takes the first programs, which are most often the shortest.
_FEW_ROUNDS = 8


def loop_over_programs(function: ir.Function) -> ir.Function:
    """The blocks take the programs in rounds, alternately from the start of the grid and from its end.

    So if the work grows or shrinks with the program's id, as under a causal mask, all blocks get about the same.
    """
    return _Programs().build(function)


class _Programs(ir.Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.ids: list[ir.Value] = []

    def build(self, function: ir.Function) -> ir.Function:
        self.location = function.location

        def program(turn: ir.Value) -> None:
            round = self.binary("divsi", turn, step)
            ahead = self.binary("addi", self.binary("muli", self.binary("shrsi", round, 1), step), first)
            behind = self.binary("subi", self.binary("subi", total, 1), ahead)
            is_even = self.compare("eq", self.binary("andi", round, 1), 0)
            number = self.select(is_even, self.binary("addi", ahead, skipped), behind)
            is_extra = self.compare("sge", turn, self.binary("subi", total, skipped))
            number = self.select(is_extra, first, number)
            row = self.binary("divsi", number, x)
            self.ids = [self.binary("remsi", number, x), self.binary("remsi", row, y), self.binary("divsi", row, y)]
            self.inline(function.body, body.args)

        with self.inside(ir.Block(arg.type for arg in function.args)) as body:
            ir.inherit(function.args, body.args)
            x, y, z = (self.value("tt.get_num_programs", [], ir.I32, axis=axis) for axis in range(3))
            first, step = (self.value(f"ascend.block_{name}", [], ir.I32) for name in ("index", "count"))
            total = self.binary("muli", self.binary("muli", x, y), z)
            is_short = self.compare("slt", total, self.binary("muli", step, _FEW_ROUNDS))
            skipped = self.select(is_short, self.binary("remsi", total, step), self.constant(0))
            self.for_(first, total, step, [], program).attrs["parallel"] = True
            self.op("tt.return")
        return ir.Function(function.name, body, function.location)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.get_program_id":
            return super().rewrite(op)
        # The integer analysis knows that a program's id is not negative, and must still know it.
        number = self.binary("maxsi", self.ids[op.attrs["axis"]], 0)
        ir.inherit(op.results, [number])
        return [number]
