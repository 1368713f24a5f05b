"""Says the ops that Linalg lacks in terms of simpler ones."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.expansions import (  # noqa: F401
    arithmetic,
    buffer_accesses,
    debugging,
    dots,
    libdevice,
    loops,
    shapes,
)
from tle_codegen.linalg.expansions.table import EXPANSIONS, Expander
from tle_codegen.linalg.profile import Profile

__all__ = ["EXPANSIONS", "Expander", "expand"]


def expand(function: ir.Function, profile: Profile) -> ir.Function:
    return Expander(profile).run(function)
