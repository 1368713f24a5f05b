"""Turns what stock Triton prints when it gives up into an error at the kernel's line."""

from __future__ import annotations

import re

from tle_codegen import ir
from tle_codegen.compat.gpu_worker import TritonFailure
from tle_codegen.errors import CapacityError, CompileError, InternalError, ToolchainError
from tle_codegen.gpu.context import GpuContext

_DIAGNOSTIC = re.compile(r'^(?:loc\(.*?")?(?P<file>[^"\n]+?)"?:(?P<line>\d+):\d+.*?: error: (?P<message>.+)', re.M)
_LAST_WORDS = re.compile(r"(?:LLVM ERROR: |ptxas .*(?:error|fatal)\s*: |(?=Assertion `))(.+)")
_REGISTERS = re.compile(r"Insufficient registers \((\d+)\).* register target of (\d+)")
_ASSEMBLY = re.compile(r"(?:error|fatal)\s*: (.+)")


def explain(failure: TritonFailure, function: ir.Function, context: GpuContext) -> CompileError:
    target, written = context.architecture, context.unclaimed or function
    if shortage := _REGISTERS.search(failure.reason):
        limit, required = map(int, shortage.groups())
        message = f"a thread needs {required} registers on {target}, and has {limit}; use fewer warps or smaller tiles"
        return CapacityError(message, function.location, space="registers", required=4 * required, limit=4 * limit)
    location, cause = function.location, failure.reason.strip().splitlines()[0]
    if diagnostic := _DIAGNOSTIC.search(failure.log):
        place = diagnostic["file"], int(diagnostic["line"])
        locations = (op.location for op in function.walk() if op.location)
        location = next((found for found in locations if (found.file, found.line) == place), location)
        cause = diagnostic["message"]
    if words := _LAST_WORDS.search(failure.log + failure.reason):
        cause = words[1]
    assembly = next((op for op in function.walk() if op.name == "tt.elementwise_inline_asm"), None)
    if assembly and location is function.location and (complaint := _ASSEMBLY.search(failure.log + failure.reason)):
        if not (written.contains(assembly.name) or "ir_override" in context.options):
            return InternalError(f"TLE has written invalid assembly for {target}: {complaint[1][:400]}", location)
        return CompileError(f"the inline assembly is not valid for {target}: {complaint[1][:400]}", assembly.location)
    kind = CompileError if context.uses_shared_memory else ToolchainError  # On that path, much of the code is ours.
    return kind(f"Triton cannot compile this for {target}: {cause[:400]}", location)
