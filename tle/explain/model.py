"""What ``tle explain`` knows about a kernel, as plain data. The JSON output is these classes, field by field."""

from __future__ import annotations

from dataclasses import dataclass, field

from tle_codegen.errors import Note
from tle_codegen.location import Location


@dataclass(frozen=True)
class Place:
    file: str
    line: int


@dataclass(frozen=True)
class Remark:
    message: str
    place: Place | None


def place_of(location: Location | None) -> Place | None:
    return Place(location.file, location.line) if location else None


def remark_of(note: Note) -> Remark:
    return Remark(note.message, place_of(note.location))


@dataclass(frozen=True)
class Usage:
    space: str
    bytes: int
    capacity: int | None

    @property
    def overflows(self) -> bool:
        return self.capacity is not None and self.bytes > self.capacity


@dataclass(frozen=True)
class BufferEntry:
    """``space`` is what the kernel asked for, and ``memory`` what the target gave it.

    ``bytes`` is the size of one of its ``copies``. ``lifetime`` holds two indices of the kernel's ``steps``.
    """

    name: str
    place: Place | None
    space: str
    memory: str
    bytes: int
    copies: int
    placement: str
    reason: str
    addresses: tuple[int, ...]
    lifetime: tuple[int, int] | None


@dataclass(frozen=True)
class PipeLoad:
    """The share of a launch's time for which one line keeps a pipe busy."""

    pipe: str
    place: Place | None
    share: float


@dataclass(frozen=True)
class EstimateEntry:
    """As ``tle.estimate`` gives it. ``lines`` start with those of the busiest pipe, and ``limits`` are sentences."""

    seconds: float
    busy: dict[str, float]
    global_bytes: int
    lines: list[PipeLoad]
    limits: list[str]


@dataclass
class TargetEntry:
    """``problem`` says why the target is missing, or why it refused the kernel."""

    name: str
    problem: Remark | None = None
    usage: list[Usage] = field(default_factory=list)
    buffers: list[BufferEntry] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    estimate: EstimateEntry | None = None


@dataclass(frozen=True)
class AccessEntry:
    kind: str
    tensor: str
    place: Place | None
    shape: tuple[int, ...]
    pattern: str
    reason: str
    offset: str
    condition: str


@dataclass(frozen=True)
class VerdictEntry:
    """``fault``, ``program`` and ``lane`` are given for a faulty verdict only."""

    status: str
    message: str
    place: Place | None
    fault: str | None = None
    program: tuple[int, ...] | None = None
    lane: tuple[int, ...] | None = None
    notes: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class Listing:
    """The source of the kernel, or of a function that it calls."""

    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass
class KernelEntry:
    """One specialisation of a kernel. Of its launches, the first with the worst verdict is described."""

    name: str
    place: Place | None
    grid: tuple[int, ...]
    arguments: dict[str, str]
    launches: int = 1
    targets: list[TargetEntry] = field(default_factory=list)
    accesses: list[AccessEntry] = field(default_factory=list)
    verdicts: list[VerdictEntry] = field(default_factory=list)
    #: Why there are no verdicts, if there are none.
    unchecked: str | None = None
    portability: list[Remark] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    #: The kernel's line at each point of the program where a buffer's lifetime may start or end.
    steps: list[int] = field(default_factory=list)

    @property
    def is_faulty(self) -> bool:
        return any(verdict.fault for verdict in self.verdicts)


@dataclass
class Report:
    """``failure`` is the exception that ended the script, if one did."""

    script: str
    kernels: list[KernelEntry] = field(default_factory=list)
    failure: str | None = None
