"""What each op of the final IR issues, as a function of those operands that are only known when it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tle_codegen.ascend.chips import BLOCK_BYTES, Chip
from tle_codegen.ascend.final_ir import FinalIR, before_cast
from tle_codegen.ascend.simulator.elements import element_of
from tle_codegen.ascend.simulator.memory import Buffer, Memref, dense_strides
from tle_codegen.ascend.simulator.ops.sync import flag_mode, pipe_of, static_identifier
from tle_codegen.mlir_text import Op, ShapedType, Strided, Value

from . import figures
from .costs import instructions_of
from .instructions import PIPE_NAMES, Instruction, Kind, Transfer, drain, follow, run, set_event, wait_event
from .relevance import DataFlow, is_global, is_view

_NOWHERE = Buffer("", np.empty(0, np.uint8), 0, 0, 0)
#: Ops that cost nothing once the machine code is made.
_FOLDED = ("arith.constant", "arith.index_cast", "arith.ext", "arith.trunci", "arith.bitcast")
#: Counted from the end of a product's operands, the number of its iteration, of which only the parity matters.
_ITERATION = -4


class Site(NamedTuple):
    #: The values that its instructions depend on, each with the Python expression that says how.
    inputs: Sequence[tuple[Value, str]]
    #: Takes the values of those expressions.
    instructions: Callable[..., Sequence[Instruction]]


def geometry(view: Memref) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """All of a view that its cost depends on."""
    return 0 if view.buffer.is_global else view.address % BLOCK_BYTES, view.sizes, view.strides


def _view_with(value: Value, misalignment: int, sizes: Sequence[int], strides: Sequence[int]) -> Memref:
    return Memref(_NOWHERE._replace(base=misalignment), element_of(value.type), 0, tuple(sizes), tuple(strides))


def _static_view(value: Value) -> Memref | None:
    """A view like this one, if its type tells all that its cost depends on."""
    value = before_cast(value)
    assert isinstance(value.type, ShapedType)
    shape, layout = value.type.shape, value.type.layout
    if None in shape or (misalignment := 0 if is_global(value) else _misalignment(value)) is None:
        return None
    sizes = [size or 0 for size in shape]
    strides = layout.strides if isinstance(layout, Strided) else dense_strides(sizes)
    if any(stride is None and size > 1 for size, stride in zip(sizes, strides)):
        return None
    return _view_with(value, misalignment, sizes, [1 if stride is None else stride for stride in strides])


def _misalignment(view: Value) -> int | None:
    """How many bytes past the start of a block a view begins, if that is always the same."""
    assert isinstance(view.type, ShapedType)
    layout, bits, op = view.type.layout, element_of(view.type).bits, view.op
    offset = layout.offset if isinstance(layout, Strided) else 0
    if offset is not None:
        return offset * bits // 8 % BLOCK_BYTES
    if op and op.name in ("memref.cast", "memref.collapse_shape", "memref.expand_shape"):
        return _misalignment(op.operands[0])
    if op and op.name == "memref.subview" and (whole := _static_view(op.operands[0])):
        steps = [stride for offset, stride in zip(op.attributes["static_offsets"], whole.strides) if offset]
        return whole.address if all(step % whole.block_elements == 0 for step in steps) else None
    return None


class Sites:
    def __init__(self, flow: DataFlow, chip: Chip) -> None:
        self._flow, self._chip = flow, chip
        self._loops: dict[Op, Op] = {}
        for loop in flow.ops:  # An inner loop comes later, and so wins.
            if loop.name in ("scf.for", "scf.while"):
                self._loops.update(dict.fromkeys(loop.walk(), loop))

    def of(self, op: Op, core: str) -> Site:
        if op.name == "func.call":
            return self._call(op)
        if op.name in ("memref.load", "memref.store"):
            return self._scalar_access(op)
        if op.name.startswith("hivm.hir.") and (issue := _synchronization(op, core)):
            static = static_identifier(op)
            if static is None and op.operands:
                return Site([(op.operands[0], "{}")], issue)
            return Site([], lambda: issue(static))
        is_arithmetic = op.name.startswith(("arith.", "affine.", "math.", "scf.")) and not op.name.startswith(_FOLDED)
        return Site([], lambda: [run("S", figures.SCALAR_OP)] if is_arithmetic else [])

    def _located(self, transfer: Transfer, op: Op) -> Transfer:
        view = next(filter(is_global, op.operands))
        arguments, loop = self._flow.arguments(view), self._loops.get(op)
        loads = [value.op for value in self._flow.inputs(view) if value.op and value.op.name == "memref.load"]
        is_gathered = loop is not None and any(self._loops.get(load) is loop for load in loads)
        return transfer._replace(argument=min(arguments, key=lambda each: each or 0), is_gathered=is_gathered)

    def _scalar_access(self, op: Op) -> Site:
        writes = op.name == "memref.store"
        if not is_global(view := op.operands[writes]):
            return Site([], lambda: [run("S", figures.SCALAR_ACCESS)])
        transfer = self._located(Transfer(None, writes, -(-element_of(view.type).bits // 8)), op)
        return Site([], lambda: [run("S", figures.COPY_START, transfer=transfer)])

    def _call(self, op: Op) -> Site:
        name, count = op.attributes["callee"].name, len(op.operands)
        scalars = range(3, count) if name.startswith("mma_tile") else [count - 1] * name.startswith("fixpipe")
        known: list[Any] = [None] * count
        unknown: dict[int, str] = {}
        for position, value in enumerate(op.operands):
            if is_view(value) or position in scalars:
                known[position] = _static_view(value) if is_view(value) else FinalIR.constant(value)
                if known[position] is None:
                    scalar = "{} & 1" if position == count + _ITERATION else "{}"
                    unknown[position] = "geometry({})" if is_view(value) else scalar

        def instructions(*values: Any) -> list[Instruction]:
            operands = known.copy()
            for position, value in zip(unknown, values):
                operands[position] = _view_with(op.operands[position], *value) if type(value) is tuple else value
            return [
                each._replace(transfer=self._located(each.transfer, op)) if each.transfer else each
                for each in instructions_of(name, operands, self._chip)
            ]

        return Site([(op.operands[position], form) for position, form in unknown.items()], instructions)


def _synchronization(op: Op, core: str) -> Callable[[Any], list[Instruction]] | None:
    """The instructions of a flag or a barrier, as a function of its number."""
    issue, name = run("S", figures.FLAG_ISSUE), op.name.removeprefix("hivm.hir.")
    if name in ("set_flag", "wait_flag"):
        act = set_event if name == "set_flag" else wait_event
        return lambda event: [issue, act(pipe_of(op, "set_pipe"), pipe_of(op, "wait_pipe"), event)]
    if name == "sync_block_set":
        return lambda flag: [issue, Instruction(Kind.SIGNAL, pipe_of(op, "tpipe"), other=(flag, flag_mode(op)))]
    if name == "sync_block_wait":
        return lambda flag: [issue, Instruction(Kind.AWAIT, "S", other=flag)]
    if name == "pipe_barrier":
        pipe = pipe_of(op, "pipe")
        waits = drain(core) if pipe == "ALL" else [follow(pipe, pipe)] if (core, pipe) in PIPE_NAMES else []
        return lambda _: [issue, *waits]
    return None
