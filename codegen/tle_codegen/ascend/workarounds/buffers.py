"""Gives each write of a buffer storage of its own, by way of tensors, unless the buffer has to stay in place.

The vendor compiler follows what flows through tensors, but hardly what flows through memory. It miscompiles a buffer
that is written twice, in parts, or for another core, and a load overwrites the elements next to its own. As a tensor,
each write is a value of its own, and each copy into the buffer later gets an allocation of the TLE dialect.
"""

from __future__ import annotations

from collections import defaultdict

from tle_codegen import ir
from tle_codegen.analysis.pointers import PointerAnalysis
from tle_codegen.analysis.reaching_writes import Writes
from tle_codegen.analysis.units import FOR_CUBE
from tle_codegen.ascend.chips import BLOCK_BYTES
from tle_codegen.ascend.context import AscendContext
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.lowering.multi_buffering import MULTI_BUFFER
from tle_codegen.passes.buffer_values import buffers_to_values


def buffers_to_tensors(function: ir.Function, context: AscendContext) -> ir.Function:
    kept = _moved_by_rows(function, context)
    kept |= {op for op in function.walk() if FOR_CUBE in op.attrs}
    is_safe = Fault.BUFFER_DATAFLOW not in context.faults
    return buffers_to_values(function, lambda alloc: is_safe or alloc in kept, Writes(function).fresh)


def _moved_by_rows(function: ir.Function, context: AscendContext) -> set[ir.Operation]:
    """The UB buffers that are filled or emptied in place, a few whole rows at a time."""
    analysis = PointerAnalysis(function)
    uses: dict[ir.Value, list[tuple[ir.Operation, ir.Value]]] = defaultdict(list)
    for op in function.walk():
        for buffer in filter(ir.is_buffer, op.operands if op.name != "tle.subview" else ()):
            uses[ir.root_of(buffer)].append((op, buffer))

    def is_plain(op: ir.Operation, buffer: ir.Value) -> bool:
        if op.name != "tle.copy":
            return op.name in ("tle.to_tensor", "tle.write") and buffer is ir.root_of(buffer)
        access = analysis.access(op)
        whole_rows = access is not None and access.strides[-1] == 1 and not access.looped and not access.conditions
        is_safe = (_has_whole_rows(buffer) and _is_unbounded(op)) or Fault.PARTIAL_ROW_LOAD not in context.faults
        return whole_rows and is_safe and MULTI_BUFFER not in op.hints

    return {
        root.op
        for root, found in uses.items()
        if root.op
        and isinstance(root.type, ir.BufferType)
        and root.type.space is ir.Space.UB
        and any(buffer is not root for _, buffer in found)
        and all(is_plain(*use) for use in found)
    }


def _has_whole_rows(buffer: ir.Value) -> bool:
    root, view = ir.root_of(buffer), buffer.defined_by("tle.subview")
    aligned = root.shape[-1] * root.element.bytes % BLOCK_BYTES == 0
    return aligned and buffer.shape[-1] == root.shape[-1] and (view is None or set(view.attrs["strides"]) == {1})


def _is_unbounded(copy: ir.Operation) -> bool:
    parts = ir.Copy.of(copy)
    return all(ir.constant_of(extent) == size for extent, size in zip(parts.extents, parts.src.shape))
