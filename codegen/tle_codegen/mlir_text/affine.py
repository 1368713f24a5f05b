"""Affine maps."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .scanner import IDENTIFIER, INTEGER, Scanner

_SUM_OPERATOR = re.compile(r"[+-]")
_PRODUCT_OPERATOR = re.compile(r"\*|floordiv\b|ceildiv\b|mod\b")


@dataclass(frozen=True)
class AffineInput:
    """An input by position. Dimensions come before symbols."""

    position: int


@dataclass(frozen=True)
class AffineBinary:
    """`operator` is one of `+`, `-`, `*`, `floordiv`, `ceildiv` and `mod`."""

    operator: str
    lhs: AffineExpr
    rhs: AffineExpr


AffineExpr = int | AffineInput | AffineBinary


@dataclass(frozen=True)
class AffineMap:
    input_count: int
    results: tuple[AffineExpr, ...]


def read_affine_map(scanner: Scanner) -> AffineMap:
    """Reads `<(d0)[s0] -> (d0 + s0)>`."""

    def factor() -> AffineExpr:
        if scanner.accept("("):
            inner = expression()
            scanner.expect(")")
            return inner
        if literal := scanner.accept_pattern(INTEGER):
            return int(literal)
        if scanner.accept("-"):
            return AffineBinary("-", 0, factor())
        name = scanner.expect_pattern(IDENTIFIER, "an affine expression")
        if name not in inputs:
            raise scanner.error(f"{name} is not an input of the map")
        return AffineInput(inputs.index(name))

    def product() -> AffineExpr:
        result = factor()
        while operator := scanner.accept_pattern(_PRODUCT_OPERATOR):
            result = AffineBinary(operator, result, factor())
        return result

    def expression() -> AffineExpr:
        result = product()
        while operator := scanner.accept_pattern(_SUM_OPERATOR):
            result = AffineBinary(operator, result, product())
        return result

    scanner.expect("<")
    inputs = scanner.separated("(", scanner.name, ")")
    if scanner.at("["):
        inputs += scanner.separated("[", scanner.name, "]")
    scanner.expect("->")
    results = scanner.separated("(", expression, ")")
    scanner.expect(">")
    return AffineMap(len(inputs), tuple(results))
