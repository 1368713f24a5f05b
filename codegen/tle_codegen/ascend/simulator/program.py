"""Decodes IR, once, into closures that a core runs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import Any

from tle_codegen import mlir_text as mlir

from .faults import Stop, Unknown
from .machine import Activity, Core, Wait

#: Runs one op. An op that may wait, or that holds others, returns the rest of its work.
Step = Callable[[Core], Activity | None]
#: Returns None for an op that changes nothing that is simulated.
Decoder = Callable[[mlir.Op], Step | None]

_DECODERS: dict[str, Decoder] = {}
_TERMINATORS = {"func.return", "scf.yield", "scf.condition", "scope.return"}


def decodes(*names: str) -> Callable[[Decoder], Decoder]:
    def register(decoder: Decoder) -> Decoder:
        _DECODERS.update(dict.fromkeys(names, decoder))
        return decoder

    return register


def computing(op: mlir.Op, function: Callable[..., Any]) -> Step:
    """The step of an op whose results are a function of its operands."""
    operands, results = op.operands, op.results
    result = results[0]

    def unary(core: Core) -> None:
        core.values[result] = function(core.values[operands[0]])

    def binary(core: Core) -> None:
        values = core.values
        values[result] = function(values[operands[0]], values[operands[1]])

    def variadic(core: Core) -> None:
        values = core.values
        values[result] = function(*[values[operand] for operand in operands])

    def with_several_results(core: Core) -> None:
        values = core.values
        values.update(zip(results, function(*[values[operand] for operand in operands])))

    return with_several_results if len(results) > 1 else {1: unary, 2: binary}.get(len(operands), variadic)


class Body:
    """A decoded region."""

    def __init__(self, region: mlir.Region) -> None:
        if len(region.blocks) > 1:
            raise Unknown("unstructured control flow")
        block = region.blocks[0] if region.blocks else mlir.Block()
        self._arguments = block.arguments
        self._results: Sequence[mlir.Value] = ()
        self._steps: list[tuple[Step, mlir.Op]] = []
        for op in block.ops:
            if op.name in _TERMINATORS:
                self._results = op.operands
            elif step := _decode(op):
                self._steps.append((step, op))

    def run(self, core: Core, arguments: Sequence[Any] = ()) -> Generator[Wait, None, list[Any]]:
        """Returns the operands of the terminator."""
        values = core.values
        values.update(zip(self._arguments, arguments))
        for step, op in self._steps:
            try:
                if (rest := step(core)) is not None:
                    yield from rest
            except Stop as stop:
                stop.op = stop.op or op
                raise
        return [values[result] for result in self._results]


def _decode(op: mlir.Op) -> Step | None:
    try:
        if op.name not in _DECODERS:
            raise Unknown(f"the op {op.name}")
        return _DECODERS[op.name](op)
    except Stop as stop:
        stop.op = stop.op or op
        raise
