"""Gives each of a core's vector units its own copy of whatever depends on ``sub_vec_id``.

An op that depends on the id, or whose thread has both units, is emitted once for each unit, in place. A loop or branch
that the id steers, and a vector scope, is emitted whole for each. A UB buffer that such code writes is private to its
unit, as on the hardware, and each unit has its own events and pipes. A kernel that never asks for the id has one unit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tle_codegen import ir
from tle_codegen.analysis.units import VECTOR
from tle_codegen.passes.one_to_n_rewriter import OneToNRewriter

_EVENTS = {"tle.sync_block_set": "tle.event_set", "tle.sync_block_wait": "tle.event_wait"}


def split_vector_units(function: ir.Function) -> ir.Function:
    count = ir.ops.VECTOR_UNITS if function.contains("tle.sub_vec_id") else 1
    return _Splitter(function, count).run(function)


def _is_vector_scope(op: ir.Operation) -> bool:
    return op.name == "tle.scope" and _has_all_units(ir.Thread.of(op))


def _has_all_units(thread: ir.Thread | None) -> bool:
    return thread is not None and (thread.unit, thread.size) == (VECTOR, ir.ops.VECTOR_UNITS)


def _runs_per_unit(op: ir.Operation, varying: set[ir.Value]) -> bool:
    inputs = ir.flow.control_operands(op) if op.name in ir.ops.CONTROL_FLOW else op.operands
    if op.name in ir.ops.TERMINATORS:
        return False
    is_own = op.name not in ir.ops.CONTROL_FLOW and (
        not varying.isdisjoint(op.results) or _has_all_units(ir.Thread.around(op))
    )
    return is_own or op.name in _EVENTS or _is_vector_scope(op) or not varying.isdisjoint(inputs)


def _varying_values(function: ir.Function) -> set[ir.Value]:
    edges = ir.flow.dependents(function)
    shared = {ir.root_of(field) for op in function.walk() if op.name == "tle.pipe" for field in op.operands}
    for op in function.walk():  # what holds a private buffer comes from a private buffer
        for source, destination in ir.flow.region_edges(op):
            if ir.is_buffer(source):
                edges[destination].append(source)
    varying = {op.result for op in function.walk() if op.name == "tle.sub_vec_id"}
    size = -1
    while size != (size := len(varying)):
        for op in function.walk():
            if not _runs_per_unit(op, varying):
                continue
            for inner in op.walk():
                varying.update(inner.results)
                varying.update(inner.operands[:1] if inner.name in ir.ops.PIPE_OPS else ())
                for root in map(ir.root_of, ir.ops.buffers_written(inner)):
                    if isinstance(root.type, ir.BufferType) and root.type.space is ir.Space.UB and root not in shared:
                        varying.add(root)
        varying = ir.flow.reachable(varying, edges)
    return varying


class _Splitter(OneToNRewriter):
    def __init__(self, function: ir.Function, count: int) -> None:
        super().__init__()
        self.count = count
        self.varying = _varying_values(function) if count > 1 else set()

    def part_types(self, old: ir.Value) -> Sequence[ir.Type] | None:
        return [old.type] * self.count if old in self.varying else None

    def parts_of(self, old: ir.Value) -> Sequence[ir.Value]:
        return self.parts.get(old) or [self[old]] * self.count

    def rewrite_ops(self, ops: Iterable[ir.Operation]) -> None:
        for op in ops:
            self.location = op.location
            if _runs_per_unit(op, self.varying):
                results = [_Unit(self, unit).rewrite(op) for unit in range(self.count)]
                if self.count == 1:
                    self.bind(op.results, results[0])
                else:
                    self.parts.update(zip(op.results, zip(*results)))
            elif op.name in ir.ops.CONTROL_FLOW | ir.ops.TERMINATORS:
                self.rewrite_control_flow(op)
            elif op.attrs.get("mode") != "all_sub_vector":  # here the units are in step already
                self.bind(op.results, self.clone(op).results)


class _Unit(ir.Rewriter):
    """Emits one unit's copy of an op."""

    def __init__(self, splitter: _Splitter, unit: int) -> None:
        super().__init__()
        self.block, self.location = splitter.block, splitter.location
        self.splitter = splitter
        self.unit = unit

    def __getitem__(self, old: ir.Value) -> ir.Value:
        return self.mapping.get(old) or self.splitter.parts_of(old)[self.unit]

    def _name(self, core: str, unit: int | None = None, label: str = "") -> str:
        number = f" {self.unit if unit is None else unit}" if core == VECTOR and self.splitter.count > 1 else ""
        return (label or core) + number

    def rewrite(self, op: ir.Operation) -> Sequence[ir.Value]:
        if op.name == "tle.sub_vec_id":
            return [self.constant(self.unit)]
        if op.name in _EVENTS:
            channel = f"{self._name(op.attrs['sender'])} to {self._name(op.attrs['receiver'])}"
            return self.op(_EVENTS[op.name], self.mapped(op.operands), channel=channel).results
        if op.attrs.get("mode") == "all_sub_vector":
            self._meet_other_units(self.constant(op.attrs["event_id"]))
            return []
        new = self.clone(op)
        if _is_vector_scope(op):
            new.attrs |= {"role": self._name(VECTOR, label=ir.Thread.of(op).name), "size": 1}
        return new.results

    def _meet_other_units(self, event: ir.Value) -> None:
        others = [self._name("vector", unit) for unit in range(self.splitter.count) if unit != self.unit]
        for other in others:
            self.op("tle.event_set", [event], channel=f"{self._name('vector')} to {other}")
        for other in others:
            self.op("tle.event_wait", [event], channel=f"{other} to {self._name('vector')}")
