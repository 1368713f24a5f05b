"""Tests as a project for Ascend would write them. ``test_stand_in.py`` runs them in a process with the stand-in."""

import copy
import io
import subprocess
import sys
import threading

import pytest
import torch
import torch_npu
import triton
import triton.language as tl

import tle


@triton.jit
def add_to(x, total, N: tl.constexpr):
    offsets = tl.arange(0, N)
    tl.store(total + offsets, tl.load(total + offsets) + tl.load(x + offsets))


@pytest.mark.parametrize("target", ["cpu", "check", "sim"])
def test_a_kernel_runs_on_the_chosen_target(target):
    x, total = torch.arange(12.0).npu(), torch.ones(2, 12, device="npu:0")
    with tle.target(target):
        assert add_to[(1,)](x, total[1], 12).target.startswith(target)
    assert total.cpu().tolist() == [[1] * 12, list(range(1, 13))]


def test_moving_copies_only_between_devices():
    host = torch.zeros(4)
    x = host.npu()
    before = x.cpu()
    add_to[(1,)](torch.ones_like(x), x.npu().to("npu"), 4)
    assert (host.sum(), before.sum(), x.sum()) == (0, 0, 4)
    assert (x * 2).is_npu and x.device == torch.device("npu", 0) and not host.is_npu


def test_a_host_tensor_is_refused_by_name():
    with pytest.raises(tle.LaunchError, match="`x` is on cpu, and add_to is launched on npu:0"):
        add_to[(1,)](torch.ones(4), torch.ones(4).npu(), 4)


def test_a_small_overrun_passes_as_on_an_npu_but_not_in_the_checker():
    x, total = torch.ones(10).npu(), torch.zeros(12).npu()
    with tle.target("sim"), pytest.warns(tle.KernelWarning, match="outside `x`"):
        add_to[(1,)](x, total, 12)
    assert total[:10].tolist() == [1] * 10
    with tle.target("check"), pytest.raises(tle.CheckError, match="element 10 of `x`"):
        add_to[(1,)](x, total, 12)


def test_the_simulator_lets_a_kernel_read_just_before_a_tensor_but_not_write():
    @triton.jit
    def shift(x, out, TO: tl.constexpr):
        offsets = tl.arange(0, 4)
        tl.store(out + offsets + TO, tl.where(offsets == 0, 0, tl.load(x + offsets - 1)))

    x, out = torch.arange(1, 5).npu(), torch.ones(4).long().npu()
    with tle.target("sim"), pytest.warns(tle.KernelWarning, match="reaches outside"):
        shift[(1,)](x, out, 0)
        with pytest.raises(tle.CheckError, match="8 bytes before `out`"):
            shift[(1,)](x, out, -1)
    assert out.tolist() == [0, 1, 2, 3]


def test_not_flips_bits_as_in_the_fork_once_torch_npu_is_imported(monkeypatch):
    @triton.jit
    def flip(x):
        tl.store(x, not tl.load(x))

    x = torch.tensor([5]).npu()
    with monkeypatch.context() as before, pytest.raises(tle.CompileError, match="takes a boolean"):
        before.delitem(sys.modules, "torch_npu")
        flip[(1,)](x)
    with pytest.warns(tle.KernelWarning, match="flips the bits"):
        flip[(1,)](x)
    assert x.item() == ~5


