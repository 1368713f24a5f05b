"""Stock Triton's GPU options, kernels and launches."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel, make_backend
from triton.runtime.driver import driver

from tle_codegen.compat.drivers import with_any_cache
from tle_codegen.compat.gpu_worker import Output


def stock_options(target: GPUTarget, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that Triton knows for a target, with its defaults filled in."""
    given = {"enable_fp_fusion": knobs.language.default_fp_fusion, **options}
    return dict(vars(make_backend(target).parse_options(given)))


def settings_key(target: GPUTarget) -> str:
    """The assembler's version, and those of Triton's settings that change the code it makes."""
    return repr([_assembler_version(target), stock_options(target, {}), get_cache_invalidating_env_vars()])


@cache
def _assembler_version(target: GPUTarget) -> str:
    return str(make_backend(target).hash())


def multiprocessors() -> int:
    """Those of the current device."""
    return int(driver.active.utils.get_device_properties(driver.active.get_current_device())["multiprocessor_count"])


class _Signature:
    """What Triton's launcher asks of a kernel's source."""

    def __init__(self, types: Sequence[str]) -> None:
        self.signature = dict(enumerate(types))


def launched_together(output: Output, cluster_size: int) -> Output:
    """The same kernel, which Triton's launcher starts in clusters, or with no size as a cooperative grid."""
    changes = {"num_ctas": cluster_size} if cluster_size else {"launch_cooperative_grid": True}
    return Output(output.hash, output.files | {"json": json.dumps(json.loads(output.files["json"]) | changes).encode()})


def load_kernel(name: str, output: Output, types: Sequence[str]) -> CompiledKernel:
    """Loads a kernel onto the current device. Triton reads it from files."""
    with tempfile.TemporaryDirectory(prefix="tle-") as folder:
        files = {Path(folder, f"{name[:150]}.{extension}"): data for extension, data in output.files.items()}
        for path, data in files.items():
            path.write_bytes(data)
        kernel = CompiledKernel(_Signature(types), {path.name: str(path) for path in files}, output.hash)
        with_any_cache(kernel._init_handles)
    return kernel


def launcher_of(kernel: CompiledKernel) -> Callable[[tuple[int, int, int], Sequence[Any]], None]:
    """Launches a kernel that was just loaded, on its device's current stream."""
    device, current_stream = driver.active.get_current_device(), driver.active.get_current_stream
    run, function, packed = kernel.run, kernel.function, kernel.packed_metadata

    def launch(grid: tuple[int, int, int], args: Sequence[Any]) -> None:
        run(*grid, current_stream(device), function, packed, None, None, None, *args)  # The runtime calls the hooks.

    return launch
