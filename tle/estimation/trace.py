"""An estimate as a timeline in Chrome's trace format."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tle.estimation.records import LaunchRecord
from tle.estimation.report import CAVEAT
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.timing.instructions import PIPE_NAMES

#: Limits that keep the file small enough to open: on the events of all launches, and on the blocks of one.
MAX_EVENTS, MAX_BLOCKS = 60_000, 2000
_MIN_SPANS = 200
#: A process and one of its threads, which Perfetto shows as a group and a track.
_Track = tuple[str, str]
#: A track, a name, a start and an end in cycles, and details.
_Slice = tuple[_Track, str, float, float, dict[str, Any]]


def save_trace(launches: Sequence[LaunchRecord], chip: Chip, path: str | os.PathLike[str]) -> None:
    events: list[dict[str, Any]] = []
    groups: dict[str, int] = {}
    tracks: dict[_Track, dict[str, int]] = {}
    origin, scale = 0.0, 1e6 / chip.rates["clock"]
    for launch in launches:
        for track, name, start, end, details in _slices(launch, MAX_EVENTS // len(launches)):
            if track not in tracks:
                ids = tracks[track] = {"pid": groups.setdefault(track[0], len(groups) + 1), "tid": len(tracks) + 1}
                title = f"{track[0]} (estimated for {chip.name})"
                events.append({"ph": "M", "name": "process_name", **ids, "args": {"name": title}})
                events.append({"ph": "M", "name": "thread_name", **ids, "args": {"name": track[1]}})
            # Whole nanoseconds, as Perfetto reads them, so that slices which touch do not overlap.
            first, last = (round((origin + cycle) * scale, 3) for cycle in (start, end))
            times = {"ts": first, "dur": round(last - first, 3)}
            events.append({"ph": "X", "name": name, **tracks[track], **times, "args": details})
        origin += launch.timing.cycles
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"chip": chip.name, "note": CAVEAT}}
    Path(path).write_text(json.dumps(trace), encoding="utf-8")


def _slices(launch: LaunchRecord, max_events: int) -> Iterator[_Slice]:
    """The launch, its first blocks, and the instructions of its longest block."""
    timing = launch.timing
    kinds, placements = timing.core_kinds, [*timing.placements()]
    limit = max(max_events // len(kinds), _MIN_SPANS)
    block, spans = timing.spans(limit)
    details = {"grid": launch.grid, "global bytes": timing.global_bytes, "instructions shown": f"first {limit} a core"}
    yield ("Launches", "launches"), launch.name, 0, timing.cycles, details
    for index, (slot, start, end) in enumerate(itertools.islice(placements, min(MAX_BLOCKS, limit))):
        yield ("Blocks", f"place {slot}"), f"block {index}", start, end, {}
    origin = placements[block].start
    numbers = [f" {kinds[:position].count(core)}" * (kinds.count(core) > 1) for position, core in enumerate(kinds)]
    cores = [f"{core} core{number} of the longest block" for core, number in zip(kinds, numbers)]
    for position, (core, pipe, op), start, end in spans:
        line, callee = launch.line_of(op), op.attributes.get("callee") if op else None
        track = cores[position], PIPE_NAMES[core, pipe]
        details = {"line": str(line), "op": callee.name if callee else op and op.name, "block": block}
        yield track, line.source.strip() or str(line) if line else launch.name, origin + start, origin + end, details
    for position, group in enumerate(cores):  # Without this, a core with more instructions would look idle.
        starts = [origin + span.start for span in spans if span.position == position]
        if len(starts) == limit and starts[-1] < placements[block].end:
            yield (group, "left out"), "more instructions", starts[-1], placements[block].end, {}
