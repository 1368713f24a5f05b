"""The HIVM ops that identify a core, set its modes and synchronise it."""

from __future__ import annotations

from collections.abc import Callable

from tle_codegen.mlir_text import Op

from ..faults import Unknown
from ..library.transfers import ATOMIC_OPERATION_BITS, ATOMIC_TYPE_BITS
from ..machine import CUBE, VECTOR, Core
from ..program import Step, decodes

_IDENTITIES: dict[str, Callable[[Core], int]] = {
    "hivm.hir.get_block_idx": lambda core: core.block.index,
    "hivm.hir.get_block_num": lambda core: core.block.launch.block_count,
    "hivm.hir.get_sub_block_idx": lambda core: core.sub_index,
    "hivm.hir.get_sub_block_num": lambda core: core.block.launch.core_kinds.count(core.kind),
}


@decodes(*_IDENTITIES)
def _identity(op: Op) -> Step:
    query = _IDENTITIES[op.name]

    def run(core: Core) -> None:
        core.values[op.results[0]] = query(core)

    return run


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

    return run


def _pipe(op: Op, key: str) -> str:
    return op.attributes[key].body.removeprefix("PIPE_")


@decodes("hivm.hir.pipe_barrier")
def _barrier(op: Op) -> Step:
    pipe = _pipe(op, "pipe")
    return Core.drain if pipe == "ALL" else lambda core: core.barrier(pipe)


def _identifier(op: Op, static: int | None) -> Callable[[Core], int]:
    return (lambda core: core.values[op.operands[0]]) if static is None else (lambda core: static)


@decodes("hivm.hir.set_flag", "hivm.hir.wait_flag")
def _event(op: Op) -> Step:
    act = Core.set_event if op.name == "hivm.hir.set_flag" else Core.wait_event
    source, target = _pipe(op, "set_pipe"), _pipe(op, "wait_pipe")
    static = op.attributes.get("static_event_id")
    event = _identifier(op, static and int(static.body.removeprefix("EVENT_ID")))
    return lambda core: act(core, source, target, event(core))


@decodes("hivm.hir.sync_block_set")
def _set_flag(op: Op) -> Step:
    pipe, flag = _pipe(op, "tpipe"), _identifier(op, op.attributes.get("static_flag_id"))
    mode = op.attributes["tsync_instr_mode"].body if "tsync_instr_mode" in op.attributes else None

    def run(core: Core) -> None:
        block = core.block
        peers = len(block.cores_of_kind(core.kind))
        if mode == "INTER_BLOCK_SYNCHRONIZATION":
            core.signal(op, pipe, flag(core), core.kind, peers * block.launch.block_count, None)
        elif mode == "INTER_SUBBLOCK_SYNCHRONIZATION":
            core.signal(op, pipe, flag(core), (mode, block.index), peers, None)
        else:
            others = block.cores_of_kind(VECTOR if core.kind == CUBE else CUBE)
            core.signal(op, pipe, flag(core), (core.kind, block.index), peers, others)

    return run


@decodes("hivm.hir.sync_block_wait")
def _wait_flag(op: Op) -> Step:
    flag = _identifier(op, op.attributes.get("static_flag_id"))
    return lambda core: core.wait_signal(flag(core))
