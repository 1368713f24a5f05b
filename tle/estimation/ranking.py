"""Lets autotuners rank by the estimate where launches run in the simulator, whose own time means nothing."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from triton.runtime.autotuner import Autotuner

from tle.estimation.api import timing_only
from tle.runtime.launch import launch_device
from tle.runtime.targets import runs_on_host, target_for
from tle_codegen.target import get_target

_stock_bench = Autotuner._bench


def simulated_chip(target: str) -> str | None:
    return get_target(target).name.removeprefix("sim:") if target.startswith("sim") else None


def estimated_milliseconds(run: Callable[[], object], chip: str) -> float:
    with timing_only(chip) as estimate:
        run()
    return estimate.seconds * 1e3


def bench(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    """Our ``Autotuner._bench``, which times one configuration for ``triton.autotune``."""
    device = launch_device([*args, *kwargs.values()])
    if not runs_on_host(device) or not (chip := simulated_chip(target_for(device))):
        return _stock_bench(tuner, *args, **kwargs)

    def do_bench(run: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        return [estimated_milliseconds(run, chip)] * len(quantiles)

    estimating = copy.copy(tuner)
    estimating.do_bench = do_bench
    return _stock_bench(estimating, *args, **kwargs)
