"""Places threads on the cube and the vector unit, and moves the code around them into them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in, is_write, writes_in
from tle_codegen.analysis.units import CUBE, VECTOR, unit_needed
from tle_codegen.errors import Note
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads.fusion import Unsuited, fuse_threads, steady_loads
from tle_codegen.passes.threads.pipes import misused_pipes, surpluses
from tle_codegen.passes.threads.scheduler import may_poll
from tle_codegen.target import AliasAssumptions

_EVENTS = ("tle.sync_block_set", "tle.sync_block_wait")


def place_threads(function: ir.Function, aliasing: AliasAssumptions) -> ir.Function:
    """Leaves one ``tle.concurrent`` with a thread for each unit, and nothing outside it that needs to be ordered.

    Runs after ``resolve_buffers``. Raises :class:`Unsuited`.
    """
    concurrent, *others = (op for op in function.walk() if op.name == "tle.concurrent")
    if others or concurrent.parent is not function.body:
        message = "these scopes start after others have ended, or inside code that cannot be split"
        raise Unsuited(Note(message, [concurrent, *others][-1].location))
    if misuse := next(misused_pipes(function), None):
        raise Unsuited(misuse)
    given = ir.Thread.all_of(concurrent)
    threads = list(map(_placed, given, concurrent.regions))
    units = Counter(thread.unit for thread in threads)
    if len(units) == 1:
        reason = "all of them multiply" if CUBE in units else "none of them multiplies"
        raise Unsuited(Note(f"{reason}, so they have one core between them", concurrent.location))
    shares_units = len(units) < len(threads)
    has_all_cores = all(thread.size == ir.ops.VECTOR_UNITS for thread in threads if thread.unit == VECTOR)
    for op in function.walk():
        if op.name == "tle.sub_vec_id" and (units[VECTOR] > 1 or not has_all_cores):
            raise Unsuited(Note('only the thread of `core_mode="vector"` can have both vector cores', op.location))
        is_other_wait = op.name in ir.ops.SYNC_OPS - ir.ops.PIPE_OPS or (op.name == "scf.while" and may_poll(op))
        if is_other_wait and (shares_units or threads != given):
            raise Unsuited(Note("only pipes can join roles, and this may wait in another way", op.location))
    function = _Enclosure(function, concurrent, threads, aliasing).run(function)
    # A step that is never read would hang the chip. Fusing proves that there is none, where counting cannot.
    if shares_units or (threads != given and any(count != 0 for count in surpluses(function).values())):
        function = simplify(fuse_threads(function, steady_loads(function, aliasing)))
    return function


def _placed(thread: ir.Thread, region: ir.Block) -> ir.Thread:
    if thread.unit:
        return thread
    return ir.Thread(thread.name, CUBE if any(unit_needed(op) == CUBE for op in region.walk()) else VECTOR, 1)


class _Enclosure(ir.Rewriter):
    """An op before or after the threads joins the one thread that it must be ordered against."""

    def __init__(
        self, function: ir.Function, concurrent: ir.Operation, threads: Sequence[ir.Thread], aliasing: AliasAssumptions
    ) -> None:
        super().__init__()
        self.concurrent, self.threads = concurrent, threads
        self.aliases, self.writes = AliasAnalysis(function, aliasing), writes_in(function)
        self.may_move = not function.contains("tle.sub_vec_id", *_EVENTS)
        self.members = [list(region.ops[:-1]) for region in concurrent.regions]
        #: The thread that holds each value which the code after the threads may use.
        self.holders = dict(
            zip(
                concurrent.results,
                (n for n, region in enumerate(concurrent.regions) for _ in region.terminator.operands),
            )
        )
        position = function.body.ops.index(concurrent)
        before = [op for op in reversed(function.body.ops[:position]) if not self._join(op, is_before=True)]
        after = [op for op in function.body.ops[position + 1 : -1] if not self._join(op, is_before=False)]
        # With events outside the threads nothing has moved, and those after them must stay there.
        ordered = [*after, concurrent] if self.may_move else [concurrent, *after]
        self.body, self.order = function.body.ops, [*reversed(before), *ordered, function.body.terminator]

    def _join(self, op: ir.Operation, is_before: bool) -> bool:
        """Gives an op to a thread, unless it can stay outside."""
        holders = {self.holders[value] for value in ir.flow.captured_values(op) if value in self.holders}
        reads_changes = any(self.aliases.may_share_with_any(read, self.writes) for read in accesses_in(op))
        has_effects = ir.ops.has_effects(op) and op.name not in (*_EVENTS, "tt.assume")
        if not (holders or reads_changes or has_effects or any(map(ir.ops.buffers_read, op.walk()))):
            return False
        holders |= {number for number, ops in enumerate(self.members) if self._conflicts(op, ops)}
        orders_all = any(inner.declaration.synchronises or inner.declaration.opaque for inner in op.walk())
        if len(holders) > 1 or orders_all or not self.may_move or (is_before and op.results):
            raise Unsuited(
                Note("this stands outside the scopes, and would have to be ordered against several", op.location)
            )
        number = min(holders, default=[thread.unit for thread in self.threads].index(VECTOR))
        self.members[number].insert(0 if is_before else len(self.members[number]), op)
        self.holders |= dict.fromkeys(op.results, number)
        return True

    def _conflicts(self, op: ir.Operation, others: Sequence[ir.Operation]) -> bool:
        (used, written), (used_there, written_there) = _buffers([op]), _buffers(others)
        return bool(written & used_there or used & written_there) or any(
            (is_write(one) or is_write(other)) and self.aliases.may_share_tensor(one, other)
            for one in accesses_in(op)
            for holder in others
            for other in accesses_in(holder)
        )

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        super().rewrite_ops(self.order if ops is self.body else ops)

    def __getitem__(self, old: ir.Value) -> ir.Value:
        if old.op is self.concurrent:
            old = next(source for source, result in ir.flow.region_edges(self.concurrent) if result is old)
        return super().__getitem__(old)

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op is not self.concurrent:
            return super().rewrite(op)
        regions = [self.region((), partial(self.rewrite_ops, ops)) for ops in self.members]
        self.location = op.location
        self.op(op.name, [], [], regions, **ir.Thread.attributes(self.threads))
        return op.results


def _buffers(ops: Iterable[ir.Operation]) -> tuple[set[ir.Value], set[ir.Value]]:
    """The allocations that some ops use, and those that they write."""
    inside = [inner for op in ops for inner in op.walk()]
    written = {ir.root_of(buffer) for op in inside for buffer in ir.ops.buffers_written(op)}
    return written | {ir.root_of(buffer) for op in inside for buffer in ir.ops.buffers_read(op)}, written
