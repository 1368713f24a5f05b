"""Conversions between element types, and pointer arithmetic."""

from __future__ import annotations

import numpy as np

from tle_codegen import ir
from tle_codegen.check import numbers
from tle_codegen.check.interpreter import Thread
from tle_codegen.check.meanings import elementwise, meaning
from tle_codegen.check.numbers import Array, decode, encode, signed, unsigned, untagged, wrap
from tle_codegen.check.poison import UNDEFINED, UNLOADABLE, Elements, any_flawed, data_of, marked, marks_of, worst


@elementwise("arith.extsi")
def extend_signed(thread: Thread, op: ir.Operation, value: Array) -> Array:
    return wrap(signed(value), op.result.element)


@elementwise("arith.extui")
def extend_unsigned(thread: Thread, op: ir.Operation, value: Array) -> Array:
    return wrap(unsigned(value), op.result.element)


@elementwise("arith.trunci")
def truncate(thread: Thread, op: ir.Operation, value: Array) -> Elements:
    result = wrap(value, op.result.element)
    if op in thread.plan.offset_arithmetic:
        return marked(result, (result != value) * thread.launch.flaws.wrapped(op))
    return result


@elementwise("arith.extf")
@elementwise("arith.truncf")
@elementwise("tt.fp_to_fp")
def convert_float(thread: Thread, op: ir.Operation, value: Array) -> Array:
    toward_zero = op.attrs.get("rounding") == "rtz"
    return encode(decode(value, op.operands[0].element), op.result.element, toward_zero)


@elementwise("arith.sitofp")
def signed_to_float(thread: Thread, op: ir.Operation, value: Array) -> Array:
    return numbers.encode_integers(signed(value), op.result.element)


@elementwise("arith.uitofp")
def unsigned_to_float(thread: Thread, op: ir.Operation, value: Array) -> Array:
    return numbers.encode_integers(unsigned(value), op.result.element)


@elementwise("arith.fptosi")
@elementwise("arith.fptoui")
def float_to_integer(thread: Thread, op: ir.Operation, value: Array) -> Elements:
    """Targets disagree about a float that the integer type cannot hold."""
    element, is_signed = op.result.element, op.name == "arith.fptosi"
    whole = np.trunc(decode(value, op.operands[0].element))
    limit = 2.0 ** (element.bits - is_signed)
    fits = (whole >= (-limit if is_signed else 0)) & (whole < limit)
    mark = thread.launch.flaws.undefined(op, f"the float is NaN or out of range for a {element.bits}-bit integer")
    return marked(wrap(whole.astype(np.int64 if is_signed else np.uint64), element), ~fits * mark)


@elementwise("tt.bitcast")
@elementwise("tt.int_to_ptr")
def reinterpret(thread: Thread, op: ir.Operation, value: Array) -> Array:
    return value.view(numbers.dtype_of(op.result.element))


@elementwise("tt.ptr_to_int")
def pointer_to_integer(thread: Thread, op: ir.Operation, pointers: Array) -> Array:
    return untagged(pointers)


@meaning("tt.addptr")
def add_to_pointer(thread: Thread, op: ir.Operation, pointers: Elements, offsets: Elements) -> Elements:
    element_size = ir.pointee_of(op.result.type).bytes
    result = data_of(pointers) + np.multiply(signed(data_of(offsets)), element_size, dtype=np.int64)
    if not any_flawed([pointers, offsets]):
        return result
    marks = worst([marks_of(pointers), marks_of(offsets)])
    return marked(result, np.where((marks > 0) & (marks < UNDEFINED), marks | UNLOADABLE, marks))
