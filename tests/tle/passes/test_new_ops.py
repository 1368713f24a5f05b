"""A declaration is all that the analyses and the shared passes need to respect a new op that touches memory."""

import pytest

from gpu.interpreted import context_for
from ir_text import parse
from tle_codegen import ir, linalg, schedule
from tle_codegen.analysis.accesses import build_access_graph
from tle_codegen.analysis.alias import AliasAnalysis, accesses_in
from tle_codegen.analysis.dependence import DependenceAnalysis
from tle_codegen.analysis.lifetimes import buffer_lifetimes
from tle_codegen.analysis.snapshots import Snapshots
from tle_codegen.check import run_function
from tle_codegen.errors import CompileError, InternalError
from tle_codegen.gpu import padding
from tle_codegen.gpu.ordering import order_accesses
from tle_codegen.passes import simplify
from tle_codegen.passes.buffer_values import buffers_to_values
from tle_codegen.target import AliasAssumptions


@pytest.fixture(autouse=True)
def new_ops():
    """Their operands are in other places than those of the ops that they resemble."""
    started = {"results": 0, "queue": "copies"}
    names = (
        ir.declare("new.fill", "into source", results=0, reads="source", writes="into", pointwise=True)
        | ir.declare("new.clear", "count start", results=0, writes="start")
        | ir.declare("new.move", "source target", results=0, reads="source", writes="target")
        | ir.declare("new.peek", "start", reads="start", discardable=True)
        | ir.declare("new.start_fill", "into source", reads="source", writes="into", **started)
        | ir.declare("new.start_drain", "target out_of", reads="out_of", writes="target", **started)
        | ir.declare("new.start_clear", "start", writes="start", **started)
    )
    yield
    for name in names:
        del ir.DECLARATIONS[name]


TILE, POINTERS = "tensor<4xf32>", "tensor<4x!tt.ptr<f32>>"
LOAD_X, LOAD_Y, READ = f"%l = tt.load %xs : {TILE}", f"%l = tt.load %ys : {TILE}", f"%t = tle.to_tensor %b : {TILE}"


def kernel(*lines):
    head = f"""tt.func @f(%x: !tt.ptr<f32>, %y: !tt.ptr<f32>, %n: i32) {{
        %b = tle.alloc {{shared = True}} : !tle.buffer<4xf32, UB>
        %range = tt.make_range {{start = 1, end = 5}} : tensor<4xi32>
        %xx = tt.splat %x : {POINTERS}
        %xs = tt.addptr %xx, %range : {POINTERS}
        %yy = tt.splat %y : {POINTERS}
        %ys = tt.addptr %yy, %range : {POINTERS}"""
    return parse("\n".join([head, *lines, "tt.return", "}"]))


def loop(*lines, stages=None):
    return [f"scf.for %n, %n, %n {{pipeline = {stages}}}  // k.py:7", "(%i: i32) {", *lines, "scf.yield", "}"]


def before_last(function):
    """The waits and barriers between the first and the last op that touch memory."""
    ops = list(function.walk())
    accesses = [at for at, op in enumerate(ops) if op.declaration.reads or op.declaration.writes]
    return [op.name for op in ops[accesses[0] : accesses[-1]] if op.name in ("tle.wait", "tt.barrier")]


@pytest.mark.parametrize(
    "first, second, conflicts",
    [
        ("new.fill %b, %xs", "new.clear %n, %x", True),
        ("new.fill %b, %xs", "new.clear %n, %y", False),
        ("new.clear %n, %x", LOAD_X, True),  # It is not pointwise, so it may reach past its one address.
        ("new.move %xs, %ys", LOAD_Y, True),
        ("new.move %x, %x", "new.move %x, %x", True),  # Nothing says that one thread makes both.
    ],
)
def test_aliasing_and_barriers(first, second, conflicts):
    function = kernel(first, second)
    assert AliasAnalysis(function, AliasAssumptions()).may_overlap(*accesses_in(function)) == conflicts
    assert before_last(order_accesses(function, context_for("cuda:90"))) == ["tt.barrier"] * conflicts


