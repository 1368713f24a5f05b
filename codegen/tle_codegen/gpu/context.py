"""What the passes of one attempt to compile for a GPU share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tle_codegen import ir
from tle_codegen.errors import CapacityError
from tle_codegen.gpu.architecture import Architecture
from tle_codegen.gpu.tensor_maps import HostDescriptor, Requirement, TensorMap
from tle_codegen.location import Location
from tle_codegen.machine import Feature
from tle_codegen.pipeline import Context
from tle_codegen.target import BufferReport

#: The option by which the launcher, and no user, asks for a kernel for arguments that TMA cannot take.
WITHOUT_TMA = "without_tma"


@dataclass(kw_only=True)
class GpuContext(Context):
    """Passes leave the launch's options as they are, and record their decisions in the fields below."""

    architecture: Architecture
    #: Why this attempt may use neither shared memory nor roles, and whether Triton may pipeline its loops.
    obstacle: str | None = None
    may_pipeline: bool = True
    #: Whether Triton may give roles to the loops that ask for them.
    may_specialise: bool = True
    #: The shared memory that stages must leave for Triton's own use.
    scratch_bytes: int = 1024

    #: Why this attempt may not derive roles.
    without_roles: str | None = None

    has_roles: bool = False
    derives_roles: bool = False
    is_persistent: bool = False
    uses_shared_memory: bool = False
    #: The function before any of its buffers was claimed for shared memory.
    unclaimed: ir.Function | None = None
    #: Why a buffer is in registers after all, by the location of its allocation.
    declined: dict[Location | None, str] = field(default_factory=dict)
    #: The copies that are to be multicast, and that no pass has yet decided on.
    multicasts: list[Location | None] = field(default_factory=list)
    #: What to raise if the kernel does not compile without shared memory either.
    shortage: CapacityError | None = None
    buffers: list[BufferReport] = field(default_factory=list)
    #: The shared memory that holds the buffers and the barriers of pipes.
    arena_bytes: int = 0
    #: The warps of a program, unless the launch says how many.
    chosen_warps: int | None = None
    #: Those of the largest role, which also runs the code around the roles.
    main_warps: int | None = None
    max_registers: int | None = None
    has_barriers: bool = False
    #: The arguments that a launch adds to the kernel's own, and what it must test for them.
    descriptors: list[HostDescriptor] = field(default_factory=list)
    tensor_maps: list[TensorMap] = field(default_factory=list)
    requirements: list[Requirement] = field(default_factory=list)

    def require(self, requirement: Requirement) -> None:
        self.requirements += [] if requirement in self.requirements else [requirement]

    @property
    def may_use_tma(self) -> bool:
        return self.architecture.has(Feature.TMA) and not self.options.get(WITHOUT_TMA)

    @property
    def warps(self) -> int:
        return int(self.main_warps or self.options.get("num_warps") or self.chosen_warps or 4)

    @property
    def threads(self) -> int:
        return self.warps * self.architecture.warp_size

    @property
    def options_for_triton(self) -> dict[str, Any]:
        overrides = {
            "num_warps": self.warps,
            "maxnreg": self.max_registers,
            "num_ctas": 1 if self.has_barriers else None,
            "num_stages": None if self.may_pipeline else 1,
        }
        return self.options | {name: value for name, value in overrides.items() if value}
