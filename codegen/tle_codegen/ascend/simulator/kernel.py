"""Runs the entry functions of a final module on a grid of blocks."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tle_codegen import mlir_text as mlir
from tle_codegen.ascend.abi import KernelAbi
from tle_codegen.ascend.chips import Chip
from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ir.ops import VECTOR_UNITS
from tle_codegen.target import Grid

from . import ops  # noqa: F401  (registers the decoders)
from .elements import element_of
from .faults import Fault, Stop
from .host import GlobalMemory
from .machine import CUBE, VECTOR, Block, Core, Launch, Wait
from .memory import Buffer, Memref, poison, reserved
from .ops.debug import inline_strings
from .program import Program, Translator

_CORE_KINDS = {"AIC": CUBE, "AIV": VECTOR}


@dataclass
class _Thread:
    core: Core
    activity: Generator[Wait, None, Any]
    wait: Wait | None = None

    def can_run(self) -> bool:
        return self.wait is None or bool(self.wait.is_over())

    def run(self) -> bool:
        """Runs until the core has to wait, and returns whether it has more to do."""
        try:
            self.wait = next(self.activity, None)
        except Stop as stop:
            stop.notes.append((f"this happened on {self.core.name} of block {self.core.block.index}", None))
            raise
        return self.wait is not None

    def waiting_op(self) -> mlir.Op | None:
        probe = Stop("")
        with suppress(Stop):
            self.activity.throw(probe)
        return probe.op

    def describe_wait(self) -> str:
        assert self.wait is not None
        return f"{self.core.name} of block {self.core.block.index} waits for {self.wait.reason}"


class Kernel:
    def __init__(self, final: FinalIR, abi: KernelAbi, chip: Chip) -> None:
        inline_strings(final.module)
        self.abi, self.chip = abi, chip
        self.entries = {_CORE_KINDS[core]: function for core, function in final.entries}
        self._elements = [element_of(argument.type) for argument in final.entries[0][1].body.arguments]
        self._core_kinds = [CUBE] + [VECTOR] * VECTOR_UNITS if len(self.entries) > 1 else list(self.entries)

    @cached_property
    def _programs(self) -> dict[str, Program]:
        return {kind: Translator(entry).translate() for kind, entry in self.entries.items()}

    def run(self, grid: Grid, arguments: Mapping[str, Any]) -> None:
        """``arguments`` are the kernel's tensors and numbers, in order and by name."""
        launch, values = self.bind(grid, arguments, self.abi.block_count(grid))
        poison(launch.global_memory.workspace.memory)
        self.run_blocks((Block(launch, index) for index in range(launch.block_count)), self._programs, values)

    def bind(self, grid: Grid, arguments: Mapping[str, Any], block_count: int) -> tuple[Launch, list[Any]]:
        """What the blocks share, and the arguments of the entry functions."""
        abi = self.abi
        lock = Buffer.in_global_memory("the lock", np.full(abi.lock_count, abi.lock_init, np.int64).view(np.uint8))
        workspace = Buffer.in_global_memory("the workspace", reserved(abi.workspace_bytes * block_count))
        launch = Launch(block_count, self._core_kinds, self.chip.memories, GlobalMemory(workspace))
        workspace = workspace._replace(base=abi.shared_bytes * block_count)
        bound = [
            launch.global_memory.bind(f"`{name}`", argument) if hasattr(argument, "data_ptr") else argument
            for name, argument in arguments.items()
        ]
        with np.errstate(all="ignore"):
            return launch, [
                Memref.dense(argument, element, [8 * (argument.end - argument.base) // element.bits])
                if isinstance(argument, Buffer)
                else element.scalar(argument)
                for argument, element in zip([0, lock, workspace, *bound, *grid], self._elements, strict=True)
            ]

    @np.errstate(all="ignore")
    def run_blocks(self, blocks: Iterable[Block], programs: Mapping[str, Program], values: Sequence[Any]) -> None:
        """Each round starts one more block, if the chip has room, and gives every core a turn."""
        unstarted = iter(blocks)
        upcoming = next(unstarted, None)
        threads: list[_Thread] = []
        while threads or upcoming:
            if upcoming and len({thread.core.block for thread in threads}) < self.abi.resident_blocks:
                threads += [_Thread(core, programs[core.kind](core, values)) for core in upcoming.cores]
                upcoming = next(unstarted, None)
            elif not any(thread.can_run() for thread in threads):
                raise self._deadlock(threads, upcoming.launch.block_count - upcoming.index if upcoming else 0)
            started = dict.fromkeys(thread.core.block for thread in threads)
            threads = [thread for thread in threads if not thread.can_run() or thread.run()]
            running = {thread.core.block for thread in threads}
            for block in started:
                if block not in running:
                    block.finish()

    def _deadlock(self, threads: Sequence[_Thread], unstarted: int) -> Fault:
        first, *others = [thread for thread in threads if thread.core.block is threads[0].core.block]
        notes = [(thread.describe_wait(), thread.waiting_op()) for thread in others]
        if unstarted:
            room = f"the chip runs {self.abi.resident_blocks} blocks at a time"
            notes.append((f"{room}, so {unstarted} more cannot start", None))
        fault = Fault("deadlock", f"{first.describe_wait()}, which nothing will provide", notes)
        fault.op = first.waiting_op()
        return fault
