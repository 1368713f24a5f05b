"""``dsa.pipeline``: a buffer that each iteration fills anew becomes a ring, and is filled some iterations ahead."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.dependence import DependenceAnalysis, may_synchronise
from tle_codegen.analysis.footprints import Counts, is_async_copy, window_of_view
from tle_codegen.analysis.refills import is_refill
from tle_codegen.pipeline import Context
from tle_codegen.schedule.lookahead import Lookahead, Slice, can_run_early

NOT_PIPELINED = "the loop is not pipelined, because this may read what the loop has written"


def multi_buffer(function: ir.Function, context: Context, fits: Callable[[ir.Function], bool]) -> ir.Function:
    """Stages are dropped until the result ``fits`` in shared memory. In outline, with three stages::

        for i in range(n):              copy(tile(0), ring[0])
            copy(tile(i), buffer)       copy(tile(1), ring[1])
            use(buffer)                 for i in range(n):
                                            use(ring[i % 3])
                                            copy(tile(i + 2), ring[(i + 2) % 3], mask=i + 2 < n)

    ``place_waits`` then makes each use wait for its copy.
    """
    fills = _choose_fills(function, context)
    # Loops that share a buffer must all be pipelined or none, so one limit holds for all.
    for limit in range(max((loop.attrs["pipeline"] for loop in fills), default=1), 0, -1):
        stages = {loop: min(loop.attrs["pipeline"], limit) for loop in fills}
        pipelined = _Pipeliner(fills if limit > 1 else {}, stages).run(function)
        if limit == 1 or fits(pipelined):
            break
    for loop, count in stages.items():
        if count < loop.attrs["pipeline"]:
            message = f"shared memory holds only {count} of the loop's {loop.attrs['pipeline']} stages"
            context.fall_back(message, loop.location)
    return pipelined


def _root(copy: ir.Operation) -> ir.Value:
    return ir.root_of(copy.named.dst)


def _touches(op: ir.Operation, root: ir.Value) -> bool:
    return op.name != "tle.subview" and any(ir.root_of(operand) is root for operand in op.operands)


def _choose_fills(function: ir.Function, context: Context) -> dict[ir.Operation, list[ir.Operation]]:
    """For each loop, the copies that can be made ahead."""
    candidates: dict[ir.Value, dict[ir.Operation, list[ir.Operation]]] = defaultdict(dict)
    dependences = DependenceAnalysis(function, context.aliasing)
    for loop in function.walk():
        if loop.name != "scf.for" or (loop.attrs.get("pipeline") or 0) <= 1:
            continue
        if read := dependences.dependent_read(loop):
            context.fall_back(NOT_PIPELINED, read.location)
        else:
            body = loop.regions[0]
            copies = [op for op in body.ops if is_async_copy(op) or op.name == "tle.bulk_load"]
            for root in dict.fromkeys(map(_root, copies)):
                users = (op for op in body.walk() if _touches(op, root))
                candidates[root][loop] = list(itertools.takewhile(copies.__contains__, users))
    fills: dict[ir.Operation, list[ir.Operation]] = defaultdict(list)
    for root, loops in candidates.items():
        accesses = [op for op in function.walk() if _touches(op, root)]
        obstacles = [_obstacle(root, loop, copies, accesses) for loop, copies in loops.items()]
        if any(sum(outer in loops for outer in op.ancestors()) != 1 for op in accesses):
            obstacles.insert(0, "it is also used outside the loop")
        if obstacle := next(filter(None, obstacles), None):
            message = f"`{root.name}` is not multi-buffered, because {obstacle}"
            context.fall_back(message, next(iter(loops)).location)
        else:
            for loop, copies in loops.items():
                fills[loop] += copies
    return {loop: [op for op in loop.regions[0].ops if op in copies] for loop, copies in fills.items()}


def _obstacle(
    root: ir.Value, loop: ir.Operation, copies: list[ir.Operation], accesses: list[ir.Operation]
) -> str | None:
    if not copies:
        return "an iteration uses it before filling it"
    if wait := next(filter(may_synchronise, loop.walk()), None):
        if wait.name in ir.ops.ATOMICS:
            return 'the loop has an atomic that may order its loads: one whose result is used, or not sem="relaxed"'
        return "the loop may wait for another role or program"
    if not all(map(can_run_early, Slice.of(loop, _inputs(copies)).ops)):
        return "the copy's addresses or mask depend on the loop's results"
    if not is_refill(root, copies, [op for op in accesses if root in map(ir.root_of, ir.ops.buffers_written(op))]):
        return "an iteration may see what an earlier one left in it"
    return None


def _inputs(copies: Iterable[ir.Operation]) -> list[ir.Value]:
    return [value for copy in copies for value in copy.operands if value is not _root(copy)]


def _ring_sizes(fills: dict[ir.Operation, list[ir.Operation]], stages: dict[ir.Operation, int]) -> dict[ir.Value, int]:
    in_order = sorted(fills, key=stages.__getitem__)
    return {_root(copy): stages[loop] for loop in in_order for copy in fills[loop]}


def _after_first_use(ops: Sequence[ir.Operation], copies: Sequence[ir.Operation]) -> int:
    """Where the body starts the next copies: the previous slot is free there, and a running dot hides their cost."""
    roots = set(map(_root, copies))
    uses = (any(_touches(inner, root) for inner in op.walk() for root in roots) for op in ops)
    split = next((position for position, is_use in enumerate(uses, 1) if is_use), 0)
    for position, op in enumerate(ops, 1):
        if split and op.name == "tle.async_dot" and op.operands[2:] == ops[split - 1].results:
            split = position
    return split


class _Pipeliner(Lookahead):
    def __init__(self, fills: dict[ir.Operation, list[ir.Operation]], stages: dict[ir.Operation, int]) -> None:
        super().__init__()
        self.fills = fills
        self.stages = stages
        self.sizes = _ring_sizes(fills, stages)
        self.rings: dict[ir.Value, ir.Value] = {}
        #: For each buffer, the slot of its ring that stands for it here.
        self.slots: dict[ir.Value, ir.Value] = {}

    def _allocate_ring(self, root: ir.Value) -> None:
        assert root.op and isinstance(root.type, ir.BufferType)
        location, size = self.location, self.sizes[root]
        self.location, type = root.op.location, ir.BufferType((size, *root.shape), root.type.element, root.type.space)
        self.rings[root] = self.value("tle.alloc", [], type, **root.op.attrs, stages=size)
        self.rings[root].name, self.location = root.name, location

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        """A ring is allocated where its buffer was, or ahead of the loop that allocated it, so it lives no longer."""
        for root in [*op.results, *map(_root, self.fills.get(op, ()))]:
            if root in self.sizes and root not in self.rings:
                self._allocate_ring(root)
        if op.name in ("tle.alloc", "tle.subview") and ir.root_of(op.result) in self.rings:
            return op.results
        if op in self.fills:
            return self._pipeline(op)
        return self.clone(op, [self._operand(value) for value in op.operands]).results

    def _operand(self, value: ir.Value) -> ir.Value:
        if (root := ir.root_of(value)) not in self.rings:
            return self[value]
        window = window_of_view(value)
        offsets = [self.constant(span.offset) if isinstance(span.offset, int) else self[span.offset] for span in window]
        strides = [span.stride for span in window[-len(value.shape) :]]
        return self.subview(self.rings[root], [self.slots[root], *offsets], value.shape, strides)

    def _pipeline(self, op: ir.Operation) -> Sequence[ir.Value]:
        """Beside its own values the loop carries a count, and the state of the iteration that is being fetched."""
        loop, copies, stages = ir.Loop.of(op), self.fills[op], self.stages[op]
        early = Slice.of(op, _inputs(copies))
        lower, upper, step = self.mapped(op.operands[:3])
        ahead = self.first_state(early)
        for slot in range(stages - 1):
            fetches, ahead = self._prepare(op, early, ahead, self.constant(slot))
            self._issue(fetches)

        def body(index: ir.Value, *carried: ir.Value) -> list[ir.Value]:
            own, (count, *state) = carried[: len(loop.carried)], carried[len(loop.carried) :]
            slot = self.binary("remui", self.binary("addi", count, stages - 1), stages)
            fetches, state = self._prepare(op, early, state, slot)
            self.slots.update(dict.fromkeys(map(_root, copies), self.binary("remui", count, stages)))
            self.bind(loop.body.args, [index, *own])
            ir.inherit(loop.body.args, [index, *own])
            ops = [inner for inner in loop.body.ops[:-1] if inner not in copies]
            split = _after_first_use(ops, copies)
            self.rewrite_ops(ops[:split])
            self._issue(fetches)
            self.rewrite_ops(ops[split:])
            return [*self.mapped(loop.yielded), self.binary("addi", count, 1), *state]

        self.location = op.location
        new = self.for_(lower, upper, step, [*self.mapped(loop.inits), self.constant(0), *ahead], body)
        new.attrs, new.hints = {**op.attrs, "pipeline": None}, dict(op.hints)
        return new.results[: len(op.results)]

    def _prepare(
        self, op: ir.Operation, early: Slice, state: Sequence[ir.Value], slot: ir.Value
    ) -> tuple[list[tuple[ir.Operation, list[ir.Value]]], list[ir.Value]]:
        """The copies of one iteration with their operands, and the next state."""
        following, fetches = self.run_ahead(early, state), []
        for copy in self.fills[op]:
            named = copy.named
            self.slots[_root(copy)] = slot
            if is_async_copy(copy):
                # Past the loop's end the slot is free, and zeroing it takes less code than skipping each element.
                zeros = [self.constant(0, ir.TensorType(named.dst.shape, named.dst.element))]
                mask = self.masked(named.mask, state[0], named.src.shape)
                rest = [*self.mapped(named.extents), mask, *(zeros if named.other or not named.mask else [])]
            else:
                rest = [*self.mapped(named.box), self.masked(named.mask, state[0], ())]
            fetches.append((copy, [self[copy.operands[0]], self._operand(named.dst), *rest]))
        return fetches, following

    def _issue(self, fetches: Sequence[tuple[ir.Operation, list[ir.Value]]]) -> None:
        """One group for all takes one wait and one barrier, but a copy cannot wait for another of its group."""
        footprints = [Counts().footprint(copy.named.dst) for copy, _ in fetches]
        are_apart = not any(one.overlaps(other) for one, other in itertools.combinations(footprints, 2))
        last = {copy.name: copy for copy, _ in fetches}
        for copy, operands in fetches:
            self.location = copy.location
            self.op(copy.name, operands, **copy.attrs | {"joins_next": are_apart and copy is not last[copy.name]})
