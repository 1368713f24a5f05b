"""An integer op's inline expression gives what its function does."""

import itertools

import pytest

from tle_codegen.ascend.simulator import ops  # noqa: F401  (registers the decoders)
from tle_codegen.ascend.simulator.elements import ELEMENTS
from tle_codegen.ascend.simulator.program import decode
from tle_codegen.mlir_text import Op, ScalarType, Value

TYPES = ["i1", "i8", "i32", "i64"]
BINARY = ["addi", "subi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "divsi", "remsi"]


def agree(name, operand_types, result_type, **attributes):
    operands, result = [Value("", ScalarType(each)) for each in operand_types], Value("", ScalarType(result_type))
    step = decode(Op(f"arith.{name}", 0, operands, [result], attributes))
    source = (step.expression or "{call}").format(*"ab", call=f"function({', '.join('ab'[: len(operands)])})")
    element = ELEMENTS[operand_types[0]]
    edges = {
        element.scalar(value) for value in (0, 1, -1, 7, -7, 2, 1 << element.bits - 1, (1 << element.bits - 1) - 1)
    }
    for values in itertools.product(edges, repeat=len(operands)):
        inline = eval(source, {"function": step.function, **dict(zip("ab", values))})
        assert inline == step.function(*values), (name, attributes, values)


@pytest.mark.parametrize("type_", TYPES)
def test_inline_expressions_wrap_and_round_as_the_functions_do(type_):
    for name in BINARY:
        agree(name, [type_] * 2, type_)
    for predicate in range(10):
        agree("cmpi", [type_] * 2, "i1", predicate=predicate)
    for other in TYPES:
        is_wider = TYPES.index(other) > TYPES.index(type_)
        for name in ("extsi", "extui") if is_wider else ("trunci",):
            agree(name, [type_], other)
