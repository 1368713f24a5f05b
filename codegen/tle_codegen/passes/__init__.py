"""Passes over TLE IR that several targets share."""

from tle_codegen.passes.buffers import resolve_buffers
from tle_codegen.passes.simplify import simplify

__all__ = ["resolve_buffers", "simplify"]
