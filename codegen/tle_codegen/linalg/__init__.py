"""Triton-to-Linalg: TLE IR as MLIR 19 text, in the forms that the CPU and the Ascend compilers both accept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tle_codegen import ir
from tle_codegen.linalg import declarations  # noqa: F401
from tle_codegen.linalg.accesses import lower_accesses
from tle_codegen.linalg.element_loops import ElementRewriter
from tle_codegen.linalg.emitter import Emitter, Lowering
from tle_codegen.linalg.expansions import Expander, expand
from tle_codegen.linalg.offsets import pointers_to_offsets
from tle_codegen.linalg.ops import LOWERINGS
from tle_codegen.linalg.ops.memory import Box
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import MemRef, Ref, type_text
from tle_codegen.passes.carried_offsets import carry_offsets
from tle_codegen.pipeline import Context, Pass

__all__ = [
    "CARRY_OFFSETS",
    "EMIT",
    "EXPAND",
    "LOWERINGS",
    "LOWER_ACCESSES",
    "POINTERS_TO_OFFSETS",
    "Box",
    "ElementRewriter",
    "Emitter",
    "Expander",
    "LinalgContext",
    "Lowering",
    "MemRef",
    "Profile",
    "Ref",
    "carry_offsets",
    "emit",
    "expand",
    "lower_accesses",
    "pointers_to_offsets",
    "type_text",
]  # fmt: skip


@dataclass(kw_only=True)
class LinalgContext(Context):
    profile: Profile = field(default_factory=Profile)


def emit(function: ir.Function, profile: Profile) -> str:
    return Emitter(profile, {**LOWERINGS, **profile.lowerings}).module(function)


def _with_profile(run: Callable[[ir.Function, Profile], object], **details: Any) -> Pass:
    return Pass(run.__name__, lambda function, context: run(function, context.profile), **details)


_ACCESSES = {"tt.load", "tt.store", *ir.ops.ATOMICS}
CARRY_OFFSETS = Pass.of(carry_offsets, needs=ir.Level.RESOLVED)
EXPAND = _with_profile(expand, needs=ir.Level.RESOLVED, makes=ir.Level.LOWERED)
LOWER_ACCESSES = _with_profile(lower_accesses, needs=ir.Level.LOWERED, removes=_ACCESSES)
POINTERS_TO_OFFSETS = Pass.of(pointers_to_offsets, needs=ir.Level.LOWERED, removes={"tt.addptr"})
#: Makes the text of a module with one function.
EMIT = _with_profile(emit, needs=ir.Level.LOWERED)
