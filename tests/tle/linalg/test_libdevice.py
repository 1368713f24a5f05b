"""Every function of libdevice on the CPU, against the checker, which has meanings of its own for them."""

import ast
import inspect

import pytest
import torch
from triton.language.extra.cuda import libdevice

from raw_ir import run_on_cpu_and_checker
from tle_codegen import ir
from tle_codegen.linalg.expansions.libdevice import function_named
from tle_codegen.location import Location

LANES = 64
TYPES = {"fp32": (ir.F32, torch.float32), "fp64": (ir.F64, torch.float64), "int1": (ir.I32, torch.int32)}
TYPES |= {f"{sign}int32": (ir.I32, torch.int32) for sign in ("", "u")}
TYPES |= {f"{sign}int64": (ir.I64, torch.int64) for sign in ("", "u")}
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 30.0, 1e-20, float("inf"), float("-inf"), float("nan")]
REFUSED = {"__nv_fma_rd", "__nv_fma_ru", "__nv_fma_rz"}


def signatures():
    """Each symbol with its result's type and then its operands', read from the tables in Triton's module."""
    for table in ast.walk(ast.parse(inspect.getsource(libdevice))):
        for operands, entry in zip(table.keys, table.values) if isinstance(table, ast.Dict) else ():
            symbol, result = entry.elts
            yield symbol.value, [call.args[0].value for call in (result, *operands.elts)]


SIGNATURES = dict(signatures())


def operand(symbol, type):
    dtype = TYPES[type][1]
    if dtype.is_floating_point:
        values = torch.cat([torch.tensor(SPECIAL), torch.rand(20), 4 * torch.randn(LANES - 20 - len(SPECIAL))]).double()
        if "int_" in symbol or "ll" in symbol:  # conversions to integers are defined in range only
            values = values.nan_to_num(0, 0, 0).abs() if "2u" in symbol else values.nan_to_num(0, 0, 0)
        if "bessel" in symbol or symbol.startswith("__nv_y"):  # PyTorch has no limits at the ends for these
            values = torch.where(values.isinf() | (values.abs() < 1e-9), 2, values)
        return (values * (1 + 1e-9 * (values % 0.5 != 0)))[torch.randperm(LANES)].to(dtype)
    if symbol.removeprefix("__nv_").startswith(("jn", "yn", "powi", "ldexp", "scalbn")):
        return torch.randint(0, 5, (LANES,), dtype=dtype)
    limits = torch.iinfo(dtype)
    edges = torch.tensor([0, 1, -1, limits.min, limits.max])
    return torch.cat([edges, torch.randint(limits.min, limits.max, (LANES - 5,))])[torch.randperm(LANES)].to(dtype)


def calls(symbols):
    """A function with an output and the inputs for each symbol."""
    body = ir.Block(ir.PointerType(TYPES[type][0]) for symbol in symbols for type in SIGNATURES[symbol])
    builder, arguments = ir.Builder(body, Location(__file__, 1)), iter(body.args)
    for symbol in symbols:
        bases = [builder.splat(next(arguments), [LANES]) for _ in SIGNATURES[symbol]]
        out, *inputs = (builder.value("tt.addptr", [base, builder.arange(0, LANES)], base.type) for base in bases)
        values = [builder.value("tt.load", [at], ir.shaped([LANES], at.element.pointee)) for at in inputs]
        type = ir.shaped([LANES], out.element.pointee)
        builder.op("tt.store", [out, builder.value("tt.extern_elementwise", values, type, symbol=symbol, pure=True)])
    builder.op("tt.return")
    return ir.verify(ir.Function("calls", body, builder.location))


def test_only_directed_fma_of_doubles_is_missing():
    assert len(SIGNATURES) > 300
    assert {symbol for symbol in SIGNATURES if function_named(symbol) is None} == REFUSED


@pytest.mark.parametrize("part", range(8))
def test_values(part):
    symbols = sorted(SIGNATURES.keys() - REFUSED)[part::8]
    slots = [(symbol, position, type) for symbol in symbols for position, type in enumerate(SIGNATURES[symbol])]
    actual, expected = run_on_cpu_and_checker(calls(symbols), [operand(symbol, type) for symbol, _, type in slots])
    wrong = {}
    for (symbol, position, _), ours, theirs in zip(slots, actual, expected):
        is_exact = not ours.is_floating_point() or symbol[-3:] in ("_rn", "_rz", "_ru", "_rd")
        # The checker's Bessel functions of the second kind are good to single precision only.
        tolerance = 0 if is_exact else 1e-5 if ours.dtype == torch.float32 or symbol[5] == "y" else 1e-12
        close = torch.isclose(ours, theirs, tolerance, tolerance / 100, equal_nan=True) if tolerance else ours == theirs
        close |= ours.isnan() & theirs.isnan()
        if position == 0 and not close.all():
            wrong[symbol] = ours[~close][:3].tolist(), theirs[~close][:3].tolist()
    assert not wrong
