"""Printing, assertions and assumptions."""

from __future__ import annotations

import numpy as np

from tle_codegen import ir
from tle_codegen.check.interpreter import Thread, first_index
from tle_codegen.check.meanings import meaning
from tle_codegen.check.numbers import Array, decode, unsigned, untagged
from tle_codegen.check.poison import Elements, data_of, undefined_marks_of
from tle_codegen.errors import LaunchError


@meaning("tt.print")
def print_elements(thread: Thread, op: ir.Operation, *values: Elements) -> None:
    """One line for each element, as on a GPU."""
    program, prefix = f"pid {thread.program.id}", op.attrs["prefix"]
    if not values:
        print(f"{program}{prefix}")
    for position, (value, operand, is_signed) in enumerate(zip(values, op.operands, op.attrs["signed"])):
        label = f"(operand {position}) " if len(values) > 1 else ""
        data, marks = data_of(value), undefined_marks_of(value)
        for place in np.ndindex(operand.shape):
            index = ", ".join(f"{at:{len(str(size - 1))}}" for at, size in zip(place, operand.shape))
            text = "undefined" if marks[place] else _format(data[place], operand.element, is_signed, op.attrs["hex"])
            print(f"{program} idx ({index}){prefix}{label}{text}")


def _format(number: Array, element: ir.ElementType, is_signed: bool, in_hex: bool) -> str:
    if isinstance(element, ir.PointerType):
        return f"{untagged(number):#x}"
    if in_hex:
        return f"0x{unsigned(number):0{2 * element.bytes}x}"
    return f"{decode(number, element):f}" if element.is_float else str(int(number if is_signed else unsigned(number)))


@meaning("tt.assert")
def check_assertion(thread: Thread, op: ir.Operation, condition: Elements) -> None:
    holds = thread.defined(condition, op, "the condition")
    if holds.all():
        return
    if kind := op.attrs.get("kind"):
        raise thread.error(kind, op, op.attrs["message"])
    place = f"element {list(first_index(holds == 0))} of " if holds.ndim else ""
    raise LaunchError(f"device assertion failed in {place}{thread.label}: {op.attrs['message']}", op.location)


@meaning("tt.assume")
def check_assumption(thread: Thread, op: ir.Operation, condition: Elements) -> None:
    if thread.plan.diagnose and not thread.defined(condition, op, "the assumption").all():
        raise thread.error("undefined-value", op, "this assumption is false, which leaves all that follows undefined")
