"""The HIVM ops that identify a core, set its modes and synchronise it."""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen.mlir_text import Op

from ..faults import Unknown
from ..library.transfers import ATOMIC_OPERATION_BITS, ATOMIC_TYPE_BITS
from ..machine import CUBE, VECTOR, Activity, Core
from ..program import Step, acting, decodes

#: The modes of a flag that joins all cores of one kind, in the launch or in the block. Any other joins the two kinds.
ALL_BLOCKS, SAME_KIND = "INTER_BLOCK_SYNCHRONIZATION", "INTER_SUBBLOCK_SYNCHRONIZATION"
_IDENTITIES: dict[str, Callable[[Core], int]] = {
    "hivm.hir.get_block_idx": lambda core: core.block.index,
    "hivm.hir.get_block_num": lambda core: core.block.launch.block_count,
    "hivm.hir.get_sub_block_idx": lambda core: core.sub_index,
    "hivm.hir.get_sub_block_num": lambda core: core.block.launch.core_kinds.count(core.kind),
}


@decodes(*_IDENTITIES)
def _identity(op: Op) -> Step:
    return Step(_IDENTITIES[op.name], takes_core=True)


@decodes("hivm.hir.set_mask_norm", "hivm.hir.set_ffts_base_addr", "hivm.hir.dcci", "annotation.mark")
def _without_effect(op: Op) -> None:
    """The vector mask register, the address of the flags and the scalar cache are not simulated."""


@decodes("hivm.hir.set_ctrl")
def _set_control_bit(op: Op) -> Step:
    bit, value = op.attributes["idx"], op.attributes["enable"]
    if bit not in (*ATOMIC_TYPE_BITS, *ATOMIC_OPERATION_BITS):
        raise Unknown(f"bit {bit} of the control register")

    def run(core: Core) -> None:
        core.control = core.control & ~(1 << bit) | value << bit

    return acting(run)


def pipe_of(op: Op, key: str) -> str:
    return op.attributes[key].body.removeprefix("PIPE_")


@decodes("hivm.hir.pipe_barrier")
def _barrier(op: Op) -> Step:
    pipe = pipe_of(op, "pipe")
    return acting(Core.drain if pipe == "ALL" else lambda core: core.barrier(pipe))


def static_identifier(op: Op) -> int | None:
    """The number of an op's event or flag. If it has none, its first operand is the number."""
    event = op.attributes.get("static_event_id")
    return int(event.body.removeprefix("EVENT_ID")) if event else op.attributes.get("static_flag_id")


def flag_mode(op: Op) -> str | None:
    return op.attributes["tsync_instr_mode"].body if "tsync_instr_mode" in op.attributes else None


def _with_identifier(op: Op, act: Callable[[Core, int], Activity | None]) -> Step:
    static = static_identifier(op)
    return acting(lambda core, *operands: act(core, operands[0] if static is None else static))


@decodes("hivm.hir.set_flag", "hivm.hir.wait_flag")
def _event(op: Op) -> Step:
    act = Core.set_event if op.name == "hivm.hir.set_flag" else Core.wait_event
    source, target = pipe_of(op, "set_pipe"), pipe_of(op, "wait_pipe")
    return _with_identifier(op, lambda core, event: act(core, source, target, event))


@decodes("hivm.hir.sync_block_set")
def _set_flag(op: Op) -> Step:
    pipe, mode = pipe_of(op, "tpipe"), flag_mode(op)

    def run(core: Core, flag: int) -> None:
        block = core.block
        peers = len(block.cores_of_kind(core.kind))
        if mode == ALL_BLOCKS:
            core.signal(op, pipe, flag, core.kind, peers * block.launch.block_count, None)
        elif mode == SAME_KIND:
            core.signal(op, pipe, flag, (mode, block.index), peers, None)
        else:
            others = block.cores_of_kind(VECTOR if core.kind == CUBE else CUBE)
            core.signal(op, pipe, flag, (core.kind, block.index), peers, others)

    return _with_identifier(op, run)


@decodes("hivm.hir.sync_block_wait")
def _wait_flag(op: Op) -> Step:
    return _with_identifier(op, Core.wait_signal)
