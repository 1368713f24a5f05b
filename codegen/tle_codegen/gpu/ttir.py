"""Prints a lowered function as TTIR, in MLIR's generic form.

:func:`prints` registers each op's printer. Types are printed with ``str``, and attributes as :func:`attribute` says.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tle_codegen import ir
from tle_codegen.compat import gpu_syntax
from tle_codegen.compat.gpu_roles import ROLE_END, ROLE_START
from tle_codegen.errors import InternalError
from tle_codegen.gpu.declarations import TRITON_OPS
from tle_codegen.location import Location


class Raw(str):
    """An attribute that is already MLIR text."""


UNIT = Raw("unit")
_ESCAPED = re.compile(r'[^ -~]|["\\]')

#: Gives the name and the attributes under which Triton knows an op.
OpPrinter = Callable[[ir.Operation], tuple[str, Mapping[str, Any]]]
_PRINTERS: dict[str, OpPrinter] = {}


def prints(*names: str) -> Callable[[OpPrinter], OpPrinter]:
    def register(printer: OpPrinter) -> OpPrinter:
        _PRINTERS.update(dict.fromkeys(names, printer))
        return printer

    return register


def attribute(value: Any) -> str:
    """Integers become ``i32``, sequences ``array<i32>``, and strings are quoted unless they are :class:`Raw`."""
    if isinstance(value, Raw):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value} : i32"
    if isinstance(value, str):
        return '"' + _ESCAPED.sub(lambda match: "".join(f"\\{byte:02X}" for byte in match[0].encode()), value) + '"'
    return f"array<i32: {', '.join(str(int(item)) for item in value)}>" if value else "array<i32>"


def print_ttir(function: ir.Function, module_attributes: Mapping[str, Any]) -> str:
    printer = _Printer(module_attributes.get("ttg.num-warps"))
    arguments = ", ".join(
        f"{printer.name(arg)}: {arg.type} {_dictionary({fact: sizes[0] for fact, sizes in arg.facts.items()})}"
        for arg in function.args
    )
    printer.lines.append(f"module attributes {_dictionary(module_attributes)} {{")
    printer.lines.append(
        f"  tt.func public @{attribute(function.name)}({arguments}) attributes {{noinline = false}} {{"
    )
    for op in function.body.ops:
        printer.op(op, "    ")
    printer.lines += [f"  }} loc({_location(function.location)})", f"}} loc({_location(function.location)})", ""]
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self, warps: int | None) -> None:
        self.warps = warps
        self.lines: list[str] = []
        self.names: dict[ir.Value, str] = {}

    def name(self, value: ir.Value) -> str:
        return self.names.setdefault(value, f"%v{len(self.names)}")

    def op(self, op: ir.Operation, indent: str) -> None:
        if op.name not in _PRINTERS:
            raise InternalError(f"{op.name} has no lowering to Triton", op.location)
        name, attrs = _PRINTERS[op.name](op)
        results = ", ".join(map(self.name, op.results)) + " = " if op.results else ""
        line = f'{indent}{results}"{name}"({", ".join(map(self.name, op.operands))})'
        if op.regions:
            self.lines.append(line + " ({")
            for index, region in enumerate(op.regions):
                if index:
                    self.lines.append(indent + "}, {")
                warps = _warps_of_role(op, index) or self.warps
                self.lines += [f"{ROLE_START} {warps}"] * (warps != self.warps)
                self.region(region, indent)
                self.lines += [ROLE_END] * (warps != self.warps)
            line = indent + "})"
        signature = f"({_types(op.operands)}) -> ({_types(op.results)})"
        self.lines.append(f"{line} {_dictionary({**attrs, **_facts(op)})} : {signature} loc({_location(op.location)})")

    def region(self, block: ir.Block, indent: str) -> None:
        if block.args:
            assert block.parent
            where = _location(block.parent.location)
            arguments = ", ".join(f"{self.name(arg)}: {arg.type} loc({where})" for arg in block.args)
            self.lines.append(f"{indent}^bb0({arguments}):")
        for op in block.ops:
            self.op(op, indent + "  ")


def _warps_of_role(op: ir.Operation, index: int) -> int | None:
    is_role = op.name == "ttg.warp_specialize.partitions"
    return next(op.ancestors()).attrs["partitionNumWarps"][index] if is_role else None


def _types(values: Iterable[ir.Value]) -> str:
    return ", ".join(str(value.type) for value in values)


def _dictionary(attrs: Mapping[str, Any]) -> str:
    entries = (f'"{key}" = {attribute(value)}' for key, value in attrs.items() if value is not None)
    return "{" + ", ".join(entries) + "}"


def _facts(op: ir.Operation) -> dict[str, Raw]:
    """Triton keeps facts on the op, where they would be read for each of several results."""
    facts = op.result.facts if len(op.results) == 1 else {}
    return {fact: Raw(f"dense<{list(sizes)}> : tensor<{len(sizes)}xi32>") for fact, sizes in facts.items()}


def _location(location: Location | None) -> str:
    if location is None:
        return "unknown"
    here = f"{attribute(location.file)}:{location.line}:{location.column}"
    return f"callsite({here} at {_location(location.caller)})" if location.caller else here


def _enumeration(names: str, first: int = 0) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first)}


_PREDICATES = {
    "arith.cmpi": _enumeration("eq ne slt sle sgt sge ult ule ugt uge"),
    "arith.cmpf": _enumeration("false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"),
}
_ATOMIC_KINDS = _enumeration("and or xor add fadd max min umax umin xchg", 1)
_SEMANTICS = _enumeration("relaxed acquire release acq_rel", 1)
_SCOPES = _enumeration("gpu cta sys", 1)
_PRECISIONS = _enumeration("tf32 tf32x3 ieee bf16x3 bf16x6")
_FORMATS = _enumeration("e4m3 e5m2 e2m3 e3m2 e2m1 bf16 fp16")
_ROUNDINGS = _enumeration("rtz rtne")
_Spelt = tuple[str, Mapping[str, Any]]


@prints(*ir.ops.ELEMENTWISE, *ir.ops.SHAPING, *TRITON_OPS, "scf.if", "scf.while", "scf.condition", "tt.return")
@prints("tt.get_program_id", "tt.get_num_programs", "tt.make_range", "tt.reduce", "tt.histogram")
@prints("tt.map_elementwise", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def _as_it_stands(op: ir.Operation) -> _Spelt:
    """The printers below replace this one for some members of these families."""
    return op.name, op.attrs


@prints("arith.constant")
def _constant(op: ir.Operation) -> _Spelt:
    number, type = op.attrs["value"], op.result.type
    if isinstance(number, Raw):
        return op.name, op.attrs
    assert isinstance(type, ir.ScalarType)
    if not type.is_float:
        literal = str(int(number))
    elif math.isfinite(number):
        literal = f"{number:.17e}"
    else:
        sign = int(math.copysign(1, number) < 0) << (type.bits - 1)
        literal = hex(type.special_bits[math.isnan(number)] | sign)
    return op.name, {"value": Raw(f"{literal} : {type}")}


@prints("ub.poison")
def _poison(op: ir.Operation) -> _Spelt:
    """Zero stands for an unspecified number. LLVM's poison would spread, even through ``False & x``."""
    type = op.result.type
    if not isinstance(type, ir.ScalarType | ir.TensorType) or isinstance(op.result.element, ir.PointerType):
        return op.name, {"value": Raw("#ub.poison")}
    zero = "0.0" if op.result.element.is_float else "0"
    return "arith.constant", {"value": Raw(f"dense<{zero}> : {type}" if op.result.shape else f"{zero} : {type}")}


