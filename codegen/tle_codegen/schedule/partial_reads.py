"""Reads only the part of a shared buffer that a kernel goes on to use."""

from __future__ import annotations

from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.passes import resolve_buffers


def read_in_part(function: ir.Function) -> ir.Function:
    """A slice of a buffer's value becomes the value of a view.

    Before::

        tt.func @f(%p: tensor<2x!tt.ptr<f32>>) {
          %b = tle.alloc {shared = True} : !tle.buffer<8xf32, UB>
          %whole = tle.to_tensor %b : tensor<8xf32>
          %four = arith.constant {value = 4} : i32
          %part = tle.extract_slice %whole, %four {strides = (1,)} : tensor<2xf32>
          tt.store %p, %part
          tt.return
        }

    After::

        tt.func @f(%p: tensor<2x!tt.ptr<f32>>) {
          %b = tle.alloc {shared = True} : !tle.buffer<8xf32, UB>
          %four = arith.constant {value = 4} : i32
          %view = tle.subview %b, %four {strides = (1,)} : !tle.buffer<2xf32, UB>
          %part = tle.to_tensor %view : tensor<2xf32>
          tt.store %p, %part
          tt.return
        }
    """
    return resolve_buffers(_Narrower(function).run(function))


class _Narrower(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        self.snapshots = Snapshots(function)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name not in ("tle.extract_slice", "tle.extract_element", "tt.reshape"):
            return super().rewrite(op)
        buffer, shape = self.snapshots.buffer_behind(op.operands[0], op), op.result.shape
        if buffer and op.name == "tle.extract_element":
            single = self.to_tensor(self.subview(self[buffer], self.mapped(op.operands[1:]), [1]))
            return [self.value("tt.unsplat", [single], op.result.type)]
        if buffer and op.name == "tle.extract_slice" and all(op.attrs["strides"]):
            view = self.subview(self[buffer], self.mapped(op.operands[1:]), shape, op.attrs["strides"])
            return [self.to_tensor(view)]
        if buffer and op.name == "tt.reshape" and buffer.shape[-len(shape) :] == shape:
            return [self.to_tensor(self.subview(self[buffer], [self.constant(0)] * len(buffer.shape), shape))]
        return super().rewrite(op)
