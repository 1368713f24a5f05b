"""How each tensor changes from one element to the next, axis by axis.

A stride holds modulo the tensor's own width, as its arithmetic does. Widening a tensor keeps its strides only if it
has 32 bits or more. Were it to wrap around between two neighbours, they would lie over 2**31 elements apart.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from tle_codegen import ir
from tle_codegen.analysis.axes import operand_axes, reshape_groups
from tle_codegen.analysis.backward_slices import is_defined_inside
from tle_codegen.analysis.pointers.sources import is_pointer


@dataclass(frozen=True)
class Formula:
    """``addi``, ``subi`` or ``muli`` of two strides, or the signed ``cast`` of one, to be computed in ``type``."""

    operation: str
    operands: tuple[Stride, ...]
    type: ir.ScalarType


#: One number for the whole tensor. A value is a scalar, or a tensor whose elements are all equal.
Stride: TypeAlias = int | ir.Value | Formula


@dataclass(frozen=True)
class Irregular:
    """The lack of a stride. ``cause`` is the first value along the way that has none."""

    cause: ir.Value


Strides: TypeAlias = tuple[Stride | Irregular, ...]
_SYMBOLS = {"addi": "+", "subi": "-", "muli": "*"}
#: Keeps strides that are built up over a long chain of ops from growing with it.
_MAX_FORMULA_SIZE = 32


def describe(stride: Stride | Irregular) -> str:
    """A stride in the kernel's own words."""
    if isinstance(stride, Irregular):
        return "irregular"
    if isinstance(stride, ir.Value):
        step = stride.defined_by("arith.extsi", "arith.extui", "tt.splat", "tt.expand_dims", "tt.broadcast")
        return stride.name or (describe(step.operands[0]) if step else "?")
    if isinstance(stride, int):
        return str(stride)
    if stride.operation == "cast":
        return describe(stride.operands[0])
    text = f" {_SYMBOLS[stride.operation]} ".join(map(describe, stride.operands))
    return text if stride.operation == "muli" else f"({text})"


def leaves(stride: Stride | Irregular) -> list[Stride | Irregular]:
    return [leaf for part in stride.operands for leaf in leaves(part)] if isinstance(stride, Formula) else [stride]


