"""The C++ half of the compiler (``mlir_ext/``): MLIR passes, and the CPU's code generator and runtime."""

from tle_codegen.native.compiler import FailureSite, ObjectCode, compile_for_cpu, describe_host, run_passes
from tle_codegen.native.kernel import Cause, Failure, LoadedKernel
from tle_codegen.native.library import BIN, identity

__all__ = [
    "BIN",
    "Cause",
    "Failure",
    "FailureSite",
    "LoadedKernel",
    "ObjectCode",
    "compile_for_cpu",
    "describe_host",
    "identity",
    "run_passes",
]
