"""Triton-to-Linalg: TLE IR as MLIR 19 text, in the forms that the CPU and the Ascend compilers both accept."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.accesses import lower_accesses
from tle_codegen.linalg.emitter import Emitter, Lowering
from tle_codegen.linalg.expansions import expand
from tle_codegen.linalg.offsets import pointers_to_offsets
from tle_codegen.linalg.ops import LOWERINGS
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import MemRef, Ref, type_text
from tle_codegen.passes import simplify

__all__ = ["LOWERINGS", "Emitter", "Lowering", "MemRef", "Profile", "Ref", "to_linalg", "type_text"]


def to_linalg(function: ir.Function, profile: Profile | None = None) -> str:
    """A module with one function. ``function`` has been through ``resolve_buffers``."""
    profile = profile or Profile()
    lowered = lower_accesses(expand(function, profile), profile)
    lowered = simplify(pointers_to_offsets(lowered))
    return Emitter(profile, {**LOWERINGS, **profile.lowerings}).module(lowered)
