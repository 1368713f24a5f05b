"""Translates an entry function, once, into a Python generator that a core runs."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tle_codegen import mlir_text as mlir

from .faults import Fault, Stop, Unknown
from .machine import Core, Wait
from .polling import Polling, influential


class Step(NamedTuple):
    """An op's results, as a function of its operands."""

    function: Callable[..., Any]
    #: The same as a Python expression with a field for each operand, which saves the ``{call}``.
    expression: str | None = None
    #: Whether the core comes before the operands.
    takes_core: bool = False
    #: Whether it touches memory or flags. If it has no results, it may return an ``Activity`` that waits.
    has_effects: bool = False


#: Returns None for an op that changes nothing that is simulated.
Decoder = Callable[[mlir.Op], Step | None]
Program = Callable[[Core, Sequence[Any]], Generator[Wait, None, None]]

_DECODERS: dict[str, Decoder] = {}
TERMINATORS = {"func.return", "scf.yield", "scf.condition", "scope.return"}
_CONTROL = {"scf.for", "scf.while", "scf.if", "scf.execute_region", "scope.scope"}
_FILE_NAME, _MAX_NESTING = "<simulated kernel>", 16
_Line = tuple[str, mlir.Op]


def decodes(*names: str) -> Callable[[Decoder], Decoder]:
    def register(decoder: Decoder) -> Decoder:
        _DECODERS.update(dict.fromkeys(names, decoder))
        return decoder

    return register


def acting(function: Callable[..., Any]) -> Step:
    return Step(function, takes_core=True, has_effects=True)


def decode(op: mlir.Op) -> Step | None:
    if op.name not in _DECODERS:
        raise Unknown(f"the op {op.name}")
    return _DECODERS[op.name](op)


def block_of(region: mlir.Region) -> mlir.Block:
    if len(region.blocks) > 1:
        raise Unknown("unstructured control flow")
    return region.blocks[0] if region.blocks else mlir.Block()


def yielded(block: mlir.Block) -> list[mlir.Value]:
    return block.ops[-1].operands if block.ops and block.ops[-1].name in TERMINATORS else []


def _indices(start: int, stop: int, step: int) -> range:
    if step <= 0 and start < stop:
        raise Fault("deadlock", f"a loop from {start} to {stop} with step {step} never ends")
    return range(start, stop, max(step, 1))


