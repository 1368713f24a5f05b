"""Compiling, checking and timing the candidates for one launch."""

from __future__ import annotations

import math
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from triton import Config
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from tle.tuning.outputs import Outputs
from tle_codegen.errors import CheckError, suppress_refusals
from tle_codegen.interrupts import run_in_parallel

#: What Triton's autotuner takes to mean that a configuration does not suit the device.
UNSUITABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
#: A derived candidate may also be one that the kernel was never meant for, or under ``TLE_STRICT`` one that falls back.
UNSUITABLE_IF_DERIVED = (*UNSUITABLE, CompilationError, CheckError)

_LEADERS, _MARGIN = 4, 1.15
_FINAL_ROUNDS = 3


@dataclass
class Trial:
    """What became of one candidate: it has a time in milliseconds, or a reason why it was ``dropped``."""

    config: Config
    milliseconds: float = math.inf
    dropped: str | None = None


@dataclass
class _Agreement:
    """Candidates that gave the same results."""

    results: list[torch.Tensor]
    trials: list[Trial] = field(default_factory=list)


@dataclass
class Trials:
    """``launch(config, warmup)`` compiles or runs the kernel, and ``time(function)`` gives milliseconds."""

    name: str
    launch: Callable[[Config, bool], object]
    time: Callable[[Callable[[], object]], float]
    outputs: Outputs
    unsuitable: tuple[type[Exception], ...]
    checks_results: bool
    done: list[Trial] = field(default_factory=list)
    #: Those that were dropped for their results.
    differing: list[Trial] = field(default_factory=list)
    _errors: list[Exception] = field(default_factory=list)
    _reference: _Agreement | None = None

    def run(self, configs: Sequence[Config]) -> None:
        trials = [Trial(config) for config in configs]
        self._show("compiling", len(trials))
        run_in_parallel([partial(self._attempt, trial, True) for trial in trials], len(os.sched_getaffinity(0)))
        self._show("checking", len(trials))
        self._compare([trial for trial in trials if not trial.dropped])
        for index, trial in enumerate(trials):
            self._show("timing", len(trials) - index)
            if not trial.dropped:
                trial.milliseconds = self._time(trial)
            self.done.append(trial)

    def best_time(self) -> float:
        return min((trial.milliseconds for trial in self.done), default=math.inf)

    def leaders(self) -> list[Trial]:
        """The fastest so far, and those so close that noise may have put them behind."""
        ranked = sorted((trial for trial in self.done if not trial.dropped), key=lambda trial: trial.milliseconds)
        return [trial for trial in ranked[:_LEADERS] if trial.milliseconds <= ranked[0].milliseconds * _MARGIN]

    def choose(self, is_noisy: bool = True) -> Trial:
        """Times the leaders again, alternately. Raises the first candidate's error if none has worked."""
        finalists = self.leaders()
        if not finalists:
            raise self._errors[0] if self._errors else ValueError("`early_config_prune` left no configuration")
        if is_noisy and len(finalists) > 1:
            self._show("timing again", len(finalists))
            rounds = [[self._time(trial) for trial in finalists] for _ in range(_FINAL_ROUNDS)]
            for trial, times in zip(finalists, zip(*rounds)):
                trial.milliseconds = statistics.median(times)
        return min(finalists, key=lambda trial: trial.milliseconds)

    def close(self) -> None:
        self.outputs.restore()
        _show_progress("")

    def _attempt(self, trial: Trial, warmup: bool) -> bool:
        with suppress_refusals(*self.unsuitable) as refusals:
            self.launch(trial.config, warmup)
        for error in refusals:
            trial.dropped = str(error).strip().partition("\n")[0] or type(error).__name__
            self._errors.append(error)
        return not trial.dropped

    def _compare(self, trials: Sequence[Trial]) -> None:
        """The results that most of the first candidates agree on are taken to be right; in a tie, the earliest's."""
        groups = [self._reference] if self._reference else []
        for trial in trials:
            self.outputs.restore_updated()
            if self.checks_results:
                self.outputs.poison()
            if not self._attempt(trial, warmup=False) or not self.checks_results:
                continue
            group = next((group for group in groups if self.outputs.match(group.results)), None)
            if group is None:
                group = _Agreement(self.outputs.snapshot())
                groups.append(group)
            group.trials.append(trial)
        self._reference = self._reference or max(groups, key=lambda group: len(group.trials), default=None)
        for trial in (trial for group in groups if group is not self._reference for trial in group.trials):
            trial.dropped = "its results differ"
            self.differing.append(trial)

    def _time(self, trial: Trial) -> float:
        def run() -> None:
            self.outputs.restore_updated()
            self.launch(trial.config, False)

        return self.time(run)

    def _show(self, activity: str, count: int) -> None:
        best = self.best_time()
        so_far = f", best {best:.3g} ms" if best < math.inf else ""
        _show_progress(f"Tuning {self.name}: {len(self.done)} tried{so_far}; {activity} {count}")


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