@prints("arith.cmpi", "arith.cmpf")
def _compare(op: ir.Operation) -> _Spelt:
    return op.name, {"predicate": Raw(f"{_PREDICATES[op.name][op.attrs['predicate']]} : i64")}


@prints("tt.int_to_ptr")
def _from_address(op: ir.Operation) -> _Spelt:
    return op.name, {}


@prints("tle.cluster_barrier")
def _cluster_barrier(op: ir.Operation) -> _Spelt:
    code = "fence.acq_rel.cluster;" if op.attrs.get("only_fences") else "barrier.cluster.arrive; barrier.cluster.wait;"
    return "llvm.inline_asm", {"asm_string": code, "constraints": "~{memory}", "has_side_effects": UNIT}


@prints("tt.fp_to_fp")
def _convert(op: ir.Operation) -> _Spelt:
    return op.name, {"rounding": _ROUNDINGS.get(op.attrs.get("rounding", ""))}


@prints("tt.clampf")
def _clamp(op: ir.Operation) -> _Spelt:
    return op.name, {"propagateNan": 0xFFFF if op.attrs["propagate_nan"] else 0}


@prints("tt.elementwise_inline_asm")
def _inline_asm(op: ir.Operation) -> _Spelt:
    names = {"asm": "asm_string", "pack": "packed_element"}
    return op.name, {names.get(key, key): value for key, value in op.attrs.items()}


