"""Triton-to-Linalg: TLE IR as MLIR 19 text, in the forms that the CPU and the Ascend compilers both accept."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.accesses import lower_accesses
from tle_codegen.linalg.emitter import Emitter, Lowering
from tle_codegen.linalg.expansions import Expander, expand
from tle_codegen.linalg.lanewise import LaneRewriter
from tle_codegen.linalg.offsets import pointers_to_offsets
from tle_codegen.linalg.ops import LOWERINGS
from tle_codegen.linalg.ops.memory import Box
from tle_codegen.linalg.profile import Profile
from tle_codegen.linalg.text import MemRef, Ref, type_text
from tle_codegen.passes import simplify
from tle_codegen.passes.carried_offsets import carry_offsets

__all__ = [
    "LOWERINGS", "Box", "Emitter", "Expander", "LaneRewriter", "Lowering", "MemRef", "Profile", "Ref",
    "carry_offsets", "emit", "expand", "lower", "lower_accesses", "pointers_to_offsets", "to_linalg", "type_text",
]  # fmt: skip


def to_linalg(function: ir.Function, profile: Profile | None = None) -> str:
    """A module with one function. ``function`` has been through ``resolve_buffers``."""
    profile = profile or Profile()
    return emit(lower(function, profile), profile)


def lower(function: ir.Function, profile: Profile) -> ir.Function:
    """The rewrites, after which every op has an entry in ``LOWERINGS``."""
    function = expand(carry_offsets(function), profile)
    return simplify(pointers_to_offsets(lower_accesses(function, profile)))


def emit(function: ir.Function, profile: Profile) -> str:
    return Emitter(profile, {**LOWERINGS, **profile.lowerings}).module(function)
