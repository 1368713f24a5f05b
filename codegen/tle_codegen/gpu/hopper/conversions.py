"""Lets a producer convert what it loads on the way into a buffer, with no data moving between its threads.

Reshapes, broadcasts and slices are pushed through the arithmetic and onto the loads' addresses. Every tensor then has
the buffer's shape, and each thread loads just the elements that it will write.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.integers import Vectors, alignment_of
from tle_codegen.gpu.hopper.copies import is_zero, line_layout
from tle_codegen.gpu.hopper.layouts import WARPGROUP, Layout
from tle_codegen.gpu.hopper.storage import widest_vector
from tle_codegen.gpu.hopper.thread_addresses import can_sample
from tle_codegen.passes import simplify

_MOVES = ("tt.broadcast", "tt.expand_dims", "tt.reshape", "tle.extract_slice")
#: The ops that take a tensor to the buffer's shape, first to last.
_Path = tuple[ir.Operation, ...]


def spread_conversions(function: ir.Function, role: ir.Block) -> ir.Function:
    """The role's loads must give the same values wherever they are made."""
    return simplify(_Spreader(role).run(function))


def loaded_registers(role: ir.Block) -> int:
    """The most registers that each thread of a role has under way in one iteration."""

    def words(load: ir.Operation) -> float:
        layout, shape = load.attrs["layout"], load.result.shape
        if repeats := load.attrs.get("repeats"):
            return len(
                {(*layout.offsets[at][:-1], layout.offsets[at][-1] // repeats) for at in layout.real_registers(shape)}
            )
        return len(layout.real_registers(shape)) * load.result.element.bytes / 4

    blocks = (region for op in role.walk() for region in op.regions)
    return math.ceil(max((sum(words(op) for op in block.ops if is_spread(op)) for block in blocks), default=0))


def is_spread(op: ir.Operation) -> bool:
    return op.name == "tt.load" and "vector" in op.attrs


def _is_loaded(tensor: ir.Value) -> bool:
    """Whether a tensor's elements come from loads, one by one."""
    inputs = backward_slice([tensor], lambda value: value.shape and value.defined_by(*_MOVES, *ir.ops.ELEMENTWISE))
    return any(value.shape and value.defined_by("tt.load") for value in inputs)


def _has_plain_fill(load: ir.Operation) -> bool:
    """Whether it gives zeros, or anything, where it is off."""
    return load.result.element.bits >= 8 and (load.named.other is None or is_zero(load.named.other))


def _runs(shape: Sequence[int], path: _Path) -> tuple[int, int]:
    """The lengths of the result's aligned runs that are adjacent in the tensor, and that repeat one element."""
    adjacent, repeats = alignment_of(shape[-1]), 1
    for op in path:
        before, after = op.operands[0].shape[-1], op.result.shape[-1]
        limit = alignment_of(after)
        if op.name == "tt.broadcast" and before == 1:
            repeats = limit
        elif op.name == "tle.extract_slice" and after > 1:
            limit = min(limit, alignment_of(op.operands[-1])) if op.attrs["strides"][-1] == 1 else 1
        adjacent, repeats = min(adjacent, limit), min(repeats, limit)
    return adjacent, repeats


class _Spreader(ir.Rewriter):
    def __init__(self, role: ir.Block) -> None:
        super().__init__()
        self.role = role
        self.vectors = Vectors()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name != "tle.write" or ir.ops.role_of(op) is not self.role or len(op.operands) > 2:
            return super().rewrite(op)
        tensor, buffer = op.operands
        layout = line_layout(buffer, widest_vector(buffer), WARPGROUP)
        if len(tensor.shape) != 2 or not _is_loaded(tensor):
            return super().rewrite(op)
        start = len(self.block.ops)
        self.made: dict[tuple[ir.Value, _Path], ir.Value] = {}
        spread = self._spread(tensor, (), layout)
        if not all(
            can_sample(new.operands[:2], tensor.shape, WARPGROUP) for new in self.block.ops[start:] if is_spread(new)
        ):
            return super().rewrite(op)
        self.op("tle.write", [spread, self[buffer]], layout=layout)
        return []

    def _spread(self, tensor: ir.Value, path: _Path, layout: Layout) -> ir.Value:
        if not tensor.shape:
            return self[tensor]
        if (tensor, path) not in self.made:
            self.made[tensor, path] = self._make(tensor, path, layout)
        return self.made[tensor, path]

    def _make(self, tensor: ir.Value, path: _Path, layout: Layout) -> ir.Value:
        op, type = tensor.op, ir.shaped(path[-1].result.shape if path else tensor.shape, tensor.element)
        if op and op.name in _MOVES and _is_loaded(tensor):
            return self._spread(op.operands[0], (op, *path), layout)
        if op and op.name in ir.ops.ELEMENTWISE and _is_loaded(tensor):
            return self.value(op.name, [self._spread(each, path, layout) for each in op.operands], type, **op.attrs)
        if not (op and op.name == "tt.load" and _has_plain_fill(op)):
            return self._moved(self[tensor], path)
        adjacent, repeats = _runs(tensor.shape, path)
        vector = self.vectors.widest(
            op.named.pointers, op.named.mask, min(adjacent, layout.vector, 16 // tensor.element.bytes)
        )
        attrs = {
            **op.attrs,
            "layout": layout,
            "vector": vector,
            "repeats": repeats if repeats >= layout.vector else None,
        }
        if attrs["repeats"] and repeats <= layout.reach(1):
            attrs["repeats"] = layout.vector
        self.location = op.location
        zeros = [self.constant(0, type)] if op.named.other else []
        return self.value(
            "tt.load", [*(self._moved(self[each], path) for each in op.operands[:2]), *zeros], type, **attrs
        )

    def _moved(self, tensor: ir.Value, path: _Path) -> ir.Value:
        for op in path:
            operands = [tensor, *self.mapped(op.operands[1:])]
            tensor = self.value(op.name, operands, ir.shaped(op.result.shape, tensor.element), **op.attrs)
        return tensor
