"""``auto_blockify_size``: each block runs several consecutive programs in a loop, which can be multi-buffered."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.dependence import may_synchronise
from tle_codegen.ascend.context import AscendContext
from tle_codegen.errors import warn
from tle_codegen.machine import Feature

_DIRECTING = ("tle.scope", "tle.concurrent", "tle.sub_vec_id", *ir.ops.SYNC_OPS)


def merge_programs(function: ir.Function, context: AscendContext) -> ir.Function:
    count = context.options["auto_blockify_size"]
    if obstacle := next((op for op in function.walk() if op.name in _DIRECTING), None):
        warn(f"auto_blockify_size={count} has no effect on a kernel that directs the cores itself", obstacle.location)
        return function
    context.programs_per_block = count
    return _Merger().merge(function, count, (0, 1, 2) if context.chip.has(Feature.A5_COMPILER) else (2, 1, 0))


class _Merger(ir.Rewriter):
    """The entry still gets the whole grid, and derives its ids from the block's number."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: dict[int, ir.Value] = {}

    def merge(self, function: ir.Function, count: int, axes: Sequence[int]) -> ir.Function:
        """``axes`` are in the vendor's order, from the one that varies fastest."""
        self.location = function.location
        with self.inside(ir.Block(arg.type for arg in function.args)) as body:
            ir.inherit(function.args, body.args)
            fast, middle, slow = (self.value("tt.get_program_id", [], ir.I32, axis=axis) for axis in axes)
            sizes = [self.value("tt.get_num_programs", [], ir.I32, axis=axis) for axis in axes]
            block = self._add_product(fast, self._add_product(middle, slow, sizes[1]), sizes[0])
            total = self.binary("muli", self.binary("muli", sizes[0], sizes[1]), sizes[2])
            # A folded grid visits the numbers of all programs, and those beyond the last block's have no work.
            whole_blocks = self.binary("divsi", total, count)
            first = self.binary("muli", self.binary("minsi", block, whole_blocks), count)
            length = self.binary("minsi", self.binary("subi", total, first), count)
            length = self.select(self.compare("sle", block, whole_blocks), length, self.constant(0))

            def run(step: ir.Value) -> None:
                program = self.binary("addi", first, step)
                rest = self.binary("divsi", program, sizes[0])
                ids = [
                    self.binary("remsi", program, sizes[0]),
                    *(self.binary(name, rest, sizes[1]) for name in ("remsi", "divsi")),
                ]
                # Later passes need to know that no id is negative.
                self.ids = {axis: self.binary("maxsi", each, 0) for axis, each in zip(axes, ids)}
                self.inline(function.body, body.args)

            loop = self.for_(self.constant(0), length, self.constant(1), [], run)
            if not any(map(may_synchronise, function.walk())):
                loop.attrs["parallel"] = True
            self.op("tt.return")
        return ir.Function(function.name, body, function.location)

    def _add_product(self, addend: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.binary("addi", addend, self.binary("muli", left, right))

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        return [self.ids[op.attrs["axis"]]] if op.name == "tt.get_program_id" else super().rewrite(op)
