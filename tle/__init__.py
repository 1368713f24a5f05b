"""TLE, the Triton Language Extension: explicit on-chip buffers, pipelines and concurrent scopes."""

from tle import _requirements as _requirements
from tle import amd, analysis, dsa, gpu, ops, testing
from tle import spellings as _spellings
from tle import torch_compile as _torch_compile
from tle.dsa import _missing
from tle.dsa._meshes import device_mesh, distributed_barrier, remote, shard_id
from tle.dsa._pipes import pipe
from tle.dsa._scopes import scope
from tle.dsa._tiles import cumsum, extract_tile, insert_tile, load
from tle.estimation import ranking as _ranking
from tle.estimation.api import estimate
from tle.runtime import driver as _driver
from tle.runtime import interpreter as _interpreter
from tle.runtime import launch as _launch
from tle.runtime.api import compile, jit
from tle.runtime.compiled_kernel import CompiledKernel
from tle.runtime.targets import target
from tle.tuning.api import autotune, max_autotune
from tle_codegen.compat import patches as _patches
from tle_codegen.errors import (
    CapacityError,
    CheckError,
    CompileError,
    FallbackWarning,
    KernelWarning,
    LaunchError,
    SetupError,
)
from tle_codegen.hints import BaseHintHandler, HintManager

__version__ = "0.1.0"
__getattr__ = _missing.of_tle

__all__ = [
    "BaseHintHandler", "CapacityError", "CheckError", "CompileError", "CompiledKernel", "FallbackWarning",
    "HintManager", "KernelWarning", "LaunchError", "SetupError", "amd", "analysis", "autotune", "compile", "cumsum",
    "device_mesh", "distributed_barrier", "dsa", "estimate", "extract_tile", "gpu", "insert_tile", "jit", "load",
    "max_autotune", "ops", "pipe", "remote", "scope", "shard_id", "target", "testing",
]  # fmt: skip

_patches.apply(
    _patches.Extensions(
        run=_launch.run,
        run_interpreted=_interpreter.run,
        bench=_ranking.bench,
        backend=_driver.BACKEND,
        extend_properties=_driver.with_core_counts,
        modules=_spellings.modules({name: globals()[name] for name in __all__}),
        lazy_modules=_spellings.LAZY_MODULES,
        builtins=_spellings.BUILTINS,
        methods={"extract_tile": extract_tile, "insert_tile": insert_tile},
        tanh=_spellings.adapters.tanh,
    )
)
_torch_compile.install()
