"""Constants and elementwise ops. ``arith`` and ``math`` apply to tensors as they do to scalars."""

from __future__ import annotations

from tle_codegen import ir
from tle_codegen.linalg.emitter import Emitter
from tle_codegen.linalg.ops.table import lowers
from tle_codegen.linalg.text import Ref, join, tensor_text, typed

_RENAMED = {"tt.precise_divf": "arith.divf", "tt.precise_sqrt": "math.sqrt", "tt.bitcast": "arith.bitcast"}


def _upstream(names: frozenset[str]) -> list[str]:
    return [name for name in names if not name.startswith("tt.") or name in _RENAMED]


@lowers("arith.constant")
def constant(emitter: Emitter, op: ir.Operation) -> Ref:
    assert isinstance(op.result.type, ir.ScalarType)
    return emitter.constant(op.attrs["value"], op.result.type)


@lowers("ub.poison")
def poison(emitter: Emitter, op: ir.Operation) -> Ref:
    type = op.result.type
    return emitter.constant(0, type) if isinstance(type, ir.ScalarType) else emitter.empty(type)


@lowers(*_upstream(ir.ops.ARITHMETIC), *ir.ops.LIBDEVICE_MATH)
def arithmetic(emitter: Emitter, op: ir.Operation) -> Ref:
    name, type = _RENAMED.get(op.name, op.name), op.result.type
    return emitter.value(f"{name} {join(emitter.refs(op.operands))} : {type}", type)


@lowers(*_upstream(ir.ops.CASTS))
def cast(emitter: Emitter, op: ir.Operation) -> Ref:
    source, type = emitter[op.operands[0]], op.result.type
    rounding = " toward_zero" if op.attrs.get("rounding") == "rtz" else ""
    return emitter.value(f"{_RENAMED.get(op.name, op.name)} {source}{rounding} : {source.type} to {type}", type)


@lowers("arith.cmpi", "arith.cmpf")
def compare(emitter: Emitter, op: ir.Operation) -> Ref:
    left, right = emitter.refs(op.operands)
    return emitter.value(f"{op.name} {op.attrs['predicate']}, {left}, {right} : {left.type}", op.result.type)


@lowers("arith.select")
def select(emitter: Emitter, op: ir.Operation) -> Ref:
    condition, if_true, if_false = emitter.refs(op.operands)
    if op.result.shape and not op.operands[0].shape:
        condition = emitter.filled(condition, tensor_text(op.result.shape, ir.I1))
    types = f"{condition.type}, {if_true.type}" if op.result.shape else if_true.type
    return emitter.value(f"arith.select {condition}, {if_true}, {if_false} : {types}", if_true.type)


@lowers("libm.call")
def libm_call(emitter: Emitter, op: ir.Operation) -> Ref:
    """A function of the C library, which is declared on scalars and so mapped over a tensor."""
    symbol, operands, type = op.attrs["symbol"], emitter.refs(op.operands), op.result.type
    signature = f"({join(operand.element for operand in op.operands)}) -> {op.result.element}"
    emitter.declare(f"func.func private @{symbol}{signature}")
    if not op.result.shape:
        return emitter.value(f"func.call @{symbol}({join(operands)}) : {signature}", type)
    result, scalars = emitter.fresh(type), [emitter.fresh(operand.element) for operand in op.operands]
    header = f"linalg.map ins({typed(operands)}) outs({typed([emitter.empty(type)])})"
    with emitter.region(f"{header} ({join(f'{scalar}: {scalar.type}' for scalar in scalars)})", [result]):
        scalar = emitter.value(f"func.call @{symbol}({join(scalars)}) : {signature}", op.result.element)
        emitter.line(f"linalg.yield {typed([scalar])}")
    emitter.line("}")
    return result


@lowers("tt.get_program_id")
def program_id(emitter: Emitter, op: ir.Operation) -> Ref:
    return emitter.program_ids[op.attrs["axis"]]


@lowers("tt.get_num_programs")
def grid_size(emitter: Emitter, op: ir.Operation) -> Ref:
    return emitter.grid_sizes[op.attrs["axis"]]


@lowers("tt.elementwise_inline_asm")
def inline_asm(emitter: Emitter, op: ir.Operation) -> None:
    raise emitter.unsupported("tl.inline_asm_elementwise")
