"""Phrases that the text and the page share."""

from __future__ import annotations

from pathlib import PurePath

from tle.estimation.report import duration
from tle.explain.model import AccessEntry, BufferEntry, EstimateEntry, KernelEntry, Place, Usage

NOT_RUN = "This launch was not run, because of its faults."
NO_KERNELS = "The script launched no kernel that TLE compiles."


def size(count: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit:
            return f"{count / unit:.1f}".removesuffix(".0") + f" {name}"
    return f"{count} B"


def line(place: Place | None, kernel: KernelEntry) -> str:
    """Names the file only if it is not the kernel's."""
    if place is None:
        return ""
    return f"line {place.line}" if kernel.place and place.file == kernel.place.file else file_and_line(place)


def file_and_line(place: Place | None) -> str:
    return f"{PurePath(place.file).name}:{place.line}" if place else ""


def launch(kernel: KernelEntry) -> str:
    times = "once" if kernel.launches == 1 else f"{kernel.launches} times"
    return f"{file_and_line(kernel.place)}, grid {list(kernel.grid)}, launched {times}"


def usage(entry: Usage) -> str:
    if entry.capacity is None:
        return size(entry.bytes)
    share = "too much" if entry.overflows else f"{entry.bytes / entry.capacity:.0%}"
    return f"{size(entry.bytes)} of {size(entry.capacity)} ({share})"


def buffer_size(buffer: BufferEntry) -> str:
    return size(buffer.bytes) if buffer.copies == 1 else f"{buffer.copies} x {size(buffer.bytes)}"


def buffer_path(buffer: BufferEntry) -> str:
    placement = "" if buffer.placement == buffer.name else buffer.placement  # A temporary has no other name.
    return ": ".join(filter(None, (placement, buffer.reason)))


def estimate(entry: EstimateEntry) -> str:
    sentences = [f"An estimated {duration(entry.seconds)}, with {size(entry.global_bytes)} of global memory moved."]
    sentences += [f"The busiest pipe is {load.pipe}." for load in entry.lines[:1]]
    return " ".join([*sentences, *entry.limits])


def pipe_rows(entry: EstimateEntry, kernel: KernelEntry) -> list[tuple[str, str, str]]:
    """Each pipe that works, how busy it is, and the lines that load it."""
    lines: dict[str, list[str]] = {}
    for load in entry.lines:
        lines.setdefault(load.pipe, []).append(f"{line(load.place, kernel)} ({load.share:.1%})")
    return [(pipe, f"{entry.busy[pipe]:.1%}", ", ".join(places)) for pipe, places in lines.items()]


def access(entry: AccessEntry) -> str:
    return f"{entry.kind} {entry.tensor}" + (f" {list(entry.shape)}" if entry.shape else "")
