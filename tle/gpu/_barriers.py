"""Barriers with phases. Each array of them is a pipe with no fields, which counts arrivals."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl

from tle.dsa import _arguments as check
from tle.dsa._arguments import builtin, describe
from tle_codegen import ir
from tle_codegen.compat.language import Composite

PENDING, READY = "pending", "ready"
_READER = "reader"


@dataclass(frozen=True, eq=False)
class barrier(Composite):
    """An array of barriers, or one of them. Without an index, an array stands for its first."""

    handle: ir.Value
    num_barriers: int
    init: str
    expect_bytes: int | None
    _index: tl.tensor

    @builtin
    def __getitem__(self, index: Any, _semantic: Any = None) -> barrier:
        (checked,) = check.offsets(_semantic, "index", index, [self.num_barriers], [1], [1])
        return replace(self, _index=tl.tensor(checked, tl.int32))


def as_barrier(name: str, value: Any) -> barrier:
    if not isinstance(value, barrier):
        raise TypeError(f"`{name}` must come from alloc_barriers, not be {describe(value)}")
    return value


def _require_phase(phase: Any) -> None:
    if phase is None:
        raise NotImplementedError("TLE does not provide FlagTree's named barriers; pass `phaseIdx`")


@builtin
def alloc_barriers(
    num_barriers: int,
    arrive_count: int = 1,
    init: str = PENDING,
    expect_bytes: int | None = None,
    _semantic: Any = None,
) -> barrier:
    """An array of barriers.

    Args:
        num_barriers: How many.
        arrive_count: The arrivals that end a phase. A role's arrival counts once, and so does a copy's.
        init: With ``READY``, the wait for phase 0 passes at once, and phase 1 is the first that arrivals end.
        expect_bytes: The size of each copy that signals to one.
    """
    (count,), (arrivals,) = (
        check.constants("num_barriers", num_barriers, 1),
        check.constants("arrive_count", arrive_count, 1),
    )
    if init not in (PENDING, READY):
        raise ValueError(f"`init` must be PENDING or READY, not {describe(init)}")
    attrs = {"capacity": count, "name": "", "readers": (_READER,), "arrivals": arrivals}
    handle = _semantic.builder.value("tle.pipe", [], ir.PipeType(), **attrs)
    return barrier(handle, count, init, expect_bytes, _semantic.to_tensor(0))


@builtin
def alloc_barrier(
    arrive_count: int = 1, init: str = PENDING, expect_bytes: int | None = None, _semantic: Any = None
) -> barrier:
    """One barrier, as :func:`alloc_barriers` makes them."""
    return alloc_barriers(1, arrive_count, init, expect_bytes, _semantic=_semantic)


@builtin
def barrier_wait(barr: barrier, phaseIdx: Any = None, _semantic: Any = None) -> None:
    """Waits until the phase ``phaseIdx`` has ended. Only its parity counts, so no role may get two phases behind."""
    _require_phase(phaseIdx)
    builder, is_ready = _semantic.builder, as_barrier("barr", barr).init == READY
    parity = builder.binary("andi", builder.binary("xori", check.index(_semantic, "phaseIdx", phaseIdx), is_ready), 1)
    index = builder.binary("remui", barr._index.handle, barr.num_barriers)
    step = builder.binary("addi", builder.binary("muli", parity, barr.num_barriers), index)
    builder.op("tle.pipe_wait", [barr.handle, step], reader=_READER)


@builtin
def barrier_arrive(barr: barrier, arrive_count: int = 1, phaseIdx: Any = None, _semantic: Any = None) -> None:
    """Arrives ``arrive_count`` times, and publishes all that this role has written."""
    _require_phase(phaseIdx)
    for _ in range(*check.constants("arrive_count", arrive_count, 1)):
        _semantic.builder.op("tle.pipe_commit", [as_barrier("barr", barr).handle, barr._index.handle])
