"""Leaves only sums that start at zero in L0C. A vector core adds any other addend."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import CUBE, FOR_CUBE, Home, home_of, placed_on
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.dots import PAD_ONLY_K, CubeAccesses, DotRewriter, is_zero
from tle_codegen.ascend.workarounds.empty_sums import store_sum, way_out
from tle_codegen.ir.ops import untransposed
from tle_codegen.schedule.cores import UNUSED_IF_EMPTY


def route_accumulators(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Accumulators(function, context).run(function)


class _Accumulators(DotRewriter):
    """The vendor compiler clears L0C in the first trip of a loop, and so never if there is none."""

    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__(function)
        self.guards_loops = Fault.EMPTY_DOT_LOOP in context.faults
        #: The dots that continue a sum in L0C, and for each loop the positions of the sums that it carries there.
        self.continuing: set[ir.Operation] = set()
        self.carried: dict[ir.Operation, list[int]] = {}
        #: For the body of a loop that is made to run at least once, whether it should have run at all.
        self.live: ir.Value | None = None
        #: The store of each sum whose loop stands in a thread on the cube, and may have no trips.
        self.stored_sums: dict[ir.Operation, ir.Value] = {}
        for_cube = CubeAccesses(function, context)
        stores = (op for op in function.walk() if ir.ops.pointers_written(op))
        self.needs_only_cube = all(
            op.name == "tt.store" and home_of(op.named.value) > Home.VECTOR and op in for_cube for op in stores
        )
        for op in function.walk():
            if op.name == "scf.for":
                for position, init in enumerate(ir.Loop.of(op).inits):
                    if is_zero(init):
                        self._claim(op, position)
            elif op.name == "tt.dot" and (earlier := op.operands[2].defined_by("tt.dot")):
                stays = is_zero(earlier.operands[2]) or earlier in self.continuing
                if stays and earlier.parent is op.parent and self.sole_user(earlier.result):
                    self.continuing.add(op)

    def _claim(self, loop: ir.Operation, position: int) -> None:
        if dots := self._chain(loop, position):
            self.continuing.update(dots)
            self.carried.setdefault(loop, []).append(position)

    def _chain(self, op: ir.Operation, position: int) -> list[ir.Operation]:
        """The dots that a carried value passes through, if it is used for nothing else."""
        loop = ir.Loop.of(op)
        dots: list[ir.Operation] = []
        value = loop.carried[position]
        while (user := self.sole_user(value)) and user.parent is loop.body:
            if user is loop.body.terminator:
                return dots if loop.yielded[position] is value else []
            if user.name == "tt.dot" and user.operands[2] is value and value.element.bits == 32:
                dots, value = [*dots, user], user.result
            elif user.name == "scf.for" and _always_runs(user) and not dots:
                inner = ir.Loop.of(user).inits.index(value)
                dots, value = self._chain(user, inner), user.results[inner]
                if not dots:
                    break
            else:
                break
        return []

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tt.dot" and not is_zero(op.operands[2]) and op not in self.continuing:
            left, right, addend = self.mapped(op.operands)
            product = self.clone(op, [left, right, self.constant(0, addend.type)]).result
            return [self.binary("addf" if addend.element.is_float else "addi", product, addend)]
        if op in self.carried and self.guards_loops and not (_always_runs(op) or UNUSED_IF_EMPTY in op.attrs):
            return self._guard(op)
        if total := self.stored_sums.get(op):
            store_sum(self, total, way_out(total, self.users))
            return op.results
        if op.name == "tt.load" and self.live:
            pointers, *rest = self.mapped(op.operands)
            live = self.splat(self.live, pointers.shape)
            return self.clone(op, [pointers, self.binary("andi", rest[0], live) if rest else live, *rest[1:]]).results
        return super().rewrite(op)

    def _guard(self, op: ir.Operation) -> Sequence[ir.Value]:
        lower, upper, step, *inits = self.mapped(op.operands)
        runs = self.compare("slt", lower, upper)
        if not _can_run_empty(op):
            guarded, results = list(self.carried[op]), self.clone(op).results
            for position in self.carried[op] if placed_on(op) == CUBE or self.needs_only_cube else ():
                total = op.results[position]
                if way := way_out(total, self.users):
                    self.stored_sums[way[-1]] = total
                    guarded.remove(position)
                else:
                    self.location = self.users.get(total, [op])[0].location  # It is this use that needs a vector core.
        else:
            # One trip with every load turned off multiplies zeros, which needs no help from a vector core.
            guarded = [position for position in range(len(inits)) if position not in self.carried[op]]
            self.live = runs
            results = self.clone(
                op, [lower, self.select(runs, upper, self.binary("addi", lower, 1)), step, *inits]
            ).results
            self.live = None
        return [
            self.select(runs, result, init) if position in guarded else result
            for position, (result, init) in enumerate(zip(results, inits))
        ]


def _always_runs(loop: ir.Operation) -> bool:
    lower, upper = map(ir.constant_of, loop.operands[:2])
    return lower is not None and upper is not None and lower < upper


def _can_run_empty(loop: ir.Operation) -> bool:
    inside = list(loop.regions[0].walk())
    operands = (untransposed(operand).op for op in inside if op.name == "tt.dot" for operand in op.operands[:2])
    return (
        not ir.ops.has_effects(loop)
        and all(op.name != "scf.for" or _always_runs(op) for op in inside)
        and all(
            load in inside and load.attrs.get(FOR_CUBE) and PAD_ONLY_K not in load.hints for load in operands if load
        )
    )
