"""The roles that Hopper's scheduler derives: their form, and their numbers in the checker or on a GPU."""

import math
import os
import re
import warnings
from unittest import mock

import pytest
import torch

import plain_loops as kernels
import tle
from generated.compare import defined, launch
from generated.kernels import generate
from generated.model import expected_outputs
from gpu.interpreted import context_for, scheduled
from gpu.test_hopper_numbers import fresh, hopper  # noqa: F401
from helpers import Output, line_of
from operators import plans_for
from tensor_cores import small
from tle.runtime.dispatcher import Dispatcher
from tle.runtime.launch import observe_launches
from tle_codegen import ir

F16, F32, I32 = torch.float16, torch.float32, torch.int32
CLOSE = {"rtol": 4e-3, "atol": 4e-3}


class Scheduled:
    def __init__(self, kernel, *args, **options):
        self.context = context_for("cuda:90", **options)
        args = [torch.empty(0, dtype=arg) if isinstance(arg, torch.dtype) else arg for arg in args]
        self.function = scheduled(Dispatcher.of(kernel, "cuda:90").source(args, {}).function, self.context)
        self.remarks = "\n".join(remark.message for remark in self.context.remarks)
        starts = [op for op in self.function.walk() if op.name == "tle.concurrent"]
        self.roles = {thread[::2]: role for op in starts for thread, role in zip(ir.Thread.all_of(op), op.regions)}
        self.pipes = [op for op in self.function.walk() if op.name == "tle.pipe"]

    def innermost_loops(self, role):
        """The pipe ops, dots and waits for dots of each."""
        loops = [op for op in self.roles[role].walk() if op.name == "scf.for"]
        return [
            " ".join(
                f"wait({op.attrs['pending']})" if op.name == "tle.wait" else op.name.split("_")[-1]
                for op in loop.walk()
                if op.name in ("tle.async_dot", *ir.ops.PIPE_OPS) or op.attrs.get("queue") == "dots"
            )
            for loop in loops
            if not any(loop in other.ancestors() for other in loops)
        ]


def product(rows=128, columns=256, stages=3, scales=None, **options):
    return Scheduled(kernels.product, F16, F16, scales, F32, 304, 160, rows, columns, stages, **options)


def test_a_product_gets_a_producer_and_keeps_one_dot_queued_behind_another():
    derived = product()
    assert list(derived.roles) == [("producer", 4), ("consumer", 8)]
    assert derived.innermost_loops(("consumer", 8)) == ["wait dot wait(1) release"]
    assert [(pipe.attrs["capacity"], len(pipe.operands)) for pipe in derived.pipes] == [(3, 2)]
    assert derived.context.is_persistent


def test_the_remarks_say_which_lines_each_role_runs():
    producer, consumer, grid = product().remarks.splitlines()[:3]
    copies, multiplies = (str(line_of(kernels.product, f"# {word}")) for word in ("copies", "multiplies"))
    assert "`producer`" in producer and copies in producer and multiplies not in producer
    assert "`consumer`" in consumer and multiplies in consumer and copies not in consumer
    assert "is persistent" in grid


def test_with_two_stages_a_consumer_holds_only_one_slot():
    assert product(stages=2).innermost_loops(("consumer", 8)) == ["wait dot wait(0) release"]


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"schedule": False}, "`schedule=False`"),
        ({"rows": 64, "columns": 256}, "bound by memory"),
        ({"rows": 128, "columns": 128}, "several programs fit"),
        ({"columns": 128, "stages": 8, "num_warps": 4}, "`num_warps` is 4"),
        ({"scales": F32}, "registers for each thread"),
    ],
)
def test_a_loop_that_would_not_gain_is_left_alone_with_the_reason(keywords, reason):
    derived = product(**keywords)
    assert not derived.roles and not derived.context.is_persistent
    assert reason in derived.remarks


def test_the_four_warps_of_a_config_are_ignored_if_they_would_spill():
    assert list(product(num_warps=4).roles) == [("producer", 4), ("consumer", 8)]


