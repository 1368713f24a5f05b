"""TLE IR: a small SSA form of Triton's ops and ours. docs/ir.md gives the meaning of each op."""

from tle_codegen.ir import flow, ops, parts, rules, types
from tle_codegen.ir.builder import Builder
from tle_codegen.ir.core import Block, Function, Operation, Value
from tle_codegen.ir.declarations import DECLARATIONS, Level, declare, declare_signals
from tle_codegen.ir.ops import constant_of, is_buffer, root_of
from tle_codegen.ir.parser import parse_function
from tle_codegen.ir.parts import Copy, Loop, Thread
from tle_codegen.ir.printer import print_function
from tle_codegen.ir.rewriter import Rewriter, inherit
from tle_codegen.ir.types import (
    BF16,
    F8E4M3FN,
    F8E4M3FNUZ,
    F8E5M2,
    F8E5M2FNUZ,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
    BufferType,
    DescriptorType,
    ElementType,
    PipeType,
    PointerType,
    ScalarType,
    Space,
    TensorType,
    Type,
    element_of,
    pointee_of,
    shape_of,
    shaped,
)  # fmt: skip
from tle_codegen.ir.verifier import verify

__all__ = [
    "BF16", "DECLARATIONS", "F8E4M3FN", "F8E4M3FNUZ", "F8E5M2", "F8E5M2FNUZ", "F16", "F32", "F64",
    "I1", "I8", "I16", "I32", "I64",
    "Block", "BufferType", "Builder", "Copy", "DescriptorType", "ElementType", "Function", "Level", "Loop",
    "Operation", "PipeType", "PointerType", "Rewriter", "ScalarType", "Space", "TensorType", "Thread", "Type",
    "Value", "constant_of", "declare", "declare_signals", "element_of", "flow", "inherit", "is_buffer", "ops",
    "parse_function", "parts", "pointee_of", "print_function", "root_of", "rules", "shape_of", "shaped",
    "types", "verify",
]  # fmt: skip
