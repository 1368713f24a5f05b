"""Finds the runs of scopes that execute concurrently, and gives each thread its own copy of such a run.

Code between the scopes of a run, and loops around them, may compute values: each thread repeats what it needs.
It may also fill buffers that the scopes before it do not use: that is done before the threads start.
A run ends where unscoped code touches other memory, or where a scope needs a value from another thread.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.alias import LOOPS, AliasAnalysis, writes_in
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.errors import CompileError
from tle_codegen.target import AliasAssumptions

_DECLARATIONS = ("tle.alloc", "tle.pipe")


class _OverlapError(CompileError):
    """Unscoped code reads an argument that overlaps one which the scopes around it write."""


def group_scopes(function: ir.Function, aliasing: AliasAssumptions) -> ir.Function:
    try:
        return _Grouper(function, aliasing, splitting=AliasAssumptions()).run(function)
    except _OverlapError:
        # Ending the run at that read serialises its scopes, which would hang those that wait for each other in loops.
        loops = (op for scope in _scopes_in(function.body.ops) for op in scope.walk() if op.name in LOOPS)
        if any(op.name in ir.ops.SYNC_OPS for loop in loops for op in loop.walk()):
            raise
    return _Grouper(function, aliasing, splitting=aliasing).run(function)


def _scopes_in(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    return [inner for op in ops for inner in op.walk() if inner.name == "tle.scope"]


def _writes_of_scopes(ops: Iterable[ir.Operation]) -> list[ir.Operation]:
    return [write for scope in _scopes_in(ops) for write in writes_in(scope)]


def _unscoped(op: ir.Operation) -> Iterable[ir.Operation]:
    """The op and those inside it, down to the scopes."""
    yield op
    if op.name in ir.ops.CONTROL_FLOW - {"tle.scope"}:
        for region in op.regions:
            for inner in region.ops:
                yield from _unscoped(inner)


def _with_inputs(ops: Sequence[ir.Operation], run: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The ops, and those of the run that they need, in order."""
    inside, used = set(run), [value for op in ops for value in ir.flow.captured_values(op)]
    needed = {*ops, *(value.op for value in backward_slice(used, lambda value: value.op in inside))}
    return [op for op in run if op in needed]


