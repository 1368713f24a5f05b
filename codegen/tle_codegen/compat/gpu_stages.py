"""What the worker adds to the stages of Triton's NVIDIA back end."""

from __future__ import annotations

from typing import Any

from triton._C.libtriton import ir, passes

from tle_codegen.compat.ptx import unpack_arithmetic

#: Marks a gather that moves no element. It is only there to hold a layout, and is right but slow if it stays.
IDENTITY = "tle.identity"


def _drop_identities(module: Any) -> Any:
    gathers: list[Any] = []
    module.walk(lambda op: gathers.append(op) if op.get_bool_attr(IDENTITY) else None)
    for gather in gathers:
        tensor, result = gather.get_operand(0), gather.get_result(0)
        if str(tensor.get_type()) == str(result.get_type()):
            result.replace_all_uses_with(tensor)
    if gathers:
        manager = ir.pass_manager(module.context)
        passes.common.add_canonicalizer(manager)
        manager.run(module, "drop_identities")
    return module


def amend_backend() -> None:
    """For a process that compiles nothing but our kernels."""
    from triton.backends.nvidia.compiler import CUDABackend

    make_ttgir, make_ptx = CUDABackend.make_ttgir, CUDABackend.make_ptx
    CUDABackend.make_ttgir = staticmethod(lambda *arguments: _drop_identities(make_ttgir(*arguments)))
    CUDABackend.make_ptx = lambda *arguments: unpack_arithmetic(make_ptx(*arguments))
