"""Chooses the copies into shared memory that TMA makes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, partial, reduce

from tle_codegen import ir
from tle_codegen.analysis.alias import writes_in
from tle_codegen.analysis.dependence import DependenceAnalysis, may_synchronise
from tle_codegen.analysis.footprints import Counts, shared_reads, shared_writes
from tle_codegen.analysis.refills import is_refill
from tle_codegen.analysis.uniformity import ClusterUniformity
from tle_codegen.gpu.context import GpuContext
from tle_codegen.gpu.declarations import DESCRIBED, MULTICAST
from tle_codegen.gpu.hopper.boxes import DenseBoxes
from tle_codegen.gpu.hopper.copies import is_zero, vector_of
from tle_codegen.ir.ops import is_shared, role_of
from tle_codegen.passes import simplify
from tle_codegen.passes.meshes import Mesh
from tle_codegen.schedule.waits import guarded_buffers

#: Each slot of a pipe has one bit in the register that says which phase its barrier is in.
_MAX_CAPACITY = 32
#: These order no access that a copy could miss: a pipe passes on only this kernel's writes, and an earlier kernel's
#: are complete for every proxy.
_HARMLESS = {*ir.ops.PIPE_OPS, "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"}


def may_use_tma(function: ir.Function, context: GpuContext, harmless: Collection[str] = _HARMLESS) -> bool:
    """An atomic or other code that synchronises with other programs would not order TMA's accesses."""
    return context.may_use_tma and not any(may_synchronise(op) for op in function.walk() if op.name not in harmless)


class BulkLoads:
    """Which of a function's ``tle.copy`` ops are loads that TMA can make."""

    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        self.boxes = DenseBoxes(function)
        self._dependences, self._writes = DependenceAnalysis(function, context.aliasing), writes_in(function)
        # A cluster's barrier, too, passes on only this kernel's writes.
        self._is_allowed = may_use_tma(function, context, {*_HARMLESS, "tle.cluster_barrier"})

    def accepts(self, op: ir.Operation) -> bool:
        """TMA reads through a proxy of its own, so it is kept from tensors that the kernel writes."""
        if not (self._is_allowed and op.name == "tle.copy" and is_shared(op.operands[1])):
            return False
        copy = ir.Copy.of(op)
        if ir.ops.is_remote(copy.dst):
            return False
        if ir.is_buffer(copy.src) or (copy.other and not is_zero(copy.other)) or not self.boxes.is_dense(copy):
            return False
        return not self._dependences.may_share_with_any(op, self._writes)


def zero_tails(function: ir.Function, context: GpuContext) -> ir.Function:
    """TMA fills the tail of a box with zeros, so a copy that would leave its tail undefined is made to do the same."""
    zeroer = _TailZeroer(function)
    candidate = zeroer.run(function)
    if not zeroer.zeroed:
        return function
    loads = BulkLoads(candidate, context)
    accepted = {old for old, new in zeroer.zeroed.items() if loads.accepts(new)}
    return simplify(_TailZeroer(function, accepted).run(function)) if accepted else function


class _TailZeroer(ir.Rewriter):
    def __init__(self, function: ir.Function, chosen: set[ir.Operation] | None = None) -> None:
        super().__init__()
        self.chosen = chosen
        self.writes = [(op, Counts().footprint(view)) for op in function.walk() for view in shared_writes(op)]
        self.zeroed: dict[ir.Operation, ir.Operation] = {}

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if not (self._has_undefined_tail(op) if self.chosen is None else op in self.chosen):
            return super().rewrite(op)
        copy, shape = ir.Copy.of(op), op.operands[0].shape
        masks = [
            self.along(self.compare("slt", self.arange(0, size), self.splat(self[extent], [size])), axis, shape)
            for axis, (size, extent) in enumerate(zip(shape, copy.extents))
        ]
        mask = reduce(partial(self.binary, "andi"), [*masks, *self.mapped(filter(None, [copy.mask]))])
        zeros = self.constant(0, ir.TensorType(shape, copy.dst.element))
        new = self.zeroed[op] = self.clone(op, [*self.mapped(copy[:2]), mask, zeros])
        new.attrs["bounded"] = False
        return []

    def _has_undefined_tail(self, op: ir.Operation) -> bool:
        if op.name != "tle.copy" or ir.is_buffer(op.operands[0]) or not is_shared(op.operands[1]):
            return False
        copy = ir.Copy.of(op)
        if copy.writes_every_element or (copy.other and not is_zero(copy.other)):
            return False
        footprint = Counts().footprint(copy.dst)
        return is_refill(footprint.root, [op], [other for other, part in self.writes if part.overlaps(footprint)])


def select_bulk_loads(function: ir.Function, context: GpuContext) -> ir.Function:
    return _Selector(function, context).run(function)


