"""Scalar code for single elements of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.axes import reshape_groups
from tle_codegen.analysis.pointers.masks import Condition
from tle_codegen.analysis.pointers.strides import Formula, Stride

Index = Sequence[ir.Value]
_MOVES = ("tt.splat", "tt.broadcast", "tt.trans", "tt.expand_dims", "tt.reshape", "tle.extract_slice")
_RECOMPUTED = ir.ops.ELEMENTWISE - {"tt.mulhiui", "tt.extern_elementwise"}
_MAX_DEPTH = 100


class ElementBuilder:
    """Emits scalar ops through ``builder``. What it has emitted is reused, so make one for each block.

    The values it is asked about belong to the analysed function; ``mapped`` gives their stand-ins in the new one.
    """

    def __init__(self, builder: ir.Builder, mapped: Callable[[ir.Value], ir.Value] = lambda value: value) -> None:
        self.builder = builder
        self.mapped = mapped
        self.zero = builder.constant(0)
        self._elements: dict[tuple[ir.Value, ...], ir.Value] = {}

    def element_at(self, value: ir.Value, index: Index, depth: int = _MAX_DEPTH) -> ir.Value:
        """The element at ``index``, whose ``i32`` entries are in range. Address arithmetic is redone on scalars."""
        if not value.shape:
            return self.mapped(value)
        key = (value, *index)
        if key not in self._elements:
            self._elements[key] = self._compute(value, index, depth)
        return self._elements[key]

    def stride(self, stride: Stride, type: ir.ScalarType = ir.I64) -> ir.Value:
        """A stride as a scalar. Those of pointers are ``i64``."""
        if isinstance(stride, int):
            return self.builder.constant(stride, type)
        if not isinstance(stride, Formula):
            return self.element_at(stride, [self.zero] * len(stride.shape))
        operands = [self.stride(operand, stride.type) for operand in stride.operands]
        if stride.operation == "cast":
            return self.builder.int_cast(operands[0], stride.type)
        return self.builder.binary(stride.operation, *operands)

    def index_in(self, condition: Condition, index: Index) -> Index:
        """Where an element of the mask lies in the condition's own tensors."""
        for op in condition.path:
            index = self._operand_index(op, index)
        return index

    def _compute(self, value: ir.Value, index: Index, depth: int) -> ir.Value:
        builder, op = self.builder, value.op if depth else None
        if op and op.name == "tt.make_range":
            return builder.binary("addi", index[0], op.attrs["start"])
        if op and op.name in _MOVES:
            return self.element_at(op.operands[0], self._operand_index(op, index), depth - 1)
        if op and op.name in _RECOMPUTED and not any(side.element.is_float for side in (*op.operands, value)):
            operands = [self.element_at(operand, index, depth - 1) for operand in op.operands]
            return builder.value(op.name, operands, value.element, **op.attrs)
        return self.opaque_element(value, index)

    def opaque_element(self, value: ir.Value, index: Index) -> ir.Value:
        """An element that cannot be recomputed."""
        return self.builder.value("tle.extract_element", [self.mapped(value), *index], value.element, in_range=True)

    def _operand_index(self, op: ir.Operation, index: Index) -> Index:
        builder, source, result = self.builder, op.operands[0].shape, op.result.shape
        if op.name in ("tt.splat", "tt.broadcast"):
            return [position if size > 1 else self.zero for position, size in zip(index, source)]
        if op.name == "tt.trans":
            return [index[op.attrs["order"].index(axis)] for axis in range(len(source))]
        moved = [self.zero] * len(source)
        if op.name == "tle.extract_slice":
            for axis, (offset, step) in enumerate(zip(op.operands[1:], op.attrs["strides"])):
                start = builder.clamp(self.mapped(offset), 0, source[axis] - 1 - (result[axis] - 1) * step)
                is_whole = (result[axis], step) == (source[axis], 1)
                moved[axis] = (
                    index[axis]
                    if is_whole
                    else builder.binary("addi", start, builder.binary("muli", index[axis], step))
                )
            return moved
        for old_axes, new_axes in reshape_groups(source, result):
            flat = index[new_axes[0]]
            for axis in new_axes[1:]:
                flat = builder.binary("addi", builder.binary("muli", flat, result[axis]), index[axis])
            for axis in reversed(old_axes[1:]):
                moved[axis] = builder.binary("remsi", flat, source[axis])
                flat = builder.binary("divsi", flat, source[axis])
            moved[old_axes[0]] = flat
        return moved
