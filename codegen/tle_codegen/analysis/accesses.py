"""Builds the access graph of a function."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from tle_codegen import ir
from tle_codegen.analysis import addresses, pointers, terms
from tle_codegen.analysis.graph import (
    Access,
    AccessGraph,
    AccessKind,
    Argument,
    Buffer,
    Carried,
    Counter,
    Loop,
    Refusal,
    Window,
)
from tle_codegen.analysis.origins import buffer_origins
from tle_codegen.analysis.pointers.sources import is_pointer
from tle_codegen.analysis.recurrences import Recurrence, Recurrences, trip_count
from tle_codegen.analysis.terms import TRUE, ZERO, Data, Origin, Param, Term, Trip, all_of, apply, lanes, select
from tle_codegen.analysis.values import read_results
from tle_codegen.location import Location

_DESCRIPTIONS = {
    "tt.load": "a loaded value",
    **dict.fromkeys(["tle.to_tensor", *ir.ops.BUFFER_ACCESSES], "the contents of a buffer"),
    "tt.int_to_ptr": "a pointer made from an integer",
    "ub.poison": "an undefined value",
}


def build_access_graph(function: ir.Function) -> AccessGraph:
    """Reads a function as the front end gives it."""
    return _GraphBuilder(function).build()


def _is_tracked(value: ir.Value) -> bool:
    """Whether the value has a term: integers and pointers do."""
    return not isinstance(value.type, ir.BufferType | ir.PipeType) and not value.element.is_float


def _name(value: ir.Value) -> str:
    return value.name or ("a buffer" if ir.is_buffer(value) else "a tensor")


class _GraphBuilder:
    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._patterns = pointers.PointerAnalysis(function)
        self._origins = buffer_origins(function)
        self._buffers = {
            op: Buffer(_name(op.result), cast(ir.BufferType, op.result.type), op.location)
            for op in function.walk()
            if op.name == "tle.alloc"
        }
        self._terms: dict[ir.Value, Term] = {}
        self._path: tuple[Term, ...] = ()
        self._open_loops: tuple[int, ...] = ()
        self._loop_count = 0
        # Until the loops around it are solved, an access has no base, and its whole pointer for an offset.
        self._accesses: list[Access] = []
        self._loops: dict[int, Loop] = {}
        self._windows: list[Window] = []
        self._refusals: list[Refusal] = []
        self._pointers: dict[Term, Argument] = {}

    def build(self) -> AccessGraph:
        arguments = [self._read_argument(index, value) for index, value in enumerate(self._function.args)]
        self._read_block(self._function.body)
        accesses = [rooted for access in self._accesses for rooted in self._rooted(access)]
        loops = [self._loops[index] for index in range(self._loop_count)]
        return AccessGraph(
            self._function.name,
            tuple(arguments),
            tuple(accesses),
            tuple(replace(loop, carried=tuple(map(self._rooted_carried, loop.carried))) for loop in loops),
            tuple(self._buffers.values()),
            tuple(self._windows),
            tuple(self._refusals),
        )

    def _read_argument(self, index: int, value: ir.Value) -> Argument:
        name = value.name or f"arg{index}"
        self._terms[value] = parameter = Param(name, value.element.bits)
        if not isinstance(value.element, ir.PointerType):
            return Argument(name, value.element, is_pointer=False)
        return self._pointers.setdefault(parameter, Argument(name, value.element.pointee, is_pointer=True))

    def _rooted(self, access: Access) -> Iterator[Access]:
        """One access for each argument that the pointer may come from."""
        unit = addresses.unit_of(access.offset, access.element_bytes)
        for root, (condition, offset) in addresses.addresses(access.offset, unit).items():
            if isinstance(root, Param):
                yield replace(
                    access, base=root.name, offset=offset, offset_bytes=unit, mask=all_of(access.mask, condition)
                )
            else:
                origin = root.origin.description if isinstance(root, Data) else "a constant"
                message = f"the address comes from {origin}, not from one of the kernel's arguments"
                self._refusals.append(Refusal("indirect-address", message, access.location))

    def _rooted_carried(self, carried: Carried) -> Carried:
        for parameter, argument in self._pointers.items():
            size = argument.element.bytes
            found = addresses.addresses(carried.value, size) if addresses.unit_of(carried.value, size) == size else {}
            if list(found) == [parameter]:
                return Carried(carried.name, argument.name, found[parameter].offset)
        return carried

    def _unknown(self, description: str, location: Location | None, bits: int, shape: Sequence[int] = ()) -> Data:
        return Data(Origin(description, location), (*map(Trip, self._open_loops), *lanes(shape)), bits)

    def _forget(self, values: Iterable[ir.Value], description: str, location: Location | None) -> None:
        for value in filter(_is_tracked, values):
            self._terms[value] = self._unknown(description, location, value.element.bits, value.shape)

    def _bind(self, values: Iterable[ir.Value], sources: Iterable[ir.Value]) -> None:
        self._terms.update((value, self._terms[source]) for value, source in zip(values, sources) if _is_tracked(value))

    @contextmanager
    def _under(self, *conditions: Term, loop: Trip | None = None) -> Iterator[None]:
        outer = self._path, self._open_loops
        self._path += tuple(condition for condition in conditions if condition != TRUE)
        self._open_loops += (loop.loop,) if loop else ()
        yield
        self._path, self._open_loops = outer

    def _read_block(self, block: ir.Block) -> None:
        for op in block.ops:
            if op.name == "scf.if":
                self._read_if(op)
            elif op.name == "scf.for":
                self._read_for(op)
            elif op.name == "scf.while":
                self._read_while(op)
            elif op.name in ir.ops.CONTROL_FLOW:
                for region in op.regions:
                    self._read_block(region)
                self._bind(op.results, (source for source, _ in ir.flow.region_edges(op)))
            else:
                self._read_op(op)

    def _read_op(self, op: ir.Operation) -> None:
        for region in op.regions:
            self._forget(region.args, f"an operand of {op.name}", op.location)
            with self._under(self._unknown(f"whether {op.name} runs its function", op.location, 1)):
                self._read_block(region)
        declared = op.declaration
        if declared.pointwise and (pattern := self._patterns.access(op)):
            self._record_access(pattern)
        elif op.name in ir.ops.SLICES or op.name == "tle.subview":
            self._record_window(op)
        elif op.name in ir.ops.BUFFER_ACCESSES and not op.attrs.get("remote"):
            self._record_offsets(op)
        elif op.name == "tle.cluster_barrier":
            message = "the kernel runs in clusters, so it has more programs than its grid says"
            self._refusals.append(Refusal("out-of-vocabulary", message, op.location))
        elif ir.ops.pointers_touched(op) or (declared.opaque and any(map(is_pointer, op.operands))):
            subject = "inline assembly or an external function" if declared.opaque else op.name
            message = f"{subject} is given a pointer, and may use it in any way"
            self._refusals.append(Refusal("opaque-operation", message, op.location))
        if any(map(_is_tracked, op.results)):
            self._read_results(op)

    def _read_results(self, op: ir.Operation) -> None:
        if all(map(_is_tracked, op.operands)) and not op.regions:
            results = read_results(op, [self._terms[operand] for operand in op.operands])
            if results is not None:
                self._terms.update(zip(op.results, results))
                return
        self._forget(op.results, _DESCRIPTIONS.get(op.name, f"the result of {op.name}"), op.location)
        if op.name == "tt.load" and len(op.operands) == 3:
            mask, other = (self._terms[operand] for operand in op.operands[1:])
            self._terms[op.result] = select(mask, self._terms[op.result], other, op.result.element.bits)

    def _record_access(self, pattern: pointers.Access) -> None:
        op, tile = pattern.op, pattern.pointers
        kinds = ("copy_in", "copy_out") if any(map(ir.is_buffer, op.operands)) else ("load", "store")
        kind = op.name.removeprefix("tt.") if op.name in ir.ops.ATOMICS else kinds[bool(ir.ops.pointers_written(op))]
        allocs = {origin.alloc for operand in op.operands for origin in self._origins.get(operand, ())}
        buffers = [buffer for alloc, buffer in self._buffers.items() if alloc in allocs]
        conditions = [self._terms[pattern.mask]] if pattern.mask else []
        box = zip(lanes(tile.shape), getattr(op.named, "extents", ()))
        conditions += [apply("lt", position, self._terms[extent]) for position, extent in box]
        size = ir.pointee_of(tile.type).bytes
        access = Access(
            kind=cast(AccessKind, kind),
            base="",
            offset=self._terms[tile],
            offset_bytes=size,
            element_bytes=size,
            mask=all_of(*conditions),
            path=self._path,
            loops=self._open_loops,
            buffers=tuple(buffers),
            pattern=pattern,
        )
        self._accesses.append(access)

    def _record_window(self, op: ir.Operation) -> None:
        whole = op.operands[0]
        part = op.operands[1] if op.name == "tle.insert_slice" else op.result
        offsets = op.named.offsets
        spans = [(size - 1) * stride + 1 for size, stride in zip(part.shape, op.attrs.get("strides", ()))]
        spans = [1] * (len(whole.shape) - len(spans)) + spans
        limits = tuple(size - span for size, span in zip(whole.shape, spans))
        starts = tuple(self._terms[offset] for offset in offsets)
        # The front end refuses a constant that is out of range, but folding can make one of a run-time offset.
        numbers = map(ir.constant_of, offsets)
        if not all(number is not None and 0 <= number <= limit for number, limit in zip(numbers, limits)):
            self._windows.append(Window(_name(whole), starts, limits, self._path, self._open_loops, op))

    def _record_offsets(self, op: ir.Operation) -> None:
        """An access through pointers into a buffer is a window of one element for each of its own."""
        buffer, offsets, mask = op.operands[:3]
        distances = next(iter(self._origins[buffer])).distances
        span = 1 + sum((size - 1) * distance for size, distance in zip(buffer.shape, distances))
        last, path = span * buffer.element.bytes // ir.ops.accessed_type(op).bytes - 1, (*self._path, self._terms[mask])
        self._windows.append(Window(_name(buffer), (self._terms[offsets],), (last,), path, self._open_loops, op))

    def _read_if(self, op: ir.Operation) -> None:
        condition = self._terms[op.operands[0]]
        for region, taken in zip(op.regions, (condition, apply("not", condition))):
            with self._under(taken):
                self._read_block(region)
        for result, if_true, if_false in zip(op.results, *(region.terminator.operands for region in op.regions)):
            if _is_tracked(result):
                self._terms[result] = select(
                    condition, self._terms[if_true], self._terms[if_false], result.element.bits
                )

    def _next_trip(self) -> Trip:
        self._loop_count += 1
        return Trip(self._loop_count - 1)

    def _read_for(self, op: ir.Operation) -> None:
        loop, trip = ir.Loop.of(op), self._next_trip()
        lower, upper, step = (self._terms[bound] for bound in (loop.lower, loop.upper, loop.step))
        count = trip_count(apply("sub", upper, lower), step)
        self._terms[loop.index] = index = apply("add", lower, apply("mul", trip, step))
        # A loop that steps downward at run time must not seem to start on a later trip.
        stepping_up = isinstance(step, terms.Const) and step.value > 0
        with self._under(TRUE if stepping_up else apply("lt", lower, upper), apply("lt", index, upper), loop=trip):
            self._forget_carried(loop.carried, op)
            self._read_block(loop.body)
            counter = Counter(index, step, loop.index.element.bits)
            self._loops[trip.loop] = Loop("for", trip, count, (counter,), (), self._path, self._open_loops, op.location)
        solver = self._solve(trip, loop.carried, loop.inits, loop.yielded)
        self._close_loop(trip, solver, loop.carried, op.results, loop.carried)

    def _read_while(self, op: ir.Operation) -> None:
        (test, body), trip = op.regions, self._next_trip()
        condition, *passed = test.terminator.operands
        unknown_count = self._unknown("the number of trips of a while loop", op.location, 64)
        with self._under(loop=trip):
            # Whether the condition held on every earlier trip, which is known only once the body has been read.
            reached = self._unknown("whether a trip is reached", op.location, 1)
            self._forget_carried(test.args, op)
            with self._under(reached):
                self._read_block(test)
                self._bind(body.args, passed)
                with self._under(self._terms[condition]):
                    self._read_block(body)
                    path, loops = self._path, self._open_loops
        solver = self._solve(trip, test.args, op.operands, body.terminator.operands)
        counted = [solver.counted(conjunct, unknown_count) for conjunct in terms.conjuncts(self._terms[condition])]
        counts = [found[0] if found else apply("max", unknown_count, ZERO) for found in counted]
        count = functools.reduce(functools.partial(apply, "min"), counts or [unknown_count])
        solver.learn(reached, terms.any_of(apply("eq", trip, ZERO), apply("le", trip, count)))
        counters = tuple(found[1] for found in counted if found)
        self._loops[trip.loop] = Loop("while", trip, count, counters, (), path, loops, op.location)
        self._close_loop(trip, solver, test.args, op.results, passed)

    def _forget_carried(self, carried: Sequence[ir.Value], op: ir.Operation) -> None:
        for value in carried:
            self._forget([value], f"`{value.name or 'a variable'}` as a loop changes it", op.location)

    def _solve(
        self, trip: Trip, carried: Sequence[ir.Value], initial: Sequence[ir.Value], yielded: Sequence[ir.Value]
    ) -> Recurrences:
        recurrences = [
            Recurrence(value, cast(Data, self._terms[value]), self._terms[first], self._terms[following])
            for value, first, following in zip(carried, initial, yielded)
            if _is_tracked(value)
        ]
        return Recurrences(trip, recurrences)

    def _close_loop(
        self,
        trip: Trip,
        solver: Recurrences,
        carried: Sequence[ir.Value],
        results: Sequence[ir.Value],
        finals: Sequence[ir.Value],
    ) -> None:
        """Puts what the loop carries into all that was recorded in it. ``finals`` give the results on the last trip."""
        values = [Carried(value.name, None, self._terms[value]) for value in carried if _is_tracked(value)]
        self._loops[trip.loop] = replace(self._loops[trip.loop], carried=tuple(values))
        self._accesses = [
            access.rewritten(solver.resolve) if trip.loop in access.loops else access for access in self._accesses
        ]
        self._windows = [
            window.rewritten(solver.resolve) if trip.loop in window.loops else window for window in self._windows
        ]
        for index in range(trip.loop, self._loop_count):
            self._loops[index] = self._loops[index].rewritten(solver.resolve)
        end: dict[Term, Term] = {trip: self._loops[trip.loop].count}
        for result, final in zip(results, finals):
            if _is_tracked(result):
                self._terms[result] = terms.substitute(solver.resolve(self._terms[final]), end)
