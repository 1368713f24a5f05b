"""The term for one element of the result of each integer, pointer or shaping op."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tle_codegen import ir
from tle_codegen.analysis import terms
from tle_codegen.analysis.terms import ONE, ZERO, Const, Lane, Term, all_of, apply, lanes, select

#: Moving elements copies a term, so a kernel could double its size at every step.
_MAX_PARTS = 2000

SIGNED_OPERATIONS = {
    "addi": "add", "subi": "sub", "muli": "mul", "divsi": "div", "remsi": "rem", "minsi": "min", "maxsi": "max",
    "andi": "and", "ori": "or", "xori": "xor",
}  # fmt: skip
_UNSIGNED = {"divui": "div", "remui": "rem", "minui": "min", "maxui": "max"}


def read_results(op: ir.Operation, operands: Sequence[Term]) -> list[Term] | None:
    """A term for each result, from those of the operands. ``None`` if the op is beyond terms."""
    if op.name in ir.ops.SHAPING | ir.ops.SLICES or op.name == "tt.gather":
        too_large = any(itertools.islice(terms.parts(*operands), _MAX_PARTS, None))
        return None if too_large else _move_elements(op, operands)
    if len(op.results) != 1 or any(value.element.is_float for value in op.operands):
        return None
    result = _source(op) or _compute(op, operands)
    return None if result is None else [result]


def _source(op: ir.Operation) -> Term | None:
    match op.name:
        case "arith.constant":
            return Const(int(op.attrs["value"]))
        case "tt.make_range":
            return apply("add", op.attrs["start"], *lanes(op.result.shape), bits=32, location=op.location)
        case "tt.get_program_id":
            return terms.ProgramId(op.attrs["axis"])
        case "tt.get_num_programs":
            return terms.NumPrograms(op.attrs["axis"])
        case "tle.sub_vec_id":
            return terms.SubVecId()
    return None


def _compute(op: ir.Operation, operands: Sequence[Term]) -> Term | None:
    name = op.name.partition(".")[2]
    bits = op.result.element.bits
    widths = [value.element.bits for value in op.operands]
    signed = [select(term, Const(-1), ZERO, 8) if width == 1 else term for term, width in zip(operands, widths)]
    unsigned = [term if width == 1 else apply("unsigned", term, width) for term, width in zip(operands, widths)]

    def result(operation: str, *args: Term | int) -> Term:
        if bits == 1:
            return apply("ne", apply("and", apply(operation, *args), ONE), ZERO)
        return apply(operation, *args, bits=bits, location=op.location)

    match name:
        case "andi" | "ori" | "xori" if bits == 1:
            return apply(SIGNED_OPERATIONS[name], *operands, bits=1)
        case _ if name in SIGNED_OPERATIONS:
            return result(SIGNED_OPERATIONS[name], *signed)
        case _ if name in _UNSIGNED:
            return result("trunc", apply(_UNSIGNED[name], *unsigned))
        case "shli":
            return result("mul", signed[0], apply("pow2", operands[1], bits))
        case "shrsi":
            return result("floordiv", signed[0], apply("pow2", operands[1], bits))
        case "shrui":
            return result("trunc", apply("floordiv", unsigned[0], apply("pow2", operands[1], bits)))
        case "mulhiui":
            return result("trunc", apply("floordiv", apply("mul", *unsigned), 1 << bits))
        case "absi":
            return result("max", signed[0], result("sub", ZERO, signed[0]))
        case "extsi":
            return signed[0]
        case "extui":
            return unsigned[0]
        case "trunci":
            return result("trunc", *operands)
        case "bitcast":
            return operands[0]
        case "select":
            condition, if_true, if_false = operands
            return select(condition, if_true, if_false, bits)
        case "cmpi":
            predicate = op.attrs["predicate"]
            return _compare(predicate[-2:], *(unsigned if predicate.startswith("u") else signed))
        case "addptr":
            return apply("advance", operands[0], signed[1], ir.pointee_of(op.result.type).bytes)
    return None


def _compare(relation: str, left: Term, right: Term) -> Term:
    mirrored = {"gt": "lt", "ge": "le"}.get(relation)
    return apply(mirrored, right, left) if mirrored else apply(relation, left, right)


def at(term: Term, index: Sequence[Term]) -> Term:
    """A tensor's term at another index than its own elements."""
    return terms.substitute(term, {Lane(axis): position for axis, position in enumerate(index)})


def _move_elements(op: ir.Operation, operands: Sequence[Term]) -> list[Term] | None:
    source, source_shape = operands[0], op.operands[0].shape
    index = lanes(op.results[0].shape)
    bits = op.results[0].element.bits
    match op.name:
        case "tt.splat" | "tt.unsplat" | "tt.broadcast":
            return [source]  # A term never names the element of an axis of size 1.
        case "tt.expand_dims":
            axis = op.attrs["axis"]
            return [at(source, index[:axis] + index[axis + 1 :])]
        case "tt.trans":
            return [at(source, [index[op.attrs["order"].index(axis)] for axis in range(len(index))])]
        case "tt.reshape":
            return [at(source, _reshaped_index(op.result.shape, source_shape))]
        case "tt.join":
            return [select(apply("eq", index[-1], ZERO), source, operands[1], bits)]
        case "tt.split":
            return [at(source, (*index, half)) for half in (ZERO, ONE)]
        case "tt.cat":
            second = at(operands[1], [apply("sub", index[0], source_shape[0])])
            return [select(apply("lt", index[0], source_shape[0]), source, second, bits)]
        case "tt.gather":
            axis = op.attrs["axis"]
            gathered = at(source, (*index[:axis], operands[1], *index[axis + 1 :]))
            anything = terms.Data(terms.Origin("a gather that may be out of range", op.location), (operands[1],), bits)
            return [select(terms.between(0, operands[1], source_shape[axis] - 1), gathered, anything, bits)]
        case "tle.extract_element":
            return [at(source, operands[1:])]
        case "tle.extract_slice":
            steps = [apply("mul", position, stride) for position, stride in zip(index, op.attrs["strides"])]
            return [at(source, [apply("add", offset, step) for offset, step in zip(operands[1:], steps)])]
        case "tle.insert_slice":
            return [_insert_slice(op, operands)]
    return None


def _reshaped_index(shape: Sequence[int], source_shape: Sequence[int]) -> list[Term]:
    flat: Term = ZERO
    for position, size in zip(lanes(shape), shape):
        flat = apply("add", apply("mul", flat, size), position)
    quotients = [apply("div", flat, math.prod(source_shape[axis + 1 :])) for axis in range(len(source_shape))]
    return quotients[:1] + [apply("rem", quotient, size) for quotient, size in zip(quotients[1:], source_shape[1:])]


def _insert_slice(op: ir.Operation, operands: Sequence[Term]) -> Term:
    whole, part, *offsets = operands
    covered, index = [], []
    for position, offset, size, stride in zip(
        lanes(op.result.shape), offsets, op.operands[1].shape, op.attrs["strides"]
    ):
        distance = apply("sub", position, offset)
        covered.append(terms.between(0, distance, (size - 1) * stride))
        if stride > 1:
            covered.append(apply("eq", apply("rem", distance, stride), ZERO))
        index.append(apply("div", distance, stride))
    return select(all_of(*covered), at(part, index), whole, op.result.element.bits)
