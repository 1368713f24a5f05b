"""The routines of the vendor's device library, after the templates in AscendNPU-IR 1.2.0."""

from . import casts, cube, debug, elementwise, layout, locks, reductions, transfers
from .registry import find_routine

__all__ = ["casts", "cube", "debug", "elementwise", "find_routine", "layout", "locks", "reductions", "transfers"]
