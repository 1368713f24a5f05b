"""Stock Triton's GPU options, kernels and launches."""

from __future__ import annotations

import ctypes
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from triton import knobs, set_allocator
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel, make_backend
from triton.runtime import _allocation
from triton.runtime.driver import driver

from tle_codegen.compat import TRITON_VERSION
from tle_codegen.compat.drivers import with_any_cache
from tle_codegen.compat.gpu_worker import Output

#: The mode in which a thread may allocate while a stream is being captured.
_RELAXED_CAPTURE = 2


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


def descriptor(base: Any, sizes: Sequence[int], strides: Sequence[int], pads_with_nan: bool) -> Any:
    """What Triton's launcher reads of a ``TensorDescriptor``."""
    padding = "nan" if pads_with_nan else "zero"
    return SimpleNamespace(base=base, shape=sizes, strides=strides, padding=padding, round_f32_to_tf32=False)


@cache
def mapped_address(device: int) -> int:
    """An address that stays valid. PyTorch's allocator would put it in the pool of a CUDA graph that is being made."""
    cuda, address, mode = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(), ctypes.c_int(_RELAXED_CAPTURE)
    cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    status = cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(512))
    cuda.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    if status:
        raise MemoryError(f"CUDA has no memory left on device {device} (error {status})")
    return address.value


def encode_tensor_map(
    address: int, swizzle: int, element_bytes: int, box: list[int], sizes: list[int], strides: list[int]
) -> Any:
    """A ``CUtensorMap`` of plain bits that fills with zeros, for an argument of the type ``nvTmaDesc``."""
    utilities = driver.active.utils
    encode = utilities.fill_tma_descriptor_tiled if TRITON_VERSION >= (3, 7) else utilities.fill_tma_descriptor
    mode, unsigned = (0, 32, 64, 128).index(swizzle), {1: 0, 2: 1, 4: 2, 8: 4}[element_bytes]
    return encode(address, mode, element_bytes, unsigned, box, sizes, strides, 0)


def launcher_of(kernel: CompiledKernel) -> Callable[[tuple[int, int, int], Sequence[Any]], None]:
    """Launches a kernel that was just loaded, on its device's current stream."""
    device, current_stream = driver.active.get_current_device(), driver.active.get_current_stream
    run, function, packed = kernel.run, kernel.function, kernel.packed_metadata

    def launch(grid: tuple[int, int, int], args: Sequence[Any]) -> None:
        run(*grid, current_stream(device), function, packed, None, None, None, *args)  # The runtime calls the hooks.

    def launch_with_scratch(grid: tuple[int, int, int], args: Sequence[Any]) -> None:
        """Descriptors that a kernel makes lie in global memory, from PyTorch unless an allocator has been set."""
        if isinstance(_allocation._allocator.get(), _allocation.NullAllocator):
            set_allocator(_allocate)
        launch(grid, args)

    if getattr(kernel.metadata, "global_scratch_size", 0):
        return lambda grid, args: copy_context().run(launch_with_scratch, grid, args)
    return launch


def _allocate(size: int, alignment: int, stream: int | None) -> Any:
    return torch.empty(size, dtype=torch.int8, device="cuda")
