import math

import pytest

from tle_codegen import mlir_text as mlir

I32, F32 = mlir.ScalarType("i32"), mlir.ScalarType("f32")

MODULE = """
#caller = loc("outer.py":9:1)
"builtin.module"() ({
  "func.func"() <{function_type = (i32) -> i32, sym_name = "f"}> ({
  ^bb0(%n: i32 loc("n"(#here))):
    "cf.br"()[^bb2] : () -> ()
  ^bb1:  // uses a value of a later block
    "func.return"(%pair#1) : (i32) -> ()
  ^bb2:
    %pair:2 = "scf.if"(%n) ({
      "scf.yield"(%n, %n) : (i32, i32) -> ()
    }, {
    }) {operandSegmentSizes = array<i32: 0, 1>} : (i32) -> (i32, i32) loc(callsite(#here at #caller))
    "cf.br"()[^bb1] : () -> ()
  }) {entry} : () -> ()
}) : () -> ()
#here = loc("inner.py":3:4 to :9)
"""


def test_ops_blocks_and_values_are_linked():
    (function,) = mlir.parse(MODULE).body.ops
    entry, exit_, middle = function.regions[0].blocks
    branch = middle.ops[0]
    assert function.attributes == {"function_type": mlir.FunctionType((I32,), (I32,)), "sym_name": "f", "entry": True}
    assert entry.ops[0].successors == [middle]
    assert exit_.ops[0].operands == [branch.results[1]]
    assert branch.results[1].op is branch
    assert branch.operand_groups() == [[], entry.arguments]
    assert [len(region.blocks) for region in branch.regions] == [1, 0]
    assert [op.text_line for op in function.walk()] == [4, 6, 8, 10, 11, 14]


def test_locations_follow_aliases_names_and_calls():
    (function,) = mlir.parse(MODULE).body.ops
    assert function.body.arguments[0].location == mlir.Location("inner.py", 3, 4, name="n")
    branch = function.regions[0].blocks[2].ops[0]
    assert branch.location == mlir.Location("inner.py", 3, 4, caller=mlir.Location("outer.py", 9, 1))


def vector(size, element):
    return mlir.ShapedType("tensor", (size,), element)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-3 : i64", -3),
        ("1.500000e+00 : f16", 1.5),
        ("0xFF800000 : f32", -math.inf),
        ("0x3FC0 : bf16", 1.5),
        (r'"a\22b\0A>"', 'a"b\n>'),
        ("[[0, 1], [true]]", [[0, 1], [True]]),
        ("array<i64>", []),
        ("array<i64: -1, 2>", [-1, 2]),
        ("@name", mlir.Symbol("name")),
        ("#a.b<(x) -> #c.d<e>>", mlir.DialectAttribute("a.b", "(x) -> #c.d<e>")),
        ("dense<0x7F800000> : tensor<4xf32>", mlir.Dense(vector(4, F32), (math.inf,))),
        ('dense<"0x01000000FFFFFFFF"> : tensor<2xi32>', mlir.Dense(vector(2, I32), (1, -1))),
        ("tensor<0x!tt.ptr<f32>>", vector(0, mlir.DialectType("tt.ptr", "f32"))),
        (
            "memref<?x4xf32, strided<[?, 1], offset: ?>, #s.space<ub>>",
            mlir.ShapedType(
                "memref", (None, 4), F32, mlir.Strided((None, 1), None), mlir.DialectAttribute("s.space", "ub")
            ),
        ),
    ],
)
def test_attribute(text, expected):
    assert mlir.parse_attributes(text) == [expected]


def test_affine_maps_keep_precedence():
    (parsed,) = mlir.parse_attributes("affine_map<(d0)[s0] -> (-d0 + s0 floordiv 2 * 3, 7)>")
    scaled = mlir.AffineBinary("*", mlir.AffineBinary("floordiv", mlir.AffineInput(1), 2), 3)
    negated = mlir.AffineBinary("-", 0, mlir.AffineInput(0))
    assert parsed == mlir.AffineMap(2, (mlir.AffineBinary("+", negated, scaled), 7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {}", "generic form"),
        ('"a.b"(%x) : (i32) -> ()', "%x, used on line 1, is never defined"),
        ('\n"a.b"() : (i32) -> ()', "line 2: the type of a.b"),
        ('"a.b"() ({', "generic form"),
    ],
)
def test_malformed_text_is_refused(text, message):
    with pytest.raises(mlir.ParseError, match=message):
        mlir.parse(text)
