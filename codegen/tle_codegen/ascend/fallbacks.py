"""Slower ways to write a kernel, which leave the vendor compiler less to get wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tle_codegen import ir
from tle_codegen.ascend.failures import FlagError, VendorError
from tle_codegen.ascend.memory import PaddingError
from tle_codegen.errors import CapacityError, CompileError


@dataclass(frozen=True)
class Form:
    #: As ``bufferize_loop_carried`` writes it, with no tensor passing into or out of a loop or a branch.
    buffered: bool = False
    #: As ``scalarize_layout_changes`` writes it, with the scalar unit moving the lanes that change axes.
    by_lanes: bool = False
    #: As ``single_core_fallback`` writes it, with nothing to divide between the cores.
    relayed: bool = False
    #: With the cube using strides that were read from memory, which spares UB but is wrong if one is negative.
    trusting: bool = False
    #: With no loop whose iterations the vendor compiler overlaps between the cube and the vector cores.
    in_step: bool = False

    def warnings(self) -> Iterator[str]:
        if self.trusting:
            yield (
                "this kernel compiles only if the cube uses a row stride whose sign is unknown, and a negative one "
                "gives wrong results; promise its sign with `tl.assume(stride > 0)`"
            )
        if self.in_step:
            yield (
                "Huawei's compiler loses a sync when it overlaps the iterations of this kernel's loops, "
                "so the cube and the vector cores work on one iteration at a time"
            )
        if self.relayed:
            yield (
                "Huawei's compiler cannot divide this kernel between the cores, "
                "so one vector core runs it and waits for the cube at each product, which is slow"
            )
        if self.by_lanes:
            yield (
                "Huawei's compiler cannot lay out this kernel's tiles, so the scalar unit moves some of their lanes, "
                "which is slow; contiguous rows that are multiples of 32 bytes avoid it"
            )


def fallbacks(function: ir.Function, failure: CompileError) -> list[Form]:
    """The forms that may help after the plain one has failed, the fastest first."""
    if isinstance(failure, PaddingError):
        layouts = [(False, True), (True, True)]
    elif isinstance(failure, VendorError):
        layouts = [(False, False), (True, False), (False, True), (True, True)]
    elif isinstance(failure, CapacityError):
        layouts = []
    else:
        return []
    multiplies = function.contains("tt.dot", "tt.dot_scaled")
    divisions = [False, True] if multiplies else [False]
    forms = [Form(buffered, by_lanes, relayed) for buffered, by_lanes in layouts for relayed in divisions]
    safe = sorted(set(forms) - {Form()}, key=lambda form: (form.by_lanes, form.relayed, form.buffered))
    if isinstance(failure, FlagError):
        safe.insert(0, Form(in_step=True))
    return [*safe, Form(trusting=True)] if multiplies else safe
