"""Passes over TLE IR that several targets share."""

from tle_codegen.passes.buffers import resolve_buffers
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads import form_threads, interleave_threads

__all__ = ["form_threads", "interleave_threads", "resolve_buffers", "simplify"]
