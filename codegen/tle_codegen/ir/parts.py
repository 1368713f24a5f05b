"""Names for the parts of copies, loops and threads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from tle_codegen.ir.core import Block, Operation, Value
from tle_codegen.ir.ops import VECTOR_UNITS

#: The attributes of ``tle.concurrent`` that hold the fields of :class:`Thread`.
THREAD_ATTRIBUTES = ("threads", "units", "sizes", "registers")


class Copy(NamedTuple):
    """The operands of ``tle.copy`` or ``tle.async_copy``."""

    src: Value
    dst: Value
    extents: tuple[Value, ...] = ()
    mask: Value | None = None
    other: Value | None = None

    @classmethod
    def of(cls, op: Operation) -> Copy:
        named = op.named
        return cls(named.src, named.dst, tuple(named.extents), named.mask, named.other)

    @property
    def writes_every_element(self) -> bool:
        return not self.extents and (self.mask is None or self.other is not None)


class BoxAxis(NamedTuple):
    """Element ``i`` of a bulk copy lies ``i * stride`` from its start, and exists if ``0 <= index + i < size``."""

    index: Value  # type: ignore[assignment]
    size: Value
    stride: Value

    @classmethod
    def all_of(cls, op: Operation) -> list[BoxAxis]:
        box = op.named.box
        return list(map(cls, box[::3], box[1::3], box[2::3]))


class Loop(NamedTuple):
    """The parts of ``scf.for``."""

    lower: Value
    upper: Value
    step: Value
    inits: list[Value]
    index: Value  # type: ignore[assignment]
    carried: list[Value]
    yielded: list[Value]
    body: Block

    @classmethod
    def of(cls, op: Operation) -> Loop:
        lower, upper, step, *inits = op.operands
        (body,) = op.regions
        return cls(lower, upper, step, inits, body.args[0], body.args[1:], body.terminator.operands, body)


class Thread(NamedTuple):
    """A thread of control. Its name is only for messages, and for telling it from other threads."""

    name: str
    #: ``"cube"`` or ``"vector"``, or ``None`` if the target is to place the thread.
    unit: str | None = None
    #: How many vector cores run a thread on that unit, or how many warps an unplaced one. ``None`` leaves it open.
    size: int | None = None
    #: The registers of each GPU thread, if they are not left to the target.
    registers: int | None = None

    @classmethod
    def of(cls, scope: Operation) -> Thread:
        unit = scope.attrs.get("core_mode")
        size = scope.attrs.get("size", VECTOR_UNITS if unit == "vector" else None)
        return cls(scope.attrs.get("role") or scope.attrs["core_mode"], unit, size, scope.attrs.get("registers"))

    @classmethod
    def all_of(cls, concurrent: Operation) -> list[Thread]:
        attrs, unset = concurrent.attrs, [None] * len(concurrent.regions)
        return list(map(cls, *(attrs.get(name, unset) for name in THREAD_ATTRIBUTES)))

    @classmethod
    def around(cls, op: Operation) -> Thread | None:
        """The thread of the innermost ``tle.scope`` or ``tle.concurrent`` around an op."""
        for outer in op.ancestors():
            if outer.name == "tle.scope":
                return cls.of(outer)
            if outer.name == "tle.concurrent" and op.parent:
                return cls.all_of(outer)[outer.regions.index(op.parent)]
            op = outer
        return None

    @staticmethod
    def attributes(threads: Iterable[Thread]) -> dict[str, Any]:
        """The attributes of a ``tle.concurrent`` with these threads."""
        return {name: values for name, values in zip(THREAD_ATTRIBUTES, zip(*threads)) if any(values)}