OPERATIONS = [
    lambda x: x.T.contiguous().view(-1)[3:9] // 0.3,
    lambda x: x[x > 0].sort().values,
    lambda x: torch.cat([x, x.flip(0)]).bfloat16().softmax(-1),
    lambda x: x.view(torch.int32).nonzero(),
    lambda x: torch.nn.functional.conv1d(x[None], x[None, :, :3]),
    lambda x: torch.nn.functional.layer_norm(x.bfloat16(), [6], x[0].bfloat16(), x[1].bfloat16()).float(),
    lambda x: x.clone().index_put_([torch.tensor([0, 2])], x[1]),
    lambda x: torch.add(x, 1, out=x.new_empty(0)),
    lambda x: torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2)).conj() * 2),
    lambda x: torch.tensor(x.tolist(), device=x.device).to("cpu", non_blocking=True),
    lambda x: torch.ones(3, pin_memory=x.is_npu).to(x.device) + torch.arange(3, device=x.device),
    lambda x: torch.rand(3, device=x.device, generator=torch.Generator(x.device).manual_seed(1)),
    lambda x: copy.deepcopy(x[1:]),
    lambda x: x.int() % 3 + torch.tensor([1], pin_memory=x.is_npu).to(x.device),
]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_operators_compute_what_the_cpu_does(operation, mode):
    x = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    moved = x.npu()
    with mode():
        torch.testing.assert_close(operation(moved).cpu(), operation(x))


def test_operators_take_the_dtypes_that_the_vendors_do():
    x = torch.tensor([1, 65535], dtype=torch.uint16).npu()
    assert ((x + x).tolist(), (x + x).dtype, x.max().item()) == ([2, 65534], torch.uint16, 65535)
    assert torch.rand(3, dtype=torch.int32, device="npu").tolist() == [0] * 3
    assert torch.zeros(1, dtype=torch.int8).npu().fill_(257).item() == 1
    assert ((x > 0) - (x > 1)).tolist() == [True, False]
    assert torch.randint(-9, 9, [64], dtype=torch.bool, device="npu").any()
    with pytest.warns(match="no float64"):
        assert (x.double().dtype, x.cpu().double().npu().dtype) == (torch.float32, torch.float64)


def test_narrow_floats_are_rounded_once():
    x = torch.linspace(0.1, 9, 200).bfloat16()
    assert torch.equal(x.npu()[::2].rsqrt().cpu(), x[::2].float().rsqrt().bfloat16())
    assert torch.equal(x.npu()[::2].rsqrt_().cpu(), x[::2].float().rsqrt().bfloat16())


def test_an_operator_s_error_is_a_python_exception():
    with pytest.raises(IndexError):
        torch.ones(3).npu()[torch.tensor([5]).npu()]
    with pytest.raises(RuntimeError):
        torch.ones(3).npu().view(2)


