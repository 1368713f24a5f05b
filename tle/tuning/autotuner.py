"""Triton's autotuner, with a search and trials of our own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from triton import Config
from triton.runtime.jit import JITFunction

from tle.runtime.launch import launch_device
from tle.runtime.targets import target_for
from tle.tuning.tuning import Settings, Tuner, Tuning, read_with
from tle_codegen.frontend.reads import Reads
from tle_codegen.frontend.snapshots import snapshot


class Autotuner(Tuner):
    """What :func:`tle.autotune` makes of a kernel.

    Attributes:
        best_config: The configuration of the last launch.
        trials: The candidates of the last tuning, each with its ``milliseconds`` or the reason why it was ``dropped``.
    """

    def __init__(
        self, fn: Any, configs: Sequence[Config], key: Sequence[str], settings: Settings, **options: Any
    ) -> None:
        if unknown := [name for name in (*key, *settings.named_tiles) if name not in fn.arg_names]:
            raise ValueError(f"there is no argument {unknown[0]!r}; the kernel takes {', '.join(fn.arg_names)}")
        super().__init__(fn, fn.arg_names, list(configs), list(key), **options)
        self.configs = list(configs)
        self.settings = settings
        self.trials = []
        self.computed = set()
        while not isinstance(fn, JITFunction):
            self.computed.update(getattr(fn, "values", ()))
            fn = fn.fn
        self.kernel = fn
        # A derived size may be right for some launches only, so what it was derived from joins the key.
        self._key_names = [
            *key,
            *(parameter.name for parameter in fn.params if settings.derives and parameter.is_constexpr),
        ]
        #: If a derived size depends on the grid, the values with which the grid is evaluated for the key.
        self._grid_probe: dict[str, Any] | None = None
        #: For each key of ``cache``, what the front end read with the chosen configuration, and the key of its IR.
        self._sources: dict[Hashable, tuple[Reads, str | None]] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        arguments = {**dict(zip(self.arg_names, args)), **kwargs}
        device = launch_device(arguments.values())
        key = self._key(arguments, device)
        config = self.cache.get(key)
        if config is None or not self._is_same_kernel(key, args, kwargs, device):
            self.nargs = dict(zip(self.arg_names, args))
            try:
                config = self._tune(Tuning(self, args, kwargs, device), arguments, device)
            finally:
                self.nargs = {}
        self.best_config = config
        if config.pre_hook:
            config.pre_hook({**arguments, **config.all_kwargs()})
        return self.fn.run(*args, **kwargs, **config.all_kwargs())

    def _tune(self, tuning: Tuning, arguments: Mapping[str, Any], device: torch.device) -> Config:
        pinned = {name.partition(".")[0] for name in tuning.space.pinned_arguments}
        if tuning.space.is_constrained and self.computed:
            # A heuristic may have made a limit out of any argument.
            pinned = {name for name in self.arg_names if not isinstance(arguments.get(name), float)}
        self._key_names += sorted(pinned - {*self._key_names})
        if tuning.space.pins_grid:
            self._grid_probe = tuning.omitted_arguments()
        key = self._key(arguments, device)
        config = self.cache[key] = tuning.choose(key)
        if (self.settings.derives or len(self.configs) > 1) and (launch := tuning.read(config)):
            self._sources[key] = launch.reads, launch.source_key
        return config

    def _is_same_kernel(self, key: Hashable, args: Sequence[Any], kwargs: dict[str, Any], device: torch.device) -> bool:
        """Whether the kernel is still the one that was tuned, although a helper or a setting may have been rebound."""
        reads, source_key = self._sources.get(key, (None, None))
        if reads is None or not reads.changed():
            return True
        launch = read_with(self, self.cache[key], args, kwargs, target_for(device))
        if launch is None or launch.source_key != source_key:
            return False
        self._sources[key] = launch.reads, source_key
        return True

    def _key(self, arguments: Mapping[str, Any], device: torch.device) -> Hashable:
        dtypes = [str(value.dtype) for value in arguments.values() if hasattr(value, "dtype")]
        grid = () if self._grid_probe is None else arguments["grid"]
        sizes = grid({**(self._grid_probe or {}), **arguments}) if callable(grid) else grid
        folded = [_is_folded(arguments.get(name)) for name in self.arg_names if self.settings.derives]
        return (
            *(_key_of(arguments.get(name)) for name in self._key_names),
            *dtypes,
            *sizes,
            *folded,
            target_for(device),
        )


def _key_of(value: Any) -> Hashable:
    """A tensor or a descriptor counts by its shape."""
    if isinstance(value, tuple):
        return tuple(map(_key_of, value))
    if isinstance(value, int | float):
        return value
    is_tensor = hasattr(value, "data_ptr") or hasattr(value, "block_shape")
    return tuple(value.shape) if is_tensor and hasattr(value, "shape") else snapshot(value)


def _is_folded(value: Any) -> Hashable:
    """Triton makes constants of 1 and ``None``, which hides from the derivation that a size depends on them."""
    if isinstance(value, tuple):
        return tuple(map(_is_folded, value))
    return value is None or (isinstance(value, int) and value == 1)
