"""The launch options that Ascend kernels use, and the vendor compiler's flags for them."""

from __future__ import annotations

from typing import Any

from tle_codegen.ascend.chips import Chip
from tle_codegen.errors import CompileError, warn
from tle_codegen.location import Location
from tle_codegen.machine import Feature
from tle_codegen.target import IDENTICAL, OVERLAPPING, Options

#: The vendor compiler's default for ``set_workspace_multibuffer``.
OVERLAPPED_ITERATIONS = 4
#: For each option, its flag and the values that it may have: ``bool``, ``int`` or some words.
_FLAGS: dict[str, tuple[str, type | tuple[str, ...]]] = {
    "multibuffer": ("enable-auto-multi-buffer", bool),
    "limit_auto_multi_buffer_only_for_local_buffer": ("limit-auto-multi-buffer-only-for-local-buffer", bool),
    "limit_auto_multi_buffer_of_local_buffer": ("limit-auto-multi-buffer-of-local-buffer", ("no-limit", "no-l0c")),
    "set_workspace_multibuffer": ("set-workspace-multibuffer", int),
    "enable_ubuf_saving": ("enable-ubuf-saving", bool),
    "enable_mixed_cv": ("enable-mixed-cv", bool),
    "enable_auto_bind_sub_block": ("enable-auto-bind-sub-block", bool),
    "enable_hivm_auto_cv_balance": ("enable-hivm-auto-cv-balance", bool),
    "tile_mix_vector_loop": ("tile-mix-vector-loop", int),
    "tile_mix_cube_loop": ("tile-mix-cube-loop", int),
    "enable_nd2nz_on_vector": ("enable-hivm-nd2nz-on-vector", bool),
    "disable_auto_cv_work_space_manage": ("disable-auto-cv-work-space-manage", bool),
    "disable_auto_inject_block_sync": ("disable-auto-inject-block-sync", bool),
    "unit_flag": ("enable-hivm-unit-flag-sync", bool),
    "sync_solver": ("enable-hivm-graph-sync-solver", bool),
    "inject_barrier_all": ("enable-hivm-inject-barrier-all-sync", bool),
    "inject_block_all": ("enable-hivm-inject-block-all-sync", bool),
    "enable_auto_vectorize_v2": ("enable-auto-vectorize-v2", bool),
    "fold_grid": ("enable-auto-blockify-loop", bool),
}
_A5_ONLY = {"enable_mixed_cv", "enable_auto_vectorize_v2"}
#: The option that turns the scheduler off, and the vendor's names for it.
_SCHEDULE = ("schedule", "add_auto_scheduling", "enable_dynamic_cv_pipeline")
#: Options that choose a way of compiling that TLE does not have, with the value that means its own way.
_FIXED = {"compile_mode": "simd", "force_simt_only": False}


def settings_of(options: Options, chip: Chip, location: Location | None) -> dict[str, Any]:
    """The options that concern the vendor compiler, checked and with their defaults."""
    for name, ours in _FIXED.items():
        if options.get(name) not in (None, ours):
            warn(f"{name}={options[name]!r} has no effect: TLE compiles with {name}={ours!r}", location)
    settings: dict[str, Any] = {"multibuffer": not chip.has(Feature.A5_COMPILER)}
    for name, (_, allowed) in _FLAGS.items():
        value = options.get(name)
        if value is None:
            continue
        if name in _A5_ONLY and not chip.has(Feature.A5_COMPILER):
            warn(f"the launch option {name} has no effect: it is for 950 chips", location)
            continue
        if isinstance(allowed, tuple):
            valid, expected = value in allowed, " or ".join(map(repr, allowed))
        elif allowed is bool:
            valid, expected = value in (False, True), "True or False"
        else:
            valid, expected = isinstance(value, int) and 0 <= value < 2**31, "an integer of 0 or more"
        if not valid:
            raise CompileError(f"the launch option {name} must be {expected}, not {value!r}", location)
        settings[name] = value if isinstance(allowed, tuple) else allowed(value)
    if (count := options.get("auto_blockify_size")) is not None:
        if not (isinstance(count, int) and 0 < count < 2**31):
            raise CompileError(
                f"the launch option auto_blockify_size must be a positive integer, not {count!r}", location
            )
        settings["auto_blockify_size"] = int(count)
    schedule = next((options[name] for name in _SCHEDULE if options.get(name) is not None), True)
    return settings | {name: options.get(name, ()) for name in (OVERLAPPING, IDENTICAL)} | {"schedule": bool(schedule)}


def flags_of(settings: dict[str, Any]) -> list[str]:
    return [f"--{_FLAGS[name][0]}={str(value).lower()}" for name, value in settings.items() if name in _FLAGS]