def test_a_pointwise_op_is_told_apart_by_its_addresses():
    function = kernel("new.fill %b, %xs", "%v = ub.poison : f32", "tt.store %x, %v", "new.clear %n, %y")
    assert not AliasAnalysis(function, AliasAssumptions()).may_overlap(*accesses_in(function)[:2])
    graph = build_access_graph(function)
    assert [(access.kind, len(access.buffers)) for access in graph.accesses] == [("copy_in", 1), ("store", 0)]
    assert [refusal.kind for refusal in graph.refusals] == ["opaque-operation"]


@pytest.mark.parametrize(
    "write, depends", [("new.clear %n, %x", True), ("new.move %ys, %xs", True), ("new.clear %n, %y", False)]
)
def test_dependences(write, depends):
    function = kernel(*loop("new.fill %b, %xs", write))
    analysis, read = DependenceAnalysis(function, AliasAssumptions()), accesses_in(function)[0]
    assert analysis.dependent_read(function.body.ops[-2]) is (read if depends else None)
    assert analysis.is_invariant(read) != depends


@pytest.mark.parametrize(
    "first, second, needed",
    [
        ("new.fill %b, %xs", READ, ["tt.barrier"]),
        (READ, "new.fill %b, %xs", ["tt.barrier"]),
        ("new.start_fill %b, %xs", READ, ["tle.wait", "tt.barrier"]),
        ("new.start_fill %b, %xs", "new.clear %n, %x", ["tle.wait", "tt.barrier"]),
        ("new.start_fill %b, %xs", LOAD_X, []),
        ("new.start_drain %ys, %b", "new.fill %b, %xs", ["tle.wait", "tt.barrier"]),
        ("new.start_drain %ys, %b", LOAD_Y, ["tle.wait", "tt.barrier"]),
        ("new.start_drain %ys, %b", LOAD_X, []),
        ("new.start_clear %y", LOAD_Y, ["tle.wait", "tt.barrier"]),
    ],
)
def test_waits(first, second, needed):
    assert before_last(schedule.place_waits(kernel(first, second), context_for("cuda:90"))) == needed


@pytest.mark.falls_back(match="may see what an earlier one left")
def test_a_buffer_that_it_writes_is_not_made_a_ring():
    copy = "tle.async_copy %xs, %b, %n {bounded = True, vector = 1}"
    for others, rings in (([], 1), (["new.fill %b, %ys"], 0)):
        function = kernel(*loop(copy, READ, *others, stages=2))
        function = schedule.multi_buffer(function, context_for("cuda:90"), fits=lambda function: True)
        assert sum("stages" in op.attrs for op in function.walk()) == rings


@pytest.mark.parametrize("between, is_unchanged", [("new.fill %b, %xs", False), ("new.start_drain %ys, %b", True)])
def test_snapshots(between, is_unchanged):
    function = kernel(READ, between, "tt.store %ys, %t")
    store = function.body.ops[-2]
    assert bool(Snapshots(function).buffer_behind(store.named.value, store)) == is_unchanged


@pytest.mark.parametrize("use, last", [("new.fill %b, %xs", "new.fill"), ("new.start_drain %ys, %b", "tt.return")])
def test_liveness(use, last):
    function = kernel(READ, use, LOAD_X)
    (lifetime,) = buffer_lifetimes(function)
    assert [function.body.ops[at].name for at in lifetime[1:]] == ["tle.to_tensor", last]


def test_dead_code():
    function = simplify(kernel("new.fill %b, %xs", *loop("new.clear %n, %y"), "%unused = new.peek %x : f32"))
    assert [op.name for op in function.walk() if op.name.startswith("new.")] == ["new.fill", "new.clear"]


@pytest.mark.parametrize(
    "consume",
    [buffers_to_values, padding.pad, lambda f: linalg.emit(f, linalg.Profile()), lambda f: run_function(f, (1,), [])],
    ids=["buffers as values", "gpu", "linalg", "checker"],
)
def test_without_a_meaning_or_a_lowering_it_is_refused(consume):
    line = "new.fill %b, %b" if consume is buffers_to_values else "new.clear %n, %n"
    made = "%b = tle.alloc : !tle.buffer<4xf32, UB>" if "%b" in line else "%n = arith.constant {value = 1} : i32"
    with pytest.raises((CompileError, InternalError), match=r"new\.") as raised:
        consume(parse(f"tt.func @f() {{\n{made}\n{line}  // k.py:7\ntt.return\n}}"))
    assert raised.value.line == 7
