"""Reads MLIR's generic text form (`--mlir-print-op-generic`), for IR that other compilers print.

No dialect is known here: an op is its name, operands, attributes and regions.
"""

from .affine import AffineBinary, AffineExpr, AffineInput, AffineMap
from .attributes import parse_attributes, parse_type
from .model import (
    Block,
    Dense,
    DialectAttribute,
    DialectType,
    FunctionType,
    Location,
    Op,
    Region,
    ScalarType,
    ShapedType,
    Strided,
    Symbol,
    Type,
    Value,
)
from .operations import parse
from .scanner import ParseError

__all__ = [
    "AffineBinary",
    "AffineExpr",
    "AffineInput",
    "AffineMap",
    "Block",
    "Dense",
    "DialectAttribute",
    "DialectType",
    "FunctionType",
    "Location",
    "Op",
    "ParseError",
    "Region",
    "ScalarType",
    "ShapedType",
    "Strided",
    "Symbol",
    "Type",
    "Value",
    "parse",
    "parse_attributes",
    "parse_type",
]
