"""TLE, the Triton Language Extension: explicit on-chip buffers, pipelines and concurrent scopes."""

from tle import amd, analysis, dsa, ops, testing
from tle import spellings as _spellings
from tle.dsa._pipes import pipe
from tle.dsa._scopes import scope
from tle.runtime import driver as _driver
from tle.runtime import interpreter as _interpreter
from tle.runtime import launch as _launch
from tle.runtime.api import compile, jit
from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.targets import target
from tle.tuning.api import autotune, max_autotune
from tle_codegen.errors import CapacityError, CheckError, CompileError, KernelWarning, LaunchError, SetupError
from tle_codegen.hints import BaseHintHandler, HintManager

__version__ = "0.1.0"

__all__ = [
    "BaseHintHandler", "CapacityError", "CheckError", "CompileError", "CompiledKernel", "HintManager", "KernelWarning",
    "LaunchError", "SetupError", "amd", "analysis", "autotune", "compile", "dsa", "jit", "max_autotune", "ops", "pipe",
    "scope", "target", "testing",
]  # fmt: skip

_launch.install()
_interpreter.install()
_driver.install()
_spellings.install()
