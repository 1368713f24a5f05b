"""Which accesses happen before which.

Synchronisation cuts a thread's run into epochs, which are numbered across the launch and form a graph. A vector
clock would cost each program time in proportion to the number of programs. So a thread walks the graph only when two
accesses meet, only as far back as the earlier one, and never the same part twice.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable


class History:
    """The graph. An owner is named by its first epoch, and epoch 0 stands for none."""

    def __init__(self) -> None:
        self.owners = [0]
        self.predecessors: list[tuple[int, ...]] = [()]

    def add(self, predecessors: Iterable[int], owner: int | None = None) -> int:
        epoch = len(self.owners)
        self.owners.append(owner or epoch)
        self.predecessors.append(tuple(predecessors))
        return epoch

    def precedes(self, earlier: int, later: int) -> bool:
        """Whether a path leads from one epoch to the other, or they are the same."""
        seen, pending = set(), [later]
        while pending:
            epoch = pending.pop()
            if epoch >= earlier and epoch not in seen:
                if self.owners[epoch] == self.owners[earlier]:
                    return True
                seen.add(epoch)
                pending += self.predecessors[epoch]
        return False


class Clock:
    """One thread's place in the history."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.owner = self.epoch = history.add(())
        self._latest_seen: dict[int, int] = {}
        self._visited: set[int] = set()
        self._frontier: list[int] = []  # a heap of negated epochs, so the newest comes first

    def release(self) -> int:
        """Ends the epoch and returns it. Whoever acquires it comes after all that this thread has done."""
        ended = self.epoch
        self.epoch = self.history.add([ended], self.owner)
        return ended

    def acquire(self, *epochs: int) -> None:
        self.epoch = self.history.add([self.epoch, *epochs], self.owner)
        self._explore_later(epochs)

    def owns(self, epoch: int) -> bool:
        return self.history.owners[epoch] == self.owner

    def follows(self, epoch: int) -> bool:
        owners, seen, frontier = self.history.owners, self._latest_seen, self._frontier
        owner = owners[epoch]
        if owner == self.owner:
            return True
        while seen.get(owner, 0) < epoch and frontier and -frontier[0] >= epoch:
            reached = -heapq.heappop(frontier)
            seen[owners[reached]] = max(seen.get(owners[reached], 0), reached)
            self._explore_later(self.history.predecessors[reached])
        return seen.get(owner, 0) >= epoch

    def _explore_later(self, epochs: Iterable[int]) -> None:
        for epoch in epochs:
            if epoch not in self._visited:
                self._visited.add(epoch)
                heapq.heappush(self._frontier, -epoch)
