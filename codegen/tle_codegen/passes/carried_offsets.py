"""Carries one number through a loop or branch in place of a tensor whose elements all move by the same amount.

After ``pointers += BLOCK * stride`` in a loop, the pointers are again a plain expression of the loop's inputs.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import is_defined_inside
from tle_codegen.analysis.pointers.sources import is_pointer
from tle_codegen.analysis.pointers.strides import stride_type


def carry_offsets(function: ir.Function) -> ir.Function:
    origins: dict[ir.Value, ir.Value] = {}
    for op in _innermost_first(function.body):
        origins |= _origins_of(op, origins)
    return _OffsetCarrier(origins).run(function)


def _innermost_first(block: ir.Block) -> list[ir.Operation]:
    found = []
    for op in block.ops:
        found += [inner for region in op.regions for inner in _innermost_first(region)]
        if op.name in ("scf.for", "scf.while", "scf.if"):
            found.append(op)
    return found


def _shift(value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """If the value is another tensor plus or minus a scalar, those two."""
    op = value.defined_by("tt.addptr", "arith.addi", "arith.subi")
    if op is None:
        return None
    for tensor, amount in (op.operands, op.operands[::-1]) if op.name == "arith.addi" else (op.operands,):
        while shaping := amount.defined_by("tt.splat", "tt.broadcast", "tt.expand_dims"):
            amount = shaping.operands[0]
        if not amount.shape:
            return tensor, amount
    return None


def _origins_of(op: ir.Operation, known: dict[ir.Value, ir.Value]) -> dict[ir.Value, ir.Value]:
    """The tensors that ``op`` hands on which are always some shift of one tensor from outside it."""

    def unshifted(value: ir.Value) -> ir.Value:
        while (shift := _shift(value)) or value in known:
            value = shift[0] if shift else known[value]
        return value

    sources: dict[ir.Value, set[ir.Value]] = {}
    for source, destination in ir.flow.region_edges(op):
        if isinstance(source.type, ir.TensorType) and not source.element.is_float:
            sources.setdefault(destination, set()).add(unshifted(source))
    origins = {}
    for destination in sources:
        origin, *others = ir.flow.reachable([destination], sources) - sources.keys()
        if not others and not is_defined_inside(origin, op):
            origins[destination] = origin
    return origins


class _OffsetCarrier(ir.Rewriter):
    def __init__(self, origins: dict[ir.Value, ir.Value]) -> None:
        super().__init__()
        self.origins = origins
        #: How far each of those tensors is from its origin, as a scalar of the new function.
        self.offsets: dict[ir.Value, ir.Value] = {}

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        with self.inside(ir.Block(arg.type for arg in old.args)) as new:
            ir.inherit(old.args, new.args)
            self.bind(old.args, self._rebuilt(old.args, new.args))
            self.rewrite_ops(old.ops)
        return new

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if merged := self._merged_advance(op):
            return [merged]
        operands = [
            self._offset(operand, self.origins[receiver]) if receiver in self.origins else self[operand]
            for operand, receiver in zip(op.operands, ir.flow.successor_inputs(op))
        ]
        return self._rebuilt(op.results, self.clone(op, operands).results)

    def _merged_advance(self, op: ir.Operation) -> ir.Value | None:
        """Two advances in a row as one, so that unrolled code leaves no long chain."""
        second = _shift(op.result) if op.name == "tt.addptr" and op.result.shape else None
        first = second and _shift(self[second[0]])
        if not (first and second):
            return None
        total = self.binary("addi", self.int_cast(first[1], ir.I64), self.int_cast(self[second[1]], ir.I64))
        merged = self.value(op.name, [first[0], self.splat(total, op.result.shape)], op.result.type)
        ir.inherit(op.results, [merged])
        return merged

    def _rebuilt(self, old: Sequence[ir.Value], new: Sequence[ir.Value]) -> list[ir.Value]:
        """Makes an offset of each new value that has an origin, and gives the tensor in its place."""
        values = []
        for tensor, value in zip(old, new):
            if tensor in self.origins:
                value.type, value.facts = stride_type(tensor), {}
                self.offsets[tensor] = value
                operands = [self[self.origins[tensor]], self.splat(value, tensor.shape)]
                value = self.value("tt.addptr" if is_pointer(tensor) else "arith.addi", operands, tensor.type)
                ir.inherit([tensor], [value])
            values.append(value)
        return values

    def _offset(self, value: ir.Value, origin: ir.Value) -> ir.Value:
        type = stride_type(value)
        total = self.constant(0, type)
        while value is not origin:
            operation = "subi" if value.defined_by("arith.subi") else "addi"
            if shift := _shift(value):
                value, amount = shift[0], self.int_cast(self[shift[1]], type)
            else:
                value, amount = self.origins[value], self.offsets[value]
            total = self.binary(operation, total, amount)
        return total
