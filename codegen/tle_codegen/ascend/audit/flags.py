"""Finds flags between the cores whose sets and waits the vendor compiler has not paired, or that can overflow.

A flag only counts, so the n-th wait takes the n-th set. The vendor compiler gives several transfers one flag, and may
then split their loop into stages that differ between the cores. The totals agree, but a wait takes the wrong set.
So the two cores must agree loop by loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from tle_codegen.ascend.final_ir import FinalIR
from tle_codegen.ir.ops import MAX_EVENT_COUNT
from tle_codegen.mlir_text import Block, Op

_SET, _WAIT = "hivm.hir.sync_block_set", "hivm.hir.sync_block_wait"
#: The modes of a set that makes a barrier among cores of one kind.
_BARRIER_MODES = ("INTER_BLOCK_SYNCHRONIZATION", "INTER_SUBBLOCK_SYNCHRONIZATION")


class _Profile(NamedTuple):
    """How often some ops run in a block."""

    direct: int
    #: For each loop or branch that holds any: its trips if they are constant, and the profiles of its regions.
    nested: tuple[tuple[int | None, tuple[_Profile, ...]], ...]


def unbalanced_flags(final: FinalIR) -> Iterator[Op]:
    """A set or a wait of each such flag."""
    functions = [function for _, function in final.entries]
    for sender, receiver in zip(functions, reversed(functions)):
        sets, waits = _signals(sender, _SET), _signals(receiver, _WAIT)
        for flag in sorted(sets.keys() | waits.keys(), key=str):
            ours, theirs = sets.get(flag, []), waits.get(flag, [])
            profiles = _profile(sender.body, ours), _profile(receiver.body, theirs)
            # Computed ids belong to several flags, whose transfers may lie in different stages.
            if _totals(profiles[0]) != _totals(profiles[1]) if flag is None else profiles[0] != profiles[1]:
                yield (theirs or ours)[0]


def overflowing_flags(final: FinalIR, overlapped_iterations: int) -> Iterator[Op]:
    """A set of each flag that a loop can set too often before the other core has to take one."""
    for _, function in final.entries:
        for stage in filter(_runs_ahead, function.walk()):
            for flag, sets in _signals(stage, _SET).items():
                if flag is not None and len(sets) * (_trips(stage) or overlapped_iterations) > MAX_EVENT_COUNT:
                    yield sets[-1]


def _runs_ahead(op: Op) -> bool:
    """What a stage of an overlapped loop waits for is granted in advance, for all its trips."""
    is_stage = "multibuffer_unroll_factor" in op.attributes
    return op.name == "scf.for" and (is_stage or all(inner.name != _WAIT for inner in op.walk()))


def _signals(function: Op, name: str) -> dict[int | None, list[Op]]:
    """The sets or the waits of each flag, other than those of barriers. Computed ids count as ``None``."""
    ops = [op for op in function.walk() if op.name in (_SET, _WAIT)]
    barriers = {half for pair in pairwise(ops) if _starts_barrier(pair[0]) for half in pair}
    signals: dict[int | None, list[Op]] = {}
    for op in ops:
        if op.name == name and op not in barriers:
            signals.setdefault(op.attributes.get("static_flag_id"), []).append(op)
    return signals


def _starts_barrier(op: Op) -> bool:
    mode = op.attributes.get("tsync_instr_mode")
    return mode is not None and mode.body in _BARRIER_MODES


def _profile(block: Block, ops: Collection[Op]) -> _Profile:
    direct, nested = sum(op in ops for op in block.ops), []
    for op in block.ops:
        regions = tuple(_profile(region.blocks[0] if region.blocks else Block(), ops) for region in op.regions)
        if any(region.direct or region.nested for region in regions):
            nested.append((_trips(op), regions))
    return _Profile(direct, tuple(nested))


def _trips(op: Op) -> int | None:
    bounds = [bound for bound in map(FinalIR.constant, op.operands[:3]) if bound is not None]
    return len(range(*bounds)) if op.name == "scf.for" and len(bounds) == 3 and bounds[2] else None


def _totals(profile: _Profile) -> Counter[tuple[int | None, ...]]:
    """The ops in each nest of trip counts, whichever loops of that nest they are in."""
    totals: Counter[tuple[int | None, ...]] = Counter({(): profile.direct})
    for trips, regions in profile.nested:
        for region in regions:
            totals.update({(trips, *nest): count for nest, count in _totals(region).items()})
    return totals
