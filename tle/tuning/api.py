"""``tle.autotune`` and ``tle.max_autotune``."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import triton
from triton import Config

from tle.runtime.options import LAUNCH_OPTIONS
from tle.tuning.autotuner import Autotuner
from tle.tuning.tuning import Settings, make_config
from tle_codegen.errors import KernelWarning

_VECTOR_OPTIONS = ("enable_ubuf_saving",)
_CUBE_OPTIONS = ("unit_flag", "limit_auto_multi_buffer_of_local_buffer")
_MIXED_OPTIONS = (
    *_VECTOR_OPTIONS, *_CUBE_OPTIONS, "limit_auto_multi_buffer_only_for_local_buffer", "set_workspace_multibuffer",
    "enable_hivm_auto_cv_balance", "tile_mix_vector_loop", "tile_mix_cube_loop",
)  # fmt: skip
_OPTIONS_OF_TYPE = {"vector": _VECTOR_OPTIONS, "cube": _CUBE_OPTIONS, "mixcv": _MIXED_OPTIONS}


def autotune(
    configs: Sequence[Config],
    key: Sequence[str] | Mapping[str, str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., None] | None = None,
    post_hook: Callable[..., None] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = True,
    *,
    check_results: bool = True,
    hints: Mapping[str, Any] | None = None,
    auto_prof_dir: str | Path | None = None,
) -> Callable[[Any], Autotuner]:
    """``triton.autotune`` for every device, which can also find the configurations itself.

    The arguments that are not listed here are Triton's.

    Args:
        configs: The candidates. With none, sizes are derived for the constexprs that a launch leaves open.
        key: The arguments whose change calls for tuning anew: a list, or a dictionary from axes to arguments.
        cache_results: Keep the choice on disk, for other processes.
        check_results: Drop, with a warning, a candidate whose results differ from those of most others.
        hints: triton-ascend's. With ``auto_gen_config``, derived candidates join ``configs``. The constexprs named in
            ``split_params`` and ``tiling_params`` are derived even if they have defaults.
        auto_prof_dir: A folder for a JSON file with the time of each candidate.
    """
    hints = hints or {}
    settings = Settings(
        derives=not configs or bool(hints.get("auto_gen_config")),
        named_tiles=[name for role in ("split_params", "tiling_params") for name in hints.get(role, {}).values()],
        check_results=check_results,
        has_own_timer=any((do_bench, warmup is not None, rep is not None, use_cuda_graph)),
        record_folder=Path(auto_prof_dir) if auto_prof_dir else None,
    )
    names = list(key.values() if isinstance(key, Mapping) else key)
    options = {
        "prune_configs_by": prune_configs_by,
        "reset_to_zero": reset_to_zero,
        "restore_value": restore_value,
        "pre_hook": pre_hook,
        "post_hook": post_hook,
        "warmup": warmup,
        "rep": rep,
        "use_cuda_graph": use_cuda_graph,
        "do_bench": do_bench,
        "cache_results": cache_results,
    }

    def decorate(fn: Any) -> Any:
        if not hasattr(fn, "arg_names"):
            raise TypeError(f"tle.autotune goes above @triton.jit, and {fn!r} has no such decorator")
        if triton.knobs.runtime.interpret:  # Triton's interpreter has kernels of its own, which TLE never sees.
            return triton.autotune(list(configs), names, **options)(fn)
        return Autotuner(fn, configs, names, settings, **options)

    return decorate


def max_autotune(
    configs: Sequence[Config], key: Sequence[str] | Mapping[str, str], kernel_type: str = "mixcv", **arguments: Any
) -> Callable[[Any], Autotuner]:
    """:func:`autotune` over each of ``configs`` with each combination of some launch options.

    Args:
        configs: The configurations to start from; there must be at least one.
        key: As for :func:`autotune`.
        kernel_type: ``"vector"``, ``"cube"`` or ``"mixcv"``. An Ascend option that does nothing for this type of kernel
            is dropped with a warning.
        arguments: Those of :func:`autotune`, and a list of values for each option to tune, such as
            ``num_stages=[1, 2]``. A list overrides what a configuration sets.
    """
    if not configs:
        raise ValueError("max_autotune needs a configuration to start from; tle.autotune derives them")
    if kernel_type not in _OPTIONS_OF_TYPE:
        raise ValueError(f"kernel_type is one of {', '.join(_OPTIONS_OF_TYPE)}, not {kernel_type!r}")
    passed_on = {name: value for name, value in arguments.items() if name in signature(autotune).parameters}
    lists = {}
    for name, values in arguments.items():
        if name in passed_on:
            continue
        if name not in LAUNCH_OPTIONS:
            raise TypeError(f"{name!r} is neither an argument of max_autotune nor a launch option")
        if name in _MIXED_OPTIONS and name not in _OPTIONS_OF_TYPE[kernel_type]:
            warnings.warn(f"{name} does nothing for a {kernel_type} kernel, so it is not tuned", KernelWarning, 2)
            continue
        lists[name] = values if isinstance(values, list | tuple | range) else [values]
        if not lists[name]:
            raise ValueError(f"the list for {name} is empty")
    crossed = [
        make_config({**config.all_kwargs(), **dict(zip(lists, values))}, config.pre_hook)
        for config in configs
        for values in itertools.product(*lists.values())
    ]
    return autotune(list(dict.fromkeys(crossed)), key, **passed_on)
