"""What each op of the final IR issues, as a function of those operands that are only known when it runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import islice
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
#: Stands for any stride in global memory that does not continue the axis after it.
_GAP = 1 << 40


class Site(NamedTuple):
    #: The values that its instructions depend on, each with the Python expression that says how.
    inputs: Sequence[tuple[Value, str]]
    #: Takes the values of those expressions.
    instructions: Callable[..., Sequence[Instruction]]


class _Operand(NamedTuple):
    """An operand of a call, as far as its cost depends on it. ``make`` takes the values of ``inputs``."""

    inputs: Sequence[tuple[Value, str]]
    make: Callable[..., Any]


def geometry(view: Memref) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """All of a view that its cost depends on. In global memory, one gap between rows is like another."""
    if not view.buffer.is_global:
        return view.address % BLOCK_BYTES, view.sizes, view.strides
    dense = dense_strides(view.sizes)
    return 0, view.sizes, tuple(stride if stride == packed else _GAP for stride, packed in zip(view.strides, dense))


def _view_operand(value: Value) -> _Operand:
    """Making a view costs far more than recording it, so its type and its sizes stand for it where they can."""
    value = before_cast(value)
    assert isinstance(value.type, ShapedType)
    shape, element, strides, op = value.type.shape, element_of(value.type), _strides(value), value.op

    def view(misalignment: int, sizes: Sequence[int], strides: Sequence[int]) -> Memref:
        return Memref(_NOWHERE._replace(base=misalignment), element, 0, tuple(sizes), tuple(strides))

    def sized(*dynamic: int) -> Memref:
        remaining = iter(dynamic)
        sizes = [next(remaining) if size is None else size for size in shape]
        return view(misalignment or 0, sizes, [_GAP if stride is None else stride for stride in strides])

    misalignment = 0 if is_global(value) else _misalignment(value)
    unknown = [axis for axis, stride in enumerate(strides) if stride is None and shape[axis] != 1]
    has_long_rows = bool(shape) and (shape[-1] or math.inf) * element.bits >= 8 * figures.MIN_ROW_BYTES
    has_known_strides = not unknown or (is_global(value) and has_long_rows and unknown[-1] < len(shape) - 1)
    dynamic = op.operand_groups()[2] if op and op.name in ("memref.subview", "memref.reinterpret_cast") else []
    if misalignment is not None and has_known_strides and len(dynamic) == shape.count(None):
        return _Operand([(size, "{}") for size in dynamic], sized)
    return _Operand([(value, "geometry({})")], lambda described: view(*described))


def _strides(view: Value) -> Sequence[int | None]:
    assert isinstance(view.type, ShapedType)
    shape, layout = view.type.shape, view.type.layout
    if isinstance(layout, Strided):
        return layout.strides
    return [stride or None for stride in dense_strides([size or 0 for size in shape])]


def _misalignment(view: Value) -> int | None:
    """How many bytes past the start of a block a view begins, if that is always the same."""
    assert isinstance(view.type, ShapedType)
    layout, bits, op = view.type.layout, element_of(view.type).bits, view.op
    offset = layout.offset if isinstance(layout, Strided) else 0
    if offset is not None:
        return offset * bits // 8 % BLOCK_BYTES
    if op and op.name == "memref.subview":
        steps = [stride for offset, stride in zip(op.attributes["static_offsets"], _strides(op.operands[0])) if offset]
        if any(step is None or step * bits % (8 * BLOCK_BYTES) for step in steps):
            return None
    elif not op or op.name not in ("memref.cast", "memref.collapse_shape", "memref.expand_shape"):
        return None
    return _misalignment(op.operands[0])


def _scalar_operand(value: Value, form: str) -> _Operand:
    constant = FinalIR.constant(value)
    return _Operand([(value, form)], lambda known: known) if constant is None else _Operand([], lambda: constant)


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
        operands = [_view_operand(each) if is_view(each) else _Operand([], lambda: None) for each in op.operands]
        for position in (position for position in scalars if not is_view(op.operands[position])):
            operands[position] = _scalar_operand(
                op.operands[position], "{} & 1" if position == count + _ITERATION else "{}"
            )

        def instructions(*inputs: Any) -> list[Instruction]:
            remaining = iter(inputs)
            made = [operand.make(*islice(remaining, len(operand.inputs))) for operand in operands]
            return [
                each._replace(transfer=self._located(each.transfer, op)) if each.transfer else each
                for each in instructions_of(name, made, self._chip)
            ]

        return Site([each for operand in operands for each in operand.inputs], instructions)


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
