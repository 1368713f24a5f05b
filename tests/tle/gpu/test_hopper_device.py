"""Every form of wgmma that the compiler writes, on the hardware."""

import pytest
import torch

import tensor_cores as kernels
from tle.runtime.launch import observe_launches

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs a Hopper GPU"
)


@pytest.fixture(autouse=True)
def takes_the_shared_memory_path():
    launched = []
    with observe_launches(lambda launch: launched.append(launch.compiled) or True):
        yield
    assert launched
    assert all(
        any("wgmma" in buffer.reason and buffer.placement == "shared" for buffer in kernel.buffers)
        for kernel in launched
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "warps"),
    [
        (64, 16, 16, 4),
        (64, 32, 32, 4),
        (128, 48, 80, 4),
        (192, 64, 64, 4),
        (64, 64, 128, 8),
        (64, 512, 32, 8),
        (128, 256, 64, 8),
        (256, 128, 32, 8),
        (128, 128, 64, 16),
    ],
)
def test_shapes_swizzles_and_warpgroups(m, n, k, warps, transposed):
    kernels.check_matmul("cuda", m, n, k, A_TRANSPOSED=transposed, B_TRANSPOSED=transposed, num_warps=warps)


@pytest.mark.parametrize(
    ("m", "n", "k", "warps"), [(64, 64, 48, 4), (128, 64, 32, 4), (128, 128, 64, 8), (64, 128, 64, 8)]
)
def test_the_left_operand_in_registers(m, n, k, warps):
    kernels.check_matmul("cuda", m, n, k, torch.bfloat16, out=torch.bfloat16, A_IN_L1=False, num_warps=warps)


@pytest.mark.parametrize("in_l1", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_other_types(dtype, in_l1):
    kernels.check_matmul("cuda", 64, 64, 64, dtype, B_TRANSPOSED=True, A_IN_L1=in_l1)


@pytest.mark.parametrize(("width", "values", "stages", "warps"), [(576, 512, 2, 8), (96, 96, 4, 4), (128, 64, 1, 8)])
def test_gathers(width, values, stages, warps):
    kernels.check_gathered("cuda", width, values, stages, counts=(0, 50, 700), num_warps=warps)
