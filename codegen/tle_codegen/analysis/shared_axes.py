"""Which axes of which values are one axis, along which a group of ops can be computed in parts."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tle_codegen import ir
from tle_codegen.analysis.axes import OpAxis, parallel_axes
from tle_codegen.analysis.backward_slices import backward_slice

_INDEX_OPS = {*ir.ops.ELEMENTWISE, *ir.ops.SHAPING, "tt.make_range", "ub.poison"} - {"tt.cat"}


@dataclass(eq=False)
class SharedAxis:
    """One axis of a group of ops. A part of the group has the same part of every value in ``dims``."""

    group: AxisAnalysis
    #: The values that have the axis, and which of their own axes it is. Index tensors are not listed.
    dims: dict[ir.Value, int] = field(default_factory=dict)
    #: The ops that are cut. Each part repeats the others, control flow among them.
    cuts: dict[ir.Operation, OpAxis] = field(default_factory=dict)
    #: The ops that need more than their own part of a value, or cannot make a part. They rule out a split.
    blockers: list[ir.Operation] = field(default_factory=list)
    #: The values in ``dims`` that each part also makes whole: a loaded vector may lie along the rows and the columns.
    also_whole: set[ir.Value] = field(default_factory=set)

    @property
    def size(self) -> int:
        """The length of the axis, which the number of parts must divide. A reshape may join it with later axes."""
        cut = (pair for op, axis in self.cuts.items() for pair in zip(op.operands + op.results, axis))
        return math.gcd(*(value.shape[dim] for value, dim in (*cut, *self.dims.items()) if dim is not None))

    def shape_of_part(self, value: ir.Value, parts: int) -> tuple[int, ...]:
        return tuple(size // parts if dim == self.dims.get(value) else size for dim, size in enumerate(value.shape))


class AxisAnalysis:
    """The axes of a group of ops, which are given in program order and include all that is inside them.

    A tensor that is computed from ranges and scalars alone is an *index tensor*. Any part of one can be made anywhere,
    so it joins no axes: one range may number both the rows and the columns. Buffers must have been resolved.
    """

    def __init__(self, ops: Iterable[ir.Operation], whole: Container[ir.Value] = ()) -> None:
        """The ``whole`` values are made once, and each part takes the slices that it needs."""
        self.ops, self.whole = list(ops), whole
        self.all_ops = [inner for op in self.ops for inner in _walk(op)]
        self.defined = {value for op in self.all_ops for value in op.results}
        self.defined.update(arg for op in self.all_ops for region in op.regions for arg in region.args)
        #: The buffers that the group allocates or writes, which a part cannot take as given.
        self.own_buffers = {ir.root_of(buffer) for op in self.all_ops for buffer in ir.ops.buffers_written(op)}
        self.own_buffers.update(op.result for op in self.all_ops if op.name == "tle.alloc")
        used = [value for op in self.all_ops for value in op.operands]
        buffers = backward_slice(filter(ir.is_buffer, used), lambda value: value.defined_by("tle.subview"))
        views = [view for value in buffers if value not in self.defined and (view := value.defined_by("tle.subview"))]
        self.indices = _index_tensors(used + list(self.defined))
        self.edges = [(op, *edge) for op in self.all_ops for edge in ir.flow.region_edges(op) if edge[0].shape]
        #: The ops that link axes. Views from outside are among them, since two may be views of one buffer.
        self.links = {
            op: parallel_axes(op)
            for op in views + self.all_ops
            if op.name not in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS and not self.indices.intersection(op.results)
        }
        self.users: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        for op in self.links:
            for operand in op.operands:
                self.users[operand].append(op)
        self.sources: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        self.destinations: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for _, source, destination in self.edges:
            self.sources[destination].append(source)
            self.destinations[source].append(destination)

    def axis_of(self, *seeds: tuple[ir.Value, int]) -> SharedAxis:
        """The axis that these axes of values lie on. Several seeds join axes that the ops leave unrelated."""
        tracer = _Tracer(self)
        for value, dim in seeds:
            tracer.cut_value(value, dim)
            tracer.pending_uses.append((value, dim))
        return tracer.finish()

    def axis_through(self, op: ir.Operation, axis: OpAxis) -> SharedAxis:
        """The axis that one of an op's ``parallel_axes`` lies on."""
        tracer = _Tracer(self)
        tracer.cut_op(op, axis)
        return tracer.finish()

    @cached_property
    def axes(self) -> list[SharedAxis]:
        """Every axis of the group, blocked or not. Those of its last ops come first."""
        found: list[SharedAxis] = []
        for op in reversed(self.links):
            for axis in self.links[op]:
                if all(known.cuts.get(op) != axis for known in found):
                    found.append(self.axis_through(op, axis))
        return found

    def is_given(self, value: ir.Value) -> bool:
        """Whether each part can have all of a value, and any slice of it, without work for the other parts."""
        if ir.is_buffer(value):
            root = ir.root_of(value)
            return root not in self.own_buffers and root not in self.defined
        return value in self.indices or value in self.whole or value not in self.defined


