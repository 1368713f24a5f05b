"""On-chip buffers: allocation, views, copies and arithmetic."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.analysis.footprints import share_storage
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.numbers import Array, unsigned
from tle_codegen.check.ops import global_memory
from tle_codegen.check.ops.arithmetic import compute
from tle_codegen.check.ops.shapes import window
from tle_codegen.check.poison import Elements, data_of, marked, marks_of, undefined_marks_of, worst
from tle_codegen.check.races import Shadow, Visit

#: For floats, signed integers and unsigned integers.
_ARITHMETIC = {
    "tle.add": ("arith.addf", "arith.addi", "arith.addi"),
    "tle.sub": ("arith.subf", "arith.subi", "arith.subi"),
    "tle.mul": ("arith.mulf", "arith.muli", "arith.muli"),
    "tle.div": ("arith.divf", "arith.divsi", "arith.divui"),
    "tle.max": ("arith.maxnumf", "arith.maxsi", "arith.maxui"),
    "tle.min": ("arith.minnumf", "arith.minsi", "arith.minui"),
}


@dataclass(frozen=True)
class Buffer:
    """NumPy views of the contents of an allocation, of their marks and of their positions in it.

    ``selected`` below is ``...`` for the whole view, or a mask of it.
    """

    allocation: ir.Value
    shadow: Shadow | None
    data: Array
    marks: Array
    positions: Array

    def view(self, index: Any) -> Buffer:
        return replace(self, data=self.data[index], marks=self.marks[index], positions=self.positions[index])

    def read(self, thread: Thread, op: ir.Operation, selected: Any = ...) -> Elements:
        """A snapshot of the whole view, of which only ``selected`` count as read."""
        self.show_to_warps(thread, op, selected, writes=False)
        if self.shadow:
            self.shadow.read(self.visit(thread, op, selected))
        return marked(self.data.copy(), self.marks)

    def write(self, thread: Thread, op: ir.Operation, value: Elements, selected: Any = ...) -> None:
        """``value`` holds the chosen elements only."""
        data = data_of(value)
        self.show_to_warps(thread, op, selected, writes=True)
        if self.shadow:
            visit = self.visit(thread, op, selected)
            self.shadow.write(visit, lambda: (unsigned(self.data[selected]) == unsigned(data)).ravel())
        thread.launch.progress += not thread.is_polling or self.data[selected].tobytes() != data.tobytes()
        self.data[selected] = data
        self.marks[selected] = marks_of(value)
        for other in thread.program.placed.values():
            if share_storage(self.allocation, other.allocation):
                other.marks[...] = thread.launch.flaws.undefined(op, "this has reused the buffer's storage")

    def show_to_warps(self, thread: Thread, op: ir.Operation, selected: Any, writes: bool) -> None:
        """An asynchronous op has done this as it started. Any other buffer than a shared one is a value."""
        if thread.plan.is_scheduled and ir.ops.is_shared(self.allocation) and not op.declaration.queue:
            thread.warps.access(op, self.allocation, self.positions[selected].ravel(), writes)

    def visit(self, thread: Thread, op: ir.Operation, selected: Any) -> Visit:
        return Visit(thread, op, self.positions[selected].ravel(), self._describe)

    def _describe(self, position: int) -> str:
        index = [int(coordinate) for coordinate in np.unravel_index(position, self.allocation.shape)]
        return f"index {index} of {name_of(self.allocation)}"


def name_of(allocation: ir.Value) -> str:
    return f"buffer `{allocation.name}`" if allocation.name else "a buffer"


@meaning("tle.alloc")
def alloc(thread: Thread, op: ir.Operation) -> Buffer:
    shape, size = op.result.shape, math.prod(op.result.shape)
    mark = thread.launch.flaws.undefined(
        op, f"it comes from an element of {name_of(op.result)} that nothing has written"
    )
    shadow = Shadow(size, is_scratch=True) if thread.plan.diagnose and thread.plan.is_concurrent else None
    contents = numbers.garbage(shape, op.result.element)
    buffer = Buffer(op.result, shadow, contents, np.full(shape, mark), np.arange(size).reshape(shape))
    if "address" in op.attrs:
        thread.program.placed[op] = buffer
    return buffer


@meaning("tle.subview")
def subview(thread: Thread, op: ir.Operation, buffer: Buffer, *offsets: Elements) -> Buffer:
    return buffer.view(window(thread, op, op.result.shape, offsets))


@meaning("tle.to_tensor")
def to_tensor(thread: Thread, op: ir.Operation, buffer: Buffer) -> Elements:
    return buffer.read(thread, op)


@meaning("tle.write")
def write(thread: Thread, op: ir.Operation, tensor: Elements, buffer: Buffer, mask: Elements = None) -> None:
    active = global_memory.active_elements(thread, op, mask)
    chosen = ... if active is None else active
    buffer.write(thread, op, move(lambda array: array[chosen], tensor), chosen)


@meaning(*_ARITHMETIC)
def arithmetic(thread: Thread, op: ir.Operation, left: Buffer, right: Buffer, result: Buffer) -> None:
    element = op.operands[0].element
    name = _ARITHMETIC[op.name][0 if element.is_float else 2 if op.attrs.get("unsigned") else 1]
    operands = left.read(thread, op), right.read(thread, op)
    value = compute(thread, op, name, element, *map(data_of, operands))
    result.write(thread, op, marked(value, worst(map(undefined_marks_of, operands))))


def crop_copy(thread: Thread, op: ir.Operation, source: Any, destination: Any, *rest: Elements) -> list[Any]:
    """The source, destination, mask and ``other`` of a copy, within its extents."""
    box = tuple(slice(max(0, thread.integer(extent, op, "an extent"))) for extent in rest[: len(op.named.extents)])
    mask, other = (*rest[len(box) :], None, None)[:2]
    return [_crop(operand, box) for operand in (source, destination, mask, other)]


@meaning("tle.copy")
def copy(thread: Thread, op: ir.Operation, *operands: Any) -> None:
    transfer(thread, op, *crop_copy(thread, op, *operands))


def transfer(thread: Thread, op: ir.Operation, source: Any, destination: Any, mask: Any, other: Any) -> None:
    element = next(filter(ir.is_buffer, op.operands)).element
    broken = None
    if not isinstance(source, Buffer):
        source, mask, broken = global_memory.despite_promises(source, mask)
    active = global_memory.active_elements(thread, op, mask)
    selected = ... if active is None else active

    if isinstance(source, Buffer):
        value = source.read(thread, op, selected)
    else:
        value = np.zeros_like(destination.data)
        loaded = global_memory.read(thread, op, source, active, element)
        value[selected] = loaded.reshape(value.shape) if active is None else loaded
    if active is not None and other is not None:
        value = move(partial(np.where, active), value, other)
        active, selected = None, ...
    if broken is not None:
        value = marked(value, broken)

    if isinstance(destination, Buffer):
        destination.write(thread, op, move(lambda array: array[selected], value), selected)
    else:
        global_memory.write(thread, op, destination, value, active, element)


def _crop(operand: Any, box: tuple[slice, ...]) -> Any:
    if operand is None or not box:
        return operand
    return operand.view(box) if isinstance(operand, Buffer) else move(lambda array: array[box], operand)
