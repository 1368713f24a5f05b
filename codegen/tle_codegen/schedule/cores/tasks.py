"""Cuts the work of the vector cores into tasks, each task between the cores, and each core's half into strips."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.shared_axes import AxisAnalysis, SharedAxis
from tle_codegen.analysis.units import VECTOR
from tle_codegen.ir.ops import VECTOR_UNITS
from tle_codegen.schedule.cores.phases import Phase, Plan, Storage, location_of, refuse
from tle_codegen.schedule.cores.sums import bytes_of

#: The copies of each load, so that the next strip arrives while this one is computed.
LOAD_COPIES = 2
#: Vector instructions and copies start at multiples of this many bytes.
_BLOCK_BYTES = 32
#: The share of a core's memory in which values may stay between tasks.
_KEPT_SHARE = 0.4
_MAX_CONSTANT_BYTES = 8192


@dataclass(eq=False)
class Task:
    """Ops on whole tiles, which start with the reads of all storage and end with the writes."""

    ops: list[ir.Operation]
    #: By the buffer that stands for it in the ops.
    storage: dict[ir.Value, Storage]
    #: The ops with effects, as the kernel has them.
    effects: list[ir.Operation]
    #: The axis that the cores share. Without one each computes all, and the first writes to global memory.
    axis: SharedAxis | None = None
    #: Into how many parts each core cuts its half.
    strips: int = 1

    @cached_property
    def data(self) -> set[ir.Value]:
        """The tensors that take memory. Addresses take none."""
        written = [value for op in self.writes for value in op.operands if not _is_address(value, op)]
        found = backward_slice(written, lambda value: value.shape and not _is_loaded(value))
        inner = (value for op in self.ops for each in op.walk() if each is not op for value in each.results)
        return {value for value in (*found, *inner) if value.shape and isinstance(value.element, ir.ScalarType)}

    @property
    def writes(self) -> list[ir.Operation]:
        return list(filter(ir.ops.has_effects, self.ops))

    def ops_of_strips(self, axis: SharedAxis) -> list[ir.Operation]:
        """The ops that are cut, and those that need what only a strip makes, such as a scalar from a cut loop."""
        ops: list[ir.Operation] = []
        made: set[ir.Value] = set()
        for op in self.ops:
            is_cut = any(inner in axis.cuts or not axis.dims.keys().isdisjoint(inner.results) for inner in op.walk())
            if is_cut or not made.isdisjoint(ir.flow.captured_values(op)):
                ops.append(op)
                made.update(set(op.results) - axis.also_whole)
        return ops

    def can_share(self, axis: SharedAxis) -> bool:
        """No strip may repeat a write to a buffer, as the next one would read it."""
        writes = (op for op in self.ops_of_strips(axis) if op.name == "tle.write")
        return bool(self.divisions(axis)) and all(op in axis.cuts for op in writes)

    def layout(self, axis: SharedAxis | None) -> dict[Storage, int | None]:
        """How an axis divides the storage that is the vector cores' own."""
        return {own: axis.dims.get(buffer) if axis else None for buffer, own in self.storage.items() if own.scope}

    def footprint(self, axis: SharedAxis | None, parts: int) -> int:
        """The bytes that one part needs: all copies of what it loads, what it stores, and the most that is live."""

        def size(value: ir.Value) -> int:
            *rows, columns = axis.shape_of_part(value, parts) if axis else value.shape
            return math.prod(rows) * -(-columns * value.element.bytes // _BLOCK_BYTES) * _BLOCK_BYTES

        def is_moved(op: ir.Operation) -> bool:
            return not any(self.storage[value].on_chip for value in op.operands if value in self.storage)

        ops = [inner for op in self.ops for inner in op.walk()]
        last_use = {value: position for position, op in enumerate(ops) for value in op.operands}
        fixed, peak, live = 0, 0, set[ir.Value]()
        for position, op in enumerate(ops):
            made = self.data.intersection(op.results)
            if any(map(_is_loaded, made)):
                fixed += LOAD_COPIES * sum(map(size, made)) * is_moved(op)
            elif op.name in ("tle.write", "tt.store", "tt.atomic_rmw") and op.operands[0].shape:
                value = op.operands[op.name != "tle.write"]
                fixed += 0 if _is_loaded(value) or not is_moved(op) else size(value)
            elif op.name not in ("tt.expand_dims", "tt.broadcast", "tt.splat"):
                live |= made
            peak = max(peak, sum(map(size, live)))
            live = {value for value in live if last_use.get(value, 0) > position}
        return fixed + peak

    def divisions(self, axis: SharedAxis) -> list[int]:
        """The numbers of parts that leave every part aligned, and as many for each core."""
        ends = [value for value, dim in axis.dims.items() if ir.is_buffer(value) and dim == len(value.shape) - 1]
        return [
            parts
            for parts in range(VECTOR_UNITS, axis.size + 1, VECTOR_UNITS)
            if axis.size % parts == 0
            and all(value.shape[-1] // parts * value.element.bytes % _BLOCK_BYTES == 0 for value in ends)
            and (parts == VECTOR_UNITS or axis.size // parts >= 8 or all(len(value.shape) > 1 for value in axis.dims))
        ]


def _is_loaded(value: ir.Value) -> bool:
    return value.defined_by("tt.load", "tle.to_tensor") is not None


def _is_address(value: ir.Value, op: ir.Operation) -> bool:
    return ir.is_buffer(value) or (not op.regions and op.name != "tle.write" and value is not op.operands[1])


def plan_tasks(plan: Plan, order: Sequence[ir.Operation]) -> dict[Phase, list[Task]]:
    """The tasks of each vector phase. ``order`` is all ops in program order. Raises :class:`Unsuited`."""
    phases = (phase for block in plan.phases for phase in plan.phases_of(block) if phase.unit == VECTOR)
    tasks = {phase: [_outline(plan, phase, group, order) for group in _groups(plan, phase)] for phase in phases}
    everything = [task for some in tasks.values() for task in some]
    room = plan.cores.room("UB")
    _choose_axes(everything, room)
    room -= _keep_on_chip(everything, int(room * _KEPT_SHARE))
    for task in everything:
        if axis := task.axis:
            divisions = task.divisions(axis)
            # What is the same in every trip may be hoisted out of all loops, and then stays in memory.
            limit = room if any(map(_is_loaded, task.data)) else _MAX_CONSTANT_BYTES
            parts = next((parts for parts in divisions if task.footprint(axis, parts) <= limit), divisions[-1])
            task.strips = parts // VECTOR_UNITS
    return tasks


_Root = ir.Operation | tuple[ir.Value, Storage]


def _needed(root: _Root) -> list[ir.Value]:
    return ir.flow.captured_values(root) if isinstance(root, ir.Operation) else [root[0]]


def _groups(plan: Plan, phase: Phase) -> list[list[_Root]]:
    """The phase's effects and writes, joined where they share a placed value or storage, or gather the same rows."""
    groups: list[tuple[set[object], list[_Root]]] = []
    roots: list[_Root] = [*phase.effects, *phase.writes]
    for root in roots:
        inputs = plan.inputs(_needed(root), phase)
        values = plan.placed.intersection(inputs)
        keys: set[object] = {plan.stored[value] if plan.is_read(value, phase) else value.op for value in values}
        if isinstance(root, tuple) and root[0].defined_by("tt.load") and root[1] is plan.operands.get(root[0]):
            indices = (value for value in inputs if value.defined_by("tt.load") and value is not root[0])
            keys |= {(value, root[0].shape[0]) for value in indices}
        keys.add(root if isinstance(root, ir.Operation) else root[1])
        joined = [group for group in groups if not keys.isdisjoint(group[0])]
        groups = [group for group in groups if group not in joined]
        groups.append((keys.union(*(group[0] for group in joined)), [*(r for group in joined for r in group[1]), root]))
    return [members for _, members in groups]


def _outline(plan: Plan, phase: Phase, roots: list[_Root], order: Sequence[ir.Operation]) -> Task:
    values = plan.inputs((value for root in roots for value in _needed(root)), phase)
    effects = [root for root in roots if isinstance(root, ir.Operation)]
    ops = {value.op for value in values if not plan.is_read(value, phase)} | set(effects)
    copier, storage = ir.Rewriter(), {}
    for value in (value for value in values if plan.is_read(value, phase)):
        copier.location, source = location_of(value), plan.stored[value]
        storage[source.buffer] = source
        copier.bind([value], [copier.to_tensor(source.buffer)])
        copier[value].name = value.name
    copier.rewrite_ops(op for op in order if op in ops)
    for value, target in (root for root in roots if isinstance(root, tuple)):
        copier.location, storage[target.buffer] = location_of(value), target
        copier.op("tle.write", [copier[value], target.buffer])
    return Task(copier.block.ops, storage, effects)


def _choose_axes(tasks: list[Task], room: int) -> None:
    """All tasks must divide the cores' own storage alike. The largest choose first, and prefer rows."""
    options = {task: _options(task, room) for task in tasks}
    for chooser in sorted(tasks, key=lambda task: -task.footprint(None, 1)):
        _narrow(options)
        chooser.axis = options[chooser][0]
        options[chooser] = [chooser.axis]
    _narrow(options)


def _options(task: Task, room: int) -> list[SharedAxis | None]:
    def rank(axis: SharedAxis) -> tuple[int, int]:
        return sum(bytes_of(value) for value in task.data - axis.dims.keys()), max(axis.dims.values(), default=0)

    group = AxisAnalysis(task.ops)
    found = sorted((axis for axis in group.axes if not axis.blockers), key=rank)
    joined = [wider for axis in found if (wider := _widened(axis, found)) is not axis]
    axes = list(filter(task.can_share, joined + found))
    # A constant has no axes, so its footprint counts all of it, though each strip makes only its own part.
    is_fill = all(ir.constant_of(value) is not None for value in task.data)
    fitting = [axis for axis in axes if is_fill or task.footprint(axis, task.divisions(axis)[-1]) <= 2 * room]
    is_small = all(len(value.shape) < 2 or min(value.shape) == 1 for value in task.data)
    return [*sorted(fitting, key=rank), *([None] if is_small else [])]


def _widened(axis: SharedAxis, others: list[SharedAxis]) -> SharedAxis:
    """An axis with those of its size that no op relates to it, as the rows of two results that share only a scalar."""
    for other in others:
        if other.dims and other.size == axis.size and axis.dims.keys().isdisjoint(other.dims):
            wider = axis.group.axis_of(*axis.dims.items(), *other.dims.items())
            axis = axis if wider.blockers else wider
    return axis


def _narrow(options: dict[Task, list[SharedAxis | None]]) -> None:
    """Drops each option for which another task has no match."""
    count = -1
    while count != (count := sum(map(len, options.values()))):
        allowed: dict[Storage, set[int | None]] = {}
        for task, axes in options.items():
            if not axes:
                refuse("this work has no axis along which the vector cores can share it", task.ops[-1])
            for own in task.layout(None):
                dims = {task.layout(axis)[own] for axis in axes}
                allowed[own] = allowed.get(own, dims) & dims
        for task, axes in options.items():
            options[task] = [
                axis for axis in axes if all(dim in allowed[own] for own, dim in task.layout(axis).items())
            ]


def _keep_on_chip(tasks: Iterable[Task], room: int) -> int:
    """Puts the smallest of the cores' own storage into their memories, and returns the bytes that it takes."""
    layout = {own: dim for task in tasks for own, dim in task.layout(task.axis).items()}
    sizes = {
        own: bytes_of(own.value) * own.depth // (1 if dim is None else VECTOR_UNITS) for own, dim in layout.items()
    }
    used = 0
    for own in sorted(layout, key=sizes.__getitem__):
        own.dim = layout[own]
        own.on_chip = own.dim is None or used + sizes[own] <= room
        used += sizes[own] * own.on_chip
    return used
