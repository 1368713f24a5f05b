"""The operands of a pipelined loop's dots get buffers without being asked, if the loop then gets roles."""

import pytest
import torch

import tle
from gpu.test_derived_roles import F16, F32, Scheduled
from gpu.test_hopper_numbers import fresh, hopper  # noqa: F401
from helpers import Output
from plain_loops import unbuffered
from tensor_cores import small

F8 = torch.float8_e4m3fn


def test_loaded_operands_come_by_tma():
    buffers = tle.compile(unbuffered, F16, F16, F32, 320, 256, target="cuda:90").buffers
    assert {buffer.name: buffer.copies for buffer in buffers if "filled by TMA" in buffer.reason} == {
        "left": 3,
        "right": 3,
    }


def test_the_producer_converts_an_operand():
    derived = Scheduled(unbuffered, F16, F8, F32, 320, 256)
    assert any(op.name == "tt.load" for op in derived.roles["producer", 4].walk())
    assert derived.innermost_loops(("consumer", 8)) == ["wait dot wait(1) release"]


@pytest.mark.parametrize(
    ("constants", "options"),
    [((64,), {}), ((256, 2), {}), ((256,), {"schedule": False})],
    ids=["small", "strided", "off"],
)
def test_a_loop_that_would_not_gain_is_left_to_triton(constants, options):
    derived = Scheduled(unbuffered, F16, F16, F32, 320, *constants, **options)
    assert not derived.context.uses_shared_memory and not derived.function.contains("tle.alloc")


@pytest.mark.parametrize("dtype", [F16, F8])
def test_the_products_are_right(hopper, dtype):  # noqa: F811
    a, b, c = small((384, 320), F16, hopper), small((256, 320), dtype, hopper), Output((384, 256), device=hopper)
    assert "the derived role" in str(fresh(unbuffered)[(3,)](a, b, c.tensor, 320, 256).remarks)
    c.check(a.float() @ b.float().T)
