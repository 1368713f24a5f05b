"""How a compiled kernel is launched, as the vendor compiler's output states it."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass

from tle_codegen import mlir_text
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.target import Grid


class TaskType(enum.IntEnum):
    """The cores that one block takes."""

    VECTOR = 10
    CUBE = 20
    MIXED = 32


@dataclass(frozen=True)
class KernelAbi:
    """The entry takes the FFTS address if the chip has one, the lock, the workspace, the parameters and the grid."""

    #: Without the ``_mix_aic`` and ``_mix_aiv`` that the halves of a mixed kernel have.
    entry: str
    task_type: TaskType
    #: For each block.
    workspace_bytes: int
    #: How many of those are TLE's. They come first, of all blocks, and the entry is given the address after them.
    shared_bytes: int
    #: The lock is this many ``i64``, each set to ``lock_init`` before a launch.
    lock_count: int
    lock_init: int
    #: How many blocks the chip runs at once.
    resident_blocks: int
    #: Whether each block loops over programs, in steps of ``resident_blocks``.
    folded: bool
    #: Whether those steps are the number of blocks, whatever that is.
    persistent: bool = False
    takes_flag_address: bool = True
    #: How many consecutive programs the kernel has merged into one.
    programs_per_block: int = 1

    @classmethod
    def read(
        cls, final: FinalIR, entry: str, chip: Chip, folded: bool, shared_bytes: int = 0, persistent: bool = False
    ) -> KernelAbi:
        cores = {core for core, _ in final.entries}
        task_type = TaskType.MIXED if len(cores) > 1 else TaskType.CUBE if "AIC" in cores else TaskType.VECTOR
        return cls(
            entry,
            task_type,
            workspace_bytes=_reported(final, "infer_workspace_shape_function") + shared_bytes,
            shared_bytes=shared_bytes,
            lock_count=_reported(final, "infer_sync_block_lock_num_function"),
            lock_init=_reported(final, "infer_sync_block_lock_init_function"),
            resident_blocks=chip.vector_cores if task_type is TaskType.VECTOR else chip.cube_cores,
            folded=folded or persistent,
            persistent=persistent,
            takes_flag_address=any(
                "ffts_base_address" in str(entry.attributes.get("arg_attrs")) for _, entry in final.entries
            ),
        )

    def block_count(self, grid: Grid) -> int:
        programs = -(-math.prod(grid) // self.programs_per_block)
        return min(programs, self.resident_blocks) if self.folded else programs


def _reported(final: FinalIR, kind: str) -> int:
    """The constant that the host function of this kind returns; 0 if there is none."""
    for function in final.functions:
        if function.attributes.get("hacc.host_func_type") == mlir_text.DialectAttribute("hacc.host_func_type", kind):
            return final.constant(function.body.ops[-1].operands[0]) or 0
    return 0
