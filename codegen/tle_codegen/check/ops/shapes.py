"""Ops that move elements: shapes, slices and gathers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tle_codegen import ir
from tle_codegen.check.interpreter import Thread, first_index
from tle_codegen.check.meanings import meaning, move, moving
from tle_codegen.check.numbers import Array
from tle_codegen.check.poison import Elements, data_of, marked, undefined_marks_of


@meaning("tt.make_range")
def make_range(thread: Thread, op: ir.Operation) -> Array:
    return np.arange(op.attrs["start"], op.attrs["end"], dtype=np.int32)


@moving("tt.splat")
def splat(op: ir.Operation, value: Array) -> Array:
    shape = op.result.shape
    return np.ndarray(shape, value.dtype, np.array(value), strides=(0,) * len(shape))


@moving("tt.broadcast")
def broadcast(op: ir.Operation, tensor: Array) -> Array:
    return np.broadcast_to(tensor, op.result.shape)


@moving("tt.unsplat")
@moving("tt.expand_dims")
@moving("tt.reshape")
def reshape(op: ir.Operation, tensor: Array) -> Array:
    return tensor.reshape(op.result.shape)


@moving("tt.trans")
def transpose(op: ir.Operation, tensor: Array) -> Array:
    return tensor.transpose(op.attrs["order"])


@moving("tt.join")
def join(op: ir.Operation, left: Array, right: Array) -> Array:
    return np.stack([left, right], axis=-1)


@meaning("tt.split")
def split(thread: Thread, op: ir.Operation, tensor: Elements) -> list[Elements]:
    return [move(lambda array: array[..., 0], tensor), move(lambda array: array[..., 1], tensor)]


@moving("tt.cat")
def concatenate(op: ir.Operation, left: Array, right: Array) -> Array:
    return np.concatenate([left, right])


@meaning("tt.gather")
def gather(thread: Thread, op: ir.Operation, tensor: Elements, indices: Elements) -> Elements:
    axis, shape = op.attrs["axis"], op.operands[0].shape
    positions, marks = data_of(indices).astype(np.int64), undefined_marks_of(indices)
    outside = ((positions < 0) | (positions >= shape[axis])) & (marks == 0)
    if thread.plan.diagnose and outside.any():
        message = f"this gathers index {positions[first_index(outside)]} along axis {axis}, outside the shape {shape}"
        raise thread.error("out-of-bounds", op, message)
    positions = positions.clip(0, shape[axis] - 1)
    return marked(move(lambda array: np.take_along_axis(array, positions, axis), tensor), marks)


def window(
    thread: Thread, op: ir.Operation, sizes: Sequence[int], offsets: Sequence[Elements]
) -> tuple[int | slice, ...]:
    """The NumPy index of a part of the op's first operand. Leading dimensions that ``sizes`` lacks are dropped."""
    whole = op.operands[0]
    starts = [thread.integer(offset, op, "an offset") for offset in offsets]
    dropped = len(starts) - len(sizes)
    strides = op.attrs.get("strides", ())
    spans = [1] * dropped + [(size - 1) * stride + 1 for size, stride in zip(sizes, strides)]
    clamped = [max(0, min(start, size - span)) for start, size, span in zip(starts, whole.shape, spans)]
    if thread.plan.diagnose and clamped != starts:
        last = [start + span - 1 for start, span in zip(starts, spans)]
        reach = f"index {starts}" if last == starts else f"indices {starts} to {last}"
        name = f"`{whole.name}`" if whole.name else "a buffer" if ir.is_buffer(whole) else "a tensor"
        raise thread.error("out-of-bounds", op, f"this takes {reach} of {name}, outside its shape {whole.shape}")
    kept = zip(clamped[dropped:], spans[dropped:], strides)
    return (*clamped[:dropped], *(slice(start, start + span, stride or 1) for start, span, stride in kept))


@meaning("tle.extract_slice")
def extract_slice(thread: Thread, op: ir.Operation, tensor: Elements, *offsets: Elements) -> Elements:
    index = window(thread, op, op.result.shape, offsets)
    return move(
        lambda array: np.broadcast_to(array[index], op.result.shape), tensor
    )  # a stride of 0 repeats an element


@meaning("tle.extract_element")
def extract_element(thread: Thread, op: ir.Operation, tensor: Elements, *indices: Elements) -> Elements:
    index = window(thread, op, (), indices)
    return move(lambda array: array[index], tensor)


@meaning("tle.insert_slice")
def insert_slice(thread: Thread, op: ir.Operation, tensor: Elements, part: Elements, *offsets: Elements) -> Elements:
    index = window(thread, op, op.operands[1].shape, offsets)

    def insert(whole: Array, inserted: Array) -> Array:
        result = whole.copy()
        result[index] = inserted
        return result

    return move(insert, tensor, part)
