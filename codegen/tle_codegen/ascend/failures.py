"""Turns what the vendor compiler says, or how it dies, into an error at a line of the kernel."""

from __future__ import annotations

import itertools
import re
import signal
from pathlib import Path

from tle_codegen import mlir_text
from tle_codegen.ascend import toolchain
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.overflows import overflow_error
from tle_codegen.ascend.source_map import SourceMap
from tle_codegen.ascend.toolchain import Outcome
from tle_codegen.errors import CapacityError, CompileError, Note, ToolchainError

#: Makes the compiler print the IR that a pass failed on, which holds the buffers that did not fit.
DUMP_FLAGS = ("--mlir-print-ir-after-failure", "--mlir-print-debuginfo")

#: As a share of UB.
_PRESUMED_NEED = 1.25
_PADDING_SYMPTOMS = ("After EnableStrideAlign Failed", "PlanMemory Traverse IR Failed")
_OVERFLOW = re.compile(r"(\w+) overflow, requires (\d+) bits while (\d+) bits available")
_ERROR = re.compile(r"^(?P<place>.*?)(?:error|LLVM ERROR): (?P<text>.*)$", re.MULTILINE)
_PLACE = re.compile(r'"(?P<file>[^"]+)":(?P<line>\d+):(?P<column>\d+)')
_DUMP_HEADER = re.compile(r"^// -----// IR Dump After .* //----- //\n", re.MULTILINE)


class VendorError(ToolchainError):
    """The vendor compiler rejected a kernel, died, or got it wrong."""

    #: The known fault that the audit found.
    fault: Fault | None = None


def overflow_of(outcome: Outcome, source_map: SourceMap) -> CapacityError | None:
    found = _OVERFLOW.findall(outcome.log)
    if not found:
        return None
    # The compiler tries again with fewer optimisations, and the author needs to hear of its best try.
    space, required, limit = min(found, key=lambda numbers: int(numbers[1]) - int(numbers[2]))
    return overflow_error(space, -(-int(required) // 8), int(limit) // 8, failed_ir(outcome), source_map)


def presumed_overflow(outcome: Outcome, capacity: int, source_map: SourceMap) -> CapacityError:
    """Steers the next attempt after the planner was stopped. Its figure is a guess, so its message has none."""
    guess = overflow_error("ub", int(_PRESUMED_NEED * capacity), capacity, _parsed(outcome.unplanned), source_map)
    message = "Huawei's compiler searches very long for room in UB"
    return type(guess)(message, guess.location, space=guess.space, required=guess.required, limit=capacity)


def failed_ir(outcome: Outcome) -> mlir_text.Op | None:
    """What the last pass to fail was working on. The compiler may have tried again since, with success."""
    _, *dumps = _DUMP_HEADER.split(outcome.log)
    return _parsed(dumps[-1]) if dumps else None


def _parsed(dump: str) -> mlir_text.Op:
    return mlir_text.parse("\n".join(itertools.takewhile(lambda line: line[:1] in '#!"^} ', dump.splitlines())))


def rejection_of(outcome: Outcome, source_map: SourceMap, reproducer: Path) -> CompileError:
    errors = [error for error in _ERROR.finditer(outcome.log) if not error["text"].startswith("Failed to run")]
    places = (
        mlir_text.Location(place["file"], int(place["line"]), int(place["column"]))
        for error in errors
        for place in _PLACE.finditer(error["place"])
    )
    place = next((place for place in places if source_map.ops_at(place)), None)
    if outcome.status is None:
        # This is no `VendorError`, after which other forms would be tried, and each might take as long.
        message = f"Huawei's compiler did not finish within {toolchain.TIMEOUT_SECONDS:g} seconds on this kernel"
        notes = [Note("TLE remembers that; set TRITON_ALWAYS_COMPILE=1 to try again"), _how_to_reproduce(reproducer)]
        return CompileError(message, source_map.location(None), notes)
    if outcome.status < 0:
        what = f"crashed on this kernel ({signal.Signals(-outcome.status).name})"
    else:
        what = "cannot compile this operation" if place else "cannot compile this kernel"
    notes = [Note(f"it said: {error['text']}") for error in errors[:1]]
    if any(symptom in outcome.log for symptom in _PADDING_SYMPTOMS):
        notes.append(Note("it failed at padding rows to 32 bytes; tiles whose rows are multiples of that need none"))
    return vendor_error(what, place, source_map, reproducer, notes)


def _how_to_reproduce(reproducer: Path) -> Note:
    return Note(f"to reproduce this without TLE, run {reproducer}")


def vendor_error(
    what: str,
    place: mlir_text.Location | None,
    source_map: SourceMap,
    reproducer: Path,
    notes: list[Note],
    fault: Fault | None = None,
) -> CompileError:
    notes = [*notes, _how_to_reproduce(reproducer)]
    error = VendorError(f"Huawei's compiler {what}", source_map.location(place), notes)
    error.fault = fault
    return error
