"""What the buffers that stay in L1 need late in the lowering."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import FOR_CUBE, is_in_l1
from tle_codegen.ascend.lowering.dots import READ_OPERAND
from tle_codegen.ascend.lowering.l1_buffers import dots_of
from tle_codegen.ascend.lowering.vendor_ops import VENDOR_LOAD
from tle_codegen.passes.buffer_values import buffers_to_values


def release_from_l1(function: ir.Function) -> ir.Function:
    """Turns a buffer into tensors after all, if a later pass has given it a reader that is no dot."""
    users = function.users()
    reads = (op for op in function.walk() if op.name == READ_OPERAND)
    allocs = {ir.root_of(op.operands[0]).op for op in reads if dots_of(op.result, users) is None}
    if not allocs:
        return function
    released = _Release(allocs)
    return buffers_to_values(released.run(function), keep=lambda alloc: alloc not in released.allocs)


def use_vendor_loads(function: ir.Function) -> ir.Function:
    """Spells as the vendor's own loads the writes to L1 that its compiler would get wrong. Runs on lowered IR.

    It takes a fill for vector work, unless that pads a buffer's only load. And it gives each copy the column offset of
    some view of the buffer, which may not have been computed yet.
    """
    return _VendorLoads(function).run(function)


class _VendorLoads(ir.Rewriter):
    def __init__(self, function: ir.Function) -> None:
        super().__init__()
        views = (op for op in function.walk() if op.name == "tle.subview" and is_in_l1(op.result))
        self.shifted = {view.named.buffer for view in views if ir.constant_of(view.operands[-1]) is None}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ("memory.fill", "tle.write") and is_in_l1(op.named.buffer):
            nowhere = self.value("ascend.workspace", [], ir.I64, area="nothing", bytes=0)
            return self.op("ascend.clear", [nowhere, self[op.named.buffer]]).results
        new = self.clone(op)
        if op.name == "memory.read_box" and ir.root_of(op.named.local) in self.shifted:
            new.attrs[VENDOR_LOAD] = True
        return new.results


class _Release(ir.Rewriter):
    def __init__(self, allocs: Collection[ir.Operation | None]) -> None:
        super().__init__()
        self.old = allocs
        #: The new allocations that stand for them.
        self.allocs: set[ir.Operation] = set()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        new = self.clone(op)
        if op in self.old:
            self.allocs.add(new)
        elif any(ir.root_of(operand).op in self.old for operand in op.operands):
            new.name = "tle.to_tensor" if op.name == READ_OPERAND else op.name
            new.attrs.pop(FOR_CUBE, None)
        return new.results
