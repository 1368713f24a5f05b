"""The checker runs Hopper's schedules, and finds any wait, barrier or fence that is taken out of one."""

import pytest
import torch
import triton
import triton.language as tl

import tensor_cores as kernels
import tle
import tle.dsa.ascend as dsa
from gpu.interpreted import context_for, scheduled
from helpers import Output, line_of
from tle.runtime.dispatcher import Dispatcher
from tle_codegen import ir, pipeline
from tle_codegen.check import run_function
from tle_codegen.gpu.context import WITHOUT_TMA
from tle_codegen.gpu.lowering import PASSES


def halves(*shape):
    return kernels.small(shape, torch.float16, "cpu")


@triton.jit
def shifted_rows(x, steps):
    cells = kernels.tile(x, tl.arange(0, 16), tl.arange(0, 64), 64)
    row = dsa.alloc([16, 64], tl.float32, dsa.L1)
    for step in dsa.pipeline(0, steps, num_stages=3):
        dsa.copy(cells + step * 1024, row)  # here
        tl.store(cells + (step + 1) * 1024, dsa.to_tensor(row) + 1)


def schedule(kernel, *args, tma=False):
    """The scheduled function, and what runs a function on fresh copies of the arguments."""
    source = Dispatcher.of(kernel, "cuda:90").source(args, {})
    values = dict(zip(kernel.arg_names, args))

    def run(function):
        arguments = [values[parameter.name] for parameter in source.parameters]
        arguments = [value.clone() if isinstance(value, torch.Tensor) else value for value in arguments]
        run_function(function, (1,), arguments, is_scheduled=True)
        return arguments

    return scheduled(source.function, context_for("cuda:90", **{WITHOUT_TMA: not tma})), run


CASES = {
    "pipeline": lambda: (kernels.matmul, halves(5, 64, 32), halves(5, 32, 64), torch.zeros(64, 64), 5, 64, 64, 32, 3),
    "ring": lambda: (kernels.ring_by_hand, halves(8, 64, 64), halves(8, 64, 64), torch.zeros(64, 64), 5),
    "overwritten": lambda: (kernels.overwritten, halves(64, 64), halves(64, 64), torch.zeros(64, 64)),
    "roles": lambda: (kernels.roles, halves(5, 128, 64), halves(5, 64, 128), torch.zeros(128, 128), 5, 2),
    "global": lambda: (shifted_rows, torch.zeros(6, 1024), 5),
}
KINDS = {
    "wait for copies": lambda op: op.name == "tle.wait" and op.attrs["queue"] == "copies",
    "wait for dots": lambda op: op.name == "tle.wait" and op.attrs["queue"] == "dots",
    **{name: lambda op, name=name: op.name == name for name in ("tt.barrier", "tle.fence", "tle.dot_result")},
    **{name: lambda op, name=name: op.name == name for name in sorted(ir.ops.PIPE_OPS)},
}


class Without(ir.Rewriter):
    def __init__(self, is_removed):
        super().__init__()
        self.is_removed = is_removed

    def rewrite(self, op):
        return self.mapped(op.operands)[: len(op.results)] if self.is_removed(op) else super().rewrite(op)


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        *(("pipeline", kind) for kind in KINDS if "pipe_" not in kind),
        *(("roles", kind) for kind in KINDS if kind not in ("wait for copies", "tt.barrier")),
        *((case, kind) for case in ("ring", "overwritten") for kind in KINDS if "pipe_" not in kind),
    ],
)
def test_the_checker_misses_no_kind_of_wait_or_barrier(case, kind):
    function, run = schedule(*CASES[case]())
    run(function)
    with pytest.raises(tle.CheckError) as raised:
        run(Without(KINDS[kind]).run(function))
    assert raised.value.line


@pytest.mark.parametrize(
    ("case", "queue"), [("pipeline", "loads"), ("pipeline", "stores"), ("ring", "loads"), ("roles", "stores")]
)
def test_the_checker_misses_no_wait_for_tma(case, queue):
    function, run = schedule(*CASES[case](), tma=True)
    run(function)
    with pytest.raises(tle.CheckError, match="race"):
        run(Without(lambda op: op.name == "tle.wait" and op.attrs["queue"] == queue).run(function))


def test_the_checker_misses_no_fence_before_a_store_and_no_wait_for_a_filled_slot():
    for case, name in [("pipeline", "tle.fence"), ("roles", "tle.pipe_wait")]:
        function, run = schedule(*CASES[case](), tma=True)
        with pytest.raises(tle.CheckError):
            run(Without(KINDS[name]).run(function))


def test_each_wait_and_barrier_of_a_pipelined_loop_is_needed_and_lets_no_more_run():
    function, run = schedule(*CASES["pipeline"]())
    (loop,) = (op for op in function.walk() if op.name == "scf.for")
    found = [op for op in loop.walk() if op.name in ("tle.wait", "tt.barrier", "tle.fence")]
    assert len(found) == 5
    for op in found:
        with pytest.raises(tle.CheckError, match="race"):
            run(Without(lambda other, op=op: other is op).run(function))
    for wait in (op for op in found if op.name == "tle.wait"):
        wait.attrs["pending"] += 1
        with pytest.raises(tle.CheckError, match="race"):
            run(function)
        wait.attrs["pending"] -= 1


def test_the_checker_sees_buffers_that_share_bytes_while_both_are_live():
    function, run = schedule(*CASES["pipeline"]())
    for op in function.walk():
        if op.name == "tle.alloc":
            op.attrs["address"] = 0
    with pytest.raises(tle.CheckError, match="race"):
        run(function)


@pytest.mark.falls_back(match="may read what the loop has written")
class TestALoopThatReadsWhatItWrote:
    def test_has_barriers_that_the_checker_needs(self):
        function, run = schedule(*CASES["global"]())
        assert run(function)[0][:, 0].tolist() == [0, 1, 2, 3, 4, 5]
        loop = next(op for op in function.walk() if op.name == "scf.for")
        first = next(op for op in loop.walk() if op.name == "tt.barrier")
        with pytest.raises(tle.CheckError, match="race"):
            run(Without(lambda op: op is first).run(function))

    def test_is_left_alone_by_the_pipeliner_itself(self):
        context = context_for("cuda:90")
        names = ("form_threads", "resolve_buffers", "claim_buffers", "select_copies", "multi_buffer")
        function = Dispatcher.of(shifted_rows, "cuda:90").source((torch.zeros(16), 5), {}).function
        function = pipeline.run_passes([step for step in PASSES if step.name in names], function, context)
        assert not any(op.attrs.get("stages") for op in function.walk())
        assert [remark.location.line for remark in context.remarks] == [line_of(shifted_rows, "# here")]


@pytest.mark.parametrize("steps", [0, 2, 7])
def test_loading_indices_ahead_changes_no_result(steps):
    rows = max(steps, 1) * 64
    a, b, indices = halves(64, 64), halves(rows, 64), torch.randint(rows, (rows,), dtype=torch.int32)
    function, run = schedule(kernels.late_release, a, b, Output((64, 64)).tensor, indices, steps)
    expected = a.float() @ b[indices[indices.long()].long()].float().view(-1, 64, 64)[:steps].sum(0)
    assert torch.equal(run(function)[2], expected)
    assert {op.attrs.get("level") for op in function.walk()} >= {1, 2}
