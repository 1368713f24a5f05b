"""Keeps matrix products to the forms that the vendor compiler splits correctly between cube and vector cores.

An operand is a load that only the cube uses, or else the result of a vector instruction. An accumulator starts at zero
and stays in L0C; any other addend is added by the vector core. A result is stored as it is, or else goes to UB.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers import Formula, Irregular, PointerAnalysis, Stride
from tle_codegen.analysis.units import FOR_CUBE, Home, home_of, relu_operand
from tle_codegen.ascend.optimisations.lower_bound_masks import maybe_negative
from tle_codegen.passes import simplify

PAD_ONLY_K = "dot_pad_only_k"
_NEGATIVE = "ascend.negative"


def with_negative_arguments(function: ir.Function, positions: Sequence[int]) -> ir.Function:
    """The form of a kernel for a launch in which these arguments are negative."""
    function = ir.Rewriter().run(function)
    for position in positions:
        function.args[position].facts[_NEGATIVE] = ()
    return function


def route_dots(function: ir.Function, trusting: bool) -> ir.Function:
    """If ``trusting``, no stride that is read from memory is negative."""
    if not function.contains("tt.dot"):
        return function
    function = simplify(_Fusion(function).run(function))
    function = simplify(_Operands(function, trusting).run(function))
    function = simplify(_Accumulators(function).run(function))
    return simplify(_Results(function, trusting).run(function))


def unbatch_dots(function: ir.Function) -> ir.Function:
    return _Batches(function).run(function)


def is_zero(value: ir.Value) -> bool:
    return ir.constant_of(value) == 0


def untransposed(operand: ir.Value) -> ir.Value:
    transpose = operand.defined_by("tt.trans")
    return transpose.operands[0] if transpose else operand


class _CubeAccesses:
    """The accesses that the cube can make by itself."""

    def __init__(self, function: ir.Function, trusting: bool) -> None:
        self.analysis = PointerAnalysis(function)
        # Only a launch can tell whether an argument is negative.
        self.maybe_negative = maybe_negative(
            function, [arg for arg in function.args if _NEGATIVE in arg.facts], trusting
        )

    def __contains__(self, op: ir.Operation) -> bool:
        """Whether the lanes that are on form a box of contiguous, ascending rows, from the first lane on."""
        access = self.analysis.access(op)
        if access is None:
            return False
        bounds = [bound for condition in access.conditions for bound in condition.bounds.values()]
        row_stride, column_stride = access.strides
        return (
            not access.looped
            and (column_stride == 1 or access.pointers.shape[1] == 1)
            and (access.pointers.shape[0] == 1 or not (row_stride == 0 or self._may_descend(row_stride)))
            and all(bound and bound.rising_relation in ("lt", "le") for bound in bounds)
        )

    def _may_descend(self, stride: Stride | Irregular) -> bool:
        if isinstance(stride, Formula):
            return stride.operation == "subi" or any(map(self._may_descend, stride.operands))
        return stride < 0 if isinstance(stride, int) else stride in self.maybe_negative


class _DotRewriter(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.function = function
        self.users = function.users()

    def sole_user(self, value: ir.Value) -> ir.Operation | None:
        users = self.users.get(value, [])
        return users[0] if len(users) == 1 and users[0].operands.count(value) == 1 else None

    def in_ub(self, value: ir.Value) -> ir.Value:
        return self.value("ascend.in_ub", [value], value.type)


class _Batches(_DotRewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.dot" or len(op.result.shape) == 2:
            return super().rewrite(op)
        left, right, addend = self.mapped(op.operands)
        zero = self.constant(0)

        def multiply(index: ir.Value, results: ir.Value) -> list[ir.Value]:
            origin = [index, zero, zero]
            matrices = [
                self.reshape(self.extract_slice(batch, origin, (1, *batch.shape[1:])), batch.shape[1:])
                for batch in (left, right, results)
            ]
            product = self.expand_dims(self.value("tt.dot", matrices, matrices[2].type, **op.attrs), 0)
            return [self.value("tle.insert_slice", [results, product, *origin], results.type, strides=(1, 1, 1))]

        return self.for_(zero, self.constant(addend.shape[0]), self.constant(1), [addend], multiply).results


class _Fusion(_DotRewriter):
    """``acc += tl.dot(a, b)`` is ``tl.dot(a, b, acc)``."""

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("arith.addf", "arith.addi") and op.result.element.bits == 32:
            for product, addend in (op.operands[::-1], op.operands):
                dot = product.defined_by("tt.dot")
                if dot and is_zero(dot.operands[2]) and self.sole_user(product) and dot.parent is op.parent:
                    return self.clone(dot, self.mapped([*dot.operands[:2], addend])).results
        return super().rewrite(op)


class _Operands(_DotRewriter):
    def __init__(self, function: ir.Function, trusting: bool) -> None:
        super().__init__(function)
        for_cube = _CubeAccesses(function, trusting)
        sources = (
            untransposed(operand) for op in function.walk() if op.name == "tt.dot" for operand in op.operands[:2]
        )
        loads = {load for source in sources if (load := source.defined_by("tt.load"))}
        self.direct = {load for load in loads if load in for_cube and all(map(is_zero, load.operands[2:]))}
        #: The cube's own copy of each direct load.
        self.in_l1: dict[ir.Value, ir.Value] = {}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op in self.direct:
            load = self.clone(op)
            load.attrs[FOR_CUBE] = True
            self.in_l1[op.result] = load.result
        if op.name != "tt.dot":
            return super().rewrite(op)
        return self.clone(op, [*map(self._operand, op.operands[:2]), self[op.operands[2]]]).results

    def _operand(self, operand: ir.Value) -> ir.Value:
        source = untransposed(operand)
        computed = source.op is not None and source.op.name in ir.ops.ELEMENTWISE - {"tt.bitcast"}
        routed = self.in_l1.get(source) or (self[source] if computed else self.in_ub(self[source]))
        return routed if source is operand else self.trans(routed, (1, 0))


class _Accumulators(_DotRewriter):
    """The vendor compiler clears L0C in the first trip of a loop, and so never if there is none."""

    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        #: The dots that continue a sum in L0C, and for each loop the positions of the sums that it carries there.
        self.continuing: set[ir.Operation] = set()
        self.carried: dict[ir.Operation, list[int]] = {}
        #: For the body of a loop that is made to run at least once, whether it should have run at all.
        self.live: ir.Value | None = None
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
        if op in self.carried and not _always_runs(op):
            return self._guard(op)
        if op.name == "tt.load" and self.live:
            pointers, *rest = self.mapped(op.operands)
            live = self.splat(self.live, pointers.shape)
            return self.clone(op, [pointers, self.binary("andi", rest[0], live) if rest else live, *rest[1:]]).results
        return super().rewrite(op)

    def _guard(self, op: ir.Operation) -> Sequence[ir.Value]:
        lower, upper, step, *inits = self.mapped(op.operands)
        runs = self.compare("slt", lower, upper)
        if not _can_run_empty(op):
            guarded, results = self.carried[op], self.clone(op).results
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


def _is_carried_sum(value: ir.Value) -> bool:
    """Whether a value is what a loop carried into this trip, with products added to it."""
    if dot := value.defined_by("tt.dot"):
        return _is_carried_sum(dot.operands[2])
    if loop := value.defined_by("scf.for"):
        return _is_carried_sum(ir.Loop.of(loop).inits[loop.results.index(value)])
    return value.op is None


class _Results(_DotRewriter):
    """The vendor compiler folds slices, casts, biases and stores into the move out of L0C, even those it cannot."""

    def __init__(self, function: ir.Function, trusting: bool) -> None:
        super().__init__(function)
        self.for_cube = _CubeAccesses(function, trusting)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        rectified = relu_operand(op)
        if rectified and home_of(self[rectified]) >= Home.CUBE and self._is_only_stored(op.result):
            results = [self.value("ascend.relu", [self[rectified]], op.result.type)]
        else:
            results = list(super().rewrite(op))
        for position, (old, new) in enumerate(zip(op.results, results)):
            if home_of(new) >= Home.CUBE and not all(self._takes(user, old) for user in self.users.get(old, ())):
                results[position] = self.in_ub(new)
        return results

    def _is_only_stored(self, value: ir.Value) -> bool:
        user = self.sole_user(value)
        if user and user.name == "arith.truncf":
            return self._is_only_stored(user.result)
        return user is not None and user.name == "tt.store"

    def _takes(self, user: ir.Operation, value: ir.Value) -> bool:
        if user.name in ("tt.store", "tt.atomic_rmw"):
            return user in self.for_cube and not any(map(self.users.get, user.results))
        if user.name == "scf.yield":
            return _is_carried_sum(value)
        if user.name in ("arith.addf", "arith.addi"):
            return not value.defined_by("scf.for")
        if user.name == "arith.truncf":
            return user.attrs.get("rounding") != "rtz"
        return user.name in ir.ops.ELEMENTWISE - {"arith.trunci", "tt.bitcast", "tt.fp_to_fp"} | {
            "tt.dot",
            "ascend.in_ub",
        }
