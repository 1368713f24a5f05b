"""The interface between the runtime and each target."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tle_codegen import ir
from tle_codegen.errors import Note
from tle_codegen.location import Location
from tle_codegen.machine import Machine
from tle_codegen.reports import BufferReport as BufferReport

Grid = tuple[int, int, int]
#: Runs a kernel on a grid with no empty axis. It gets one tensor or number for each argument of the IR function.
#: Of a tensor, rely on ``data_ptr()`` first: Triton's ``reinterpret`` wraps one and keeps it in ``.base``.
Launcher = Callable[[Grid, Sequence[Any]], None]
#: The launch keywords that are no kernel arguments, such as ``num_warps``. A target ignores those of other targets.
Options = Mapping[str, Any]
#: The option by which the runtime, and no user, asks for a kernel whose arguments overlap.
OVERLAPPING = "overlapping_arguments"
#: The option that lists those of the overlapping pairs which start at one address.
IDENTICAL = "identical_arguments"


def replacement_in(options: Options) -> str | None:
    """The text that replaces one of the target's stages."""
    return Path(options["ir_override"]).read_text(encoding="utf-8") if "ir_override" in options else None


class Parameter(NamedTuple):
    """An argument of the IR function, with its type as Triton spells it: ``*fp32``, ``i32``, ``u64``."""

    name: str
    type: str


class KernelSource:
    """One specialisation of a kernel. Its IR is built on first use."""

    def __init__(
        self, name: str, location: Location, parameters: Sequence[Parameter], build: Callable[[], ir.Function]
    ) -> None:
        self.name = name
        self.location = location
        self.parameters = tuple(parameters)
        self._build = build

    @cached_property
    def function(self) -> ir.Function:
        return self._build()


@dataclass
class AliasAssumptions:
    """Which tensor arguments share memory, as ascending pairs of their positions."""

    #: The pairs for which the kernel has to be right although they overlap.
    overlapping: tuple[tuple[int, int], ...] = ()
    #: The pairs that the compiler took to be disjoint. The runtime checks them at each launch.
    disjoint: set[tuple[int, int]] = field(default_factory=set)

    @classmethod
    def of(cls, options: Options) -> AliasAssumptions:
        return cls(options.get(OVERLAPPING, ()))


@dataclass
class Artifact:
    """What compiling produced. The runtime pickles it into the disk cache, so it holds plain data and no IR."""

    asm: dict[str, str] = field(default_factory=dict)
    memory: dict[str, int] = field(default_factory=dict)
    buffers: list[BufferReport] = field(default_factory=list)
    #: What the target did that the author may want to know, such as whether a hint took effect.
    remarks: list[Note] = field(default_factory=list)
    binary: bytes = b""
    metadata: dict[str, Any] = field(default_factory=dict)
    aliasing: AliasAssumptions = field(default_factory=AliasAssumptions)


class Target(ABC):
    """Compiles kernels for one kind of device, and loads them."""

    #: As users write it: ``cpu``, ``cuda:90``, ``Ascend910B4``.
    name: str
    #: Selects the hint handler: ``cpu``, ``cuda``, ``hip`` or ``npu``.
    backend = "cpu"
    machine = Machine(name="cpu", memories={})
    #: Bytes of each on-chip memory that is limited.
    capacities: Mapping[str, int] = {}
    #: How many programs run at once, where the name says so.
    cores: int | None = None
    #: The stages for which the option ``ir_override`` may name a file.
    replaceable_stages: Sequence[str] = ()
    #: Whether a kernel is compiled apart for pointers and integers that are multiples of 16.
    specializes_alignment = False
    #: Whether ``tl.device_assert`` is on even without ``debug=True``.
    checks_assertions = False
    #: Whether ``tl.multiple_of`` is tested, so that even a promise which Triton would drop has to be kept.
    checks_promises = False
    #: Whether a custom op is a call of the vendor's routine, rather than its portable body.
    calls_vendor_routines = False
    #: Whether ``tl.sort`` and ``tl.topk`` become ``tle.sort``, rather than Triton's networks.
    has_sort = False
    #: What ``tl.dot`` does with float32 operands unless it is told.
    default_dot_precision = "ieee"
    #: The default ``max_num_imprecise_acc`` of a dot of 8-bit floats.
    default_imprecise_depth = 0
    #: The module that stands in for ``triton.language.extra.libdevice``.
    libdevice = "triton.language.extra.cuda.libdevice"

    def fingerprint(self) -> str:
        """All that shapes an artifact besides the kernel, the options, Triton's version and our Python code."""
        return self.name

    @abstractmethod
    def compile(self, source: KernelSource, options: Options) -> Artifact:
        """Needs no device. Raises :class:`CompileError` with the kernel's line for what it cannot compile."""

    @abstractmethod
    def load(self, artifact: Artifact, source: KernelSource) -> Launcher:
        """Makes an artifact ready to run on the current device."""


#: A target's name starts with one of these. Each package has a function ``create_target(name)``.
_PACKAGES = {
    "cpu": "tle_codegen.cpu",
    "check": "tle_codegen.check",
    "cuda": "tle_codegen.gpu",
    "hip": "tle_codegen.gpu",
    "Ascend": "tle_codegen.ascend",
    "sim": "tle_codegen.ascend.simulator",
}


@cache
def get_target(name: str) -> Target:
    family = "Ascend" if name.startswith("Ascend") else name.partition(":")[0]
    if family not in _PACKAGES:
        raise ValueError(
            f"unknown target {name!r}; targets look like 'cpu', 'sim', 'cuda:90', 'hip:gfx950' or 'Ascend910B4'"
        )
    target: Target = importlib.import_module(_PACKAGES[family]).create_target(name)
    return target
