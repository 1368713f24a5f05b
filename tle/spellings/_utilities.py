"""The forks' modules for host code."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import triton
import triton.language as tl
from triton.runtime import driver

from tle.runtime.api import jit
from tle.runtime.driver import BACKEND
from tle.testing import do_bench_npu
from tle.tuning.api import autotune, max_autotune
from tle_codegen.ascend.chips import CHIPS
from tle_codegen.errors import KernelWarning
from tle_codegen.machine import Feature


def _forgiving(tuner: Callable[..., Callable[[Any], Any]]) -> Callable[..., Callable[[Any], Any]]:
    """Triton and the forks pass over a name that is no argument, so libraries have such names, and must import."""

    @functools.wraps(tuner)
    def tune(configs: Any, key: Any, *args: Any, hints: Any = None, **options: Any) -> Callable[[Any], Any]:
        def decorate(fn: Any) -> Any:
            names, kept = list(key.values() if isinstance(key, Mapping) else key), dict(hints or {})
            roles = kept.keys() & {"split_params", "tiling_params"}
            named = {*names, *(name for role in roles for name in kept[role].values())}
            if unknown := sorted(named.difference(getattr(fn, "arg_names", named))):
                warnings.warn(f"the autotuner ignores {unknown}, which this kernel does not take", KernelWarning, 2)
            for role in roles:
                kept[role] = {axis: name for axis, name in kept[role].items() if name not in unknown}
            return tuner(configs, [name for name in names if name not in unknown], *args, hints=kept, **options)(fn)

        return decorate

    return tune


_TUNERS = {"autotune": _forgiving(autotune), "max_autotune": _forgiving(max_autotune)}


def _replace_autotune() -> dict[str, Any]:
    vars(triton).update(_TUNERS)
    return _TUNERS


def _is_950() -> bool:
    chip = CHIPS.get(driver.active.get_current_target().arch)
    return chip is not None and chip.has(Feature.A5_COMPILER)


def _chip_sizes() -> dict[str, Any]:
    target, device = driver.active.get_current_target(), driver.active.get_current_device()
    properties = driver.active.utils.get_device_properties(device)
    cores = {"num_cube_core": properties["num_aicore"], "num_vector_core": properties["num_vectorcore"]}
    return {
        "target": target,
        "device": device,
        "prop": properties,
        "ub_size_in_kbytes": 256 if _is_950() else 192,
        **cores,
    }


def _npu_utils() -> SimpleNamespace:
    return BACKEND.driver.utils


def _gather_2d_simd(  # type: ignore[no-untyped-def]
    src_ptr,
    idx_ptr,
    out_ptr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    XBLOCK: tl.constexpr,
    XBLOCK_SUB: tl.constexpr,
):
    """``torch.gather`` along the rows of an M x N matrix, with ``XBLOCK`` rows for each program."""
    end = tl.minimum((tl.program_id(0) + 1) * XBLOCK, M)
    for first in range(tl.program_id(0) * XBLOCK, end, XBLOCK_SUB):
        rows = first + tl.arange(0, XBLOCK_SUB)[:, None]
        chosen = rows * K + tl.arange(0, K)
        values = tl.load(src_ptr + rows * N + tl.arange(0, N), rows < end, 0)
        tl.store(out_ptr + chosen, tl.gather(values, tl.load(idx_ptr + chosen, rows < end, 0), 1), rows < end)


_DRIVER = {"NPUUtils": _npu_utils, "NPUDriver": BACKEND.driver}
LAZY_MODULES: dict[str, Callable[[], dict[str, Any]]] = {
    "triton.backends.ascend.runtime": _replace_autotune,
    "triton.backends.ascend.runtime.autotuner": lambda: _TUNERS,
    "triton.backends.ascend.runtime.utils": _chip_sizes,
    "triton.backends.ascend.driver": lambda: _DRIVER,
    "triton.backends.ascend.utils": lambda: {
        "get_ascend_arch_from_env": lambda: os.environ.get("TRITON_ASCEND_ARCH", ""),
        "is_compile_on_910_95": _is_950,
    },
    "triton.backends.dicp_triton": dict,
    "triton.backends.dicp_triton.npu": lambda: _DRIVER,
    "triton.backends.dicp_triton.testing": lambda: {"do_bench_npu": do_bench_npu},
    "triton.backends.dicp_triton.ascend_autotune_runtime": lambda: _TUNERS,
    "triton.backends.dicp_triton.ascend_autotune_hooks": _replace_autotune,
    "triton.language.extra.kernels": lambda: {"gather_2d_simd": jit(_gather_2d_simd)},
    # `libentry` only caches launches, which TLE does for every kernel.
    "triton.runtime.libentry": lambda: {"libentry": lambda: lambda kernel: kernel, "libtuner": triton.autotune},
    "triton.tools.get_ascend_devices": lambda: {"is_compile_on_910_95": _is_950()},
}
