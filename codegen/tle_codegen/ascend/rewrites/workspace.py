"""Moves the buffers that both kinds of core use to global memory, the only one that they share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.ascend.rewrites.events import core_of
from tle_codegen.linalg.text import row_major

_ALIGNMENT = 512


def padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def workspace_pointer(builder: ir.Builder, size: int, offset: int, element: ir.ElementType) -> ir.Value:
    """Points ``offset`` bytes into the ``size`` that each block has."""
    address = builder.binary("addi", builder.value("ascend.workspace", [], ir.I64, bytes=size), offset)
    return builder.value("tt.int_to_ptr", [address], ir.PointerType(element))


def tile_at(builder: ir.Builder, first: ir.Value, shape: Sequence[int], strides: Sequence[int]) -> ir.Value:
    pointers = builder.splat(first, shape)
    for axis, (size, stride) in enumerate(zip(shape, strides)):
        offsets = builder.along(builder.binary("muli", builder.arange(0, size), stride), axis, shape)
        pointers = builder.value("tt.addptr", [pointers, offsets], pointers.type)
    return pointers


def share_through_workspace(function: ir.Function) -> ir.Function:
    cores: dict[ir.Value, set[str | None]] = defaultdict(set)
    for op in function.walk():
        for buffer in ir.ops.buffers_read(op) + ir.ops.buffers_written(op):
            cores[ir.root_of(buffer)].add(core_of(op))
    offsets, size = {}, 0
    for root in (root for root, users in cores.items() if len(users) > 1):
        assert isinstance(root.type, ir.BufferType)
        offsets[root], size = size, size + padded(root.type.bytes)
    return _Sharer(offsets, size).run(function)


class _Sharer(ir.Rewriter):
    """An op on a shared buffer works on a private copy of its part, which is fetched before it and stored after it."""

    def __init__(self, offsets: dict[ir.Value, int], size: int) -> None:
        super().__init__()
        self.offsets = offsets
        self.size = size

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        read, written = ir.ops.buffers_read(op), ir.ops.buffers_written(op)
        private = {
            buffer: self.value("tle.alloc", [], buffer.type)
            for buffer in dict.fromkeys(read + written)
            if ir.root_of(buffer) in self.offsets
        }
        is_partial = op.name == "tle.copy" and not ir.Copy.of(op).writes_every_lane
        for buffer, copy in private.items():
            if buffer in read or is_partial:
                self.copy(ir.Copy(self._pointers(buffer), copy))
        results = self.clone(op, [private.get(operand) or self[operand] for operand in op.operands]).results
        for buffer in filter(private.__contains__, written):
            self.copy(ir.Copy(private[buffer], self._pointers(buffer)))
        return results

    def _pointers(self, buffer: ir.Value) -> ir.Value:
        root, view, rank = ir.root_of(buffer), buffer.defined_by("tle.subview"), len(buffer.shape)
        first, strides = workspace_pointer(self, self.size, self.offsets[root], root.element), row_major(root.shape)
        for offset, stride in zip(self.mapped(view.operands[1:]) if view else (), strides):
            first = self.value("tt.addptr", [first, self.binary("muli", offset, stride)], first.type)
        steps = view.attrs["strides"][-rank:] if view else (1,) * rank
        return tile_at(self, first, buffer.shape, [stride * step for stride, step in zip(strides[-rank:], steps)])