class Translator:
    """Each value becomes a local variable, and each line of the source belongs to one op."""

    def __init__(self, entry: mlir.Op) -> None:
        self._entry = self._op = entry
        #: The functions that are complete, and the body of the one that is being written.
        self._source: list[_Line] = []
        self._lines: list[_Line] = []
        self._globals: dict[str, Any] = {"Polling": Polling, "indices": _indices}
        self._names: dict[mlir.Value, str] = {}
        self._indent = self._loops = 0
        #: The values that stay the same while a core runs, and those of them that a loop computes only once.
        self._invariant = set(entry.body.arguments)
        self._computed_once: list[str] = []

    def translate(self) -> Program:
        arguments = self._list(self._entry.body.arguments)
        with self._function() as lines:
            self._block(block_of(self._entry.regions[0]))
        self._define("run", arguments, lines)
        exec(compile("\n".join(text for text, _ in self._source), _FILE_NAME, "exec"), self._globals)
        generated, ops = self._globals["run"], [op for _, op in self._source]

        def run(core: Core, arguments: Sequence[Any]) -> Generator[Wait, None, None]:
            try:
                yield from generated(core, *arguments)
            except Stop as stop:
                frames = traceback.walk_tb(stop.__traceback__)
                inside = [ops[line - 1] for frame, line in frames if frame.f_code.co_filename == _FILE_NAME]
                stop.op = stop.op or (inside[-1] if inside else None)
                raise

        return run

    @contextmanager
    def _function(self) -> Iterator[list[_Line]]:
        """Collects the body of a generator."""
        outer = self._lines, self._indent, self._loops, self._computed_once
        self._lines, self._indent, self._loops, self._computed_once = [], 1, 0, []
        self._write("yield from ()")
        self._prologue()
        yield self._lines
        self._lines.insert(0, (" " + " = ".join([*self._computed_once, "_ = None"]), self._op))
        self._lines, self._indent, self._loops, self._computed_once = outer

    def _define(self, name: str, parameters: str, lines: Sequence[_Line]) -> None:
        self._source += [(f"def {name}(core, {parameters}):", self._op), *lines]

    def _outline(self, op: mlir.Op) -> None:
        """Moves an op into a function of its own, because Python limits how deeply statements nest."""
        outer = {*self._names.values()}
        with self._function() as lines:
            self._control(op)
            used = dict.fromkeys(name for text, _ in lines for name in re.findall(r"\bv\d+", text))
            results = self._list(result for result in op.results if self._name(result) in used)
            self._write(f"return ({results})")
        name, inputs = f"part{len(self._source)}", ", ".join(name for name in used if name in outer)
        self._define(name, inputs, lines)
        self._write(f"({results}) = yield from {name}(core, {inputs})")

    def _prologue(self) -> None:
        """Writes what a core does before the first op."""

    def _write(self, text: str) -> None:
        self._lines.append((" " * self._indent + text, self._op))

    @contextmanager
    def _nested(self, header: str, is_loop: bool = False) -> Iterator[None]:
        self._write(header)
        self._indent, self._loops = self._indent + 1, self._loops + is_loop
        self._write("pass")
        yield
        self._indent, self._loops = self._indent - 1, self._loops - is_loop

    def _bound(self, value: object) -> str:
        """The name under which the source finds a Python object."""
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def _name(self, value: mlir.Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _list(self, values: Iterable[mlir.Value]) -> str:
        return "".join(f"{self._name(value)}, " for value in values)

    def _assign(self, targets: Sequence[mlir.Value], sources: Sequence[mlir.Value]) -> None:
        if targets:
            self._write(f"{self._list(targets)} = {self._list(sources)}")

    def _block(self, block: mlir.Block) -> None:
        outer = self._op
        for op in block.ops:
            if op.name not in TERMINATORS:
                self._op = op
                try:
                    self._translate(op)
                except Stop as stop:
                    stop.op = stop.op or op
                    raise
        self._op = outer

    def _translate(self, op: mlir.Op) -> None:
        if op.name in _CONTROL:
            (self._control if self._indent < _MAX_NESTING else self._outline)(op)
        elif step := decode(op):
            self._step(op, step)

    def _control(self, op: mlir.Op) -> None:
        if control := {"scf.for": self._for, "scf.while": self._while, "scf.if": self._if}.get(op.name):
            control(op)
        else:
            self._region(op.regions[0], op.results)

    def _step(self, op: mlir.Op, step: Step) -> None:
        operands = [*map(self._name, op.operands)]
        if op.results and not (operands or step.takes_core):
            constant = step.function()
            self._names[op.results[0]] = f"({constant})" if type(constant) is int else self._bound(constant)
            self._invariant.update(op.results)
            return
        if step.expression == "{0}":
            self._names[op.results[0]] = operands[0]
            self._invariant.update(op.results if op.operands[0] in self._invariant else ())
            return
        call = f"{self._bound(step.function)}({', '.join(['core'] * step.takes_core + operands)})"
        value = step.expression.format(*operands, call=call) if step.expression else call
        if not op.results:
            self._write(f"if (rest := {value}) is not None: yield from rest")
            return
        first = self._name(op.results[0])
        assignment = f"{first if len(op.results) == 1 else self._list(op.results)} = {value}"
        if not step.has_effects and self._invariant.issuperset(op.operands):
            self._invariant.update(op.results)
            if self._loops:
                self._computed_once.append(first)
                assignment = f"if {first} is None: {assignment}"
        self._write(assignment)

    def _region(self, region: mlir.Region, targets: Sequence[mlir.Value]) -> None:
        self._block(block := block_of(region))
        self._assign(targets, yielded(block))

    def _for(self, op: mlir.Op) -> None:
        index, *carried = op.body.arguments
        self._assign(carried, op.operands[3:])
        with self._nested(f"for {self._name(index)} in indices({self._list(op.operands[:3])}):", is_loop=True):
            self._region(op.regions[0], carried)
        self._assign(op.results, carried)

    def _while(self, op: mlir.Op) -> None:
        before, after = map(block_of, op.regions)
        condition, *forwarded = yielded(before)
        polling = f"polling{self._loops}"
        self._assign(before.arguments, op.operands)
        self._write(f"{polling} = Polling(core)")
        with self._nested("while True:", is_loop=True):
            self._block(before)
            self._write(f"if not {self._name(condition)}: break")
            self._assign(after.arguments, forwarded)
            self._region(op.regions[1], before.arguments)
            self._write(f"if wait := {polling}.iterated({self._list(influential(op))}): yield wait")
        self._write(f"{polling}.end()")
        self._assign(op.results, forwarded)

    def _if(self, op: mlir.Op) -> None:
        for header, region in zip([f"if {self._name(op.operands[0])}:", "else:"], op.regions):
            with self._nested(header):
                self._region(region, op.results)
