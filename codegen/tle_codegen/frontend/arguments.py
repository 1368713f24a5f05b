"""How a launch's arguments become the arguments of the IR function."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import triton.language as tl

from tle_codegen import ir
from tle_codegen.compat.jit import Specialization, leaves
from tle_codegen.frontend.builder import TritonBuilder
from tle_codegen.frontend.descriptors import describe
from tle_codegen.target import Parameter


def _descriptor_parts(type: str) -> tuple[tuple[int, ...], list[tuple[str, str]]]:
    """Reads ``tensordesc<fp16[64, 32]>``: the block's sizes, and a suffix and type for each IR argument."""
    element, bracket, rest = type.removeprefix("tensordesc<").removesuffix(">").partition("[")
    sizes = tuple(ast.literal_eval(bracket + rest))
    shape = [(f".shape{axis}", "i32") for axis in range(len(sizes))]
    strides = [(f".stride{axis}", "i64") for axis in range(len(sizes))]
    return sizes, [("", f"*{element}"), (".pads_with_nan", "u1"), *shape, *strides]


def parse_type(type: Any) -> Any:
    """The kernel's type for an entry of a launch's signature."""
    if isinstance(type, tuple):
        return tl.tuple_type([parse_type(item) for item in type], getattr(type, "_fields", None))
    if not type.startswith("tensordesc"):
        return tl.str_to_ty(type, None)
    sizes, parts = _descriptor_parts(type)
    dtypes = [parse_type(part) for _, part in parts]
    block = ir.Block(dtype.to_ir(TritonBuilder()) for dtype in dtypes)
    return describe(ir.Builder(block), sizes, list(map(tl.tensor, block.args, dtypes))).type


def parameters_of(specialization: Specialization) -> Iterator[Parameter]:
    names, types = list(specialization.signature), list(specialization.signature.values())
    for (index, *indices), type, _ in leaves(types, types):
        name = ".".join([names[index], *map(str, indices)])
        if type.startswith("tensordesc"):
            yield from (Parameter(name + suffix, part) for suffix, part in _descriptor_parts(type)[1])
        elif type != "constexpr":
            yield Parameter(name, type.replace("*k", "*"))


def flatten_arguments(types: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """One tensor or number for each of :func:`parameters_of`."""
    flat = []
    for _, type, value in leaves(types, values):
        if type.startswith("tensordesc"):
            flat += [value.base, value.padding == "nan", *value.shape, *value.strides]
        elif type != "constexpr":
            flat.append(value)
    return flat
