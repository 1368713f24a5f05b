"""The name, the unit and the size of a thread, and the analyses of units and pipes."""

import pytest
import torch
import triton
import triton.language as tl

import tle
import tle.dsa.ascend as dsa
from ir_text import parse
from tle_codegen import ir, passes
from tle_codegen.analysis.units import Home, home_of, placed_on
from tle_codegen.errors import InternalError
from tle_codegen.passes.threads.pipes import misused_pipes
from tle_codegen.target import AliasAssumptions

SCOPES = """
tt.func @f(%p: !tt.ptr<i32>) {
  tle.scope {role = 'cube', size = 8}
  {
    %one = arith.constant {value = 1} : i32
    tt.store %p, %one
    scf.yield
  }
  tle.scope {role = 'loader', core_mode = 'vector'}
  {
    %id = tle.sub_vec_id : i32
    tt.store %p, %id
    scf.yield
  }
  tt.return
}
"""


def test_threads_keep_their_units_and_sizes_through_text():
    function = parse(ir.print_function(passes.form_threads(parse(SCOPES), AliasAssumptions())))
    (threads,) = (op for op in function.walk() if op.name == "tle.concurrent")
    expected = [("cube", None, 8), ("loader 0", "vector", 1), ("loader 1", "vector", 1)]
    assert ir.Thread.all_of(threads) == [ir.Thread(*thread) for thread in expected]
    assert [placed_on(op) for op in function.walk() if op.name == "tt.store"] == [None, "vector", "vector"]
    with pytest.raises(InternalError, match="a unit and a size"):
        parse(ir.print_function(function).replace("units = (None", "units = ('tensor'"))


@pytest.mark.parametrize(("size", "stores"), [(1, 3), (2, 4)])
def test_a_thread_of_two_vector_cores_runs_each_op_on_both(size, stores):
    function = parse(f"""
        tt.func @f(%p: !tt.ptr<i32>, %n: i32) {{
          tle.concurrent {{threads = ('a',), units = ('vector',), sizes = ({size},)}}
          {{
            %id = tle.sub_vec_id : i32
            tt.store %p, %id
            tt.store %p, %n
            scf.yield
          }}
          tt.return
        }}
    """)
    assert [op.name for op in passes.form_threads(function, AliasAssumptions()).walk()].count("tt.store") == stores


@triton.jit
def misleading_names(out):
    with tle.scope(role="vector_loader"):
        tl.store(out, 1)
    with tle.scope(role="cube"):
        dsa.sync_block_all("all_vector", 3)
        dsa.sync_block_set("vector", "cube", 0)
        dsa.sync_block_wait("vector", "cube", 0)
        tl.store(out + 1, 2)


def test_the_name_of_a_role_places_it_nowhere():
    out = torch.zeros(2, dtype=torch.int32)
    with tle.target("check"):
        misleading_names[(1,)](out)
    assert out.tolist() == [1, 2]


@triton.jit
def namesakes(out):
    with tle.scope(core_mode="vector"):
        tl.store(out, 1)
        with tle.scope(role="vector"):
            tl.store(out + 1, 2)
    with tle.scope(role="vector"):
        tl.store(out, tl.load(out) + 2)


def test_a_role_continues_the_thread_of_the_core_that_it_is_named_after():
    out = torch.zeros(2, dtype=torch.int32)
    with tle.target("check"):
        namesakes[(1,)](out)
    assert out.tolist() == [3, 2]


def test_where_a_product_lives():
    function = parse("""
        tt.func @f(%a: tensor<16x16xf16>, %n: i32) {
          %zero = arith.constant {value = 0.0} : f32
          %zeros = tt.splat %zero : tensor<16x16xf32>
          %sum = scf.for %n, %n, %n, %zeros : tensor<16x16xf32>
          (%i: i32, %outer: tensor<16x16xf32>) {
            %part = scf.for %n, %n, %n, %outer : tensor<16x16xf32>
            (%j: i32, %inner: tensor<16x16xf32>) {
              %product = tt.dot %a, %a, %inner {precision = 'ieee'} : tensor<16x16xf32>
              scf.yield %product
            }
            scf.yield %part
          }
          %narrow = arith.truncf %sum : tensor<16x16xf16>
          %relu = arith.maxnumf %sum, %zeros : tensor<16x16xf32>
          %both = arith.truncf %relu : tensor<16x16xf16>
          %twice = arith.addf %sum, %sum : tensor<16x16xf32>
          tt.return
        }
    """)
    homes = {value.name: home_of(value) for op in function.body.ops[2:] for value in op.results}
    stored = Home.CUBE_IF_STORED
    assert homes == {"sum": Home.L0C, "narrow": Home.CUBE, "relu": stored, "both": stored, "twice": Home.VECTOR}


PIPE = """
tt.func @f(%n: i32) {
  %zero = arith.constant {value = 0} : i32
  %ring = tle.pipe {capacity = 2, name = '', readers = ('r',)} : !tle.pipe
  tle.concurrent {threads = ('a', 'b')}
  {
    %trips = arith.addi %n, %n : i32
    scf.for %zero, %trips, %n
    (%i: i32) {
      tle.pipe_acquire %ring, %i
      tle.pipe_commit %ring, %i
      scf.yield
    }
    scf.yield
  }
  {
    %same = arith.addi %n, %n : i32
    scf.for %zero, %same, %n
    (%j: i32) {
      tle.pipe_wait %ring, %j {reader = 'r'}
      tle.pipe_release %ring, %j {reader = 'r'}
      scf.yield
    }
    EXTRA
    scf.yield
  }
  tt.return
}
"""


@pytest.mark.parametrize(
    ("extra", "always", "if_drained"),
    [
        ([], None, None),
        (["tle.pipe_wait %ring, %n {reader = 'r'}"], None, "not each opened and closed"),
        ([f"tle.pipe_{verb} %ring, %n {{reader = 'r'}}" for verb in ("wait", "release")], None, "not read as often"),
        (["tle.pipe_commit %ring, %n"], "several roles", "several roles"),
    ],
)
def test_unbalanced_pipes_are_found(extra, always, if_drained):
    function = parse(PIPE.replace("    EXTRA\n", "".join(f"{line}\n" for line in extra)))
    for must_drain, expected in [(False, always), (True, if_drained)]:
        note = next(misused_pipes(function, must_drain), None)
        assert expected in note.message if expected else note is None
