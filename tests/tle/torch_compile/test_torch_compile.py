"""A user's kernel under ``torch.compile``. Most cases stop at AOTAutograd, since Inductor's C++ takes seconds."""

import pytest
import torch
import triton
import triton.language as tl
from torch._dynamo.testing import AotEagerAndRecordGraphs
from torch._dynamo.utils import counters
from triton.tools.tensor_descriptor import TensorDescriptor

import tle
import tle.dsa.ascend as dsa


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


@pytest.fixture
def place(request):
    return "cuda" if "cuda" in request.config.getoption("--target") else "cpu"


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr, SPACE: tl.constexpr = dsa.UB):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = dsa.to_buffer(tl.load(x + offsets, offsets < n, 0), SPACE)
    tl.store(out + offsets, dsa.to_tensor(tile) * factor, offsets < n)


def scaled(kernel, x, factor=2.0, **options):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out, x.numel(), factor, **options)
    return out


def timer(run, quantiles):
    run()
    return [1.0] * 3


CONFIGS = [triton.Config({"BLOCK": size}, pre_hook=lambda arguments: None) for size in (16, 32)]
BY_SIZE = triton.heuristics({"BLOCK": lambda meta: 16 if meta["n"] < 1000 else 64})
KERNELS = {
    "direct": (scale, {"BLOCK": 16, "SPACE": dsa.UB, "multibuffer": True, "num_warps": 2}),
    "triton.autotune": (triton.autotune(CONFIGS, ["n"], do_bench=timer)(scale), {}),
    "tle.autotune": (tle.autotune(CONFIGS, ["n"], do_bench=timer)(scale), {}),
    "derived": (tle.autotune([], [], do_bench=timer)(scale), {}),
    "heuristics": (BY_SIZE(scale), {}),
    "tuned heuristics": (triton.autotune([triton.Config({}, num_warps=2)], [])(BY_SIZE(scale)), {}),
}


@pytest.mark.parametrize("name", KERNELS)
def test_one_graph_serves_every_size(name, place):
    kernel, options = KERNELS[name]
    step = torch.compile(
        lambda x: scaled(kernel, x + 1, **options) - x, backend="aot_eager", fullgraph=True, dynamic=True
    )
    for size, stance in ((40, "default"), (97, "fail_on_recompile")):
        x = torch.randn(size, device=place)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(step(x), x + 2)


def as_operator(name, kernel, options):
    @torch.library.triton_op(f"test_tle::{name}", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return scaled(torch.library.wrap_triton(kernel), x, **options)

    double.register_autograd(lambda context, gradient: double(gradient.contiguous()))
    return double


@pytest.mark.parametrize("name", ["direct", "triton.autotune", "derived"])
def test_a_triton_op_runs_forward_and_backward(name, place):
    double = as_operator(name.replace(".", "_"), *KERNELS[name])
    step = torch.compile(lambda x: double(x * x).sum(), backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (40, 97):
        x = torch.randn(size, device=place, requires_grad=True)
        step(x).backward()
        torch.testing.assert_close(x.grad, 4 * x.detach())


# Most of Inductor's time would go into probing for vector instructions, and compiling their headers.
@torch._inductor.config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False})
def test_inductor_orders_launches_among_its_own_kernels(place):
    double = as_operator("inductor", *KERNELS["direct"])

    def step(x, cache, factor):
        before = cache.sum()
        scale[(triton.cdiv(x.numel(), 16),)](x + 1, cache[1], x.numel(), factor, 16)
        return double(cache - before)

    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    for size, factor in ((40, 0.5), (97, 3.0)):
        x, cache = torch.randn(size, device=place), torch.randn(3, size, device=place)
        expected_cache = cache.clone()
        torch.testing.assert_close(compiled(x, cache, factor), step(x, expected_cache, factor))
        torch.testing.assert_close(cache, expected_cache)


@tle.jit
def gather_or_count(tensors, index, counts, COUNTS: tl.constexpr):
    chosen = tl.load(index + tl.arange(0, 4))
    tl.store(tensors[1] + tl.arange(0, 4), tl.load(tensors[0] + chosen))
    if COUNTS:
        tl.atomic_add(counts + chosen, 1)


