"""Choosing a configuration for one launch."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import triton
from triton import Config
from triton.runtime import autotuner as stock
from triton.runtime.jit import JITFunction

from tle.estimation.api import uncounted
from tle.estimation.ranking import estimated_milliseconds, simulated_chip
from tle.runtime.artifacts import compiler_key
from tle.runtime.bound_kernel import BoundKernel
from tle.runtime.targets import runs_on_host, target_for
from tle.testing import do_bench
from tle.tuning.outputs import Outputs
from tle.tuning.search import Point, Search
from tle.tuning.space import TileSpace
from tle.tuning.tiles import derive_tiles
from tle.tuning.trials import UNSUITABLE, UNSUITABLE_IF_DERIVED, Trial, Trials
from tle_codegen import disk_cache
from tle_codegen.compat.jit import definition_of
from tle_codegen.errors import CompileError, Fallback, collect_warnings, is_strict, issue, suppress_refusals, warn
from tle_codegen.target import get_target

#: Whether launches are trials, which ``tle explain`` leaves out.
is_tuning: ContextVar[bool] = ContextVar("is_tuning", default=False)

_CONFIG_FIELDS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
_FILE_NAME = "choice.tle"
_WARMUP_MS, _TIMING_MS = 5, 25
#: A search that stops early goes on while each round cuts the best time to this share of itself.
_PROGRESS = 0.97


@dataclass(frozen=True)
class Settings:
    """What :func:`tle.autotune` takes beyond Triton's arguments."""

    derives: bool
    #: Constexprs to derive although they have a default.
    named_tiles: Sequence[str]
    check_results: bool
    has_own_timer: bool
    record_folder: Path | None


class Tuner(stock.Autotuner):
    """What a tuning reads and writes of the autotuner, beyond Triton's attributes."""

    settings: Settings
    trials: list[Trial]
    #: The function under any heuristics, and the arguments that those compute.
    kernel: JITFunction
    computed: set[str]


def make_config(values: Mapping[str, Any], pre_hook: Callable[..., None] | None = None) -> Config:
    """A configuration that sets nothing else, so that the launch's own options stand."""
    constants = {name: value for name, value in values.items() if name not in _CONFIG_FIELDS}
    return Config(constants, pre_hook=pre_hook, **{name: values.get(name) for name in _CONFIG_FIELDS})


def _bound(
    tuner: Tuner, values: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any], target: str
) -> BoundKernel:
    kwargs = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    return BoundKernel(tuner.fn, args, {**kwargs, **values}, target)


def read_with(
    tuner: Tuner, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any], target: str
) -> BoundKernel | None:
    """A launch with a configuration, with its IR built; ``None`` if the front end refuses it."""
    with suppress_refusals(CompileError), collect_warnings():
        launch = _bound(tuner, config.all_kwargs(), args, kwargs, target)
        _ = launch.source.function
        return launch
    return None


