"""Copies and dots that take effect only at a wait, and the barriers and fences around them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.ops import buffers, dots, global_memory
from tle_codegen.check.poison import Elements, Flawed, data_of


@meaning("tle.async_copy")
def async_copy(thread: Thread, op: ir.Operation, *operands: Any) -> None:
    source, destination, mask, other = buffers.crop_copy(thread, op, *operands)
    active = global_memory.active_elements(thread, op, mask)
    global_memory.show_to_warps(thread, op, global_memory.vector_of(data_of(source), active), destination.data.itemsize)
    written = ... if active is None or other is not None else active
    thread.warps.access(op, destination.allocation, destination.positions[written].ravel(), writes=True)
    thread.warps.start(op, lambda: buffers.copy(thread, op, *operands))


@meaning("tle.async_dot")
def async_dot(thread: Thread, op: ir.Operation, left: Any, right: buffers.Buffer, total: Elements = None) -> Elements:
    """The result is a placeholder, which is undefined to all ops but this one and ``tle.dot_result``."""
    element, products = op.result.element, thread.warps.products
    for side in (left, right):
        if isinstance(side, buffers.Buffer):
            thread.warps.access(op, side.allocation, side.positions.ravel(), writes=False)
            side.read(thread, op)  # Other threads may write neither before this nor until the wait.

    def multiply() -> None:
        sides = [side.read(thread, op) if isinstance(side, buffers.Buffer) else side for side in (left, right)]
        sides = [move(np.transpose, side) if flag else side for side, flag in zip(sides, op.attrs["transposed"])]
        start = np.zeros(op.result.shape, numbers.dtype_of(element)) if total is None else total
        start = products.pop(id(total), [start])[-1]
        products[id(placeholder)].append(dots.dot(thread, op, *sides, start))

    mark = thread.launch.flaws.undefined(op, "this dot is still running")
    placeholder = Flawed(numbers.garbage(op.result.shape, element), np.full(op.result.shape, mark))
    products[id(placeholder)] = [placeholder]
    thread.warps.start(op, multiply)
    return placeholder


@meaning("tle.dot_result")
def dot_result(thread: Thread, op: ir.Operation, accumulator: Elements) -> Elements:
    """A loop that made no trip hands on its plain initial value."""
    return thread.warps.products.pop(id(accumulator), [accumulator])[-1]


@meaning("tle.wait")
def wait(thread: Thread, op: ir.Operation) -> None:
    thread.warps.wait(op.attrs["queue"], op.attrs["pending"])


@meaning("tt.barrier")
def barrier(thread: Thread, op: ir.Operation) -> None:
    thread.warps.barrier()


@meaning("tle.fence")
def fence(thread: Thread, op: ir.Operation) -> None:
    thread.warps.fence()


@meaning("tle.free_buffers")
def free_buffers(thread: Thread, op: ir.Operation) -> None:
    thread.warps.free_buffers(op)
    for buffer in thread.program.placed.values():
        buffer.marks[...] = thread.launch.flaws.undefined(op, "the buffers have been freed")