def cache_policy(op: ir.Operation) -> dict[str, Raw]:
    texts = gpu_syntax.cache_attributes(op.attrs.get("cache"), op.attrs.get("evict"))
    return {key: Raw(text) for key, text in texts.items()}


@prints("tt.load")
def _load(op: ir.Operation) -> _Spelt:
    present = [index < len(op.operands) for index in range(3)]
    return op.name, {**cache_policy(op), "isVolatile": bool(op.attrs.get("volatile")), "operandSegmentSizes": present}


@prints("tt.store")
def _store(op: ir.Operation) -> _Spelt:
    return op.name, cache_policy(op)


@prints(*ir.ops.ATOMICS)
def _atomic(op: ir.Operation) -> _Spelt:
    kind = _ATOMIC_KINDS.get(op.attrs.get("kind", ""))
    return op.name, {"atomic_rmw_op": kind, "sem": _SEMANTICS[op.attrs["sem"]], "scope": _SCOPES[op.attrs["scope"]]}


@prints("tt.dot")
def _dot(op: ir.Operation) -> _Spelt:
    precision = _PRECISIONS[op.attrs["precision"]]
    return op.name, {"inputPrecision": precision, "maxNumImpreciseAcc": op.attrs.get("max_imprecise", 0)}


@prints("tt.dot_scaled")
def _scaled_dot(op: ir.Operation) -> _Spelt:
    return op.name, {
        "a_elem_type": _FORMATS[op.attrs["left_format"]],
        "b_elem_type": _FORMATS[op.attrs["right_format"]],
        "fastMath": bool(op.attrs["fast_math"]),
        "lhs_k_pack": bool(op.attrs["left_k_pack"]),
        "rhs_k_pack": bool(op.attrs["right_k_pack"]),
        "operandSegmentSizes": (1, 1, 1, op.attrs["left_scaled"], op.attrs["right_scaled"]),
    }


@prints("tt.scan")
def _scan(op: ir.Operation) -> _Spelt:
    return op.name, {"axis": op.attrs["axis"], "reverse": bool(op.attrs.get("reverse"))}


@prints("tt.gather")
def _gather(op: ir.Operation) -> _Spelt:
    """Triton looks for a layout that keeps a gather within each warp, unless told that it has one already.

    That search fails for some shapes, and on a long axis it leads to code that grows with the square of the length.
    """
    (tensor, indices), axis = op.operands, op.attrs["axis"]
    suits_warps = tensor.shape == indices.shape and tensor.shape[axis] <= 64
    return op.name, {"axis": axis, "efficient_layout": None if suits_warps else UNIT}


@prints("tt.print")
def _print(op: ir.Operation) -> _Spelt:
    return op.name, {"prefix": op.attrs["prefix"], "hex": bool(op.attrs["hex"]), "isSigned": op.attrs["signed"]}


@prints("tt.assert")
def _assert(op: ir.Operation) -> _Spelt:
    return op.name, {"message": op.attrs["message"]}


@prints("tt.assume")
def _assume(op: ir.Operation) -> _Spelt:
    return "llvm.intr.assume", {"op_bundle_sizes": ()}


@prints("tt.barrier")
def _barrier(op: ir.Operation) -> _Spelt:
    if threads := op.attrs.get("hidden_for"):
        code = f"barrier.sync 0, {threads};"
        return "llvm.inline_asm", {"asm_string": code, "constraints": "~{memory}", "has_side_effects": UNIT}
    return gpu_syntax.BARRIER


@prints("scf.for")
def _loop(op: ir.Operation) -> _Spelt:
    attrs: dict[str, Any] = {}
    attrs["tt.num_stages"] = op.attrs.get("num_stages") or op.attrs.get("pipeline") or None
    attrs["tt.loop_unroll_factor"] = op.attrs.get("loop_unroll_factor")
    for flag in ("disallow_acc_multi_buffer", "flatten", "warp_specialize"):
        attrs[f"tt.{flag}"] = UNIT if op.attrs.get(flag) else None
    if op.attrs.get("disable_licm"):
        attrs["llvm.loop_annotation"] = Raw("#llvm.loop_annotation<licm = <disable = true, versioningDisable = true>>")
    return op.name, attrs


@prints("scf.yield")
def _yield(op: ir.Operation) -> _Spelt:
    """The regions of Triton's ops end in terminators of their own."""
    owner = next(op.ancestors()).name
    return f"{owner}.return" if owner in ("tt.reduce", "tt.scan", "tt.map_elementwise") else op.name, {}
