"""Cuts an accumulator, and all that shares one of its axes, into two halves that stand side by side in one function."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS
from tle_codegen.analysis.shared_axes import AxisAnalysis, SharedAxis
from tle_codegen.passes import resolve_buffers, simplify
from tle_codegen.passes.slices import push_slices
from tle_codegen.schedule.channels import Unschedulable
from tle_codegen.schedule.partial_reads import read_in_part
from tle_codegen.schedule.split import PartRewriter

#: The hint on the dots of the right half, and that by which the halves of one store have the same number.
SECOND_HALF, HALF_OF = "second_half", "half_of"


def are_apart_halves(one: ir.Operation, other: ir.Operation) -> bool:
    """Whether two ops are halves of one store. In a loop, one might write where the other did an iteration earlier."""
    is_repeated = any(outer.name in LOOPS and not outer.attrs.get("parallel") for outer in one.ancestors())
    return one.hints.get(HALF_OF, one) == other.hints.get(HALF_OF) and not is_repeated


def halve(function: ir.Function, accumulator: ir.Value, dim: int) -> ir.Function:
    """What both halves need is computed once. The second half follows the first, and can reuse its registers."""
    copier = ir.Rewriter()
    function, accumulator = copier.run(function), copier[accumulator]
    reads = {op.result for op in function.walk() if op.name == "tle.to_tensor"}
    axis = AxisAnalysis(function.body.ops[:-1], whole=reads).axis_of((accumulator, dim))
    if axis.blockers or axis.size % 2:
        raise Unschedulable(
            f"this needs all the {('rows', 'columns')[dim]} of the accumulator at once", [*axis.blockers, *axis.cuts][0]
        )
    halved = _Halver(axis, marks_dots=dim == 1).run(function)
    return read_in_part(simplify(push_slices(resolve_buffers(halved))))


class _Halver(ir.Rewriter):
    def __init__(self, axis: SharedAxis, marks_dots: bool) -> None:
        super().__init__()
        self.axis, self.marks_dots, self.numbers = axis, marks_dots, itertools.count()
        self.halves = [PartRewriter(self, axis, 2, index) for index in range(2)]

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        late: list[ir.Operation] = []
        for op in ops:
            is_cut = op in self.axis.cuts and not any(map(self.axis.group.is_given, op.results))
            if late and (ir.ops.has_effects(op) or op.name in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS):
                self._emit_second_half(late)
            if not is_cut or not self.axis.also_whole.isdisjoint(op.results):
                super().rewrite_ops([op])
            if is_cut:
                op.hints |= {HALF_OF: next(self.numbers)} if ir.ops.pointers_written(op) else {}
                self.halves[0].emit([op])
                late.append(op)
                if ir.ops.has_effects(op):
                    self._emit_second_half(late)

    def _emit_second_half(self, ops: list[ir.Operation]) -> None:
        start = len(self.block.ops)
        self.halves[1].emit(ops)
        for op in self.block.ops[start:]:
            op.hints |= {SECOND_HALF: True} if op.name == "tt.dot" and self.marks_dots else {}
        ops.clear()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS:
            return super().rewrite(op)
        operands: list[ir.Value] = []
        for half in self.halves:
            half.emit([])
        for old, to in zip(op.operands, ir.flow.successor_inputs(op)):
            dim = self.axis.dims.get(to) if to else None
            operands += [self[old]] if dim is None else [half.part(old, dim) for half in self.halves]
        regions = [self._region(region) for region in op.regions]
        new = self.op(op.name, operands, self._types(op.results), regions, **op.attrs)
        new.hints = dict(op.hints)
        self._define(op.results, new.results)
        return self.mapped(op.results)

    def _region(self, old: ir.Block) -> ir.Block:
        with self.inside(ir.Block(self._types(old.args))) as new:
            self._define(old.args, new.args)
            self.rewrite_ops(old.ops)
        return new

    def _types(self, values: Iterable[ir.Value]) -> list[ir.Type]:
        return [
            type
            for old in values
            for type in (
                [ir.shaped(self.axis.shape_of_part(old, 2), old.element)] * 2 if old in self.axis.dims else [old.type]
            )
        ]

    def _define(self, values: Iterable[ir.Value], new_values: Iterable[ir.Value]) -> None:
        new = iter(new_values)
        for old in values:
            if old in self.axis.dims:
                for half in self.halves:
                    half.parts[old, self.axis.dims[old]] = part = next(new)
                    part.name = old.name
            else:
                self.mapping[old] = next(new)
                ir.inherit([old], [self[old]])
