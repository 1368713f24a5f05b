"""What is worked out about a function once, ahead of its launches."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from tle_codegen import ir
from tle_codegen.check.promises import check_promise, promise_about
from tle_codegen.ir.ops import is_atomic
from tle_codegen.passes import form_threads
from tle_codegen.passes.meshes import Mesh
from tle_codegen.target import AliasAssumptions

#: Gets the thread, the op and the operands' values. Returns the result, or a sequence if the op has ``regions`` or
#: several results. The meaning of an op that may have to wait is a generator: see ``Thread.run``.
Meaning = Callable[..., Any]
MEANINGS: dict[str, Meaning] = {}

_LINEAR = {f"arith.{name}" for name in ("addi", "subi", "muli", "shli", "extsi", "select")}


class Step(NamedTuple):
    op: ir.Operation
    meaning: Meaning
    may_wait: bool
    #: Set if the meaning returns one value and no sequence.
    result: ir.Value | None


class Plan:
    def __init__(
        self, kernel: ir.Function, aliasing: AliasAssumptions, diagnose: bool, is_scheduled: bool = False
    ) -> None:
        self.function = function = form_threads(kernel, aliasing)
        self.diagnose = diagnose
        #: Whether the function must order the accesses of each thread's warps itself.
        self.is_scheduled = is_scheduled
        ops = list(function.walk())
        blocks = [function.body, *(region for op in ops for region in op.regions)]
        self.steps = {block: list(self._steps_of(block)) for block in blocks}
        self.mesh = Mesh.of(function)
        self.cluster_size = self.mesh.cluster_size if self.mesh else 0
        #: Whether a buffer can be raced on.
        self.is_concurrent = any(
            op.name in ("tle.concurrent", "tle.cluster_barrier") or op.attrs.get("parallel") for op in ops
        )
        #: The loops that may be waiting for another thread or program.
        self.polling_loops = {op for op in ops if op.name == "scf.while" and any(map(is_atomic, op.walk()))}
        #: The loops of which some accesses are promised not to meet those of another iteration.
        self.independent_loops = {op for op in ops if op.attrs.get("parallel")}
        self.independent_loops.update(outer for op in filter(promises_no_alias, ops) for outer in op.ancestors())
        self.may_race_with_itself = self.is_concurrent or bool(self.independent_loops)
        self.only_events_order_cores = not kernel.contains("tle.scope", "tle.pipe", "tle.sync_block_all")
        used = {operand for op in ops for operand in op.operands}
        self.unobserved_atomics = {op for op in ops if "sem" in op.attrs and used.isdisjoint(op.results)}

        self._handed_from: dict[ir.Value, list[ir.Value]] = defaultdict(list)
        for op in ops:
            for source, destination in ir.flow.region_edges(op):
                self._handed_from[destination].append(source)

        #: For each ``while`` loop, the positions of the variables that steer it, unlike a count of its trips.
        self.influential = {op: self._influential(op) for op in ops if op.name == "scf.while"}

        offsets = self._sources((op.operands[1] for op in ops if op.name == "tt.addptr"), _offset_operands)
        #: The ops that are watched for overflow.
        self.offset_arithmetic = {value.op for value in offsets if diagnose and value.op and _computes_offset(value.op)}

        written = self._sources(filter(None, map(ir.ops.pointers_written, ops)), _pointer_operands)
        #: Whether the function writes through a pointer that it does not derive from an argument.
        self.writes_anywhere = any(value.defined_by("tt.int_to_ptr", "tt.load") for value in written)
        #: Memory that only the other arguments point to cannot be raced on.
        self.written_arguments = written.intersection(function.args)

    def _steps_of(self, block: ir.Block) -> Iterator[Step]:
        """The launch checks the promises about the function's own arguments, once."""
        if block.parent:
            yield from self._promise_steps(block.args, block.parent)
        for op in block.ops[:-1]:
            yield _step(op)
            yield from self._promise_steps(op.results, op)

    def _promise_steps(self, values: Iterable[ir.Value], owner: ir.Operation) -> Iterator[Step]:
        for value in values if self.diagnose else ():
            if promise := promise_about(value, owner.location):
                yield Step(promise, check_promise, False, value)

    def _influential(self, loop: ir.Operation) -> list[int]:
        test, body = loop.regions
        inside = [inner for op in (*test.ops[:-1], *body.ops[:-1]) for inner in op.walk()]
        inputs = [operand for op in inside if not ir.ops.is_pure(op) for operand in op.operands]
        needed = self._sources([*ir.flow.control_operands(loop), *inputs], lambda op: op.operands)
        return [position for position, variable in enumerate(test.args) if variable in needed]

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


def promises_no_alias(op: ir.Operation) -> bool:
    return bool(op.hints.get("inter_no_alias"))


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
