"""A slot that a role holds keeps its contents across signals to other pipes, if its writer holds it too."""

import pytest

from ir_text import parse
from tle_codegen.analysis.snapshots import Snapshots

#: Two pipes share a ring, and each hands over one half of its columns.
HALVES = """
tt.func @f(%i: i32, %j: i32, %t: tensor<8xf32>) {
  %zero = arith.constant {value = 0} : i32
  %two = arith.constant {value = 2} : i32
  %eight = arith.constant {value = 8} : i32
  %at = arith.remui %i, %two : i32
  %elsewhere = arith.remui %j, %two : i32
  %ring = tle.alloc : !tle.buffer<2x16xf32, UB>
  %low = tle.subview %ring, %at, %zero {strides = (1,)} : !tle.buffer<8xf32, UB>
  %high = tle.subview %ring, %at, %eight {strides = (1,)} : !tle.buffer<8xf32, UB>
  %stray = tle.subview %ring, %elsewhere, %zero {strides = (1,)} : !tle.buffer<8xf32, UB>
  %p = tle.pipe %ring {capacity = 2, name = '', readers = ('r',)} : !tle.pipe
  %q = tle.pipe %ring {capacity = 2, name = '', readers = ('r',)} : !tle.pipe
  tle.concurrent {threads = ('a', 'b')}
  {
    tle.pipe_acquire %p, %i
    tle.write %t, FIRST
    tle.pipe_commit %p, %i
    tle.pipe_acquire %q, %i
    tle.write %t, SECOND
    tle.pipe_commit %q, %i
    scf.yield
  }
  {
    tle.pipe_wait %p, %i {reader = 'r'}
    tle.pipe_wait %q, %i {reader = 'r'}
    %read = tle.to_tensor %low : tensor<8xf32>
    tle.pipe_release RELEASED, %i {reader = 'r'}
    %sum = arith.addf %read, %t : tensor<8xf32>
    scf.yield
  }
  tt.return
}
"""


@pytest.mark.parametrize(
    "first, second, released, holds",
    [
        ("%low", "%high", "%q", True),
        ("%low", "%high", "%p", False),
        ("%high", "%low", "%q", False),
        ("%low", "%low", "%q", False),
        ("%stray", "%high", "%q", False),
    ],
)
def test_only_its_own_pipe_gives_a_slot_away(first, second, released, holds):
    function = parse(HALVES.replace("FIRST", first).replace("SECOND", second).replace("RELEASED", released))
    read, user = (op for op in function.walk() if op.name in ("tle.to_tensor", "arith.addf"))
    assert Snapshots(function).still_holds(read, user) == holds
