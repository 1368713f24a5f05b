"""Keeps the vendor compiler from giving each element of a large tile a block of UB. Runs on lowered IR.

The vendor compiler pads a column or a strided row in that way, and propagates the layout through vector instructions.
It does not propagate it through scalar loops, so this pass turns each op that changes the last axis into one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tle_codegen import ir
from tle_codegen.ascend.lowering.rules import Call, RuleRewriter, Rules
from tle_codegen.linalg import ElementRewriter
from tle_codegen.linalg.element_loops import Index
from tle_codegen.linalg.text import row_major

RULES = Rules()


def scalarize_layout_changes(function: ir.Function) -> ir.Function:
    return _Scalarizer(function).run(function)


def _long_axes(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size > 1]


@RULES.of("addi", "subi", "muli", "minsi", "maxsi", "shli", "shrsi", "divsi", "remsi", "math.absi", "cmpi")
def _out_of_place(builder: RuleRewriter, call: Call) -> ir.Value | None:
    """The vendor's own scalar loops for these ops may write over their operand, with other padding."""
    is_scalar_work = call.source == ir.I64 or (call.source == ir.I32 and call.short_name == "remsi")
    return builder.on_scalar_unit(call) if is_scalar_work and len(_long_axes(call.operands[0].shape)) > 1 else None


class _Scalarizer(ElementRewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.operands_of_dots = {operand for op in function.walk() if op.name == "tt.dot" for operand in op.operands}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if len(op.results) != 1 or not op.operands or not _long_axes(op.result.shape):
            return super().rewrite(op)
        source, *rest = self.mapped(op.operands)
        shape = op.result.shape
        if op.name == "tt.broadcast" and (source.shape[-1] > 1 or len(_long_axes(source.shape)) > 1):
            return [self.broadcast(self._copied(source), shape)]
        if op.name == "tle.extract_slice" and shape[-1] > 1 and op.attrs["strides"][-1] > 1:
            return [self._sliced(op, source, rest)]
        if op.name == "tt.trans" and op.attrs["order"][-1] != len(shape) - 1 and op.result not in self.operands_of_dots:
            order = op.attrs["order"]
            return [self._gathered(source, shape, lambda index: [index[order.index(axis)] for axis in sorted(order)])]
        if op.name == "tt.reshape" and _long_axes(source.shape) != _long_axes(shape):
            return [self._reshaped(source, shape)]
        is_turned = op.name in ("tt.reshape", "tt.expand_dims", "tt.reduce") and source.shape[-1] != shape[-1]
        results = super().rewrite(op)
        return [self._copied(results[0])] if is_turned and len(_long_axes(shape)) > 1 else results

    def _reshaped(self, source: ir.Value, shape: tuple[int, ...]) -> ir.Value:
        def place(index: Index) -> Index:
            terms = (self.binary("muli", *pair) for pair in zip(index, row_major(shape)))
            flat = reduce(partial(self.binary, "addi"), terms)
            return [
                self.binary("remsi", self.binary("divsi", flat, stride), size)
                for stride, size in zip(row_major(source.shape), source.shape)
            ]

        return self._gathered(source, shape, place)

    def _sliced(self, op: ir.Operation, source: ir.Value, offsets: list[ir.Value]) -> ir.Value:
        def place(index: Index) -> Index:
            steps = (self.binary("muli", *pair) for pair in zip(index, op.attrs["strides"]))
            return [self.binary("addi", *pair) for pair in zip(offsets, steps)]

        return self._gathered(source, op.result.shape, place)

    def _copied(self, source: ir.Value) -> ir.Value:
        return self._gathered(source, source.shape, lambda index: index)

    def _gathered(self, source: ir.Value, shape: tuple[int, ...], place: Callable[[Index], Index]) -> ir.Value:
        output = self.scratch(source, shape)
        self.each_element(shape, lambda index: self.set(output, index, self.element(source, place(index))))
        return self.freeze(output, source.element)
