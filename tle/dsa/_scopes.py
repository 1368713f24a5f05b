"""Concurrent scopes, and the events between cube and vector cores."""

from __future__ import annotations

import ast
import enum
from collections.abc import Sequence
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle_codegen import ir
from tle_codegen.compat.language import Symbol, unwrap
from tle_codegen.frontend.semantic import Semantic
from tle_codegen.frontend.statements import BlockStatement, Visitor

_CORES = ("cube", "vector")
_WARPS, _REGISTERS = (1, 2, 4, 8, 16), range(24, 257, 8)
_BARRIERS = ("all_cube", "all_vector", "all", "all_sub_vector")


class scope(BlockStatement):
    """``with scope(role="name"):`` or ``with scope(core_mode="cube" | "vector"):`` gives its body to a role or core.

    Scopes of one role or mode run in program order, and different ones run concurrently. Code outside
    any scope that touches memory waits for the scopes before it. A vector scope runs once for each
    :func:`~tle.dsa.ascend.sub_vec_id`.

    Where roles have warps of their own, ``num_warps`` and ``registers`` set a role's warps, and the registers of each
    of its threads. Other targets ignore both.
    """

    def __init__(
        self, core_mode: Any = None, *, role: Any = None, num_warps: Any = None, registers: Any = None, **hints: Any
    ) -> None:
        core_mode, role = unwrap(core_mode), unwrap(role)
        if (core_mode is None) == (role is None):
            raise TypeError("a scope needs either `core_mode` or `role`")
        if role is None and core_mode not in _CORES:
            raise ValueError(f"`core_mode` must be 'cube' or 'vector', not {describe(core_mode)}")
        if core_mode is None and not (isinstance(role, str) and role):
            raise TypeError(f"`role` must be a name, not {describe(role)}")
        self.attrs = {"role": role} if role else {"core_mode": core_mode}
        for name, attr, value, choices, wording in (
            ("num_warps", "size", unwrap(num_warps), _WARPS, "1, 2, 4, 8 or 16"),
            ("registers", "registers", unwrap(registers), _REGISTERS, "a multiple of 8 from 24 to 256"),
        ):
            if value is not None and not role:
                raise TypeError(f"only a scope with a `role` takes `{name}`")
            if value is not None and (type(value) is not int or value not in choices):
                raise ValueError(f"`{name}` must be {wording}, not {describe(value)}")
            self.attrs |= {attr: value} if value else {}
        self.hints = {name: unwrap(value) for name, value in hints.items()}

    def emit(self, generator: Visitor, body: Sequence[ast.stmt]) -> None:
        if any(isinstance(node, ast.Return) for statement in body for node in ast.walk(statement)):
            raise TypeError("`return` cannot stand inside a scope; guard the scope's body with `if`")
        with generator.advised(self.hints), generator.region_of("tle.scope", **self.attrs):
            generator.visit_compound_statement(list(body))


class PIPE(Symbol, enum.Enum):
    """The hardware queues of an Ascend core. Other targets have none, and ignore them."""

    PIPE_S = 0
    PIPE_V = 1
    PIPE_M = 2
    PIPE_MTE1 = 3
    PIPE_MTE2 = 4
    PIPE_MTE3 = 5
    PIPE_ALL = 6
    PIPE_FIX = 10


def _event_id(semantic: Semantic, event_id: Any) -> ir.Value:
    if isinstance(event_id, int) and not 0 <= event_id < ir.ops.EVENT_IDS:
        raise ValueError(f"`event_id` must be between 0 and {ir.ops.EVENT_IDS - 1}, not {event_id}")
    return check.index(semantic, "event_id", event_id)


def check_direction(sender: object, receiver: object) -> None:
    if (sender, receiver) not in (_CORES, _CORES[::-1]):
        raise ValueError(
            f"an event goes between 'cube' and 'vector', not from {describe(sender)} to {describe(receiver)}"
        )


def _signal(
    semantic: Semantic, name: str, sender: str, receiver: str, event_id: Any, sender_pipe: Any, receiver_pipe: Any
) -> None:
    check_direction(sender, receiver)
    queues = {
        "sender_pipe": sender_pipe or (PIPE.PIPE_FIX if sender == "cube" else PIPE.PIPE_MTE3),
        "receiver_pipe": receiver_pipe or PIPE.PIPE_MTE2,
    }
    for argument, queue in queues.items():
        if not isinstance(queue, PIPE):
            raise TypeError(f"`{argument}` must be a member of PIPE, not {describe(queue)}")
    names = {argument: queue.name for argument, queue in queues.items()}
    semantic.builder.op(name, [_event_id(semantic, event_id)], sender=sender, receiver=receiver, **names)


@builtin
def sync_block_set(
    sender: str, receiver: str, event_id: Any, sender_pipe: Any = None, receiver_pipe: Any = None, _semantic: Any = None
) -> None:
    """Adds one to the event ``event_id`` (0 to 15) from ``sender`` to ``receiver``, after the sender's writes."""
    _signal(_semantic, "tle.sync_block_set", sender, receiver, event_id, sender_pipe, receiver_pipe)


@builtin
def sync_block_wait(
    sender: str, receiver: str, event_id: Any, sender_pipe: Any = None, receiver_pipe: Any = None, _semantic: Any = None
) -> None:
    """Waits until that event has been set, and takes one from it. The cube waits for both vector cores."""
    _signal(_semantic, "tle.sync_block_wait", sender, receiver, event_id, sender_pipe, receiver_pipe)


@builtin
def sync_block_all(mode: str, event_id: int, _semantic: Any = None) -> None:
    """A barrier: ``"all_sub_vector"`` in one program; ``"all"``, ``"all_cube"`` or ``"all_vector"`` across all."""
    if mode not in _BARRIERS:
        raise ValueError(f"`mode` must be one of {', '.join(map(repr, _BARRIERS))}, not {describe(mode)}")
    check.constants("event_id", event_id, 1, minimum=0)
    _event_id(_semantic, event_id)
    _semantic.builder.op("tle.sync_block_all", mode=mode, event_id=event_id)


@builtin
def sub_vec_id(_semantic: Any = None) -> tl.tensor:
    """Which of a program's vector cores is running: 0 or 1. What depends on it runs once for each."""
    return tl.tensor(_semantic.builder.value("tle.sub_vec_id", [], ir.I32), tl.int32)


@builtin
def sub_vec_num(_semantic: Any = None) -> tl.constexpr:
    """The number of vector cores of a program, as a constexpr: 2."""
    return tl.constexpr(ir.ops.VECTOR_UNITS)
