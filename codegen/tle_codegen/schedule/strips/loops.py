"""Emits the loops over the strips of a plan."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.passes.combiners import combine
from tle_codegen.schedule.split import PartRewriter
from tle_codegen.schedule.strips.groups import StripPass, summed_operands
from tle_codegen.schedule.strips.plans import Plan


def apply_plan(function: ir.Function, plan: Plan) -> ir.Function:
    """The members also stay whole, without their cut effects. ``simplify`` keeps what the strips do not give."""
    return _Loops(plan).run(function)


class _Loops(ir.Rewriter):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        cut = (op for member in plan.members for op in member.walk() if op in plan.axis.cuts)
        self.cut_effects = set(filter(ir.ops.has_effects, cut))

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        return [self.poison(result.type) for result in op.results] if op in self.cut_effects else super().rewrite(op)

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for step in self.plan.steps if ops is self.plan.block.ops else ops:
            if isinstance(step, StripPass):
                self._emit_pass(step)
            else:
                super().rewrite_ops([step])

    def _emit_pass(self, strips: StripPass) -> None:
        plan = self.plan
        self.location = plan.location
        outputs = [*(result for op in strips.sums for result in op.results), *strips.joined]
        totals = [self._initial(value, value.op in strips.sums) for value in outputs]
        full = plan.size // plan.length
        if full > 1:
            bounds = [self.constant(number) for number in (0, full, 1)]
            totals = self.for_(
                bounds[0],
                bounds[1],
                bounds[2],
                totals,
                lambda index, *carried: self._emit_strip(strips, index, carried),
            ).results
        for index in range(full if full > 1 else 0, plan.count):
            totals = self._emit_strip(strips, index, totals)
        self.bind(outputs, totals)
        ir.inherit(outputs, totals)

    def _initial(self, value: ir.Value, is_sum: bool) -> ir.Value:
        dot = value.defined_by("tt.dot")
        return self[dot.named.accumulator] if dot and is_sum else self.constant(0, value.type)

    def _emit_strip(self, strips: StripPass, index: int | ir.Value, carried: Sequence[ir.Value]) -> list[ir.Value]:
        stored = {op for member in strips.storing for op in member.walk()}
        strip = _Strip(self, self.plan, index, self.cut_effects - stored)
        strip.emit(strips.ops)
        earlier, totals = iter(carried), list[ir.Value]()
        for op in strips.sums:
            self.location = op.location
            parts = [strip.part(*summed) for summed in summed_operands(op)]
            totals += self._add(op, index, parts, [next(earlier) for _ in op.results])
        for value, whole in zip(strips.joined, earlier):
            self.location = value.op.location if value.op else self.location
            operands = [whole, strip.result(value), *strip.offsets(value)]
            totals.append(self.value("tle.insert_slice", operands, whole.type, strides=(1,) * len(value.shape)))
        self.location = self.plan.location
        return totals

    def _add(
        self, op: ir.Operation, index: int | ir.Value, parts: list[ir.Value], earlier: list[ir.Value]
    ) -> list[ir.Value]:
        if op.name == "tt.dot":
            return self.clone(op, parts + earlier).results
        own = self.clone(op, parts).results
        if index == 0:
            return own
        totals = combine(self, op.regions[0], earlier + own)
        if isinstance(index, int):
            return totals
        is_first = self.compare("eq", index, 0)  # A combiner need not have an identity to start from.
        return [self.select(is_first, first, total) for first, total in zip(own, totals)]


class _Strip(PartRewriter):
    """Leaves the effects that are not cut to the whole copy of their op."""

    def __init__(self, outer: _Loops, plan: Plan, index: int | ir.Value, skipped: set[ir.Operation]) -> None:
        super().__init__(outer, plan.axis, plan.count, index, plan.length)
        self.skipped = skipped

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        super().rewrite_ops(op for op in ops if op not in self.skipped and (op in self.axis.cuts or not _is_output(op)))


def _is_output(op: ir.Operation) -> bool:
    return op.name in ("tt.print", "tt.assert") or ir.ops.pointers_written(op) is not None