@pytest.mark.parametrize(("counts", "written"), [(False, [4]), (True, [4, 9])])
def test_only_what_the_kernel_writes_counts_as_written(counts, written, place):
    def step(x, index, total):
        out = x.new_empty(4)
        gather_or_count[(1,)]((x, out), index, total, counts)
        return out

    backend = AotEagerAndRecordGraphs()
    x, index, total = torch.randn(8), torch.tensor([7, 0, 0, 2]), torch.zeros(9, dtype=torch.int32)
    x, index, total = x.to(place), index.to(place), total.to(place)
    assert torch.equal(torch.compile(step, backend=backend, fullgraph=True)(x, index, total), x[index])
    (launch,) = backend.graphs[0].graph.find_nodes(op="call_function", target=torch.ops.tle.launch.default)
    assert [node.meta["example_value"].numel() for node in launch.args[1]] == written
    assert total.sum() == 4 * counts


def test_an_autograd_function_may_launch_in_both_passes(place):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return scaled(scale, x, 3.0, BLOCK=16)

        @staticmethod
        def backward(context, gradient):
            return scaled(scale, gradient.contiguous(), 3.0, BLOCK=16)

    x = torch.randn(40, device=place, requires_grad=True)
    torch.compile(lambda x: Triple.apply(x.sin()), backend="aot_eager", fullgraph=True)(x).sum().backward()
    torch.testing.assert_close(x.grad, 3 * x.detach().cos())


@triton.jit
def negate(x):
    return -x


@tle.jit
def map_tile(source, target, function: tl.constexpr, dtype: tl.constexpr):
    target.store([0, 0], function(source.load([0, 0]).to(dtype)).to(tl.float32))


def test_descriptors_functions_and_dtypes_are_arguments(place):
    def step(x):
        out = torch.empty_like(x)
        source, target = TensorDescriptor.from_tensor(x * 2, [8, 16]), TensorDescriptor.from_tensor(out, [8, 16])
        map_tile[(1,)](source, target, negate, tl.float16)
        return out + 1

    x = torch.randn(8, 16, device=place)
    result = torch.compile(step, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(result, 1 - (x * 2).half().float())


def test_the_target_is_chosen_when_the_graph_runs():
    def step(x):
        scale[(1,)](x, x, 16, 2.0, 16)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    with tle.target("check"), pytest.raises(tle.CheckError, match="out-of-bounds"):
        compiled(torch.ones(8))


def test_a_write_that_the_graph_does_not_know_is_an_error():
    @triton.jit
    def reads(x):
        return tl.load(x)

    @triton.jit
    def writes(x):
        return tl.atomic_add(x, 1.0)

    helper = reads

    @triton.jit
    def kernel(x, out):
        tl.store(out, helper(x))

    compiled = torch.compile(lambda x, out: kernel[(1,)](x, out), backend="aot_eager", fullgraph=True)
    compiled(torch.ones(1), torch.ones(1))
    helper = writes
    with pytest.raises(tle.LaunchError, match="writes `x`, which it did not when"):
        compiled(torch.ones(1), torch.ones(1))


def test_dynamo_stays_out_of_the_compiler_where_it_cannot_capture_a_launch():
    def step(x):
        out = torch.empty_like(x)
        ready = tle.compile(scale, x, out, 6, 2.0, 6, target="cpu")
        ready[(1,)](x, out, 6, 2.0)
        scale.warmup(x, out, 6, 2.0, 7, grid=(1,))
        return out + 1

    counters.clear()
    assert torch.compile(step, backend="eager")(torch.ones(6)).tolist() == [3] * 6
    assert counters["frames"]["total"] < 15


def test_a_read_sees_a_write_through_another_view(place):
    @tle.jit
    def write_then_read(first, second, out):
        tl.store(first + 1, 5.0)
        tl.store(out, tl.load(second))

    def step(x):
        y, out = x + 1, x.new_empty(1)
        write_then_read[(1,)](y, y[1:], out)
        return out

    assert torch.compile(step, backend="aot_eager", fullgraph=True)(torch.zeros(4, device=place)).item() == 5


def test_a_launch_in_a_custom_op_can_be_exported(place):
    @torch.library.custom_op("tle_tests::exported", mutates_args=())
    def exported(x: torch.Tensor) -> torch.Tensor:
        return scaled(scale, x, BLOCK=16)

    exported.register_fake(torch.empty_like)

    class Model(torch.nn.Module):
        def forward(self, x):
            return exported(x) + 1

    x = torch.arange(20.0, device=place)
    assert torch.equal(torch.export.export(Model(), (x,)).module()(x), x * 2 + 1)
