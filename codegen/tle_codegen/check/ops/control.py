"""Program ids, branches and loops."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.actor import Iteration
from tle_codegen.check.interpreter import Task, Thread, Wait
from tle_codegen.check.meanings import meaning
from tle_codegen.check.numbers import Array
from tle_codegen.check.poison import Elements, data_of


@meaning("tt.get_program_id")
def program_id(thread: Thread, op: ir.Operation) -> Array:
    return np.int32(thread.program.id[op.attrs["axis"]])


@meaning("tt.get_num_programs")
def num_programs(thread: Thread, op: ir.Operation) -> Array:
    return np.int32(thread.launch.grid[op.attrs["axis"]])


@meaning("scf.if")
def branch(thread: Thread, op: ir.Operation, condition: Elements) -> Task:
    return (yield from thread.run(op.regions[0 if thread.defined(condition, op, "the condition") else 1]))


@meaning("scf.for")
def for_loop(thread: Thread, op: ir.Operation, *operands: Any) -> Task:
    lower, upper, step = (thread.integer(bound, op, "a bound of the loop") for bound in operands[:3])
    carried = operands[3:]
    if thread.plan.diagnose and step < 0 and lower > upper:
        message = f"a loop from {lower} down to {upper} runs no trips: only a constant step may be negative"
        raise thread.error("undefined-value", op, message)
    if lower >= upper:
        return carried
    if step <= 0:
        raise thread.error("deadlock", op, f"a loop from {lower} up to {upper} in steps of {step} never ends")
    index_type = numbers.dtype_of(op.operands[0].element).type
    outer_iterations, this_run = thread.iterations, object()
    for index in range(lower, upper, step):
        if op in thread.plan.independent_loops:
            thread.iterations = (*outer_iterations, Iteration(this_run, index, bool(op.attrs.get("parallel"))))
        carried = yield from thread.run(op.regions[0], [index_type(index), *carried])
    thread.iterations = outer_iterations
    return carried


@meaning("scf.while")
def while_loop(thread: Thread, op: ir.Operation, *carried: Any) -> Task:
    """After an iteration that polls memory or changes no variable, the other threads and programs get a turn."""
    test, body = op.regions
    has_waited, was_polling = False, thread.is_polling
    outer_iterations, this_run = thread.iterations, object()
    for index in itertools.count():
        if op in thread.plan.independent_loops:
            thread.iterations = (*outer_iterations, Iteration(this_run, index, False))
        condition, *passed = yield from thread.run(test, carried)
        if not thread.defined(condition, op, "the condition"):
            thread.launch.progress += has_waited
            thread.iterations, thread.is_polling = outer_iterations, was_polling
            return passed
        previous, carried = carried, (yield from thread.run(body, passed))
        changed = not all(_same(previous[position], carried[position]) for position in thread.plan.influential[op])
        thread.is_polling = not changed
        thread.launch.progress += changed
        if not changed or op in thread.plan.polling_loops:
            has_waited = True
            yield [Wait(thread, op, "in a loop whose condition nothing changes")]


def _same(old: Any, new: Any) -> bool:
    old, new = data_of(old), data_of(new)
    return old is new or (isinstance(old, np.ndarray | np.generic) and old.tobytes() == new.tobytes())
