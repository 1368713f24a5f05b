"""The context in which launches are estimated."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from tle.estimation.records import LaunchRecord, busy_shares
from tle.estimation.report import render
from tle.estimation.results import compute_results
from tle.estimation.trace import save_trace
from tle.runtime.targets import target
from tle_codegen.ascend.chips import find_chip
from tle_codegen.ascend.simulator.kernel import Kernel
from tle_codegen.ascend.simulator.target import runner
from tle_codegen.ascend.timing import time_launch
from tle_codegen.errors import LaunchError
from tle_codegen.target import Grid, KernelSource


class Estimate:
    """What :func:`tle.estimate` gives. Printing it shows each kernel's busiest pipes, by source line."""

    def __init__(self, _chip: str) -> None:
        self._chip = find_chip(_chip)
        self._launches: list[LaunchRecord] = []

    @property
    def seconds(self) -> float:
        """The estimated time of all launches so far, one after another on the whole chip."""
        return sum((launch.timing.seconds for launch in self._launches), 0.0)

    @property
    def busy(self) -> dict[str, float]:
        """The share of that time for which each pipe works, averaged over all cores of the chip that have it."""
        return busy_shares(self._launches)

    @property
    def global_bytes(self) -> int:
        """The bytes loaded from global memory and stored to it, those that L2 serves included."""
        return sum(launch.timing.global_bytes for launch in self._launches)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the timeline in Chrome's trace format, which Perfetto opens."""
        save_trace(self._launches, self._chip, path)

    def __str__(self) -> str:
        return render(self._launches, self._chip)

    def __repr__(self) -> str:
        return f"<Estimate of {self.seconds * 1e6:,.1f} us on {self._chip.name}>"


@dataclass
class _Runner:
    """Takes the simulator's launches. ``estimates`` are those that count them, the innermost last."""

    estimates: list[Estimate]
    computes_results: bool

    def __call__(self, kernel: Kernel, source: KernelSource, grid: Grid, arguments: Mapping[str, Any]) -> None:
        if kernel.chip != (chip := self.estimates[-1]._chip):
            message = f"this launch is simulated on {kernel.chip.name}, inside an estimate for {chip.name}"
            raise LaunchError(f"{message}; remove the inner tle.target, or name one chip in both", source.location)
        record = LaunchRecord.of(source, grid, time_launch(kernel, grid, arguments))
        if self.computes_results:
            record.results = compute_results(kernel, source, grid, arguments, record.timing)
        for each in self.estimates:
            if each._chip == chip:
                each._launches.append(record)


@contextmanager
def _running(new: _Runner) -> Iterator[Estimate]:
    with target(f"sim:{new.estimates[-1]._chip.name}"):
        token = runner.set(new)
        try:
            yield new.estimates[-1]
        finally:
            runner.reset(token)


@contextmanager
def estimate(chip: str = "Ascend910B4") -> Iterator[Estimate]:
    """Runs this thread's launches on CPU tensors in the simulator, and estimates their time on an Ascend chip.

    A launch that is too large to simulate is timed from a sample of its programs, and the CPU target computes its
    results. If it is too large for that too, its results are filled with NaN, and a warning says so.

    Args:
        chip: A 910B or 910_93 chip, such as ``"Ascend910B2"``.

    Yields:
        An object with ``seconds``, ``busy``, ``global_bytes`` and ``save_trace(path)``, which prints as a report.
    """
    outer = runner.get()
    enclosing, computes = (outer.estimates, outer.computes_results) if isinstance(outer, _Runner) else ([], True)
    with _running(_Runner([*enclosing, Estimate(chip)], computes)) as result:
        yield result


def uncounted(chip: str, computes_results: bool) -> AbstractContextManager[Estimate]:
    """An estimate whose launches count in no enclosing one."""
    return _running(_Runner([Estimate(chip)], computes_results))


def timing_only(chip: str) -> AbstractContextManager[Estimate]:
    """The same, with launches that change no tensor."""
    return uncounted(chip, computes_results=False)
