"""Finding accesses to one place that nothing orders."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tle_codegen import ir
from tle_codegen.check.actor import Actor, Iteration
from tle_codegen.check.numbers import Array
from tle_codegen.check.plan import promises_no_alias
from tle_codegen.errors import Note
from tle_codegen.ir.ops import is_atomic

#: A slice, or a vector of indices.
Cells: TypeAlias = Any
_READS, _WRITES, _REWRITES, _UPDATES = "reads", "writes", "also writes", "atomically updates"
#: Atomic reads have a table of their own, so that no atomic has to walk through the others.
_POLLS = "polls"


class Access(NamedTuple):
    op: ir.Operation
    verb: str
    epoch: int
    label: str
    iterations: tuple[Iteration, ...]
    #: The number of another access that the same cells must remember, or 0.
    earlier: int


class Visit(NamedTuple):
    """An access that is taking place. ``describe`` names a cell for the kernel's author."""

    thread: Actor
    op: ir.Operation
    cells: Cells
    describe: Callable[[int], str]


class Shadow:
    """For each cell of some memory: its last write, and every read and atomic update since.

    Storing the value that the launch has already stored there changes nothing, so it is remembered like a read. Each
    iteration of a ``parallel`` loop may use ``is_scratch`` memory afresh, but may not read what another left there.
    """

    def __init__(self, size: int, is_scratch: bool = False) -> None:
        self._size = size
        self._is_scratch = is_scratch
        self._accesses: dict[int, Access] = {}
        # Tables are made on first use. That of releases holds epochs, and the others the numbers of accesses.
        self._tables: dict[str, Array] = {}

    def reserve(self, size: int) -> None:
        """Makes room for at least this many cells."""
        if size > self._size:
            self._size = max(size, self._size * 9 // 8)
            for table in self._tables.values():
                table.resize(self._size, refcheck=False)  # No view of a table outlives an access.

    def split_cells(self, parts: int) -> None:
        self._size *= parts
        self._tables = {name: np.repeat(table, parts) for name, table in self._tables.items()}

    def read(self, visit: Visit) -> None:
        self._check(visit, _READS, _WRITES)
        if is_atomic(visit.op):
            self._remember(visit, _READS, _POLLS)
        else:
            self._check(visit, _READS, _UPDATES)
            self._remember(visit, _READS, _READS)

    def update(self, visit: Visit) -> None:
        self._check(visit, _UPDATES, _WRITES)
        self._check(visit, _UPDATES, _READS)
        self._remember(visit, _UPDATES, _UPDATES)

    def write(self, visit: Visit, unchanged: Callable[[], Array]) -> None:
        self._check(visit, _WRITES, _UPDATES)
        written = self._table(_WRITES)[visit.cells]
        if written.any():
            rewritten = (written != 0) & unchanged()
            if rewritten.any():
                cells = as_vector(visit.cells)
                self._remember(visit._replace(cells=cells[rewritten]), _REWRITES, _READS)
                visit = visit._replace(cells=cells[~rewritten])
            self._check(visit, _WRITES, _WRITES)
        self._check(visit, _WRITES, _READS)
        self._check(visit, _WRITES, _POLLS)
        for table in self._tables.values():
            table[visit.cells] = 0
        self._tables[_WRITES][visit.cells] = self._record(visit, _WRITES, earlier=0)

    def acquire(self, visit: Visit) -> None:
        if released := self._distinct("releases", visit.cells):
            visit.thread.clock.acquire(*released)

    def release(self, visit: Visit) -> None:
        """Whoever acquires these cells comes after this thread, and after those that released them before."""
        epochs = [visit.thread.clock.release(), *self._distinct("releases", visit.cells)]
        self._table("releases")[visit.cells] = visit.thread.clock.history.add(epochs)

    def _table(self, name: str) -> Array:
        if name not in self._tables:
            self._tables[name] = np.zeros(self._size, np.int32)
        return self._tables[name]

    def _distinct(self, name: str, cells: Cells) -> list[int]:
        """The entries of a table at these cells, other than 0."""
        if name not in self._tables:
            return []
        entries = self._tables[name][cells]
        if not entries.any():
            return []
        if (entries == entries[0]).all():
            return [int(entries[0])]
        return [entry for entry in np.unique(entries).tolist() if entry]

    def _record(self, visit: Visit, verb: str, earlier: int) -> int:
        thread, number = visit.thread, len(self._accesses) + 1
        self._accesses[number] = Access(visit.op, verb, thread.clock.epoch, thread.label, thread.iterations, earlier)
        return number

    def _chain(self, number: int) -> Iterator[Access]:
        while number:
            yield self._accesses[number]
            number = self._accesses[number].earlier

    def _remember(self, visit: Visit, verb: str, name: str) -> None:
        """Puts the access at the head of each cell's chain, in place of a like one by the same thread."""
        table, thread = self._table(name), visit.thread
        heads = [0, *self._distinct(name, visit.cells)]
        numbers = []
        for head in heads:
            last = self._accesses.get(head)
            if last and (last.op, last.iterations) == (visit.op, thread.iterations) and thread.clock.owns(last.epoch):
                head = last.earlier
            numbers.append(self._record(visit, verb, head))
        table[visit.cells] = np.take(numbers, np.searchsorted(heads, table[visit.cells])) if heads[1:] else numbers[0]

    def _check(self, visit: Visit, verb: str, name: str) -> None:
        for head in self._distinct(name, visit.cells):
            for other in self._chain(head):
                if not (parties := self._conflict(visit, verb, other)):
                    continue
                cells = as_vector(visit.cells)[self._tables[name][visit.cells] == head]
                if (verb, name) == (_READS, _WRITES):
                    cells = self._not_rewritten(visit, cells)
                if cells.size:
                    this, that = parties
                    message = f"{this} {verb} {visit.describe(int(cells[0]))}, which {that} {other.verb}"
                    note = Note(f"{that} {other.verb} it here, and nothing orders the two", other.op.location)
                    visit.thread.report("race", visit.op, message, note)

    def _conflict(self, visit: Visit, verb: str, other: Access) -> tuple[str, str] | None:
        """Who made this access and who the other, if they race."""
        thread = visit.thread
        if not thread.clock.follows(other.epoch):
            return "this", other.label
        for ours, theirs in zip(thread.iterations, other.iterations):
            if ours.run is not theirs.run or ours.number == theirs.number:
                continue
            if ours.is_parallel and (verb == _READS or not self._is_scratch):
                return f"iteration {ours.number} of a parallel loop", f"iteration {theirs.number}"
            if not self._is_scratch and promises_no_alias(visit.op) and promises_no_alias(other.op):
                return f"iteration {ours.number} of a copy with inter_no_alias", f"iteration {theirs.number}"
        return None

    def _not_rewritten(self, visit: Visit, cells: Array) -> Array:
        """Leaves out the cells that the reader knows to hold their value whether or not the other write came first."""
        for head in self._distinct(_READS, cells):
            if any(past.verb == _REWRITES and not self._conflict(visit, _READS, past) for past in self._chain(head)):
                cells = cells[self._tables[_READS][cells] != head]
        return cells


def as_vector(cells: Cells) -> Array:
    return np.arange(cells.start, cells.stop) if isinstance(cells, slice) else cells