def test_tensors_are_saved_and_loaded():
    torch.save(torch.arange(3).npu(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded.is_npu and loaded.tolist() == [0, 1, 2]


def test_a_model_trains_with_a_kernel_in_its_backward_pass():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)

        @staticmethod
        def backward(context, gradient):
            total = torch.zeros(4, device="npu") + gradient
            add_to[(1,)](gradient.contiguous(), total, 4)
            return total

    layer = torch.nn.Linear(3, 4).npu()
    Double.apply(layer(torch.ones(3, device="npu"))).sum().backward()
    assert layer.weight.grad.is_npu and layer.weight.grad.tolist() == [[2] * 3] * 4
    with torch.autocast("npu", torch.bfloat16):
        assert layer(torch.ones(3, device="npu")).dtype == torch.bfloat16


def test_the_device_can_be_the_default_and_works_in_threads():
    with torch.device("npu"):
        made = [torch.zeros(2) + 1]
    thread = threading.Thread(target=lambda: made.append(torch.ones(2, device="npu")))
    thread.start()
    thread.join()
    assert [(tensor.is_npu, tensor.tolist()) for tensor in made] == [(True, [1, 1])] * 2


def test_a_compiled_function_launches_kernels():
    @torch.compile(fullgraph=True)
    def step(x):
        total = torch.ones(4, device=x.device)
        add_to[(1,)](x * 2, total, 4)
        return total

    assert step(torch.ones(4).npu()).tolist() == [3] * 4


def test_streams_and_events():
    side, start, end = torch.npu.Stream(), torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    start.record()
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert torch_npu.npu.current_stream() == side
        torch.ones(1).pin_memory().npu().record_stream(side)
        side.record_event(end)
    torch.npu.synchronize()
    torch.accelerator.synchronize()
    assert torch.npu.current_stream() == torch.npu.default_stream() != side
    assert end.query() and start.elapsed_time(end) > 0


def test_a_graph_runs_at_each_replay_and_not_at_its_capture():
    x, total, graph = torch.ones(4).npu(), torch.zeros(4).npu(), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        add_to[(1,)](x * 2, total, 4)
        result = total + 1
        with pytest.raises(RuntimeError, match="while a graph is being captured"):
            result[0].item()
    assert total.tolist() == [0] * 4
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
    assert (total.tolist(), result.tolist()) == ([14] * 4, [15] * 4)


@pytest.mark.parametrize(
    ("target", "chip", "cores"), [("cpu", "Ascend910B4", 20), ("sim:Ascend910B1", "Ascend910B1", 24)]
)
def test_the_driver_describes_the_chip(target, chip, cores):
    driver = triton.runtime.driver.active
    with tle.target(target):
        properties = driver.utils.get_device_properties(torch.npu.current_device())
        assert (driver.get_current_target().backend, driver.get_current_target().arch) == ("npu", chip)
        assert (properties["num_aicore"], properties["num_vectorcore"]) == (cores, 2 * cores)
        assert torch.npu.get_device_name() == chip
        assert torch.npu.get_device_properties(0).vector_core_num == 2 * cores


def test_canns_packages_describe_the_chip():
    import acl
    from tbe.common import platform
    from tbe.common.platform import get_soc_spec

    platform.set_current_compile_soc_info(acl.get_soc_name())
    assert (acl.get_soc_name(), get_soc_spec("UB_SIZE"), get_soc_spec("CORE_NUM")) == ("Ascend910B4", 192 * 1024, 20)
    with pytest.raises(NotImplementedError, match="no 'AICORE_TYPE'"):
        get_soc_spec("AICORE_TYPE")


def test_a_class_that_is_derived_from_a_missing_one_fails_by_its_name():
    from torch_npu.optim import NpuFusedAdam

    class Ours(NpuFusedAdam):
        pass

    with pytest.raises(NotImplementedError, match=r"torch_npu\.optim\.NpuFusedAdam"):
        Ours()


def test_the_forks_name_for_a_failure_of_the_vendors_compiler_exists():
    assert issubclass(triton.compiler.errors.MLIRCompilationError, tle.CompileError)


def test_the_vendors_sparse_operators_are_ours():
    assert torch_npu.npu_sparse_flash_attention is tle.ops.sparse_flash_attention
    assert torch_npu.npu_lightning_indexer is tle.ops.lightning_indexer


def test_formats_statistics_and_the_profiler_are_accepted():
    x = torch.arange(4).npu()
    assert torch_npu.npu_format_cast(x, torch_npu.Format.FRACTAL_NZ).tolist() == [0, 1, 2, 3]
    assert torch.npu.memory_allocated() == torch.npu.max_memory_allocated() == 0
    with pytest.warns(match="records nothing"), torch_npu.profiler.profile() as profile:
        profile.step()


def test_what_is_missing_fails_by_name():
    from torch_npu import npu_rms_norm

    with pytest.raises(NotImplementedError, match=r"torch_npu\.npu_rms_norm"):
        npu_rms_norm(torch.ones(2).npu(), torch.ones(2).npu())
    with pytest.raises(AttributeError, match=r"torch\.npu\.stress_detect"):
        torch.npu.stress_detect()


def test_a_child_process_has_it_too_and_can_transfer_cuda_code():
    script = "from torch_npu.contrib import transfer_to_npu; import torch; torch.cuda.synchronize()\n"
    script += "assert (torch.ones(1, device='cuda:0') + torch.ones(1).cuda()).is_npu"
    subprocess.run([sys.executable, "-c", script], check=True)
