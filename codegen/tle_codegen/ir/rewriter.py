"""Passes that rebuild a function one operation at a time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen.ir.builder import Builder
from tle_codegen.ir.core import Block, Function, Operation, Value


class Rewriter(Builder):
    """Copies a function. A subclass overrides :meth:`rewrite` for the operations it changes.

    ``self[old]`` is the value that stands for ``old`` in the new function.
    """

    def __init__(self) -> None:
        super().__init__(Block())
        self.mapping: dict[Value, Value] = {}

    def __getitem__(self, old: Value) -> Value:
        return self.mapping.get(old, old)

    def mapped(self, old: Iterable[Value]) -> list[Value]:
        return [self[value] for value in old]

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        self.mapping.update(zip(old, new, strict=True))

    def run(self, function: Function) -> Function:
        return Function(function.name, self.rewrite_region(function.body), function.location)

    def rewrite(self, op: Operation) -> Sequence[Value]:
        """Emits the replacement of ``op`` and returns the values that stand for its results."""
        return self.clone(op).results

    def rewrite_ops(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self.location = op.location
            self.bind(op.results, self.rewrite(op))

    def rewrite_region(self, old: Block) -> Block:
        with self.inside(Block(arg.type for arg in old.args)) as new:
            self.bind(old.args, new.args)
            inherit(old.args, new.args)
            self.rewrite_ops(old.ops)
        return new

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        """Rewrites a block's operations into the current block, and returns the operands of its terminator."""
        location = self.location
        self.bind(block.args, args)
        self.rewrite_ops(block.ops[:-1])
        self.location = location
        return self.mapped(block.terminator.operands)

    def clone(self, op: Operation, operands: Sequence[Value] | None = None) -> Operation:
        """Emits ``op`` again, with its regions rewritten."""
        operands = self.mapped(op.operands) if operands is None else operands
        regions = [self.rewrite_region(region) for region in op.regions]
        new = self.op(op.name, operands, [result.type for result in op.results], regions, **op.attrs)
        new.hints = dict(op.hints)
        inherit(op.results, new.results)
        return new


def inherit(old: Iterable[Value], new: Iterable[Value]) -> None:
    """Gives new values the names and facts of the ones they replace."""
    for source, value in zip(old, new):
        value.name, value.facts = source.name, dict(source.facts)