class _Selector(ir.Rewriter):
    """A load for the role's own use joins a queue. One for other roles completes on the barrier of a pipe's slot."""

    def __init__(self, function: ir.Function, context: GpuContext) -> None:
        super().__init__()
        self.function, self.context = function, context
        self.loads = BulkLoads(function, context)
        self.roles: dict[ir.Value, set[ir.Block | None]] = defaultdict(set)
        mesh = Mesh.of(function)
        self.cluster_size, self.multicasts = mesh.cluster_size if mesh else 0, False
        for op in function.walk():
            for view in shared_reads(op) + shared_writes(op):
                self.roles[ir.root_of(view)].add(role_of(op))

    @cached_property
    def guards(self) -> dict[ir.Value, ir.Value]:
        return guarded_buffers(self.function, self.context)

    @cached_property
    def uniformity(self) -> ClusterUniformity:
        return ClusterUniformity(self.function, self.cluster_size)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op is self.function.body.terminator and self.multicasts:
            self.op("tle.cluster_barrier", size=self.cluster_size)  # No program ends while it still sends.
        if not self.loads.accepts(op):
            return super().rewrite(op)
        copy, slot = ir.Copy.of(op), self._slot(op)
        if slot is None:
            if not op.hints.get(DESCRIBED) or isinstance(vector_of(copy, self.loads.boxes.vectors, self.context), int):
                return super().rewrite(op)
            slot = []  # The role waits for it before it signals, which still beats loading element by element.
        box = self.loads.boxes.emit(self, self.__getitem__, copy)
        assert box
        operands = [box.start, *self.mapped([copy.dst, *slot]), *box.axes, *box.mask]
        new = self.op("tle.bulk_fill" if slot else "tle.bulk_load", operands, evict=op.attrs.get("evict"))
        if op.hints.get(MULTICAST):
            self.context.multicasts = [location for location in self.context.multicasts if location != op.location]
            if obstacle := self._multicast_obstacle(op):
                self.context.fall_back(f"this is not multicast, because {obstacle}", op.location)
            else:
                new.attrs["multicast"], self.multicasts = self.cluster_size, True
        return []

    def _multicast_obstacle(self, copy: ir.Operation) -> str | None:
        """Each program gets the data at the same address, and on the same barrier of its queue, as the sender has."""
        if self.cluster_size < 2:
            return "the kernel names no mesh with a `block_cluster` of several programs"
        if not self.uniformity.has_same_operands(copy):
            advice = f"they may depend on `tl.program_id(0)` only through `tl.program_id(0) // {self.cluster_size}`"
            return f"its addresses, mask or view may differ between the programs of a cluster; {advice}"
        if not all(map(self.uniformity.runs_alike, filter(self.loads.accepts, self.function.walk()))):
            return "the programs of a cluster may differ in the copies that they make by TMA"
        return None

    def _slot(self, copy: ir.Operation) -> list[ir.Value] | None:
        """The pipe and the step that hand a copy to other roles: empty if none is needed, ``None`` if unknown."""
        root, role = ir.root_of(copy.named.dst), role_of(copy)
        if role is None or self.roles[root] <= {role, None}:
            return []
        if any(ir.root_of(view) is root for op in role.walk() for view in shared_reads(op)):
            return None
        if commit := _own_commit(copy):
            return commit.operands if self._has_own_barriers(root, commit) else None
        pipe = self.guards.get(root)
        if not (pipe and pipe.op) or pipe.op.attrs["capacity"] > _MAX_CAPACITY:
            return None
        place = copy
        while place.parent and not (held := _held_around(place, pipe)):
            place = next(place.ancestors())
            if place.name != "scf.if":
                return None
        # TMA is not ordered with the role's other writes to the same elements.
        footprint = Counts().footprint(copy.named.dst)
        others = (view for outer in held for op in outer.walk() if op is not copy for view in shared_writes(op))
        return None if any(footprint.overlaps(Counts().footprint(view)) for view in others) else held[0].operands

    def _has_own_barriers(self, root: ir.Value, commit: ir.Operation) -> bool:
        """Whether every write to a buffer has a barrier of its own, and each phase of this one is one such write.

        A role that reads the buffer must wait for this barrier, as no later arrival publishes what TMA writes.
        """
        ops, (pipe, step) = list(self.function.walk()), commit.operands
        assert pipe.op
        writes = (op for op in ops if root in map(ir.root_of, shared_writes(op)))
        commits = (op for op in ops if op.name == commit.name and op.operands[0] is pipe)
        waiting = {role_of(op) for op in ops if op.name == "tle.pipe_wait" and op.operands[0] is pipe}
        if any(role_of(op) not in {None, *waiting} for op in ops if root in map(ir.root_of, shared_reads(op))):
            return False
        is_plain = (
            pipe.op.attrs["arrivals"] == 1 and pipe.op.attrs["capacity"] <= _MAX_CAPACITY and step in self.mapping
        )
        return is_plain and all(map(_own_commit, writes)) and all(role_of(op) is role_of(commit) for op in commits)


def _own_commit(copy: ir.Operation) -> ir.Operation | None:
    """The commit that the author has named as the end of a copy."""
    assert copy.parent
    following = next(op for op in copy.parent.ops[copy.parent.ops.index(copy) + 1 :] if not ir.ops.is_pure(op))
    return following if following.attrs.get("ends_copy") else None


def _held_around(op: ir.Operation, pipe: ir.Value) -> list[ir.Operation]:
    """The ops of its block from the acquire before ``op`` to the commit of that step, if no other use lies between."""
    assert op.parent
    ops, place = op.parent.ops, op.parent.ops.index(op)
    uses = [index for index, outer in enumerate(ops) if any(pipe in inner.operands for inner in outer.walk())]
    first = max((use for use in uses if use <= place), default=place)
    last = min((use for use in uses if use > place), default=place)
    is_pair = (ops[first].name, ops[last].name) == ("tle.pipe_acquire", "tle.pipe_commit")
    return ops[first : last + 1] if is_pair and ops[first].operands == ops[last].operands else []
