"""Passes over TLE IR that several targets share."""

from tle_codegen.ir import Level, ops
from tle_codegen.passes.buffers import resolve_buffers
from tle_codegen.passes.descriptors import expand_descriptors
from tle_codegen.passes.simplify import simplify
from tle_codegen.passes.threads import form_threads, interleave_threads
from tle_codegen.pipeline import Pass

__all__ = [
    "EXPAND_DESCRIPTORS", "FORM_THREADS", "INTERLEAVE_THREADS", "RESOLVE_BUFFERS", "SIMPLIFY",
    "expand_descriptors", "form_threads", "interleave_threads", "resolve_buffers", "simplify",
]  # fmt: skip

_SCOPES = {"tle.scope", "tle.sub_vec_id", "tle.sync_block_set", "tle.sync_block_wait"}
_THREADS = {"tle.concurrent", "tle.pipe", *ops.SYNC_OPS}

SIMPLIFY = Pass.of(simplify)
EXPAND_DESCRIPTORS = Pass.of(expand_descriptors, removes={"tle.make_descriptor", *ops.DESCRIPTOR_ACCESSES})
FORM_THREADS = Pass(
    "form_threads",
    lambda function, context: form_threads(function, context.aliasing),
    makes=Level.THREADS,
    removes=_SCOPES,
)
INTERLEAVE_THREADS = Pass.of(interleave_threads, needs=Level.THREADS, removes=_THREADS)
RESOLVE_BUFFERS = Pass.of(resolve_buffers, needs=Level.THREADS, makes=Level.RESOLVED)
