"""What is worked out about a function once, ahead of its launches."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tle_codegen import ir
from tle_codegen.check.meanings import MEANINGS, Meaning

_LINEAR = {f"arith.{name}" for name in ("addi", "subi", "muli", "shli", "extsi", "select")}


class Step(NamedTuple):
    op: ir.Operation
    meaning: Meaning
    may_wait: bool
    #: Set if the meaning returns one value and no sequence.
    result: ir.Value | None


class Plan:
    def __init__(self, function: ir.Function, diagnose: bool) -> None:
        self.function = function
        self.diagnose = diagnose
        ops = list(function.walk())
        blocks = [function.body, *(region for op in ops for region in op.regions)]
        self.steps = {block: [_step(op) for op in block.ops[:-1]] for block in blocks}
        #: Whether one program can race with itself.
        self.is_concurrent = any(op.name == "tle.concurrent" or op.attrs.get("parallel") for op in ops)
        #: The loops that may be waiting for another thread or program.
        self.polling_loops = {op for op in ops if op.name == "scf.while" and any(map(is_atomic, op.walk()))}

        self._handed_from: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in ops:
            for source, destination in ir.ops.flows(op):
                self._handed_from[destination].append(source)

        offsets = self._sources((op.operands[1] for op in ops if op.name == "tt.addptr"), _offset_operands)
        #: The ops that are watched for overflow.
        self.offset_arithmetic = {value.op for value in offsets if diagnose and value.op and _computes_offset(value.op)}

        written = self._sources(filter(None, map(ir.ops.pointers_written, ops)), _pointer_operands)
        #: Whether the function writes through a pointer that it does not derive from an argument.
        self.writes_anywhere = any(value.defined_by("tt.int_to_ptr", "tt.load") for value in written)
        #: Memory that only the other arguments point to cannot be raced on.
        self.written_arguments = written.intersection(function.args)

    def _sources(
        self, values: Iterable[ir.Value], operands_of: Callable[[ir.Operation], Iterable[ir.Value]]
    ) -> set[ir.Value]:
        """These values and all that flow into them, through control flow and the chosen operands."""
        found: set[ir.Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value not in found:
                found.add(value)
                pending += self._handed_from.get(value) or (operands_of(value.op) if value.op else ())
        return found


def is_atomic(op: ir.Operation) -> bool:
    return op.name in ir.ops.ATOMICS or bool(op.attrs.get("volatile"))


def _step(op: ir.Operation) -> Step:
    meaning = MEANINGS[op.name]
    result = op.result if len(op.results) == 1 and not op.regions else None
    return Step(op, meaning, inspect.isgeneratorfunction(meaning), result)


def _computes_offset(op: ir.Operation) -> bool:
    """Whether wrapping in or before the op is a mistake. A remainder, a mask or a cast to 8 or 16 bits means it."""
    return op.name in _LINEAR or (op.name == "arith.trunci" and op.result.element == ir.I32)


def _offset_operands(op: ir.Operation) -> list[ir.Value]:
    return op.operands if _computes_offset(op) or op.name in ir.ops.SHAPING else []


def _pointer_operands(op: ir.Operation) -> list[ir.Value]:
    return [operand for operand in op.operands if isinstance(operand.element, ir.PointerType)]