@pytest.mark.falls_back(match="not pipelined")
def test_a_copy_of_what_the_loop_stores_is_not_made_ahead(hopper):  # noqa: F811
    derived = Scheduled(kernels.recurrence, F16, F16, 2)
    assert not derived.roles
    assert derived.context.remarks[0].location.line == line_of(kernels.recurrence, "# stale")
    x, weights = small((3, 128, 128), F16, hopper), small((32, 128), F16, hopper).clamp(-1, 1)
    fresh(kernels.recurrence)[(1,)](x, weights, 2)
    assert torch.equal(x[2], (x[:2, :, :32].float().sum(0) @ weights.float()).half())


@pytest.mark.parametrize(("depth", "is_scaled"), [(0, False), (32, False), (160, False), (96, True)])
def test_a_persistent_grid_runs_every_program_once(hopper, depth, is_scaled):  # noqa: F811
    a, b = small((2, 144, depth), F16, hopper), small((depth, 256), F16, hopper)
    scales, columns = (small((3,), F32, hopper), 128) if is_scaled else (None, 256)
    c = Output((2, 144, 256), device=hopper)
    compiled = fresh(kernels.product)[2, 256 // columns, 2](a, b, scales, c.tensor, 144, depth, 128, columns, 3)
    assert "is persistent" in str(compiled.remarks)
    c.check(a.float() @ (b * scales.repeat_interleave(32)[:, None] if is_scaled else b).float())


def test_two_loops_share_their_rings_and_the_softmax_overlaps_the_last_dot():
    derived = Scheduled(kernels.causal, F16, F16, F16, F32)
    assert [pipe.attrs["capacity"] for pipe in derived.pipes] == [1, 2, 2]
    assert derived.innermost_loops(("consumer", 8)) == ["wait dot wait dot wait(1) release wait(0) release"] * 2
    assert "programs may differ in how long they run" in derived.remarks


def weights_of(scores):
    return (scores * math.log(2)).softmax(-1)


def test_causal_attention(hopper):  # noqa: F811
    q, k, v = (torch.randn(3, 256, 128, device=hopper) / 2).half()
    out = Output((256, 128), device=hopper)
    fresh(kernels.causal)[(2,)](q, k, v, out.tensor)
    is_later = torch.ones(256, 256, device=hopper).triu(1).bool()
    out.check(weights_of((q.float() @ k.float().T).masked_fill(is_later, -math.inf)) @ v.float(), **CLOSE)


def test_a_wide_accumulator_is_split_by_columns_and_the_leader_passes_the_weights_on():
    derived = Scheduled(kernels.gathered, F16, F16, None, I32, F32, F32, 96)
    assert list(derived.roles) == [("producer", 4), ("leader", 4), ("follower", 4)]
    assert derived.innermost_loops(("leader", 4)) == [
        "wait release wait dot wait(0) acquire commit dot wait(0) release"
    ]
    assert derived.innermost_loops(("follower", 4)) == ["wait release wait dot wait(0) release"]
    dots = [op.result.shape for op in derived.function.walk() if op.name == "tle.async_dot"]
    assert dots == [(64, 32), (64, 256), (64, 256)]


def test_an_op_that_needs_whole_rows_keeps_the_columns_together():
    derived = Scheduled(kernels.gathered, F16, F16, None, I32, F32, F32, 96, True)
    assert not derived.roles
    assert derived.context.remarks[0].location.line == line_of(kernels.gathered, "# needs whole rows")


@pytest.mark.parametrize("is_quantised", [False, True])
def test_gathered_attention(hopper, is_quantised):  # noqa: F811
    q, table = (torch.randn(192, 512, device=hopper) / 16).half(), small((50, 512), F16, hopper)
    indices, scales = torch.randint(-5, 50, (3, 96), dtype=I32, device=hopper), torch.rand(50, 4, device=hopper)
    out, totals = Output((3, 64, 512), device=hopper), Output((3, 64), device=hopper)
    stored = (table.to(torch.float8_e4m3fn), scales) if is_quantised else (table, None)
    compiled = fresh(kernels.gathered)[(3,)](q, *stored, indices, out.tensor, totals.tensor, 96)
    assert "`follower`" in str(compiled.remarks)
    keys = (table * scales.repeat_interleave(128, 1) if is_quantised else table).half().float()[indices.long()]
    scores = (q.float().view(3, 64, 512) @ keys.mT).masked_fill(indices[:, None] < 0, -math.inf)
    out.check(weights_of(scores) @ keys, **CLOSE)
    totals.check(scores.exp2().sum(-1), **CLOSE)


def test_a_result_that_does_not_fit_beside_the_sums_is_made_half_of_the_rows_at_a_time(hopper):  # noqa: F811
    derived = product(256, 128, scales=F32)
    assert derived.innermost_loops(("consumer", 8)) == ["wait dot wait(0) dot wait(0) release"]
    a, b, scales = small((304, 96), F16, hopper), small((96, 128), F16, hopper), small((3,), F32, hopper)
    c = Output((304, 128), device=hopper)
    fresh(kernels.product)[(2,)](a, b, scales, c.tensor, 304, 96, 256, 128, 3)
    c.check(a.float() @ (b * scales.repeat_interleave(32)[:, None]).float())


@pytest.mark.parametrize(("rows", "columns", "scales", "count"), [(256, 128, F32, 2), (128, 256, None, 0)])
def test_warpgroups_take_turns_only_if_they_work_on_each_result(rows, columns, scales, count):
    compiled = tle.compile(kernels.product, F16, F16, scales, F32, 304, 160, rows, columns, 3, target="cuda:90")
    steps = " ".join(re.findall(r"bar\.(?:sync|arrive)|wgmma\.(?:fence|commit)", compiled.asm["ptx"]))
    assert steps.count("bar.sync wgmma.fence wgmma.commit bar.arrive") == count
    assert steps.count("bar.arrive") == count + bool(count)


def test_a_producer_loads_the_next_indices_and_starts_its_copies_before_it_converts():
    launches = []
    q, cache = torch.empty(16, 1, 64, 576, dtype=torch.bfloat16), torch.empty(16, 64, 1, 656, dtype=torch.uint8)
    with plans_for("cuda:90"), tle.target("check"), observe_launches(launches.append):
        tle.ops.sparse_mla_decode(q, cache, torch.empty(16, 1, 256, dtype=I32), 0.5)
    (found,) = launches
    source = Dispatcher.of(found.kernel, "cuda:90").source(found.args, found.kwargs)
    writes = (op for op in scheduled(source.function, context_for("cuda:90")).walk() if op.name == "tle.write")
    (write,) = (op for op in writes if op.attrs.get("layout"))
    before = write.parent.ops[: write.parent.ops.index(write)]
    assert any(op.name == "tle.async_copy" for op in before)
    assert any(op.name == "tt.load" and "level" in op.attrs for op in before)


def test_a_producer_that_converts_needs_no_scratch_and_no_barrier():
    types = F16, torch.float8_e4m3fn, F32, I32, F32, F32
    compiled = tle.compile(kernels.gathered, *types, 96, target="cuda:90")
    assert "`producer` has 4 warps with" in str(compiled.remarks)
    producer = compiled.asm["ttgir"].partition("default {")[2].partition("partition0")[0]
    assert "tt.load" in producer and "wgmma" not in producer
    assert "convert_layout" not in producer
    assert "ld.global.v2.b32" in compiled.asm["ptx"] and "ld.global.b8" not in compiled.asm["ptx"]


@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_generated_loops_get_roles_and_agree_with_the_model(hopper, seed):  # noqa: F811
    """In seed 2, the first dot is too narrow for two warpgroups, and only the leader makes it."""
    case, launched = generate(seed, "cuda:90"), []
    with defined(case) as kernel, observe_launches(lambda launch: launched.append(launch.compiled) or True):
        with warnings.catch_warnings(), mock.patch.dict(os.environ, TLE_STRICT="0"):
            warnings.simplefilter("ignore", tle.KernelWarning)
            outputs = launch(kernel, case, hopper)
    assert "the derived role" in str(launched[0].remarks)
    assert all((outputs[name] == expected).all() for name, expected in expected_outputs(case).items())
