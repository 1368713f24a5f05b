"""How much of a launch's traffic misses L2, and how long that makes its copies.

L2 starts empty. Programs that share data are taken to run close together, so each byte of a tensor is fetched once.
Only gathered rows, which have no such order, miss again if their tensor is larger than L2.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tle_codegen.ascend.chips import Chip

from .instructions import Segment, Transfer
from .relevance import WORKSPACE


class Traffic:
    """``counts`` says how often the launch runs each segment, and ``sizes`` gives the bytes of each argument."""

    def __init__(self, chip: Chip, counts: Mapping[Segment, int], sizes: Mapping[int, int]) -> None:
        self._rates = rates = chip.rates
        moved: Counter[tuple[int | None, bool]] = Counter()
        gathered: Counter[int | None] = Counter()
        cores: dict[tuple[int | None, bool], set[str]] = {}
        for segment, count in counts.items():
            for transfer in (each.transfer for each in segment.instructions if each.transfer):
                moved[transfer.argument, transfer.writes] += count * transfer.bytes
                gathered[transfer.argument] += count * transfer.bytes * (transfer.is_gathered and not transfer.writes)
                cores.setdefault((transfer.argument, transfer.writes), set()).add(segment.core)
        #: The share of each argument's loads that miss.
        self._misses: dict[int | None, float] = {}
        beyond_l2 = 0.0
        for (argument, writes), total in moved.items():
            size = total if argument is None else sizes.get(argument, total)
            missed: float = min(total, size)
            if not writes:
                is_handed_over = argument == WORKSPACE or cores.get((argument, True), set()) - cores[argument, False]
                again = min(gathered[argument], total - missed) * max(1 - chip.l2_bytes / max(size, 1), 0)
                missed = 0 if is_handed_over else missed + again
                self._misses[argument] = missed / max(total, 1)
            beyond_l2 += missed
        #: What the cores load from global memory and store to it, whether or not L2 has it.
        self.bytes = moved.total()
        #: The time below which the bandwidth that the cores share keeps the launch.
        self.min_cycles = max(beyond_l2 / rates["global"], self.bytes / rates["L2"]) * rates["clock"]

    def cycles(self, transfer: Transfer) -> float:
        """For a core that has the bandwidth to itself."""
        if transfer.path is None:
            return 0
        rates, miss = self._rates, 1 if transfer.writes else self._misses[transfer.argument]
        seconds = miss / rates[transfer.path] + (1 - miss) / rates[transfer.path.replace("global to", "L2 to")]
        return transfer.charged * seconds * rates["clock"]