class StrideAnalysis:
    """``analysis[value]`` has a stride for each axis. Those of pointers count elements; an axis of size 1 has 0."""

    def __init__(self, function: ir.Function) -> None:
        self._strides: dict[ir.Value, Strides] = {}
        self._visit(function.body)

    def __getitem__(self, value: ir.Value) -> Strides:
        known = self._strides.get(value)
        return tuple(Irregular(value) if size > 1 else 0 for size in value.shape) if known is None else known

    def uniform(self, value: ir.Value) -> Stride | None:
        """What every element holds, if they are all equal."""
        if any(stride != 0 for stride in self[value]):
            return None
        while shaping := value.defined_by("tt.splat", "tt.broadcast", "tt.expand_dims"):
            value = shaping.operands[0]
        constant = ir.constant_of(value)
        return constant if isinstance(constant, int) else value

    def _visit(self, block: ir.Block) -> None:
        for op in block.ops:
            if op.name in ir.ops.CONTROL_FLOW:
                self._visit_control_flow(op)
            elif len(op.results) == 1 and isinstance(op.result.type, ir.TensorType):
                strides = self._transfer(op)
                if strides is not None:
                    self._strides[op.result] = tuple(
                        0 if size == 1 else Irregular(op.result) if len(leaves(stride)) > _MAX_FORMULA_SIZE else stride
                        for stride, size in zip(strides, op.result.shape)
                    )

    def _visit_control_flow(self, op: ir.Operation) -> None:
        """Supposes that carried values keep the strides they start with, and drops those that turn out not to."""
        flows = [(source, to) for source, to in ir.flow.region_edges(op) if isinstance(to.type, ir.TensorType)]
        for _, destination in flows:
            self._strides.pop(destination, None)
        self._merge(op, [flow for flow in flows if flow[0] in op.operands])
        changed = True
        while changed:
            changed = False
            for region in op.regions:
                self._visit(region)
                changed |= self._merge(op, [flow for flow in flows if flow[0] in region.terminator.operands])

    def _merge(self, op: ir.Operation, flows: Sequence[tuple[ir.Value, ir.Value]]) -> bool:
        """Whether an argument of a region lost a stride."""
        changed = False
        for source, destination in flows:
            incoming = [Irregular(destination) if _is_local(stride, op) else stride for stride in self[source]]
            known = self._strides.get(destination, tuple(incoming))
            merged = tuple(
                old if old == new or isinstance(old, Irregular) else Irregular(destination)
                for old, new in zip(known, incoming)
            )
            changed |= merged != known and destination.op is None
            self._strides[destination] = merged
        return changed

    def _transfer(self, op: ir.Operation) -> Sequence[Stride | Irregular] | None:
        if op.name == "tt.make_range":
            return (1,)
        if op.name in ir.ops.ELEMENTWISE and ir.ops.is_pure(op):
            return [self._elementwise(op, axis) for axis in range(len(op.result.shape))]
        if (axes := operand_axes(op)) is not None:
            return [0 if axis is None else self[op.operands[0]][axis] for axis in axes]
        if op.name == "tle.extract_slice":
            return [_scaled(old, step, op.result) for old, step in zip(self[op.operands[0]], op.attrs["strides"])]
        return self._reshaped(op) if op.name == "tt.reshape" else None

    def _reshaped(self, op: ir.Operation) -> Sequence[Stride | Irregular]:
        source, result = op.operands[0], op.result
        old = self[source]
        strides: list[Stride | Irregular] = [0] * len(result.shape)
        for old_axes, new_axes in reshape_groups(source.shape, result.shape):
            pairs = pairwise(old_axes)
            even = all(old[outer] == _scaled(old[inner], source.shape[inner], result) for outer, inner in pairs)
            stride = old[old_axes[-1]] if even else Irregular(result)
            for axis in reversed(new_axes):
                strides[axis] = stride
                stride = _scaled(stride, result.shape[axis], result)
        return strides

    def _elementwise(self, op: ir.Operation, axis: int) -> Stride | Irregular:
        inputs = [self[operand][axis] if operand.shape else 0 for operand in op.operands]
        if irregular := next((stride for stride in inputs if isinstance(stride, Irregular)), None):
            return irregular
        strides = [stride for stride in inputs if not isinstance(stride, Irregular)]
        if all(stride == 0 for stride in strides):
            return 0
        stride = self._linear(op, strides)
        return Irregular(op.result) if stride is None else stride

    def _linear(self, op: ir.Operation, strides: Sequence[Stride]) -> Stride | None:
        type = stride_type(op.result)
        if op.name in ("arith.addi", "arith.subi"):
            return _combine(op.name.removeprefix("arith."), strides[0], strides[1], type)
        if op.name == "arith.muli":
            for stride, other in zip(strides, reversed(op.operands)):
                if (factor := self.uniform(other)) is not None:
                    return _combine("muli", stride, factor, type)
        if op.name == "arith.shli" and (shift := ir.constant_of(op.operands[1])) in range(type.bits):
            return _combine("muli", strides[0], 1 << int(shift or 0), type)
        if op.name in ("arith.extsi", "arith.extui", "arith.trunci"):
            return _cast(strides[0], op.operands[0], type)
        if op.name == "tt.addptr" and (offset := _cast(strides[1], op.operands[1], type)) is not None:
            return _combine("addi", strides[0], offset, type)
        if op.name == "tt.bitcast" and is_pointer(op.result):
            same_size = ir.pointee_of(op.result.type).bytes == ir.pointee_of(op.operands[0].type).bytes
            return strides[0] if same_size else None
        if op.name == "arith.select" and self.uniform(op.operands[0]) is not None and strides[1] == strides[2]:
            return strides[1]
        return None


def stride_type(value: ir.Value) -> ir.ScalarType:
    """The type of the difference between two elements."""
    element = value.element
    return element if isinstance(element, ir.ScalarType) else ir.I64


def _combine(operation: str, left: Stride, right: Stride, type: ir.ScalarType) -> Stride:
    if isinstance(left, int) and isinstance(right, int):
        return type.wrap({"addi": left + right, "subi": left - right, "muli": left * right}[operation])
    if operation == "muli" and 0 in (left, right):
        return 0
    neutral = int(operation == "muli")
    if right == neutral:
        return left
    return right if left == neutral and operation != "subi" else Formula(operation, (left, right), type)


def _scaled(stride: Stride | Irregular, factor: int, tensor: ir.Value) -> Stride | Irregular:
    if isinstance(stride, Irregular):
        return stride if factor else 0
    return _combine("muli", stride, factor, stride_type(tensor))


def _cast(stride: Stride, source: ir.Value, type: ir.ScalarType) -> Stride | None:
    if stride == 0 or source.element == type:
        return stride
    if source.element.bits < min(32, type.bits):
        return None
    return type.wrap(stride) if isinstance(stride, int) else Formula("cast", (stride,), type)


def _is_local(stride: Stride | Irregular, op: ir.Operation) -> bool:
    """Whether the stride needs a value that exists only inside ``op``."""
    return any(isinstance(leaf, ir.Value) and is_defined_inside(leaf, op) for leaf in leaves(stride))
