"""Gives each op to a producer, to the consumer that leads, or to the one with an accumulator's other half."""

from __future__ import annotations

import itertools

from tle_codegen import ir
from tle_codegen.analysis.backward_slices import backward_slice
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.schedule.channels import Unschedulable
from tle_codegen.schedule.halves import SECOND_HALF, are_apart_halves
from tle_codegen.schedule.partition import Partition
from tle_codegen.schedule.producer import DOTS, is_repeatable, is_staged, multiplying_loops, producer_writes
from tle_codegen.target import AliasAssumptions

PRODUCER, LEADER, FOLLOWER = range(3)


def assign_roles(function: ir.Function, aliasing: AliasAssumptions, offers_vectors: bool) -> Partition:
    """With ``offers_vectors``, the producer also sends what the consumers would compute from its indices."""
    dependences = DependenceAnalysis(function, aliasing)
    pins = dict.fromkeys(producer_writes(function, dependences), PRODUCER)
    if not any(is_staged(outer) for op in pins for outer in op.ancestors()):
        raise Unschedulable("the loop copies nothing into buffers", multiplying_loops(function)[0])
    for op in function.walk():
        if op.name in DOTS:
            pins[op] = FOLLOWER if SECOND_HALF in op.hints else LEADER
        elif op.name not in ir.ops.CONTROL_FLOW and not ir.ops.has_effects(op) and not is_repeatable(op, dependences):
            pins[op] = LEADER
    count = max(pins.values()) + 1
    partition = Partition(function, count, pins, default=LEADER)
    offered = dict.fromkeys(_vectors_from_indices(partition) if offers_vectors else (), PRODUCER)
    if count > FOLLOWER:
        # The leader would make a reduction anyway, and to send its result is cheaper than to make it again.
        repeated = partition.runs[FOLLOWER] & partition.runs[LEADER] - partition.runs[PRODUCER]
        pins |= {op: LEADER for op in repeated if op.name in ("tt.reduce", "tt.scan")}
        _require_one_writer(partition, dependences)
    return Partition(function, count, pins, LEADER, offered) if offered or count > FOLLOWER else partition


def _vectors_from_indices(partition: Partition) -> list[ir.Value]:
    """A consumer's threads each hold many elements of a mask, and would load and compute them between two dots."""
    found: list[ir.Value] = []

    def is_known(value: ir.Value) -> bool:
        return value in found or value in partition.live[PRODUCER]

    for loop in multiplying_loops(partition.function):
        for op in loop.regions[0].ops:
            if op.name == "tt.load" and op in partition.runs[PRODUCER] and len(op.result.shape) == 1:
                found.append(op.result)
            elif op.name in ir.ops.ELEMENTWISE and any(operand in found for operand in op.operands):
                inputs = backward_slice(op.operands, lambda value: not is_known(value))
                found += op.results if all(is_known(value) or _is_plain(value) for value in inputs) else []
    return found


def _is_plain(value: ir.Value) -> bool:
    return value.op is not None and value.op.name in ir.ops.ELEMENTWISE | ir.ops.SHAPING | {
        "arith.constant",
        "tt.make_range",
    }


def _require_one_writer(partition: Partition, dependences: DependenceAnalysis) -> None:
    """Nothing orders the consumers' accesses to global memory, so they may share only the halves of one store."""
    accesses = [op for op in partition.function.walk() if ir.ops.pointers_touched(op)]
    sides = ([op for op in accesses if op in partition.runs[role]] for role in (LEADER, FOLLOWER))
    for one, other in itertools.product(*sides):
        is_write = ir.ops.pointers_written(one) or ir.ops.pointers_written(other)
        if is_write and not are_apart_halves(one, other) and dependences.may_share_tensor(one, other):
            raise Unschedulable("two consumers would touch the memory that this does", other)
