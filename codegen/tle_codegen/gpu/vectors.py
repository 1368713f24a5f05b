"""How many lanes of an access to global memory can go as one aligned vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.analysis.alignment import power_of_two_in
from tle_codegen.analysis.pointers.shapes import operand_axes, reshape_groups

_ANY = power_of_two_in(0)
_KEEPING = ("arith.extsi", "arith.extui", "arith.trunci")
_CHOOSING = ("arith.minsi", "arith.maxsi", "arith.minui", "arith.maxui", "arith.remsi", "arith.remui")
#: For each comparison, the operand that may rise within a group while the result stays the same.
_RISING_OPERAND = {"lt": 0, "ge": 0, "gt": 1, "le": 1}


class _Groups(NamedTuple):
    """Along one axis, the lanes of each aligned group are equal (``step`` 0), consecutive (1) or neither (``None``).

    ``divisor`` divides the first lane of each group of consecutive lanes, and otherwise every lane. That of pointers
    counts bytes.
    """

    step: int | None
    divisor: int

    @property
    def of_every_lane(self) -> int:
        return 1 if self.step == 1 else self.divisor

    def meet(self, other: _Groups) -> _Groups:
        if self.step == other.step:
            return _Groups(self.step, min(self.divisor, other.divisor))
        return _Groups(None, min(self.of_every_lane, other.of_every_lane))


_Key = tuple[ir.Value, int | None]


class Vectors:
    def __init__(self, function: ir.Function) -> None:
        self._groups_of = cache(lambda lanes: _GroupAnalysis(function, lanes))

    def widest(self, pointers: ir.Value, mask: ir.Value | None, limit: int) -> int:
        """The lanes along the last axis, up to ``limit``, that are adjacent, aligned, and all on or all off."""
        lanes, axis = min(limit, power_of_two_in(pointers.shape[-1])), len(pointers.shape) - 1
        while lanes > 1:
            groups = self._groups_of(lanes)
            step, divisor = groups[pointers, axis]
            is_aligned = step == 1 and divisor >= lanes * ir.pointee_of(pointers.type).bytes
            if is_aligned and (mask is None or groups[mask, axis].step == 0):
                break
            lanes //= 2
        return lanes


class _GroupAnalysis:
    """``analysis[value, axis]``. The axis ``None`` stands for one along which the value is repeated."""

    def __init__(self, function: ir.Function, lanes: int) -> None:
        self.lanes = lanes
        self.known: dict[_Key, _Groups] = {}
        self.sources: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        values = list(function.args)
        for op in function.walk():
            values += [*(arg for region in op.regions for arg in region.args), *op.results]
            for source, destination in ir.ops.flows(op):
                self.sources[destination].append(source)
            if op.name == "scf.for":
                self.sources[op.regions[0].args[0]] = [op.operands[0], op.operands[2]]
        keys = [(value, axis) for value in values for axis in (None, *range(len(value.shape)))]
        while self._narrow(keys):
            pass

    def __getitem__(self, key: _Key) -> _Groups:
        return self.known[key]

    def _narrow(self, keys: Iterable[_Key]) -> bool:
        """What control flow hands on is first taken to be like the sources that have been seen."""
        changed = False
        for key in keys:
            if (found := self._derive(*key)) is not None:
                found = self._with_facts(*key, found)
                found = found.meet(self.known[key]) if key in self.known else found
                changed |= found != self.known.get(key)
                self.known[key] = found
        return changed

    def _derive(self, value: ir.Value, axis: int | None) -> _Groups | None:
        op, unknown = value.op, _Groups(0 if axis is None else None, 1)
        if axis is not None and value.shape[axis] == 1:
            return self.known.get((value, None))
        if value in self.sources:
            seen = [self[source, axis] for source in self.sources[value] if (source, axis) in self.known]
            return reduce(_Groups.meet, seen) if seen else None
        if op is None:
            return unknown
        if op.name == "arith.constant" and not value.element.is_float:
            return _Groups(0, power_of_two_in(op.attrs["value"]))
        if op.name == "tt.make_range" and axis is not None:
            return _Groups(1, min(power_of_two_in(op.attrs["start"]), self.lanes))
        if op.name == "tt.reshape" and axis is not None:
            whole = [
                old[0]
                for old, new in reshape_groups(op.operands[0].shape, value.shape)
                if len(old) == 1 and [axis] == [*new]
            ]
            return self.known.get((op.operands[0], whole[0])) if whole else unknown
        if (axes := operand_axes(op) if op.name in ir.ops.SHAPING else None) is not None:
            return self.known.get((op.operands[0], None if axis is None else axes[axis]))
        if op.name not in ir.ops.ELEMENTWISE:
            return unknown
        inputs = [self.known.get((operand, axis if operand.shape else None)) for operand in op.operands]
        return self._elementwise(op, [groups for groups in inputs if groups]) if all(inputs) else None

    def _elementwise(self, op: ir.Operation, inputs: Sequence[_Groups]) -> _Groups:
        steps, first, last = [groups.step for groups in inputs], inputs[0], inputs[-1]
        step = 0 if set(steps) == {0} else None
        are_whole = all(groups.divisor >= self.lanes for groups in inputs)
        if op.name == "tt.addptr" and op.operands[1].element.bits >= 32:
            return _sum(first, last._replace(divisor=last.divisor * ir.pointee_of(op.result.type).bytes))
        if op.name == "arith.addi" or (op.name == "arith.subi" and last.step != 1):
            return _sum(first, last)
        if op.name == "arith.muli":
            return _Groups(step, min(first.of_every_lane * last.of_every_lane, _ANY))
        if op.name == "arith.shli" and (shift := ir.constant_of(op.operands[1])) in range(31):
            return _Groups(step, min(first.of_every_lane << int(shift or 0), _ANY))
        if op.name in _KEEPING and (
            first.step != 1 or are_whole or min(op.result.element.bits, op.operands[0].element.bits) >= 32
        ):
            return first
        if op.name in ("arith.remsi", "arith.remui") and steps == [1, 0] and are_whole:
            return _Groups(1, min(first.divisor, last.divisor))
        if op.name in _CHOOSING:
            return _Groups(step, min(first.of_every_lane, last.of_every_lane))
        if op.name == "arith.select":
            either = inputs[1].meet(last)
            return either if first.step == 0 else _Groups(None, either.of_every_lane)
        if op.name == "arith.cmpi" and (rising := _RISING_OPERAND.get(op.attrs["predicate"][1:])) is not None:
            step = 0 if are_whole and (steps[rising], steps[1 - rising]) == (1, 0) else step
        return _Groups(step, 1)

    def _with_facts(self, value: ir.Value, axis: int | None, found: _Groups) -> _Groups:
        """``tt.divisibility`` speaks of the first lane of each run, so of every lane only where there are no runs."""

        def fact(name: str) -> int:
            sizes = value.facts.get(f"tt.{name}", (1,))
            return power_of_two_in(sizes[axis] if axis is not None and axis < len(sizes) else min(sizes))

        if axis is not None and found.step is None:
            if fact("contiguity") >= self.lanes:
                found = _Groups(1, 1)
            elif fact("constancy") >= self.lanes:
                found = found._replace(step=0)
        if found.step == 1:
            unit = ir.pointee_of(value.type).bytes if isinstance(value.element, ir.PointerType) else 1
            return _Groups(1, max(found.divisor, min(fact("divisibility"), self.lanes * unit)))
        has_no_runs = not value.shape or (
            value.defined_by("tt.load", "arith.muli") and "tt.contiguity" not in value.facts
        )
        return found._replace(divisor=max(found.divisor, fact("divisibility"))) if has_no_runs else found


def _sum(left: _Groups, right: _Groups) -> _Groups:
    if left.step is not None and right.step is not None and left.step + right.step <= 1:
        return _Groups(left.step + right.step, min(left.divisor, right.divisor))
    return _Groups(None, min(left.of_every_lane, right.of_every_lane))
