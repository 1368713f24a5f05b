"""Fuses the threads of each unit into one, by interleaving them at compile time.

A core cannot poll an event, so it must know which thread to run next. All threads are put in one order in which none
has to wait, with their loops fused, and each unit keeps its part of that order. So the units cannot deadlock.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Container, Mapping, Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import AliasAnalysis, writes_in
from tle_codegen.analysis.units import placed_on
from tle_codegen.errors import Note
from tle_codegen.passes.threads.pipes import control_key, pipe_ends
from tle_codegen.target import AliasAssumptions

_Targets = Mapping[str | None, ir.Block]


class Unsuited(Exception):
    """The kernel's concurrency has no direct counterpart on the chip."""

    def __init__(self, reason: Note) -> None:
        self.reason = reason


def fuse_threads(function: ir.Function, steady_loads: Container[ir.Operation] = ()) -> ir.Function:
    """Leaves one thread for each unit, and only pipes between units, with one reader each. Raises :class:`Unsuited`.

    The threads must be placed, yield nothing and wait only for pipes. ``steady_loads`` read memory that nothing writes.
    """
    return _Fuser(function, steady_loads).run(function)


def fuse_into_one_thread(function: ir.Function, steady: Container[ir.Operation] = ()) -> ir.Function:
    """Leaves no threads or pipes. The threads must be unplaced and wait only for pipes. Raises :class:`Unsuited`."""
    return _Inliner(function, steady).run(function)


def steady_loads(function: ir.Function, aliasing: AliasAssumptions) -> set[ir.Operation]:
    """The loads of scalars that nothing writes, which give every thread the same number."""
    aliases, writes = AliasAnalysis(function, aliasing), writes_in(function)
    scalars = (op for op in function.walk() if op.name == "tt.load" and not op.result.shape)
    return {op for op in scalars if not (ir.ops.has_effects(op) or aliases.may_share_with_any(op, writes))}


def _uses_pipes(op: ir.Operation) -> bool:
    return any(inner.name in ir.ops.PIPE_OPS for inner in op.walk())


