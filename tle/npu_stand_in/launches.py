"""Launches on the stand-in's tensors, which run on the target that CPU tensors would get."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import triton

from tle.npu_stand_in import graphs
from tle.npu_stand_in.tensors import host_view, is_on_npu
from tle_codegen.ascend.device.arguments import require_on_device
from tle_codegen.target import Grid, KernelSource, Launcher


def on_host_memory(launcher: Launcher, source: KernelSource) -> Launcher:
    def launch(grid: Grid, arguments: Sequence[Any]) -> None:
        views = [_view(argument) for argument in arguments]
        if any(view is not argument for view, argument in zip(views, arguments)):
            require_on_device(source, arguments, "npu:0")
        graphs.run_launch(lambda: launcher(grid, views), [getattr(view, "base", view) for view in views])

    return launch


def _view(argument: Any) -> Any:
    if is_on_npu(getattr(argument, "base", None)):
        return triton.reinterpret(host_view(argument.base, with_slack=False), argument.dtype)
    return host_view(argument, with_slack=False) if is_on_npu(argument) else argument
