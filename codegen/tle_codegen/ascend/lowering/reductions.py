"""Reductions, scans and gathers. The vendor compiler knows a few combiners by name, and no others."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.lowering.integers import flip_sign
from tle_codegen.linalg import ElementRewriter
from tle_codegen.linalg.element_loops import Index
from tle_codegen.passes.combiners import sole_step

_RENAMED = {"maxnumf": "maximumf", "minnumf": "minimumf"}
_KNOWN = {
    *["addf", "mulf", "maximumf", "minimumf", "addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori"]
}
_ON_BOOLEANS = {"andi": "minsi", "muli": "minsi", "minui": "minsi", "ori": "maxsi", "maxui": "maxsi", "xori": "addi"}
_CUMULATIVE = {"addf": "triton_cumsum", "addi": "triton_cumsum", "mulf": "triton_cumprod", "muli": "triton_cumprod"}


def combiner_name(op: ir.Operation) -> str:
    """The ``arith`` op that is all there is to a combiner; else an empty string."""
    name = sole_step(op).removeprefix("arith.")
    return _RENAMED.get(name, name)


def gather(builder: ir.Builder, source: ir.Value, indices: ir.Value) -> ir.Value:
    """A gather along the last axis, with ``i32`` indices that are in range."""
    element = source.element
    assert isinstance(element, ir.ScalarType)
    if element.bits < 16 and not element.is_float:
        return builder.int_cast(gather(builder, builder.int_cast(source, ir.I32, signed=False), indices), element)
    operands = [source, indices, builder.constant(len(source.shape) - 1)]
    return builder.value("ascend.call", operands, ir.TensorType(indices.shape, element), callee="triton_gather")


def use_vector_routines(function: ir.Function) -> ir.Function:
    """Calls the vendor's gathers and scans, before the shared lowering turns them into loops."""
    return _Routines().run(function)


class _Routines(ir.Rewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tt.gather", "tt.scan") or op.results[0].element not in (ir.F16, ir.F32, ir.I32):
            return super().rewrite(op)
        source, *rest = self.mapped(op.operands)
        axis, is_last = op.attrs["axis"], op.attrs["axis"] == len(source.shape) - 1
        if op.name == "tt.gather" and is_last and source.shape[:-1] == rest[0].shape[:-1]:
            indices = self.int_cast(rest[0], ir.I32, signed=False)
            return [gather(self, source, self.clamp(indices, 0, source.shape[-1] - 1))]
        callee = _CUMULATIVE.get(combiner_name(op)) if op.name == "tt.scan" else None
        if callee and not is_last and not op.attrs["reverse"] and source.element != ir.F16:
            operands = [source, self.constant(axis), self.constant(False, ir.I1)]
            return [self.value("ascend.call", operands, source.type, callee=callee)]
        return super().rewrite(op)


def lower_reductions(function: ir.Function) -> ir.Function:
    return _Reductions().run(function)


class _Reductions(ElementRewriter):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tt.reduce":
            return super().rewrite(op)
        operands, axis, name = self.mapped(op.operands), op.attrs["axis"], combiner_name(op)
        if name in _KNOWN and (operands[0].element != ir.I1 or name in _ON_BOOLEANS):
            result = self._reduce(name, operands[0], axis)
            result.name = op.result.name
            return [result]
        if relation := _selection_order(op.regions[0]):
            return self._with_index(relation, operands[0], operands[1], axis)
        return self._by_elements(op, operands, axis)

    def _reduce(self, name: str, tensor: ir.Value, axis: int) -> ir.Value:
        element = tensor.element
        assert isinstance(element, ir.ScalarType)
        if element == ir.I1:
            wide = self.int_cast(tensor, ir.I32, signed=False)
            return self.int_cast(self._reduce(_ON_BOOLEANS[name], wide, axis), element)
        if name in ("maxui", "minui"):
            return flip_sign(self, self._reduce(name.replace("ui", "si"), flip_sign(self, tensor), axis))
        if element == ir.I8:
            return self.int_cast(self._reduce(name, self.int_cast(tensor, ir.I32), axis), element)
        combiner = self.region([element, element], lambda left, right: [self.binary(name, left, right)])
        kept = tensor.shape[:axis] + tensor.shape[axis + 1 :]
        return self.op("tt.reduce", [tensor], [ir.shaped(kept, element)], [combiner], axis=axis).result

    def _with_index(self, relation: str, values: ir.Value, indices: ir.Value, axis: int) -> list[ir.Value]:
        """The extreme, and then the lowest index that holds it."""
        is_float, extreme = values.element.is_float, "max" if relation.endswith("gt") else "min"
        best = self._reduce(extreme + ("imumf" if is_float else f"{relation[0]}i"), values, axis)
        spread = (
            self.broadcast(self.expand_dims(best, axis), values.shape) if best.shape else self.splat(best, values.shape)
        )
        holds = self.compare("oeq" if is_float else "eq", values, spread)
        if is_float:
            holds = self.binary("ori", holds, self.compare("une", values, values))
        beyond = self.constant((1 << (indices.element.bits - 1)) - 1, indices.type)
        return [best, self._reduce("minsi", self.select(holds, indices, beyond), axis)]

    def _by_elements(self, op: ir.Operation, operands: list[ir.Value], axis: int) -> list[ir.Value]:
        shape = operands[0].shape
        kept = (*shape[:axis], 1, *shape[axis + 1 :])
        flat = (math.prod(kept),)
        outputs = [self.scratch(operand, flat) for operand in operands]

        def line(origin: Index) -> None:
            def elements_at(position: ir.Value) -> list[ir.Value]:
                return [self.element(tensor, [*origin[:axis], position, *origin[axis + 1 :]]) for tensor in operands]

            def step(position: ir.Value, *earlier: ir.Value) -> list[ir.Value]:
                return self.inline(op.regions[0], [*earlier, *elements_at(position)])

            one, place = self.constant(1), self.constant(0)
            loop = self.for_(one, self.constant(shape[axis]), one, elements_at(place), step)
            loop.attrs["element_loop"] = "compute"
            for position, size in zip(origin, kept):
                place = self.binary("addi", self.binary("muli", place, size), position)
            for output, total in zip(outputs, loop.results):
                self.set(output, [place], total)

        self.each_element(shape, line, skip=axis)
        totals = [self.freeze(output, result.element) for output, result in zip(outputs, op.results)]
        if op.results[0].shape:
            return [self.reshape(total, op.results[0].shape) for total in totals]
        return [self.element(total, [self.constant(0)]) for total in totals]


def _selection_order(combiner: ir.Block) -> str | None:
    """The predicate of a combiner that keeps the better of two (value, index) pairs, and in a tie the lower index."""
    if len(combiner.args) != 4:
        return None
    value, index, other_value, other_index = combiner.args

    def form(node: ir.Value) -> object:
        if node.op is None:
            return node
        return node.op.attrs.get("predicate", node.op.name), *map(form, node.op.operands)

    found = [form(result) for result in combiner.terminator.operands] if len(combiner.ops) < 12 else []
    for relation in ("ogt", "olt", "sgt", "slt", "ugt", "ult"):
        wins = (relation, value, other_value)
        tie = ("arith.andi", ("oeq" if relation[0] == "o" else "eq", value, other_value), ("slt", index, other_index))
        first = ("arith.ori", wins, tie)
        if found == [("arith.select", first, value, other_value), ("arith.select", first, index, other_index)]:
            return relation
    return None
