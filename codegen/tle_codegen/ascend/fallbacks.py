"""Slower ways to write a kernel, which leave the vendor compiler less to get wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from tle_codegen import ir
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.failures import VendorError
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.overflows import PaddingError
from tle_codegen.errors import CapacityError, CompileError
from tle_codegen.machine import Feature

_COSTS = {
    "buffered": "tiles enter and leave loops and branches through buffers, which takes copies",
    "single_core": "one vector core runs this kernel and waits for the cube at each product, which is slow",
    "scalarized": "the scalar unit moves the elements of some tiles, which is slow (contiguous rows that are "
    "multiples of 32 bytes avoid it)",
    "in_step": "the cube and the vector cores work on one iteration at a time",
    "operand_copies": "operands of `tl.dot` have fewer copies than `num_stages` asks for, namely {0.operand_copies}",
    "copied": "a vector core copies each computed operand and each result of `tl.dot` once more",
    "older_vectoriser": "this kernel gets the older vectoriser",
    "assume_nonnegative_strides": "the cube uses a row stride whose sign is unknown, and a negative one gives wrong "
    "results (promise its sign with `tl.assume(stride > 0)`)",
}


@dataclass(frozen=True)
class Form:
    """The fallbacks that one attempt uses. ``_COSTS`` says what each means."""

    scalarized: bool = False
    single_core: bool = False
    buffered: bool = False
    in_step: bool = False
    copied: bool = False
    older_vectoriser: bool = False
    #: The most copies that an operand may have in L1, if not 0.
    operand_copies: int = 0
    #: This concerns strides that are read from memory. Those that are arguments are checked at each launch.
    assume_nonnegative_strides: bool = False

    def causes(self, failure: CompileError) -> Iterator[str]:
        reason = failure.message.partition("\n")[0]
        return (f"{cost.format(self)}; without that, {reason}" for name, cost in _COSTS.items() if getattr(self, name))


def fallbacks(function: ir.Function, failure: CompileError, chip: Chip, faults: frozenset[Fault]) -> Iterator[Form]:
    """The forms that may help after the plain one has failed, the fastest first."""
    found = failure.fault if isinstance(failure, VendorError) else None
    if found and found not in faults:
        return
    if isinstance(failure, CapacityError) and failure.space == "L1":
        for limit in reversed(range(1, max((buffer.copies for buffer in failure.buffers), default=1))):
            saved = sum(buffer.bytes * max(buffer.copies - limit, 0) for buffer in failure.buffers)
            if failure.required - saved <= failure.limit:
                yield Form(operand_copies=limit)
    multiplies = function.contains("tt.dot", "tt.dot_scaled")
    if isinstance(failure, VendorError) and chip.has(Feature.A5_COMPILER) and Fault.VECTORISER in faults:
        yield Form(older_vectoriser=True)
    if found is Fault.DROPPED_IDENTITY:
        yield Form(copied=True)
    if found in (Fault.SHARED_FLAG, Fault.FLAG_OVERFLOW):
        yield Form(in_step=True)
    allowed = Fault.PADDED_LAYOUT in faults, multiplies and Fault.CORE_DIVISION in faults, Fault.PADDED_CARRY in faults
    for scalarized, single_core, buffered in product(*([False, True] if each else [False] for each in allowed)):
        if isinstance(failure, VendorError) or (scalarized and isinstance(failure, PaddingError)):
            yield from {Form(scalarized, single_core, buffered)} - {Form()}
    if multiplies:
        yield Form(assume_nonnegative_strides=True)
