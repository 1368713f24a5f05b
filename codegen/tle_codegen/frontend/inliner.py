"""Turns a draft into TLE IR: inlines calls, and makes ``scf.if`` out of the branches that early returns need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.frontend.draft import DraftBlock, DraftFunction, DraftOp
from tle_codegen.hints import Hint
from tle_codegen.location import Location

Advise = Callable[[ir.Operation, Sequence[Hint]], None]


def inline_calls(kernel: DraftFunction, location: Location, advise: Advise) -> ir.Function:
    body = ir.Block(kernel.arg_types)
    ir.inherit(kernel.entry.args, body.args)
    builder = ir.Builder(body, location)
    _Call(builder, advise, kernel, None, ()).emit(body.args)
    builder.op("tt.return")
    return ir.Function(kernel.name, body, location)


class _Exit(NamedTuple):
    """How control leaves a stretch of blocks: by returning ``results``, or by going on with ``passed``."""

    returned: ir.Value
    results: Sequence[ir.Value]
    passed: Sequence[ir.Value]


class _Call:
    """Emits one call of a function."""

    def __init__(
        self,
        builder: ir.Builder,
        advise: Advise,
        function: DraftFunction,
        site: Location | None,
        advice: tuple[Hint, ...],
    ) -> None:
        self.builder = builder
        self.advise = advise
        self.function = function
        self.site = site
        self.advice = advice
        self.values: dict[ir.Value, ir.Value] = {}
        self.merges = _merge_points(function.entry)

    def emit(self, args: Sequence[ir.Value]) -> Sequence[ir.Value]:
        return self._emit_from(self.function.entry, args, None).results

    def _bind(self, drafts: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for draft, value in zip(drafts, values, strict=True):
            value.name = value.name or draft.name
            value.facts.update(draft.facts)
            self.values[draft] = value

    def _operands(self, op: ir.Operation) -> list[ir.Value]:
        self.builder.location = op.location.called_from(self.site) if op.location else self.site
        try:
            return [self.values[operand] for operand in op.operands]
        except KeyError as missing:
            name = getattr(missing.args[0], "name", "") or "a value"
            raise CompileError(
                f"`{name}` is used here, but is not defined on every path", self.builder.location
            ) from None

    def _emit_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            assert isinstance(op, DraftOp)
            operands, advice = self._operands(op), self.advice + op.advice
            if op.name == "tt.call":
                call = _Call(self.builder, self.advise, op.attrs["callee"], self.builder.location, advice)
                self._bind(op.results, call.emit(operands))
            elif op.name == "tle.advise":
                if operands[0].op:
                    self.advise(operands[0].op, op.attrs["hints"])
            else:
                regions = [self._emit_region(region.blocks[0]) for region in op.drafts]
                new = self.builder.op(op.name, operands, [result.type for result in op.results], regions, **op.attrs)
                self.advise(new, advice)
                self._bind(op.results, new.results)

    def _emit_region(self, draft: DraftBlock) -> ir.Block:
        with self.builder.inside(ir.Block(arg.type for arg in draft.args)) as block:
            self._bind(draft.args, block.args)
            self._emit_ops(draft.ops)
            if not draft.has_terminator():
                self.builder.op("scf.yield")
        return block

    def _emit_from(self, block: DraftBlock, args: Sequence[ir.Value], stop: DraftBlock | None) -> _Exit:
        """Emits the paths from ``block`` on. Each ends in a return, or in a branch to ``stop``."""
        builder = self.builder
        if block is stop:
            return _Exit(builder.constant(0, ir.I1), list(map(builder.poison, self.function.result_types)), args)
        self._bind(block.args, args)
        self._emit_ops(block.ops[:-1])
        last = block.terminator
        operands = self._operands(last)
        if last.name == "tt.return":
            return self._returning(operands, stop)
        if last.name == "cf.br":
            return self._emit_from(last.attrs["successors"][0], operands, stop)
        then, otherwise = last.attrs["successors"]
        merge = self.merges.get(block)
        end = merge or stop
        exit = self._branch(
            operands[0], lambda: self._emit_from(then, (), end), lambda: self._emit_from(otherwise, (), end)
        )
        if merge is None:
            return exit
        return self._branch(
            exit.returned,
            lambda: self._returning(exit.results, stop),
            lambda: self._emit_from(merge, exit.passed, stop),
        )

    def _returning(self, results: Sequence[ir.Value], stop: DraftBlock | None) -> _Exit:
        unused = [self.builder.poison(arg.type) for arg in (stop.args if stop else ())]
        return _Exit(self.builder.constant(1, ir.I1), results, unused)

    def _branch(self, condition: ir.Value, then: Callable[[], _Exit], otherwise: Callable[[], _Exit]) -> _Exit:
        def flat(exit: _Exit) -> list[ir.Value]:
            return [exit.returned, *exit.results, *exit.passed]

        returned, *rest = self.builder.if_(condition, lambda: flat(then()), lambda: flat(otherwise()))
        count = len(self.function.result_types)
        return _Exit(returned, rest[:count], rest[count:])


def _merge_points(entry: DraftBlock) -> dict[DraftBlock, DraftBlock]:
    """For each conditional branch whose two sides both go on, the block where they meet.

    The blocks come from nested ``if`` statements, so one walk finds them: a block that is reached for the
    second time closes the innermost branch that was open on the first visit too.
    """
    merges: dict[DraftBlock, DraftBlock] = {}
    first_seen_under: dict[DraftBlock, tuple[DraftBlock, ...]] = {}
    pending: list[tuple[DraftBlock, tuple[DraftBlock, ...]]] = [(entry, ())]
    while pending:
        block, branches = pending.pop()
        if block in first_seen_under:
            shared = [branch for branch in branches if branch in first_seen_under[block]]
            merges[shared[-1]] = block
            continue
        first_seen_under[block] = branches
        successors = block.terminator.attrs.get("successors", [])
        pending += [(successor, (*branches, block) if len(successors) == 2 else branches) for successor in successors]
    return merges
