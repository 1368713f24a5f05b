"""How long a launch would take on an Ascend chip."""

from __future__ import annotations

from tle.estimation.api import timing_only
from tle.estimation.report import busiest_first, limits
from tle.explain.model import EstimateEntry, PipeLoad, Remark, TargetEntry, place_of
from tle.runtime.dispatcher import Dispatcher
from tle.runtime.launch import Launch, launch_device
from tle.runtime.targets import runs_on_host
from tle_codegen.ascend.chips import CHIPS
from tle_codegen.errors import InternalError, KernelError, collect_warnings


def add_estimate(entry: TargetEntry, launch: Launch) -> None:
    """For a chip that the model knows, and a kernel that compiles for it. This changes no tensor."""
    if entry.problem or entry.name not in CHIPS or not CHIPS[entry.name].rates:
        return
    if not runs_on_host(launch_device([*launch.args, *launch.kwargs.values()])):
        entry.remarks.append(Remark("its time is estimated only for launches on CPU tensors", None))
        return
    try:
        with timing_only(entry.name) as estimate, collect_warnings():
            dispatcher = Dispatcher.of(launch.kernel, f"sim:{entry.name}")
            compiled, arguments = dispatcher.lookup(launch.args, launch.kwargs)
            compiled._launch(launch.grid, tuple(arguments.values()))
    except InternalError:
        raise
    except KernelError as error:
        reason = error.message.partition("\n")[0]
        entry.remarks.append(Remark(f"its time cannot be estimated: {reason}", place_of(error.location)))
        return
    if launches := estimate._launches:
        pipes = busiest_first(launches)
        loads = [PipeLoad(pipe, place_of(line), share) for pipe, _, lines in pipes for line, share in lines]
        entry.estimate = EstimateEntry(
            estimate.seconds, estimate.busy, estimate.global_bytes, loads, [*limits(launches)]
        )