class _Grouper(ir.Rewriter):
    def __init__(self, function: ir.Function, aliasing: AliasAssumptions, splitting: AliasAssumptions) -> None:
        super().__init__()
        self.users = function.users()
        self.dependents = ir.flow.dependents(function)
        self.aliases = AliasAnalysis(function, aliasing)
        #: The analysis that decides where a run ends.
        self.splitting = AliasAnalysis(function, splitting)
        self.writes = _writes_of_scopes(function.body.ops)

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        run: list[ir.Operation] = []
        for op in ops:
            if run and not self._can_split([*run, op]):
                self._emit_run(run)
                run = []
            if run or (_scopes_in([op]) and self._can_split([op])):
                run.append(op)
            else:
                super().rewrite_ops([op])

    # Which runs can be split

    def _owners(self, run: Sequence[ir.Operation]) -> dict[ir.Value, set[ir.Thread]]:
        """For each value of the run, the threads whose scopes it depends on."""
        inside = {value for op in run for inner in op.walk() for value in _defined_by(inner)}
        edges = {value: [user for user in self.dependents[value] if user in inside] for value in inside}
        owners: dict[ir.Value, set[ir.Thread]] = {value: set() for value in inside}
        for scope in _scopes_in(run):
            for value in ir.flow.reachable(scope.results, edges):
                owners[value].add(ir.Thread.of(scope))
        return owners

    def _can_split(self, run: Sequence[ir.Operation]) -> bool:
        newest = run[-1]
        if ir.ops.buffers_written(newest):
            return self._can_go_first(newest, run)
        if newest.name in ir.ops.TERMINATORS or not all(self._is_repeatable(op, newest) for op in _unscoped(newest)):
            return False
        owners = self._owners(run)
        for op in _unscoped(newest):
            needed = ir.flow.captured_values(op) if op.name == "tle.scope" else ir.flow.control_operands(op)
            threads = {ir.Thread.of(scope) for scope in _scopes_in([op])}
            if any(threads and owners.get(value) and owners[value] != threads for value in needed):
                return False
            if any(len(owners.get(value, ())) > 1 for value in op.results + op.operands):
                return False
        return True

    def _can_go_first(self, fill: ir.Operation, run: Sequence[ir.Operation]) -> bool:
        """Whether an op that writes a buffer has the same effect before the run's scopes as after them."""
        roots = {ir.root_of(operand) for operand in fill.operands if ir.is_buffer(operand)}
        scopes = set(_scopes_in(run))
        return (
            all(root.defined_by("tle.alloc") and scopes.isdisjoint(self._scopes_using(root)) for root in roots)
            and (not ir.ops.pointers_read(fill) or self._is_unchanging(fill))
            and not _scopes_in(_with_inputs([fill], run))
        )

    def _is_unchanging(self, read: ir.Operation) -> bool:
        return not self.splitting.may_share_with_any(read, self.writes)

    def _is_repeatable(self, op: ir.Operation, statement: ir.Operation) -> bool:
        if op.name == "tt.load":
            return self._is_unchanging(op) and not ir.ops.has_effects(op)
        if op.name == "tle.alloc" and op is not statement:
            return len(set(map(ir.Thread.of, self._scopes_using(op.result)))) == 1
        if op.name == "tle.pipe":
            return op is statement and all(field.defined_by("tle.alloc") for field in op.operands)
        structure = ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS | {"tle.alloc", "tt.assume", "tt.assert"}
        return op.name in structure or ir.ops.is_pure(op)

    def _scopes_using(self, buffer: ir.Value) -> set[ir.Operation]:
        views = filter(ir.is_buffer, ir.flow.reachable([buffer], self.dependents))
        users = (user for view in views for user in self.users.get(view, ()))
        return {outer for user in users for outer in user.ancestors() if outer.name == "tle.scope"}

    # Emitting them

    def _emit_run(self, run: list[ir.Operation]) -> None:
        after: list[ir.Operation] = []
        while not _scopes_in(run[-1:]):
            after.insert(0, run.pop())
        first = [op for op in run if op.name in _DECLARATIONS or ir.ops.buffers_written(op)]
        first += self._early_loads(run)
        super().rewrite_ops(_with_inputs(first, run))
        run = [op for op in run if op not in first]
        threads = list(dict.fromkeys(map(ir.Thread.of, _scopes_in(run))))
        owners = self._owners(run)
        copies = [_ThreadCopy(self, thread, owners) for thread in threads]
        if len(threads) == 1:
            copies[0].block = self.block
            copies[0].rewrite_ops(run)
            self.mapping |= copies[0].mapping
        else:
            self._emit_concurrent(run, copies)
        super().rewrite_ops(after)

    def _early_loads(self, run: Sequence[ir.Operation]) -> list[ir.Operation]:
        """The unscoped loads that must precede the threads, because a scope writes an argument that overlaps theirs."""
        loads, writes = [], _writes_of_scopes(run)
        is_serial = len(set(map(ir.Thread.of, _scopes_in(run)))) == 1
        for position, statement in enumerate(run):
            for read in filter(ir.ops.pointers_read, _unscoped(statement)):
                stays_in_order = is_serial and not ir.ops.buffers_written(read)
                if stays_in_order or not self.aliases.may_share_with_any(read, writes):
                    continue
                is_stale = self.aliases.may_share_with_any(read, _writes_of_scopes(run[:position]))
                if is_stale or _scopes_in(_with_inputs([statement], run)):
                    raise _OverlapError("this reads memory that a concurrent scope writes", read.location)
                loads.append(statement)
        return loads

    def _emit_concurrent(self, run: Sequence[ir.Operation], copies: Sequence[_ThreadCopy]) -> None:
        owners = copies[0].owners
        results: list[ir.Value] = []
        for copy in copies:
            copy.rewrite_ops(run)
            own = [value for op in run for value in op.results if copy.thread in (owners[value] or [copies[0].thread])]
            copy.op("scf.yield", copy.mapped(own))
            results += own
        self.location = _scopes_in(run)[0].location
        types, attrs = [value.type for value in results], ir.Thread.attributes(copy.thread for copy in copies)
        new = self.op("tle.concurrent", [], types, [copy.block for copy in copies], **attrs)
        ir.inherit(results, new.results)
        self.bind(results, new.results)
        # What needs no scope is computed again afterwards, so that no thread has to hand it on.
        super().rewrite_ops([op for op in run if ir.ops.is_pure(op) and not any(owners[value] for value in op.results)])


def _defined_by(op: ir.Operation) -> list[ir.Value]:
    return op.results + [arg for region in op.regions for arg in region.args]


class _ThreadCopy(ir.Rewriter):
    """Emits a run as one thread sees it: with its own scopes opened, and the others' left out."""

    def __init__(self, grouper: _Grouper, thread: ir.Thread, owners: dict[ir.Value, set[ir.Thread]]) -> None:
        super().__init__()
        self.owners = owners
        self.grouper = grouper
        self.thread = thread

    def __getitem__(self, old: ir.Value) -> ir.Value:
        return self.mapping.get(old) or self.grouper[old]

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.scope" and ir.Thread.of(op) == self.thread:
            return self.inline(op.regions[0])
        inputs = ir.flow.control_operands(op) if op.name in ir.ops.CONTROL_FLOW else op.operands
        is_foreign = any(self.owners.get(value, set()) - {self.thread} for value in inputs)
        if op.name == "tle.scope" or (is_foreign and op.name not in ir.ops.TERMINATORS):
            return [self.poison(result.type) for result in op.results]
        return super().rewrite(op)
