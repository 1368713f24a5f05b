"""A base for passes that turn mutable places into SSA values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice

from tle_codegen import ir


class StateRewriter(ir.Rewriter):
    """Hands what each place holds on through loops and branches. A place is a value of the old function."""

    def __init__(self) -> None:
        super().__init__()
        #: What each place holds at this point.
        self.contents: dict[ir.Value, ir.Value] = {}

    def places_written(self, op: ir.Operation) -> Iterable[ir.Value]:
        raise NotImplementedError

    def carry_through(self, op: ir.Operation) -> Sequence[ir.Value]:
        """Rewrites an op with regions. Each place that it changes follows the values that it already hands on."""
        written = [self._written_in(region) if op.name in ir.ops.CONTROL_FLOW else [] for region in op.regions]
        changed = list(dict.fromkeys(place for places in written for place in places))
        carried = changed if op.name in ("scf.for", "scf.while") else []
        if op.name == "tle.concurrent":
            own = iter(op.results)
            results = [
                value
                for region, places in zip(op.regions, written)
                for value in [*islice(own, len(region.terminator.operands)), *places]
            ]
        else:
            written, results = [changed] * len(op.regions), op.results + changed
        regions = [self._region(region, carried, places) for region, places in zip(op.regions, written)]
        operands = self.mapped(op.operands) + [self.contents[place] for place in carried]
        types = [self.contents.get(result, result).type for result in results]
        new = self.op(op.name, operands, types, regions, **op.attrs)
        new.hints = dict(op.hints)
        ir.inherit(results, new.results)
        values = dict(zip(results, new.results))
        self.contents.update((place, values[place]) for place in changed)
        return [values[result] for result in op.results]

    def _written_in(self, block: ir.Block) -> list[ir.Value]:
        places = (place for op in block.walk() for place in self.places_written(op))
        return [place for place in dict.fromkeys(places) if place in self.contents]

    def _region(self, old: ir.Block, carried: list[ir.Value], yielded: list[ir.Value]) -> ir.Block:
        outer = dict(self.contents)
        with self.inside(ir.Block(value.type for value in old.args + [outer[place] for place in carried])) as new:
            ir.inherit(old.args + carried, new.args)
            self.contents.update(zip(carried, new.args[len(old.args) :]))
            values = self.inline(old, new.args[: len(old.args)])
            self.location = old.terminator.location
            self.clone(old.terminator, values + [self.contents[place] for place in yielded])
        self.contents = outer
        return new
