"""Timing on any device."""

from __future__ import annotations

import functools
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from tle.runtime.driver import HostEvent

__all__ = ["do_bench", "do_bench_npu"]

#: More than any accelerator's last cache holds.
_FLUSH_BYTES = 256 << 20
_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: Literal["min", "max", "mean", "median", "all"] = "mean",
    *,
    device: torch.device | str | None = None,
) -> Any:
    """Times ``fn`` in milliseconds, as ``triton.testing.do_bench`` does, on a CPU, a GPU or an NPU.

    Args:
        fn: What to time.
        warmup: For how many milliseconds to run it first.
        rep: For how many milliseconds to time it.
        grad_to_none: Tensors whose gradient is dropped before each run.
        quantiles: Return these quantiles of the times: a list, or a number if there is just one.
        return_mode: What to return without ``quantiles``.
        device: Where ``fn`` works; by default the machine's accelerator, if it has one. There, the cache is flushed
            before each run and the device's own clock is read. A CPU's caches stay warm.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    device = _device(device)
    _sample(fn, 1, device)  # The first call may compile.
    started = time.perf_counter()
    _sample(fn, 1, device)
    estimate = (time.perf_counter() - started) * 1e3
    _sample(fn, int(warmup / estimate), device)
    times = _sample(fn, max(1, int(rep / estimate)), device, grad_to_none or ())
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = np.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values


def do_bench_npu(
    funcs: Callable[[], object] | Sequence[Callable[[], object]],
    warmup: int = 5,
    active: int = 30,
    clear_l2_cache: bool = False,
    prof_dir: str | Path | None = None,
    keep_res: bool = False,
    collect_prof: bool = True,
) -> float | list[float]:
    """The mean time of one callable, or of each of several, with triton-ascend's arguments and units.

    The result is in milliseconds, or with ``collect_prof=False`` in microseconds. ``warmup`` and ``active`` count
    runs. Times come from the clock of whatever device the machine has, not from a profiler. With ``keep_res``,
    those of all runs are written to ``timings.json`` in ``prof_dir``.
    """
    if active < 1:
        raise ValueError(f"active must be at least 1, not {active}")
    callables = [funcs] if callable(funcs) else funcs
    samples = [_sample(fn, warmup + active, _device(None), flush=clear_l2_cache)[warmup:] for fn in callables]
    if keep_res:
        folder = Path(prof_dir or ".")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "timings.json").write_text(json.dumps({"milliseconds": samples}))
    means = [statistics.fmean(times) * (1 if collect_prof else 1e3) for times in samples]
    return means[0] if len(means) == 1 else means


def _device(device: torch.device | str | None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    return torch.device(device or accelerator or "cpu")


def _sample(
    fn: Callable[[], object],
    runs: int,
    device: torch.device,
    grad_to_none: Sequence[torch.Tensor] = (),
    flush: bool = True,
) -> list[float]:
    """The milliseconds of each run."""
    on_host = device.type == "cpu"
    module = torch.get_device_module(device)
    scratch = torch.empty(_FLUSH_BYTES, dtype=torch.int8, device=device) if flush and not on_host else None
    event = HostEvent if on_host else functools.partial(module.Event, enable_timing=True)
    clocks = [(event(), event()) for _ in range(runs)]
    for start, end in clocks:
        for tensor in grad_to_none:
            tensor.grad = None
        if scratch is not None:
            scratch.zero_()
        start.record()
        fn()
        end.record()
    module.synchronize()
    return [start.elapsed_time(end) for start, end in clocks]
