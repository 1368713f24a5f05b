"""Turns pending IR into TLE IR: inlines calls, and makes ``scf.if`` out of the branches that early returns need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.errors import CompileError
from tle_codegen.frontend.pending_ir import PendingBlock, PendingFunction, PendingOp
from tle_codegen.hints import Hint
from tle_codegen.location import Location

Advise = Callable[[ir.Operation, Sequence[Hint]], None]


def inline_calls(kernel: PendingFunction, location: Location, advise: Advise) -> ir.Function:
    """A descriptor from the host is no argument of the function, but is made of the arguments before it."""
    body = ir.Block(type for type in kernel.arg_types if not isinstance(type, ir.DescriptorType))
    builder, remaining, args = ir.Builder(body, location), iter(body.args), list[ir.Value]()
    for type in kernel.arg_types:
        if isinstance(type, ir.DescriptorType):
            args.append(builder.value("tle.make_descriptor", args[-len(type.parts) :], type, from_host=True))
        else:
            args.append(next(remaining))
    ir.inherit(kernel.entry.args, args)
    _Call(builder, advise, kernel, None, ()).emit(args)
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
        function: PendingFunction,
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

    def _bind(self, pending: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        for source, value in zip(pending, values, strict=True):
            value.name = value.name or source.name
            value.facts.update(source.facts)
            self.values[source] = value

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
            assert isinstance(op, PendingOp)
            operands, advice = self._operands(op), self.advice + op.advice
            if op.name == "tt.call":
                call = _Call(self.builder, self.advise, op.attrs["callee"], self.builder.location, advice)
                self._bind(op.results, call.emit(operands))
            elif op.name == "tle.advise":
                if operands[0].op:
                    self.advise(operands[0].op, op.attrs["hints"])
            else:
                regions = [self._emit_region(region.blocks[0]) for region in op.pending_regions]
                new = self.builder.op(op.name, operands, [result.type for result in op.results], regions, **op.attrs)
                self.advise(new, advice)
                self._bind(op.results, new.results)

    def _emit_region(self, source: PendingBlock) -> ir.Block:
        with self.builder.inside(ir.Block(arg.type for arg in source.args)) as block:
            self._bind(source.args, block.args)
            self._emit_ops(source.ops)
            if not source.has_terminator():
                self.builder.op("scf.yield")
        return block

    def _emit_from(self, block: PendingBlock, args: Sequence[ir.Value], stop: PendingBlock | None) -> _Exit:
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

    def _returning(self, results: Sequence[ir.Value], stop: PendingBlock | None) -> _Exit:
        unused = [self.builder.poison(arg.type) for arg in (stop.args if stop else ())]
        return _Exit(self.builder.constant(1, ir.I1), results, unused)

    def _branch(self, condition: ir.Value, then: Callable[[], _Exit], otherwise: Callable[[], _Exit]) -> _Exit:
        def flat(exit: _Exit) -> list[ir.Value]:
            return [exit.returned, *exit.results, *exit.passed]

        returned, *rest = self.builder.if_(condition, lambda: flat(then()), lambda: flat(otherwise()))
        count = len(self.function.result_types)
        return _Exit(returned, rest[:count], rest[count:])


def _merge_points(entry: PendingBlock) -> dict[PendingBlock, PendingBlock]:
    """For each conditional branch whose two sides both go on, the block where they meet.

    The blocks come from nested ``if`` statements, so one walk finds them: a block that is reached for the
    second time closes the innermost branch that was open on the first visit too.
    """
    merges: dict[PendingBlock, PendingBlock] = {}
    first_seen_under: dict[PendingBlock, tuple[PendingBlock, ...]] = {}
    pending: list[tuple[PendingBlock, tuple[PendingBlock, ...]]] = [(entry, ())]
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
