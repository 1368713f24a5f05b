"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import meaning, move
from tle_codegen.check.memory import Part
from tle_codegen.check.numbers import Array, unsigned, untagged
from tle_codegen.check.ops.arithmetic import compute
from tle_codegen.check.poison import Elements, any_flawed, data_of, marked, without_broken_promises
from tle_codegen.check.races import Cells, Shadow, Visit
from tle_codegen.ir.ops import is_atomic


def active_elements(thread: Thread, op: ir.Operation, mask: Elements | None) -> Array | None:
    """The elements that a mask leaves on; ``None`` for all."""
    if mask is None:
        return None
    active = thread.defined(mask, op, "the mask")
    return None if np.count_nonzero(active) == active.size else active


def despite_promises(pointers: Elements, mask: Elements | None) -> tuple[Elements, Elements | None, Array | None]:
    """The operands of a load without the marks of broken promises, and the marks that its result gets instead."""
    if not any_flawed([pointers, mask]):
        return pointers, mask, None
    (pointers, of_pointers), (mask, of_mask) = map(without_broken_promises, (pointers, mask))
    return pointers, mask, np.maximum(of_pointers if mask is None else of_pointers * (data_of(mask) != 0), of_mask)


def vector_of(array: Array, active: Array | None) -> Array:
    return array.ravel() if active is None else array[active]


def read(thread: Thread, op: ir.Operation, pointers: Elements, active: Array | None, element: ir.ElementType) -> Array:
    """The values at the active elements, as a vector."""
    parts, values = _locate(thread, op, "reads", pointers, active, element)
    for part in parts:
        values[part.selected] = part.region.storage.elements(values.dtype)[part.index]
        if part.region.storage.may_race:
            shadow, visit = part.watch(thread, op)
            shadow.read(visit)
            if _acquires(thread, op):
                shadow.acquire(visit)
    return values


def write(
    thread: Thread, op: ir.Operation, pointers: Elements, value: Elements, active: Array | None, element: ir.ElementType
) -> None:
    """Of several elements with one address, the last wins."""
    parts, _ = _locate(thread, op, "writes", pointers, active, element)
    values = vector_of(thread.defined(value, op, "the value stored", active), active)
    if isinstance(element, ir.PointerType):
        values = untagged(values)
    for part in parts:
        _write_part(thread, op, part, values[part.selected])


def _write_part(thread: Thread, op: ir.Operation, part: Part, values: Array) -> None:
    storage = part.region.storage
    memory = storage.elements(values.dtype)
    if storage.may_race:
        shadow, visit = part.watch(thread, op)
        cells_per_element = part.element_size // storage.cell_size
        shadow.write(visit, lambda: (unsigned(memory[part.index]) == unsigned(values)).repeat(cells_per_element))
    thread.launch.progress += not thread.is_polling or memory[part.index].tobytes() != values.tobytes()
    memory[part.index] = values


@meaning("tt.load", "tt.atomic_load")
def load(
    thread: Thread, op: ir.Operation, pointers: Elements, mask: Elements = None, other: Elements = None
) -> Elements:
    pointers, mask, broken = despite_promises(pointers, mask)
    active = active_elements(thread, op, mask)
    loaded = spread(thread, op, read(thread, op, pointers, active, op.result.element), active, other)
    return loaded if broken is None else marked(loaded, broken)


@meaning("tt.store")
def store(thread: Thread, op: ir.Operation, pointers: Elements, value: Elements, mask: Elements = None) -> None:
    write(thread, op, pointers, value, active_elements(thread, op, mask), op.operands[1].element)


@meaning("tt.atomic_rmw", "tt.atomic_store")
def read_modify_write(
    thread: Thread, op: ir.Operation, pointers: Elements, value: Elements, mask: Elements = None
) -> Elements:
    active = active_elements(thread, op, mask)
    values = vector_of(thread.defined(value, op, "the operand", active), active)
    name, element = ir.ops.ATOMIC_ARITHMETIC.get(op.attrs.get("kind", "xchg")), op.operands[1].element

    def modify(old: Array, selected: Array) -> Array:
        return compute(thread, op, name, element, old, values[selected]) if name else values[selected]

    old = _update(thread, op, pointers, active, modify)
    return spread(thread, op, old, active) if op.results else None


