"""Copies and dots that take effect only at a wait, and the barriers and fences around them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.ops import buffers, dots, global_memory
from tle_codegen.check.poison import Elements, Flawed, data_of, marked, marks_of

_VECTOR_BYTES = 16


@meaning("tle.async_copy")
def async_copy(thread: Thread, op: ir.Operation, *operands: Any) -> None:
    source, destination, mask, other = buffers.crop_copy(thread, op, *operands)
    active = global_memory.active_elements(thread, op, mask)
    global_memory.show_to_warps(thread, op, global_memory.vector_of(data_of(source), active), destination.data.itemsize)
    written = ... if active is None or other is not None else active
    thread.warps.access(op, destination.allocation, destination.positions[written].ravel(), writes=True)
    thread.warps.start(op, lambda: buffers.copy(thread, op, *operands))


@meaning(*ir.ops.BULK_COPIES)
def bulk_copy(thread: Thread, op: ir.Operation, *operands: Any) -> None:
    """A load gives zeros for the elements that do not exist, and a store leaves out whole vectors of them."""
    value_of, named = dict(zip(op.operands, operands)), op.named
    buffer, size, take_effect = operands[1], op.operands[1].element.bytes, lambda: None
    if not named.mask or thread.integer(value_of[named.mask], op, "the mask"):
        box, is_store = (
            [thread.integer(value_of[part], op, "the box") for part in named.box],
            op.name == "tle.bulk_store",
        )
        box[-2] += -box[-2] % (_VECTOR_BYTES // size) * is_store
        offsets, exists = _box(box, buffer.data.shape)
        start = move(partial(np.broadcast_to, shape=offsets.shape), operands[0])
        pointers = marked(data_of(start) + offsets * size, marks_of(start))
        global_memory.show_to_warps(thread, op, data_of(pointers)[exists], size)
        thread.warps.access(op, buffer.allocation, buffer.positions.ravel(), writes=not is_store)
        sides = (buffer, pointers, exists, None) if is_store else (pointers, buffer, exists, np.zeros_like(buffer.data))
        take_effect = partial(_land, thread, thread.iterations, op, sides)
    if op.name == "tle.bulk_fill":
        slot = id(value_of[named.pipe]), thread.integer(value_of[named.step], op, "the step")
        thread.warps.fills.setdefault(slot, []).append((op, take_effect))
    else:
        thread.warps.start(op, take_effect)


def _land(thread: Thread, iterations: Any, op: ir.Operation, sides: tuple[Any, ...]) -> None:
    """A copy belongs to the iteration that started it."""
    thread.iterations, current = iterations, thread.iterations
    buffers.transfer(thread, op, *sides)
    thread.iterations = current


def _box(parts: list[int], shape: tuple[int, ...]) -> tuple[numbers.Array, numbers.Array]:
    """How many elements from the start each element of a box lies, and whether it exists."""
    indices, sizes, strides = np.reshape(parts, (-1, 3)).T
    positions = np.moveaxis(np.indices(shape), 0, -1)
    return positions @ strides, ((positions + indices >= 0) & (positions + indices < sizes)).all(-1)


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
