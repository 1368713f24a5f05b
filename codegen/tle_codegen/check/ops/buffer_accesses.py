"""Loads, stores and atomics through pointers into a buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.numbers import Array, unsigned
from tle_codegen.check.ops.arithmetic import compute
from tle_codegen.check.ops.buffers import Buffer, name_of
from tle_codegen.check.ops.global_memory import active_elements, record_update, rounds, spread, vector_of
from tle_codegen.check.ops.meshes import cluster_of
from tle_codegen.check.poison import Elements, data_of, marked, marks_of, undefined_marks_of


class _Places(NamedTuple):
    """Where the elements of an access lie, whose type need not be the buffer's.

    ``indices`` has a row for each of them, and a column for each element of the buffer that it covers. If it covers
    only a part of one, ``part`` says which.
    """

    buffer: Buffer
    dtype: np.dtype
    indices: tuple[Array, ...]
    part: Array

    def rows(self, chosen: Array) -> _Places:
        return self._replace(indices=tuple(axis[chosen] for axis in self.indices), part=self.part[chosen])

    @property
    def marks(self) -> Array:
        return self.buffer.marks[self.indices].max(axis=1, initial=0)

    def _cells(self) -> Array:
        is_narrow = self.dtype.itemsize < self.buffer.data.itemsize
        return self.buffer.data[..., None].view(self.dtype if is_narrow else self.buffer.data.dtype)

    def get(self) -> Array:
        return np.ascontiguousarray(self._cells()[(*self.indices, self.part)]).view(self.dtype).ravel()

    def set(self, values: Array, marks: Array) -> None:
        cells = self._cells()
        cells[(*self.indices, self.part)] = np.ascontiguousarray(values)[:, None].view(cells.dtype)
        self.buffer.marks[self.indices] = marks[:, None]


def _locate(
    thread: Thread, op: ir.Operation, verb: str, buffer: Buffer, offsets: Elements, active: Array | None
) -> tuple[_Places, Array | None]:
    """The places of the active elements. Without diagnosis, those outside the buffer are turned off."""
    dtype, own = numbers.dtype_of(ir.ops.accessed_type(op)), buffer.data.itemsize
    starts = vector_of(np.asarray(thread.defined(offsets, op, "the address", active)), active).astype(np.int64)
    starts = starts[:, None] * dtype.itemsize
    rest = starts // own + np.arange(max(dtype.itemsize // own, 1))
    inside, index = rest >= 0, []
    for size, stride in zip(buffer.data.shape, buffer.data.strides):
        index.append(np.clip(rest // (stride // own), 0, size - 1))
        rest = rest - index[-1] * (stride // own)
    inside = (inside & (rest == 0)).all(axis=1)
    places = _Places(buffer, dtype, tuple(index), starts % own // dtype.itemsize)
    first = int(buffer.positions.flat[0])
    if first * own % dtype.itemsize and inside.size:
        raise thread.error("out-of-bounds", op, f"this view is not aligned to the {dtype.itemsize} bytes accessed")
    if inside.all():
        return places, active
    if thread.plan.diagnose:
        element, shape = first + int(starts[~inside][0, 0]) // own, buffer.data.shape
        extent = f"its shape {shape}" if shape == buffer.allocation.shape else f"its view of {shape} at element {first}"
        message = f"this {verb} element {element} of {name_of(buffer.allocation)}, outside {extent}"
        if starts[~inside][0, 0] == ir.ops.STRAY_OFFSET * dtype.itemsize:
            cause = "an index is outside its axis or far too large, or the pointer is misaligned"
            message = f"this {verb} {name_of(buffer.allocation)} outside {extent}: {cause}"
        thread.report("out-of-bounds", op, message)
    active = np.ones(op.operands[1].shape, bool) if active is None else np.array(active)
    active[active.copy()] = inside
    return places.rows(inside), active


def _result(thread: Thread, op: ir.Operation, values: Array, marks: Array, active: Array | None) -> Elements:
    all_marks = np.zeros(op.result.shape, np.int32)
    all_marks[np.ones(op.result.shape, bool) if active is None else active] = marks
    return marked(spread(thread, op, values, active), all_marks)


def _counterpart(thread: Thread, op: ir.Operation, view: Buffer, rank: int) -> Buffer:
    """The same view in another program of the cluster."""
    if rank not in cluster_of(thread):
        raise thread.error(
            "out-of-bounds", op, f"this reaches outside its cluster of {thread.plan.cluster_size} programs"
        )
    whole, first = cluster_of(thread)[rank][view.allocation], int(view.positions.flat[0])
    data, marks = (
        np.lib.stride_tricks.as_strided(theirs.ravel()[first:], ours.shape, ours.strides)
        for theirs, ours in ((whole.data, view.data), (whole.marks, view.marks))
    )
    return replace(view, shadow=whole.shadow, data=data, marks=marks)


def _on_each_peer(access: Callable[..., Elements]) -> Callable[..., Elements]:
    """Makes a remote access once for each program that it reaches."""

    def run(
        thread: Thread, op: ir.Operation, buffer: Buffer, offsets: Elements, mask: Elements, *rest: Elements
    ) -> Elements:
        if not op.attrs.get("remote"):
            return access(thread, op, buffer, offsets, mask, *rest)
        is_on, result = thread.defined(mask, op, "the mask"), None
        codes = (thread.defined(offsets, op, "the address", is_on) + ir.ops.PEER_UNIT // 2) >> ir.ops.PEER_SHIFT
        for code in np.unique(codes[is_on]).tolist() or [0]:
            view = _counterpart(thread, op, buffer, code - 1) if code else buffer
            part = access(thread, op, view, data_of(offsets) - code * ir.ops.PEER_UNIT, is_on & (codes == code), *rest)
            result = part if result is None else move(partial(np.where, codes == code), part, result)
        return result

    return run


@meaning("tle.buffer_load")
@_on_each_peer
def load(thread: Thread, op: ir.Operation, buffer: Buffer, offsets: Elements, mask: Elements) -> Elements:
    places, active = _locate(thread, op, "reads", buffer, offsets, active_elements(thread, op, mask))
    buffer.show_to_warps(thread, op, places.indices, writes=False)
    if buffer.shadow:
        buffer.shadow.read(buffer.visit(thread, op, places.indices))
    return _result(thread, op, places.get(), places.marks, active)


@meaning("tle.buffer_store")
@_on_each_peer
def store(thread: Thread, op: ir.Operation, buffer: Buffer, offsets: Elements, mask: Elements, value: Elements) -> None:
    """Of several elements with one address, the last wins."""
    places, active = _locate(thread, op, "writes", buffer, offsets, active_elements(thread, op, mask))
    values, marks = (vector_of(np.asarray(part(value)), active) for part in (data_of, marks_of))
    unchanged = unsigned(places.get()) == unsigned(values)
    buffer.show_to_warps(thread, op, places.indices, writes=True)
    if buffer.shadow:
        buffer.shadow.write(
            buffer.visit(thread, op, places.indices), lambda: unchanged.repeat(places.indices[0].shape[1])
        )
    thread.launch.progress += not (thread.is_polling and unchanged.all())
    places.set(values, marks)


@meaning("tle.buffer_atomic")
@_on_each_peer
def atomic(
    thread: Thread, op: ir.Operation, buffer: Buffer, offsets: Elements, mask: Elements, *operands: Elements
) -> Elements:
    places, active = _locate(thread, op, "updates", buffer, offsets, active_elements(thread, op, mask))
    values, *expected = (
        vector_of(np.asarray(thread.defined(each, op, "an operand", active)), active) for each in operands
    )
    buffer.show_to_warps(thread, op, places.indices, writes=True)
    if buffer.shadow:
        record_update(thread, op, buffer.shadow, buffer.visit(thread, op, places.indices))
    kind, old, marks = op.attrs["kind"], np.empty_like(values), np.zeros(values.size, np.int32)
    addresses = vector_of(np.asarray(data_of(offsets)), active)
    for chosen, _ in rounds(np.arange(values.size), addresses):
        here, new = places.rows(chosen), values[chosen]
        old[chosen], marks[chosen] = here.get(), here.marks
        if expected:
            new = np.where(unsigned(old[chosen]) == unsigned(expected[0][chosen]), new, old[chosen])
        elif kind != "xchg":
            new = compute(thread, op, ir.ops.ATOMIC_ARITHMETIC[kind], op.result.element, old[chosen], new)
        here.set(data_of(new), undefined_marks_of(marked(old[chosen], marks[chosen])) * (kind != "xchg"))
        thread.launch.progress += data_of(new).tobytes() != old[chosen].tobytes()
    return _result(thread, op, old, marks, active)