@meaning("tt.atomic_cas")
def compare_and_swap(thread: Thread, op: ir.Operation, pointers: Elements, *operands: Elements) -> Elements:
    expected, values = (thread.defined(operand, op, "an operand").ravel() for operand in operands)

    def modify(old: Array, selected: Array) -> Array:
        return np.where(unsigned(old) == unsigned(expected[selected]), values[selected], old)

    return spread(thread, op, _update(thread, op, pointers, None, modify), None)


def _update(
    thread: Thread, op: ir.Operation, pointers: Elements, active: Array | None, modify: Callable[[Array, Array], Array]
) -> Array:
    """Replaces values in memory element by element, and returns those that were there."""
    parts, old = _locate(thread, op, "updates", pointers, active, op.operands[1].element)
    for part in parts:
        memory = part.region.storage.elements(old.dtype)
        if part.region.storage.may_race:
            record_update(thread, op, *part.watch(thread, op))
        for selected, index in rounds(np.arange(old.size)[part.selected], part.index):
            old[selected] = memory[index]
            memory[index] = modify(old[selected], selected)
            thread.launch.progress += memory[index].tobytes() != old[selected].tobytes()
    return old


def record_update(thread: Thread, op: ir.Operation, shadow: Shadow, visit: Visit) -> None:
    shadow.update(visit)  # What an atomic acquires orders what follows it, and not the atomic itself.
    if _acquires(thread, op):
        shadow.acquire(visit)
    if op.attrs.get("sem") in ("release", "acq_rel"):
        shadow.release(visit)


def rounds(selected: Array, index: Cells) -> Iterator[tuple[Array, Array]]:
    """Splits elements and their places in memory into rounds, in none of which a place occurs twice."""
    if isinstance(index, slice):
        yield selected, index
        return
    by_place = np.argsort(index, kind="stable")
    places = index[by_place]
    turns = np.arange(places.size) - np.searchsorted(places, places)
    by_turn = by_place[np.argsort(turns, kind="stable")]
    for chosen in np.split(by_turn, np.cumsum(np.bincount(turns))[:-1]):
        yield selected[chosen], index[chosen]


def _acquires(thread: Thread, op: ir.Operation) -> bool:
    """Kernels poll flags with volatile loads, and rely on them as on an acquire.

    An atomic whose result is unused might as well have run first, so it orders nothing, except as the fence after a
    poll that did not acquire.
    """
    acquires = op.attrs.get("sem") in ("acquire", "acq_rel") or bool(op.attrs.get("volatile"))
    if op in thread.plan.unobserved_atomics:
        return acquires and thread.has_polled_relaxed
    thread.has_polled_relaxed |= not acquires and is_atomic(op)
    return acquires


def show_to_warps(thread: Thread, op: ir.Operation, addresses: Array, size: int) -> None:
    touched = untagged(addresses)[:, None] + np.arange(size)
    thread.warps.access(op, None, touched.ravel(), writes=ir.ops.pointers_written(op) is not None)


def _locate(
    thread: Thread, op: ir.Operation, verb: str, pointers: Elements, active: Array | None, element: ir.ElementType
) -> tuple[list[Part], Array]:
    """Where the active elements point, and room for a value for each."""
    addresses = vector_of(thread.defined(pointers, op, "the address", active), active)
    parts = thread.launch.memory.locate(thread, op, verb, addresses, element.bytes)
    if thread.plan.is_scheduled and not op.declaration.queue:
        show_to_warps(thread, op, addresses, element.bytes)
    return parts, np.zeros(addresses.size, numbers.dtype_of(element))


def spread(thread: Thread, op: ir.Operation, values: Array, active: Array | None, other: Elements = None) -> Elements:
    """The op's result, from the values of its active elements."""
    if active is None:
        return values.reshape(op.result.shape)
    result = np.zeros(op.result.shape, values.dtype)
    result[active] = values
    if other is not None:
        return move(lambda loaded, fill: np.where(active, loaded, fill), result, other)
    if op.name in ("tt.load", "tle.buffer_load") and "zeros" in thread.launch.modes:
        return result
    cause = "the mask turns that element off" + (
        ", and there is no `other`" if op.name in ("tt.load", "tle.buffer_load") else ""
    )
    return marked(result, ~active * thread.launch.flaws.undefined(op, cause))
