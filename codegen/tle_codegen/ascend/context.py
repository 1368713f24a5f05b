"""What the passes of one attempt to compile for Ascend share."""

from __future__ import annotations

from dataclasses import dataclass, field

from tle_codegen import ir
from tle_codegen.ascend.audit.cube_accesses import Access
from tle_codegen.ascend.budget import TileBudget
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.fallbacks import Form
from tle_codegen.ascend.faults import Fault
from tle_codegen.ascend.toolchain import Outcome, Runs, Toolchain
from tle_codegen.errors import Note
from tle_codegen.linalg import LinalgContext


@dataclass(kw_only=True)
class AscendContext(LinalgContext):
    #: The kernel as the author wrote it, but for descriptors.
    kernel: ir.Function = field(init=False)
    chip: Chip
    toolchain: Toolchain
    #: The faults whose workarounds run.
    faults: frozenset[Fault]
    form: Form
    budget: TileBudget
    #: The Linalg that the author gave in place of the kernel's.
    replacement: str | None
    runs: Runs
    #: Whether the threads run one after another.
    serialized: bool
    #: Why the roles cannot each have a core, if they are fused into plain code for that reason.
    fused: Note | None = None
    #: Whether one vector core runs the whole kernel, and has the cube multiply.
    on_single_core: bool
    #: Whether the scheduler may run, the memories that its earlier plans overflowed, and whether it took the kernel.
    may_schedule: bool = False
    overflowed: tuple[str, ...] = ()
    is_scheduled: bool = False
    #: Whether the L1 buffers move to the workspace.
    spills_operands: bool = False
    #: Whether the kernel synchronises the cube with the vector cores, and whether it divides work between the latter.
    has_own_syncs: bool = False
    divides_itself: bool = False
    #: The accesses that the vendor compiler must leave to the vector cores.
    vector_accesses: set[Access] = field(default_factory=set)
    #: The options that TLE has chosen for the vendor compiler. Those of the launch take precedence.
    defaults: dict[str, bool] = field(default_factory=dict)
    #: How many consecutive programs each block runs.
    programs_per_block: int = 1
    #: The ops and their operands, as the last simplification left them.
    simplified: list[object] = field(default_factory=list)
    #: What each block needs of the workspace for buffers that its cores share.
    shared_bytes: int = 0
    #: The vendor compiler's input in this attempt, and its answer.
    linalg: str = ""
    outcome: Outcome = field(init=False)
