"""Notices when the vendor's memory planner is stuck.

Given hundreds of buffers that fit UB barely or not at all, it backtracks for minutes before it reports an overflow.
"""

from __future__ import annotations

import os
from pathlib import Path

#: How much processor time the planner gets, unless TLE has nothing else to try.
PATIENCE_SECONDS = 3.0
#: A shorter kernel has too few buffers for that, and is spared the dumps.
MIN_LINES = 300
#: The planner is at work between these two dumps.
DUMP_FLAG = "--mlir-print-ir-before=hivm-plan-memory,hivm-lower-to-loops"


class PlannerWatch:
    def __init__(self, process_id: int) -> None:
        self._status = Path(f"/proc/{process_id}/stat")
        self._seconds = self._planned = 0.0
        self._was_planning = False

    def stuck_on(self, log: str) -> str:
        """Given the log so far, the function that the planner has spent too long on, or else an empty string."""
        header, _, function = log.rpartition("// -----// IR Dump ")[2].partition("\n")
        # An earlier run of the pass plans the workspace, before arguments have a memory.
        is_planning = header.startswith("Before PlanMemory") and "address_space<gm>" in function and "\n})" in function
        earlier, self._seconds = self._seconds, self._processor_seconds()
        self._planned += self._seconds - earlier if is_planning and self._was_planning else 0
        self._was_planning = is_planning
        return function if is_planning and self._planned > PATIENCE_SECONDS and function.endswith("\n") else ""

    def _processor_seconds(self) -> float:
        """Unlike the clock, this does not depend on how busy the machine is."""
        try:
            user, system = self._status.read_text().rpartition(")")[2].split()[11:13]
        except OSError:
            return self._seconds
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
