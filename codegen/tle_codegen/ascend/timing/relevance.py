"""Finds the ops whose results decide which instructions a kernel issues. Timing it needs no others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from tle_codegen.ascend.final_ir import ACCESSES, ALLOCATION, space_of
from tle_codegen.ascend.simulator.library.registry import source_count
from tle_codegen.ascend.simulator.polling import influential
from tle_codegen.ascend.simulator.program import block_of, yielded
from tle_codegen.mlir_text import Op, ShapedType, Value

#: The position of the workspace among an entry's arguments.
WORKSPACE = 2


def is_view(value: Value) -> bool:
    return isinstance(value.type, ShapedType)


def is_global(value: Value) -> bool:
    return space_of(value.type) == "gm"


def written_by(op: Op) -> list[Value]:
    """The views that an access may write."""
    if op.name == "func.call":
        return [*filter(is_view, op.operands[source_count(op.attributes["callee"].name) :])]
    return op.operands[1:2] if op.name == "memref.store" else []


class DataFlow:
    """Where the values of a kernel's entry functions come from."""

    def __init__(self, entries: Iterable[Op]) -> None:
        self.ops = [op for entry in entries for op in entry.walk()]
        self.positions = {value: index for entry in entries for index, value in enumerate(entry.body.arguments)}
        #: The values that control flow may hand to each argument of a region, and to each of its own results.
        self.handed: dict[Value, list[Value]] = defaultdict(list)
        for op in self.ops:
            for targets, sources in _handovers(op):
                for target, source in zip(targets, sources):
                    self.handed[target].append(source)

    def origins(self, view: Value) -> set[Value]:
        """The allocations and arguments that a view may be of. A pointer made from an integer is its own origin."""
        found: set[Value] = set()
        seen, pending = {view}, [view]
        while pending:
            value = pending.pop()
            if value in self.positions or (value.op and value.op.name == ALLOCATION):
                found.add(value)
                continue
            sources = self.handed.get(value) or (value.op.operands if value.op else [])
            pending += [source for source in sources if is_view(source) and source not in seen]
            seen.update(sources)
        return found

    def arguments(self, view: Value) -> set[int | None]:
        """The positions of the arguments that a view of global memory may be of, with None for any that is unknown."""
        return {self._argument(origin) for origin in self.origins(view)}

    def _argument(self, origin: Value) -> int | None:
        if origin in self.positions:
            return self.positions[origin]
        ops = [value.op for value in self.inputs(origin) if value.op]
        bases = [op.operands[0] for op in ops if op.name == "memref.extract_aligned_pointer_as_index"]
        return next(iter(self.arguments(bases[0]))) if len(bases) == 1 else None

    @staticmethod
    def inputs(value: Value) -> set[Value]:
        """What a value is computed from, as far back as loads and the arguments of regions."""
        seen, pending = {value}, [value]
        while pending:
            if (op := pending.pop().op) and op.name != "memref.load":
                pending += [operand for operand in op.operands if operand not in seen]
                seen.update(op.operands)
        return seen


def _handovers(op: Op) -> Iterator[tuple[list[Value], list[Value]]]:
    blocks = [] if op.name == "func.func" else [*map(block_of, op.regions)]
    if op.name == "scf.for":
        for targets in (op.results, op.body.arguments[1:]):
            yield from [(targets, op.operands[3:]), (targets, yielded(op.body))]
        yield op.results, op.body.arguments[1:]
    elif op.name == "scf.while":
        before, after = blocks
        yield from [(before.arguments, op.operands), (before.arguments, yielded(after))]
        yield from [(after.arguments, yielded(before)[1:]), (op.results, yielded(before)[1:])]
    else:
        yield from ((op.results, yielded(block)) for block in blocks)


def only_computes(op: Op) -> bool:
    """Whether an op, with all that it holds, is scalar arithmetic that takes about as long whatever its operands."""
    return all(inner.name.startswith(("arith.", "affine.", "math.", "scf.if", "scf.yield")) for inner in op.walk())


class Relevance:
    """The backward slice of ``wanted`` and of all control flow, through values and through memory.

    ``storages`` says which arguments share memory, by giving them equal values.
    """

    def __init__(self, flow: DataFlow, wanted: Iterable[Value], storages: Mapping[int, int]) -> None:
        self._flow, self._storages = flow, storages
        self.values: set[Value] = set()
        self.ops: set[Op] = set()
        #: The arguments that the slice writes, and with them None if it writes through an unknown pointer.
        self.written: set[int | None] = set()
        writers: dict[Hashable, list[Op]] = defaultdict(list)
        pending = list(wanted)
        for op in flow.ops:
            for view in written_by(op):
                for place in self._places(view):
                    writers[place].append(op)
            pending += _controls(op)
        while pending:
            if (value := pending.pop()) in self.values:
                continue
            self.values.add(value)
            pending += flow.handed.get(value, ())
            ops = [value.op] if value.op and (not value.op.regions or value.op.name == "scf.if") else []
            while ops:
                if (op := ops.pop()) in self.ops:
                    continue
                self.ops.add(op)
                pending += op.operands
                written = written_by(op)
                self.written.update(*(flow.arguments(view) for view in written if is_global(view)))
                for view in filter(is_view, op.operands if op.name in ACCESSES else ()):
                    if view not in written or not is_global(view):
                        for place in self._places(view, reads=True):
                            ops += writers.pop(place, ())

    def _places(self, view: Value, reads: bool = False) -> list[Hashable]:
        """The workspace holds many buffers, which their element types tell apart well enough."""
        if not is_global(view):
            return [*self._flow.origins(view)]
        assert isinstance(view.type, ShapedType)
        element, places = view.type.element, list[Hashable]()
        for argument in self._flow.arguments(view):
            if argument is None:
                places += [("unknown", element), ("any", element)]
            else:
                places += [(WORKSPACE, element) if argument == WORKSPACE else self._storages.get(argument)]
                places += [("unknown" if reads else "any", element)]
        return places


def _controls(op: Op) -> list[Value]:
    if op.name == "scf.for":
        return op.operands[:3]
    if op.name == "scf.while":
        return [yielded(op.body)[0], *influential(op)]
    return op.operands if op.name == "scf.if" and not only_computes(op) else []
