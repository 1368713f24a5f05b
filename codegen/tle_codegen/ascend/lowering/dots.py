"""Decides which operands and results of matrix products the cube moves by itself.

An operand is a load that only the cube uses, or else the result of a vector instruction. A result is stored as it is,
or else goes to UB.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import filterfalse

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.integers import IntegerAnalysis
from tle_codegen.analysis.pointers import Formula, Irregular, PointerAnalysis, Stride
from tle_codegen.analysis.units import FOR_CUBE, Home, home_of, relu_operand
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.optimisations.lower_bound_masks import NOT_NEGATIVE
from tle_codegen.ir.ops import is_transposed, untransposed

PAD_ONLY_K = "dot_pad_only_k"
READ_OPERAND = "ascend.read_operand"
_NEGATIVE = "ascend.negative"


def with_negative_arguments(function: ir.Function, positions: Sequence[int]) -> ir.Function:
    """The form of a kernel for a launch in which these arguments are negative."""
    function = ir.Rewriter().run(function)
    for position in positions:
        function.args[position].facts[_NEGATIVE] = ()
    return function


def route_operands(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Operands(function, context).run(function)


def route_results(function: ir.Function, context: AscendContext) -> ir.Function:
    return _Results(function, context).run(function)


def unbatch_dots(function: ir.Function) -> ir.Function:
    return _Batches(function).run(function)


def direct_loads(function: ir.Function, context: AscendContext) -> set[ir.Operation]:
    """The loads of matrices that the cube can make by itself."""
    for_cube = CubeAccesses(function, context)
    loads = (op for op in function.walk() if op.name == "tt.load" and len(op.result.shape) == 2)
    return {load for load in loads if load in for_cube and all(map(is_zero, load.operands[2:]))}


def is_zero(value: ir.Value) -> bool:
    return ir.constant_of(value) == 0


def sums_with_addends(function: ir.Function) -> set[ir.Value]:
    """The results of dots whose sum does not start at zero. A vector core adds to those."""
    dots = [op for op in function.walk() if op.name == "tt.dot"]
    edges = [(dot.operands[2], dot.result) for dot in dots]
    edges += [edge for op in function.walk() if op.name == "scf.for" for edge in ir.flow.region_edges(op)]
    onward: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    for source, destination in edges:
        onward[source].append(destination)
    starts = onward.keys() - {destination for _, destination in edges}
    return ir.flow.reachable(filterfalse(is_zero, starts), onward) & {dot.result for dot in dots}


class CubeAccesses:
    """The accesses that the cube can make by itself."""

    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        self.analysis, self.faults = PointerAnalysis(function), context.faults
        self.trusts_memory = context.form.assume_nonnegative_strides
        arguments = {arg for arg in function.args if _NEGATIVE not in arg.facts}  # Each launch checks their signs.
        self.integers = IntegerAnalysis(
            may_overflow=False, is_nonnegative=lambda value: value in arguments or NOT_NEGATIVE in value.facts
        )

    def __contains__(self, op: ir.Operation) -> bool:
        return self.takes(op, transposed=False)

    def takes(self, op: ir.Operation, transposed: bool) -> bool:
        """Whether the elements that are on form a box of contiguous, ascending rows, from the first element on."""
        access = self.analysis.access(op)
        if access is None:
            return False
        bounds = [bound for condition in access.conditions for bound in condition.bounds.values()]
        rows, columns = (1, *access.pointers.shape)[-2:][:: -1 if transposed else 1]
        row_stride, column_stride = (1, *access.strides)[-2:][:: -1 if transposed else 1]
        takes_any_stride = op.name == "tt.load" and Fault.COLUMN_STRIDE not in self.faults
        return (
            not access.looped
            and (column_stride == 1 or columns == 1 or takes_any_stride)
            and (rows == 1 or not (row_stride == 0 or self._may_descend(row_stride)))
            and all(bound and bound.rising_relation in ("lt", "le") for bound in bounds)
        )

    def _may_descend(self, stride: Stride | Irregular) -> bool:
        if Fault.NEGATIVE_ROW_STRIDE not in self.faults:
            return False
        if isinstance(stride, Formula):
            return stride.operation == "subi" or any(map(self._may_descend, stride.operands))
        if not isinstance(stride, ir.Value):
            return isinstance(stride, int) and stride < 0
        if self.integers.of(stride).range.low >= 0:
            return False
        # The last fallback trusts what was read from memory, but not what the kernel itself may have made negative.
        return not self.trusts_memory or any(map(_brings_a_sign, backward_slice([stride], _keeps_signs)))


def _keeps_signs(value: ir.Value) -> bool:
    return NOT_NEGATIVE not in value.facts and not (value.op and ir.ops.pointers_read(value.op))


def _brings_a_sign(value: ir.Value) -> bool:
    is_negative = _NEGATIVE in value.facts or (ir.constant_of(value) or 0) < 0
    return NOT_NEGATIVE not in value.facts and (is_negative or bool(value.defined_by("arith.subi")))


class DotRewriter(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.function = function
        self.users = function.users()

    def sole_user(self, value: ir.Value) -> ir.Operation | None:
        users = self.users.get(value, [])
        return users[0] if len(users) == 1 and users[0].operands.count(value) == 1 else None

    def in_ub(self, value: ir.Value) -> ir.Value:
        return self.value("ascend.in_ub", [value], value.type)


class _Batches(DotRewriter):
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


class _Operands(DotRewriter):
    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__(function)
        self.faults, self.copies = context.faults, context.form.copied
        sources = (
            untransposed(operand) for op in function.walk() if op.name == "tt.dot" for operand in op.operands[:2]
        )
        loads = {load for source in sources if (load := source.defined_by("tt.load"))}
        self.direct = loads & direct_loads(function, context)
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
        may_stay = (computed or Fault.UB_OPERAND not in self.faults) and not self.copies
        stays = may_stay or source.defined_by(READ_OPERAND)
        routed = self.in_l1.get(source) or (self[source] if stays else self.in_ub(self[source]))
        return self.trans(routed, (1, 0)) if is_transposed(operand) else routed


def _is_carried_sum(value: ir.Value) -> bool:
    """Whether a value is what a loop carried into this trip, with products added to it."""
    if dot := value.defined_by("tt.dot"):
        return _is_carried_sum(dot.operands[2])
    if loop := value.defined_by("scf.for"):
        return _is_carried_sum(ir.Loop.of(loop).inits[loop.results.index(value)])
    return value.op is None


class _Results(DotRewriter):
    """The vendor compiler folds slices, casts, biases and stores into the move out of L0C, even those it cannot."""

    def __init__(self, function: ir.Function, context: AscendContext) -> None:
        super().__init__(function)
        self.for_cube, self.faults = CubeAccesses(function, context), context.faults
        self.copies = context.form.copied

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
        if self.copies and user.name not in ("tt.dot", "arith.truncf", "ascend.in_ub"):
            return False
        if user.name in ("arith.addf", "arith.addi"):
            return not value.defined_by("scf.for")
        if user.name == "arith.truncf":
            return user.attrs.get("rounding") != "rtz"
        if Fault.FOLDED_RESULT not in self.faults:
            return True
        return user.name in ir.ops.ELEMENTWISE - {"arith.trunci", "tt.bitcast", "tt.fp_to_fp"} | {
            "tt.dot",
            "ascend.in_ub",
        }