class _Fuser(ir.Rewriter):
    def __init__(self, function: ir.Function, steady_loads: Container[ir.Operation]) -> None:
        super().__init__()
        self.steady_loads = steady_loads
        units = {end: placed_on(ops[0]) for end, ops in pipe_ends(function).items()}
        self.readers = {op.result: op.attrs["readers"] for op in function.walk() if op.name == "tle.pipe"}
        #: For each pipe, the readers that are not on its writer's unit.
        self.remote = {
            pipe: [reader for reader in readers if units.get((pipe, reader)) != units.get((pipe, None))]
            for pipe, readers in self.readers.items()
        }
        #: How often each pipe op has run so far, by pipe, name and reader. Only the differences matter.
        self.counts: Counter[tuple[ir.Value, str, str | None]] = Counter()

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.concurrent":
            threads = {thread.unit: thread for thread in reversed(ir.Thread.all_of(op))}
            targets = {unit: ir.Block() for unit in threads}
            self._merge(op.regions, targets)
            self.location = op.location
            return self.op(op.name, [], [], targets.values(), **ir.Thread.attributes(threads.values())).results
        new = self.clone(op)
        if op.name == "tle.pipe":
            new.attrs["readers"] = tuple(self.remote[op.result][:1])
        return new.results

    def _merge(self, blocks: Sequence[ir.Block], targets: _Targets) -> None:
        """Emits blocks of several threads, each as far as it can go, into the blocks of their units."""
        before, pending = self.counts.copy(), [deque(block.ops[:-1]) for block in blocks]
        while pending := [ops for ops in pending if ops]:
            left = sum(map(len, pending))
            for ops in pending:
                with self.inside(targets[placed_on(ops[0])]):
                    while ops and self._emit(ops[0]):
                        ops.popleft()
            if left == sum(map(len, pending)):
                self._fuse_control(pending, targets)
        for pipe, readers in self.readers.items():
            ends = [(None, "acquire"), (None, "commit"), *((r, verb) for r in readers for verb in ("wait", "release"))]
            if len({(self.counts - before)[pipe, f"tle.pipe_{verb}", end] for end, verb in ends}) > 1:
                uses = (op for block in blocks for op in block.walk() if op.operands[:1] == [pipe])
                raise Unsuited(Note("the ends of this pipe do not take their steps together", next(uses).location))
        for unit, target in targets.items():
            ends_of_unit = [block.terminator for block in blocks if placed_on(block.terminator) == unit]
            with self.inside(target):
                self.op("scf.yield", self.mapped(value for end in ends_of_unit for value in end.operands))

    def _emit(self, op: ir.Operation) -> bool:
        """Emits an op, unless it would have to wait or has pipe ops inside it."""
        if op.name not in ir.ops.PIPE_OPS:
            if not (blocks := _uses_pipes(op)):
                self.rewrite_ops([op])
            return not blocks
        pipe, reader, counts = op.operands[0], op.attrs.get("reader"), self.counts
        done, remote = counts[pipe, op.name, reader], self.remote[pipe]
        assert pipe.op
        released = min(counts[pipe, "tle.pipe_release", other] for other in self.readers[pipe])
        limits = {
            "tle.pipe_acquire": released + pipe.op.attrs["capacity"],
            "tle.pipe_wait": counts[pipe, "tle.pipe_commit", None],
        }
        if done == limits.get(op.name):
            return False
        # Of the readers on the other unit, the first one waits for a step and the last one releases it.
        ahead = [counts[pipe, op.name, other] > done for other in remote if other != reader]
        speaks = not any(ahead) if op.name == "tle.pipe_wait" else all(ahead)
        counts[pipe, op.name, reader] += 1
        if remote and (reader is None or (reader in remote and speaks)):
            self.location = op.location
            self.clone(op).attrs.update({} if reader is None else {"reader": remote[0]})
        return True

    def _fuse_control(self, pending: Sequence[deque[ir.Operation]], targets: _Targets) -> None:
        """Fuses the loops or branches at which threads have stopped, as far as they go the same way as the first."""
        keys = [
            control_key(ops[0], self.steady_loads) if ops[0].name in ("scf.for", "scf.if") else None for ops in pending
        ]
        if not any(keys):
            message = "the threads do not reach this in `for` loops that have the same bounds"
            raise Unsuited(Note(message, pending[0][0].location))
        heads = [ops.popleft() for ops, key in zip(pending, keys) if key == next(filter(None, keys))]
        by_unit = {unit: ops for unit in targets if (ops := [op for op in heads if placed_on(op) == unit])}
        regions = []
        for position in range(len(heads[0].regions)):
            regions.append({unit: self._joint([op.regions[position] for op in ops]) for unit, ops in by_unit.items()})
            self._merge([op.regions[position] for op in heads], regions[-1])
        for unit, ops in by_unit.items():
            first, results = ops[0], [result for op in ops for result in op.results]
            operands = self.mapped([*first.operands, *(init for op in ops[1:] for init in op.operands[3:])])
            attrs = {
                name: value for name, value in first.attrs.items() if all(op.attrs.get(name) == value for op in ops)
            }
            with self.inside(targets[unit]):
                self.location = first.location
                new = self.op(
                    first.name, operands, [r.type for r in results], [made[unit] for made in regions], **attrs
                )
            new.hints = dict(first.hints) if len(ops) == 1 else {}
            ir.inherit(results, new.results)
            self.bind(results, new.results)

    def _joint(self, blocks: Sequence[ir.Block]) -> ir.Block:
        """An empty block with the loop's index, if there is one, and the carried values of all these blocks."""
        args = [*blocks[0].args, *(arg for block in blocks[1:] for arg in block.args[1:])]
        joint = ir.Block(arg.type for arg in args)
        self.bind(args, joint.args)
        ir.inherit(args, joint.args)
        for block in blocks[1:]:
            self.bind(block.args[:1], joint.args[:1])
        return joint


class _Inliner(_Fuser):
    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name in ir.ops.PIPE_OPS:
            raise Unsuited(Note("this end of a pipe stands outside the scopes", op.location))
        if op.name != "tle.concurrent":
            return op.results if op.name == "tle.pipe" else super().rewrite(op)
        self._merge(op.regions, {None: self.block})
        return self.block.ops.pop().operands