class Tuning:
    """``kwargs`` are those of ``run``, with the grid."""

    def __init__(self, tuner: Tuner, args: Sequence[Any], kwargs: dict[str, Any], device: torch.device) -> None:
        self._tuner, self._args, self._kwargs, self._device = tuner, args, kwargs, device
        self._target = get_target(target_for(device))
        #: The chip whose estimates stand for times, if the target is the simulator.
        self._simulated = simulated_chip(self._target.name)
        self._arguments = {**tuner.nargs, **kwargs}
        #: By address, because configurations compare equal where their values do, as 1 and 1.0.
        self._read: dict[int, tuple[Config, BoundKernel | None]] = {}
        self._given: list[Config] = tuner.prune_configs(kwargs) if tuner.configs else []
        if twice := sorted({name for config in self._given for name in config.kwargs} & self._arguments.keys()):
            raise ValueError(f"{', '.join(twice)} is set both by the launch and by a configuration")
        names = [
            parameter.name
            for parameter in tuner.kernel.params
            if parameter.is_constexpr
            and parameter.name not in self._arguments.keys() | tuner.computed
            and (not parameter.has_default or parameter.name in tuner.settings.named_tiles)
        ]
        self.space = derive_tiles(names, self._bind, kwargs["grid"]) if tuner.settings.derives else TileSpace()
        self._unsuitable = UNSUITABLE_IF_DERIVED if tuner.settings.derives else UNSUITABLE
        self._search = Search(self.space, self._target, kwargs, _processors(device))

    def omitted_arguments(self) -> dict[str, Any]:
        """Values for the arguments that the launch leaves out, with every tile of size 1."""
        sizes = dict.fromkeys([*self.space.sizes, *self.space.stages], 1)
        with collect_warnings():
            arguments = self._bind(sizes).arguments
        return {name: value for name, value in arguments.items() if name not in self._arguments}

    def choose(self, key: Hashable) -> Config:
        tuner = self._tuner
        tuner.trials = []
        if len(self._given) == 1 and not tuner.settings.derives:
            return self._given[0]
        if runs_on_host(self._device) and self._target.name != "cpu" and not self._simulated:
            return self._first_that_compiles()  # The checker's times mean nothing.
        environment = compiler_key(), self._target.fingerprint(), _machine(self._device)
        options = {name: value for name, value in self._kwargs.items() if name not in (*tuner.arg_names, "grid")}
        question = (
            key,
            [*map(str, self._given)],
            self.space.sizes,
            self.space.stages,
            options,
            tuner.settings.check_results,
        )
        # The IR stands for the kernel, as a derived size may be right for that IR alone.
        keys = (launch.source_key for config in self._first_candidates() if (launch := self.read(config)))
        kernel_key = next(keys, None) if tuner.cache_results else None
        if kernel_key is None:
            return self._tune()
        entry = repr([kernel_key, environment, question])
        if stored := disk_cache.load(entry, _FILE_NAME):
            choice, chosen_key = stored
            config = self._given[choice] if isinstance(choice, int) else make_config(choice)
            if (launch := self.read(config)) and launch.source_key == chosen_key:
                return config
        config = self._tune()
        if (launch := self.read(config)) and launch.source_key:
            choice = self._given.index(config) if config in self._given else config.all_kwargs()
            disk_cache.store(entry, _FILE_NAME, (choice, launch.source_key))
        return config

    def read(self, config: Config) -> BoundKernel | None:
        if id(config) not in self._read:
            self._read[id(config)] = config, read_with(self._tuner, config, self._args, self._kwargs, self._target.name)
        return self._read[id(config)][1]

    def _bind(self, values: Mapping[str, Any]) -> BoundKernel:
        return _bound(self._tuner, values, self._args, self._kwargs, self._target.name)

    def _first_candidates(self) -> list[Config]:
        return self._given + (self._derived(self._search.starts()) if self._tuner.settings.derives else [])

    def _derived(self, points: Sequence[Point]) -> list[Config]:
        configs, prune = list(map(make_config, points)), self._tuner.early_config_prune
        return list(prune(configs, self._tuner.nargs, **self._kwargs)) if prune else configs

    def _first_that_compiles(self) -> Config:
        *others, last = self._first_candidates()
        for config in others:
            with suppress_refusals(*self._unsuitable):
                self._launch(config, warmup=True)
                return config
        return last

    def _outputs(self) -> Outputs:
        for config in self._first_candidates():
            with collect_warnings():
                launch = self._bind(config.all_kwargs())
            # Its trial will report this. A stock kernel on a GPU may also be one that only Triton can read.
            with suppress_refusals(CompileError), collect_warnings():
                return Outputs(launch, launch.graph)
        return Outputs(launch, None)

    def _tune(self) -> Config:
        tuner, started = self._tuner, time.perf_counter()
        name = tuner.kernel.__name__
        trials = Trials(name, self._launch, self._time, self._outputs(), self._unsuitable, tuner.settings.check_results)
        token = is_tuning.set(True)
        try:
            with uncounted(self._simulated, tuner.settings.check_results) if self._simulated else nullcontext():
                self._run_trials(trials)
                config = trials.choose(is_noisy=not self._simulated).config
        finally:
            is_tuning.reset(token)
            trials.close()
        tuner.pre_hook({**self._arguments, **config.all_kwargs()}, reset_only=True)
        tuner.trials, tuner.bench_time = trials.done, time.perf_counter() - started
        tuner.configs_timings = {trial.config: [trial.milliseconds] * 3 for trial in trials.done}
        self._report(trials, config)
        return config

    def _run_trials(self, trials: Trials) -> None:
        trials.run(self._first_candidates())
        while self._tuner.settings.derives:
            points = self._search.next_points([trial.config.all_kwargs() for trial in trials.leaders()])
            if not points:
                break
            best = trials.best_time()
            trials.run(self._derived(points))
            if self._search.stops_early and trials.best_time() > best * _PROGRESS:
                break

    def _launch(self, config: Config, warmup: bool) -> None:
        """A candidate's warnings wait for a launch that is no trial, so the author gets those of the chosen one."""
        with collect_warnings() as notes:
            self._run(config, warmup)
        if notes and is_strict():
            issue((note for note in notes if isinstance(note, Fallback)), self._target.name)

    def _run(self, config: Config, warmup: bool) -> None:
        tuner, kwargs = self._tuner, {**self._kwargs, **config.all_kwargs(), "warmup": warmup}
        if warmup:
            # This runs in a thread of its own, whose current device is not the caller's.
            with torch.cuda.device(self._device if self._device.type == "cuda" else -1):
                tuner.fn.run(*self._args, **kwargs)
            return
        arguments = {**self._arguments, **kwargs}
        if config.pre_hook:
            config.pre_hook(arguments)
        tuner.pre_hook(arguments)
        try:
            tuner.fn.run(*self._args, **kwargs)
        except Exception as error:
            tuner.post_hook(arguments, exception=error)
            raise
        tuner.post_hook(arguments, exception=None)

    def _time(self, run: Callable[[], object]) -> float:
        if self._simulated:
            return estimated_milliseconds(run, self._simulated)
        if not self._tuner.settings.has_own_timer:
            # A low quantile, as other work on the machine only ever adds time.
            return float(do_bench(run, _WARMUP_MS, _TIMING_MS, quantiles=[0.2], device=self._device))
        times = self._tuner.do_bench(run, quantiles=(0.5, 0.2, 0.8))
        return float(times[0] if isinstance(times, Sequence) else times)

    def _report(self, trials: Trials, config: Config) -> None:
        tuner, name = self._tuner, self._tuner.kernel.__name__
        if trials.differing:
            warn(
                f"autotuning dropped {len(trials.differing)} of {len(trials.done)} configurations, such as "
                f"{trials.differing[0].config.all_kwargs()}, because their results differ from those of "
                f"{config.all_kwargs()}. If they are meant to, pass check_results=False",
                definition_of(tuner.kernel),
            )
        if triton.knobs.autotuning.print:
            count = f"{len(trials.done)} {'estimated ' if self._simulated else ''}candidates"
            print(f"Tuned {name} in {tuner.bench_time:.2f} s, from {count}: {config.all_kwargs()}")
        if folder := tuner.settings.record_folder:
            rows = [
                {
                    "config": trial.config.all_kwargs(),
                    "milliseconds": None if trial.dropped else trial.milliseconds,
                    "dropped": trial.dropped,
                    **({"estimated_for": self._simulated} if self._simulated else {}),
                }
                for trial in trials.done
            ]
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.json").write_text(json.dumps(rows, indent=2, default=str))


def _machine(device: torch.device) -> object:
    """What changes the best choice besides the target."""
    return torch.get_num_threads() if device.type == "cpu" else torch.get_device_module(device).get_device_name(device)


def _processors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
