"""Replaces pointers with integers, since MLIR's upstream dialects have no tensors of pointers.

A pointer that is derived from one argument becomes its offset in elements from that argument. Any other pointer
becomes its address. Each access gets a base before the offset.
"""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.pointers.sources import TENSORS, is_pointer, pointer_sources, tensors_of


def pointers_to_offsets(function: ir.Function) -> ir.Function:
    return _PointerErasure(function).run(function)


def _erased(value: ir.Value) -> ir.Type:
    return ir.shaped(value.shape, ir.I64) if is_pointer(value) else value.type


class _PointerErasure(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        sources = pointer_sources(function, through_casts=False)
        args = set(function.args)
        self.bases = {value: found[0] for value, found in sources.items() if len(found) == 1 and found[0] in args}
        self.memrefs: dict[ir.Value, ir.Value] = {}
        self.function, self.sources = function, pointer_sources(function)

    def rewrite_region(self, old: ir.Block) -> ir.Block:
        is_kernel = old.parent is None
        with self.inside(ir.Block(arg.type if is_kernel else _erased(arg) for arg in old.args)) as new:
            self.bind(old.args, new.args)
            ir.inherit(old.args, new.args)
            for arg in filter(is_pointer, old.args if is_kernel else ()):
                self.memrefs[arg], self.mapping[arg] = self[arg], self.constant(0, ir.I64)
            self.rewrite_ops(old.ops)
        return new

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name.startswith("memory.") and op.operands and is_pointer(op.operands[0]):
            return self.clone(op, [*self._base_and_offset(op.operands[0]), *self.mapped(op.operands[1:])]).results
        if op.name == "tt.addptr":
            offsets = self.int_cast(self[op.operands[1]], ir.I64)
            if op.result not in self.bases:
                offsets = self.binary("muli", offsets, ir.pointee_of(op.result.type).bytes)
            return [self.binary("addi", self[op.operands[0]], offsets)]
        if op.name in ("tt.ptr_to_int", "tt.int_to_ptr") or (op.name == "tt.bitcast" and is_pointer(op.result)):
            return [self.int_cast(self._as(op.operands[0], op.result), ir.I64, signed=False)]
        handed_on = op.name in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS
        destinations = ir.flow.successor_inputs(op) if handed_on else [*op.results, None][:1] * len(op.operands)
        new = self.clone(op, [self._as(operand, to) for operand, to in zip(op.operands, destinations)])
        for result in new.results:
            result.type = _erased(result)
        return new.results

    def _as(self, value: ir.Value, destination: ir.Value | None) -> ir.Value:
        """``value`` in the form that ``destination`` has."""
        if value not in self.bases or destination in self.bases:
            return self[value]
        base = self.splat(self.value("tt.ptr_to_int", [self.memrefs[self.bases[value]]], ir.I64), value.shape)
        return self.binary("addi", base, self.binary("muli", self[value], ir.pointee_of(value.type).bytes))

    def _base_and_offset(self, pointer: ir.Value) -> tuple[ir.Value, ir.Value]:
        if pointer in self.bases:
            return self.memrefs[self.bases[pointer]], self[pointer]
        attrs = {TENSORS: tuple(sorted(tensors_of(self.sources[pointer], self.function)))}
        return self.value("tt.int_to_ptr", [self[pointer]], pointer.type, **attrs), self.constant(0, ir.I64)
