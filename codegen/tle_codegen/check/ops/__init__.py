"""The meaning of every op, by family. Search for an op's name in quotes to find its own."""

from tle_codegen import ir
from tle_codegen.check.meanings import MEANINGS
from tle_codegen.check.ops import (  # noqa: F401 (importing a family registers it)
    arithmetic,
    asynchronous,
    buffer_accesses,
    buffers,
    casts,
    control,
    debugging,
    dots,
    global_memory,
    libdevice,
    meshes,
    reductions,
    shapes,
    synchronization,
)
from tle_codegen.errors import CompileError


def require_meanings(function: ir.Function) -> None:
    """Refuses, by name, what the checker cannot run."""
    for op in function.walk():
        if op.name == "tt.elementwise_inline_asm":
            raise CompileError("the checker cannot run tl.inline_asm_elementwise", op.location)
        if op.name == "tt.extern_elementwise" and not libdevice.function_named(op.attrs["symbol"]):
            raise CompileError(f"the checker does not know the external function {op.attrs['symbol']}", op.location)
        if op.name not in MEANINGS and op.name not in ir.ops.TERMINATORS:
            raise CompileError(f"the checker cannot run {op.name}", op.location)