def _walk(op: ir.Operation) -> Iterator[ir.Operation]:
    """Leaves out combiners, which work on scalars."""
    yield op
    for region in op.regions if op.name in ir.ops.CONTROL_FLOW else ():
        for inner in region.ops:
            yield from _walk(inner)


def _index_tensors(values: Sequence[ir.Value]) -> set[ir.Value]:
    def is_candidate(value: ir.Value) -> bool:
        return bool(value.shape and value.op and value.op.name in _INDEX_OPS and ir.ops.is_pure(value.op))

    tensors = [value for value in backward_slice(values, is_candidate) if value.shape]
    users: dict[ir.Value, list[ir.Value]] = defaultdict(list)
    for value in tensors:
        for operand in value.op.operands if value.op else ():
            users[operand].append(value)
    return set(tensors) - ir.flow.reachable((value for value in tensors if not is_candidate(value)), users)


class _Tracer:
    """What a cut op needs is cut first. Only then do the other users of cut values follow, if they can."""

    def __init__(self, group: AxisAnalysis) -> None:
        self.group = group
        self.axis = SharedAxis(group)
        self.pending_definitions: list[tuple[ir.Value, int]] = []
        self.pending_uses: deque[tuple[ir.Value, int]] = deque()
        self.needed_whole: set[ir.Value] = set()

    def cut_value(self, value: ir.Value, dim: int) -> None:
        if value not in self.axis.dims and value not in self.group.indices and value not in self.group.whole:
            self.axis.dims[value] = dim
            self.pending_definitions.append((value, dim))
            self.pending_uses.append((value, dim))

    def cut_op(self, op: ir.Operation, axis: OpAxis) -> None:
        self.axis.cuts[op] = axis
        for value, dim in zip(op.operands + op.results, axis):
            if dim is not None:
                self.cut_value(value, dim)
            elif value.shape and value not in self.needed_whole:
                self.needed_whole.update(backward_slice([value], self._is_repeatable))

    def _is_repeatable(self, value: ir.Value) -> bool:
        op = value.op
        is_plain = op is not None and (op.name in _INDEX_OPS or op.name == "tt.load") and not ir.ops.has_effects(op)
        return is_plain and bool(value.shape) and not self.group.is_given(value)

    def _follow(self, op: ir.Operation, value: ir.Value, dim: int) -> None:
        position = (op.operands + op.results).index(value)
        axis = next((axis for axis in self.group.links.get(op, ()) if axis[position] == dim), None)
        if axis and op not in self.axis.cuts:
            self.cut_op(op, axis)

    def finish(self) -> SharedAxis:
        group = self.group
        while self.pending_definitions or self.pending_uses:
            if self.pending_definitions:
                value, dim = self.pending_definitions.pop()
                if value.op:
                    self._follow(value.op, value, dim)
                # A loop's result and its argument are one variable, so they are cut together.
                for other in [*group.sources[value], *self._variable(value)]:
                    self.cut_value(other, dim)
                continue
            value, dim = self.pending_uses.popleft()
            for user in group.users[value]:
                if self.needed_whole.isdisjoint(user.results):
                    self._follow(user, value, dim)
            for destination in group.destinations[value]:
                self.cut_value(destination, dim)
        self.axis.blockers = list(dict.fromkeys(self._blockers()))
        return self.axis

    def _variable(self, value: ir.Value) -> list[ir.Value]:
        holder = value.owner if isinstance(value.owner, ir.Operation) else value.owner.parent
        if value not in self.group.defined or holder is None or holder.name not in ("scf.for", "scf.while"):
            return []
        arguments = ir.Loop.of(holder).carried if holder.name == "scf.for" else holder.regions[1].args
        return [other for pair in zip(arguments, holder.results) if value in pair for other in pair]

    def _blockers(self) -> Iterator[ir.Operation]:
        group, dims = self.group, self.axis.dims
        for op in group.links:
            values = op.operands + op.results
            axis = self.axis.cuts.get(op, (None,) * len(values))
            wrong = [value for value, dim in zip(values, axis) if dims.get(value) != dim and not group.is_given(value)]
            if wrong and not (
                op.name == "tt.expand_dims" and op not in self.axis.cuts and self._repeat(op.operands[0])
            ):
                yield op
            elif (
                op not in self.axis.cuts and ir.ops.pointers_written(op) and any(group.users.get(r) for r in op.results)
            ):
                yield op  # Only one part may make this atomic update, but all need its result.
        for op, source, destination in group.edges:
            differs = dims.get(source) != dims.get(destination) and not group.is_given(source)
            if differs or (ir.is_buffer(source) and not dims.keys().isdisjoint((source, destination))):
                yield op

    def _repeat(self, vector: ir.Value) -> bool:
        """Has each part make a whole vector as well as its part, if that takes only loads and elementwise ops."""
        needed = backward_slice([vector], lambda value: value in self.axis.dims and self._is_repeatable(value))
        cut = [value for value in needed if value in self.axis.dims and not self.group.is_given(value)]
        if not cut or not all(len(value.shape) == 1 and self._is_repeatable(value) for value in cut):
            return False
        self.axis.also_whole.update(cut)
        return True
